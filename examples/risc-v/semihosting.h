/* RISC-V's semihosting has Arm's operations. A call is an ebreak between two instructions that do nothing, all three
 * uncompressed and in one page. */
#ifndef SEMIHOSTING_H
#define SEMIHOSTING_H

enum { SYS_OPEN = 0x01, SYS_WRITE0 = 0x04, SYS_WRITE = 0x05, SYS_READ = 0x06, SYS_EXIT_EXTENDED = 0x20 };

static inline int semihost(int operation, const void *arguments) {
    register int a0 __asm__("a0") = operation;
    register const void *a1 __asm__("a1") = arguments;
    __asm__ volatile(
        ".balign 16\n .option push\n .option norvc\n slli x0, x0, 0x1f\n ebreak\n srai x0, x0, 7\n .option pop"
        : "+r"(a0)
        : "r"(a1)
        : "memory");
    return a0;
}

#endif
