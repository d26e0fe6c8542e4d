/* A firmware that runs the model on each input in the file "inputs". To the file "results" it writes the output, the
 * clock's ticks that the run took, and the most stack used so far. */
#include <stdint.h>
#include <string.h>

#include "model.h"
#include "semihosting.h"

#ifdef __riscv
static uint32_t begun;

static uint32_t retired(void) {
    uint32_t count;
    __asm__ volatile(".insn i SYSTEM, 2, %0, x0, -1022" : "=r"(count)::"memory"); /* rdinstret, without Zicsr */
    return count;
}

static void start_clock(void) { begun = retired(); }
static uint32_t ticks(void) { return retired() - begun; }
#define READ_STACK_POINTER "mv %0, sp"
#else
#define SYSTICK ((volatile uint32_t *)0xE000E010) /* control, reload, and the value, which counts down */
#define TICKS 0xFFFFFFu
#define WRAPPED (1u << 16)

static void start_clock(void) {
    SYSTICK[1] = TICKS;
    SYSTICK[0] = 5; /* on, at the processor's clock */
    SYSTICK[2] = 0; /* which also clears the flag of a wrap */
}

static uint32_t ticks(void) {
    const uint32_t count = -SYSTICK[2] & TICKS;
    return SYSTICK[0] & WRAPPED ? UINT32_MAX : count;
}
#define READ_STACK_POINTER "mov %0, sp"
#endif

#define PAINT 0xA5

extern volatile uint8_t stack_bottom[], stack_top[];

static ELEMENT input[MODEL_INPUT_SIZE];
static model_memory memory;
static struct {
    float output[MODEL_OUTPUT_SIZE];
    uint32_t ticks, stack_bytes;
} result;

static int call(int operation, uintptr_t first, uintptr_t second, uintptr_t third) {
    const uintptr_t arguments[] = {first, second, third};
    return semihost(operation, arguments);
}

int main(void) {
    const int inputs = call(SYS_OPEN, (uintptr_t)"inputs", 1 /* rb */, strlen("inputs"));
    const int results = call(SYS_OPEN, (uintptr_t)"results", 5 /* wb */, strlen("results"));
    if (inputs < 0 || results < 0) return 1;

    volatile uint8_t *stack;
    __asm__ volatile(READ_STACK_POINTER : "=r"(stack));
    while (stack > stack_bottom) *--stack = PAINT;

    while (call(SYS_READ, (uintptr_t)inputs, (uintptr_t)input, sizeof input) == 0) {
        start_clock();
        if (model_run(input, result.output, &memory) != 0) return 2;
        if ((result.ticks = ticks()) == UINT32_MAX) return 3;
        for (stack = stack_bottom; *stack == PAINT;) stack++;
        result.stack_bytes = (uint32_t)(stack_top - stack);
        call(SYS_WRITE, (uintptr_t)results, (uintptr_t)&result, sizeof result);
    }
    return 0;
}
