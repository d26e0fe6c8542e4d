/* What an exported model's expressions are written in. Each becomes a function, a *map*, which takes one element after
 * another through all its primitives, so that no value between them is stored. */
#ifndef TL_MAPS_H
#define TL_MAPS_H

#include "primitives.h"
#include "words.h"

static TL_MERGED bool tl_is_finite(float x) { return tl_magnitude(x) < TL_INFINITE; }
static TL_MERGED bool tl_is_exact(float x) { return tl_magnitude(x) < TL_INEXACT; }

/* Returns the byte of the level nearest to x. Thresholds are whole or half numbers, so floor(2x) decides which of them
 * x reaches. That is worked out from the bits, which takes no float arithmetic. NaN reaches no threshold. */
static inline uint8_t tl_code_of(float x, int low, int high, int spacing) {
    const int32_t magnitude = tl_magnitude(x), exponent = tl_min(magnitude >> 23, 140);
    const int32_t significand = (magnitude & 0x7FFFFF) | (exponent ? 0x800000 : 0);
    const int32_t halves = (tl_bits(x) < 0 ? -significand : significand) >> tl_min(149 - exponent, 31);
    if (magnitude > TL_INFINITE) return 0;
    return (uint8_t)((tl_min(tl_max(halves, 2 * low), 2 * high) - 2 * low + spacing) >> 1 & -spacing);
}

/* The same, for the levels 0, 1, ..., high. Arm's conversion saturates, and turns NaN into 0. */
static TL_MERGED uint8_t tl_unsigned_code_of(float x, int high) {
#if TL_DSP && defined(__ARM_FP)
    int32_t code;
    __asm__("vcvt.s32.f32 %0, %0, #1" : "+t"(x));
    __asm__("qadd %0, %1, %2" : "=r"(code) : "r"(tl_bits(x)), "r"(1));
    return (uint8_t)tl_min(tl_max(code >> 1, 0), high);
#else
    return tl_code_of(x, 0, high, 1);
#endif
}

#endif
