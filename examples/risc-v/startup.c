/* The least that an RV32 core needs to reach main(). It reports to QEMU or a debugger by semihosting. */
#include <stdint.h>
#include <string.h>

#include "semihosting.h"

extern char data_image[], data_start[], data_end[], bss_start[], bss_end[];

int main(void);

static void stop(const char *message, int status) {
    const uintptr_t reason[] = {0x20026 /* the application has exited */, (uintptr_t)status};
    semihost(SYS_WRITE0, message);
    for (;;) semihost(SYS_EXIT_EXTENDED, reason);
}

__attribute__((aligned(4))) static void trap(void) { stop("fault\n", 70); }

__attribute__((used)) void reset(void) {
    __asm__ volatile(".insn i SYSTEM, 1, x0, %0, 0x305" ::"r"(trap)); /* csrw mtvec, without naming Zicsr */
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    const int status = main();
    stop(status == 0 ? "passed\n" : "FAILED\n", status);
}

__attribute__((naked, section(".entry"))) void entry(void) { __asm__("la sp, stack_top\n j reset"); }
