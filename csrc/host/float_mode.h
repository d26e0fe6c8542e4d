/* A thread's floating-point mode: how it rounds, and whether it flushes denormals to zero.
 *
 * torch.set_flush_denormal changes it, and so does loading a library that was linked with -ffast-math. Programs are
 * defined in IEEE 754's default mode. fesetenv would do, but takes a few percent of a small program's time. */
#ifndef TL_FLOAT_MODE_H
#define TL_FLOAT_MODE_H

#include <fenv.h>
#include <stdint.h>

#define TL_DEFAULT_FLOAT_MODE 0u

/* Sets this thread's mode, and returns the one that it had. */
static inline uint32_t tl_swap_float_mode(uint32_t mode) {
#if defined(__x86_64__)
    const uint32_t bits = 0xE040; /* of MXCSR: FTZ, rounding and DAZ */
    uint32_t control;
    __asm__ volatile("stmxcsr %0" : "=m"(control));
    const uint32_t wanted = (control & ~bits) | (mode & bits);
    if (wanted != control) __asm__ volatile("ldmxcsr %0" : : "m"(wanted) : "memory");
    return control & bits;
#elif defined(__aarch64__)
    const uint64_t bits = 0x1C00003; /* of FPCR: FZ, rounding, AH and FIZ */
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    const uint64_t wanted = (control & ~bits) | (mode & bits);
    if (wanted != control) __asm__ volatile("msr fpcr, %0" : : "r"(wanted) : "memory");
    return (uint32_t)(control & bits);
#elif defined(__wasm__) /* which has no other mode */
    return mode;
#else
    const uint32_t before = (uint32_t)(fegetround() ^ FE_TONEAREST);
    fesetround((int)mode ^ FE_TONEAREST);
    return before;
#endif
}

#endif
