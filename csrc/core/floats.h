/* Keeping float operations as they are written, whatever flags a user's build passes.
 *
 * GCC fuses x * a + c into one rounding by default, and -ffast-math reorders sums, turns divisions into products and
 * forgets the sign of zero. None of that can reach through a volatile, or an empty piece of assembly. The host's build,
 * whose flags forbid it, keeps its loops vectorised. */
#ifndef TL_FLOATS_H
#define TL_FLOATS_H

#include <stdint.h>
#include <string.h>

/* Returns x rounded to float32, as a value of which the compiler knows nothing. */
static inline float tl_opaque(float x) {
#ifdef TL_HOSTED
    return x;
#elif defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP)
    __asm__ volatile("" : "+t"(x));
    return x;
#elif defined(__GNUC__) && (defined(__SOFTFP__) || (defined(__riscv) && !defined(__riscv_flen)))
    __asm__ volatile("" : "+r"(x));
    return x;
#else
    volatile float stored = x;
    return stored;
#endif
}

/* NaN, infinity and the sign of zero are told by their bits, since -ffast-math lets a compiler assume them away. */
#define TL_INFINITE 0x7F800000
#define TL_INEXACT 0x4B800000 /* 2^24, from which on float32 may have rounded an integer */

static inline int32_t tl_bits(float x) {
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float tl_from_bits(int32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline int32_t tl_magnitude(float x) { return tl_bits(x) & INT32_MAX; }

#ifdef TL_HOSTED
static inline int tl_are_equal(float a, float b) { return a == b; }
static inline float tl_sqrt(float x) { return __builtin_sqrtf(x); }
#else
static inline int tl_are_equal(float a, float b) {
    return tl_bits(a) == tl_bits(b) ? tl_magnitude(a) <= TL_INFINITE : !(tl_magnitude(a) | tl_magnitude(b));
}

/* Digit by digit, so that a firmware needs no math library, and -ffast-math has no estimate to put in its place. */
static inline float tl_sqrt(float x) {
    int32_t bits = tl_bits(x), exponent = bits >> 23;
    if (tl_magnitude(x) == 0 || bits >= TL_INFINITE) return x;
    if (bits < 0) return tl_from_bits(INT32_MAX);
    uint32_t rest = (uint32_t)bits & 0x7FFFFF, root = 0;
    if (exponent == 0) {
        for (exponent = 1; rest < 0x800000; rest *= 2) exponent--;
    }
    exponent += 127; /* twice the result's biased exponent, and 1 more if the significand must take up a factor of 2 */
    rest = (rest | 0x800000) << (1 + exponent % 2);
    for (uint32_t digit = 1 << 24; digit > 0; digit /= 2, rest *= 2) {
        if (2 * root + digit > rest) continue;
        rest -= 2 * root + digit;
        root += digit;
    }
    /* The root has one bit too many, and is never exactly between two floats. Its leading bit adds to the exponent. */
    return tl_from_bits(((exponent / 2 - 1) << 23) + (int32_t)((root + 1) / 2));
}
#endif

#ifdef TL_VECTOR_BACKEND
static inline float tl_floor(float x) { return __builtin_floorf(x); }
#else
/* From 2^23 on, every float is whole. A negative number's floor is negative too, and that of -0 is -0. */
static inline float tl_floor(float x) {
    const int32_t has_fraction = -(tl_magnitude(x) < 0x4B000000);
    const float small = tl_from_bits(tl_bits(x) & has_fraction);
    int32_t whole = (int32_t)small;
    whole -= (float)whole > small;
    return tl_from_bits(tl_bits((float)whole) | (tl_bits(x) & (INT32_MIN | ~has_fraction)));
}
#endif

static inline float tl_power(float n) {
    float raised = tl_opaque(n) > -127 ? n : -127;
    return tl_from_bits(((int32_t)(raised < 128 ? raised : 128) + 127) << 23);
}

#endif
