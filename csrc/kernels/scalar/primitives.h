/* The primitives of a pointwise expression. Each is exact or rounded once, as IEEE 754 says, so all processors agree.
 */
#ifndef TL_PRIMITIVES_H
#define TL_PRIMITIVES_H

#include "floats.h"
#include "shared.h"

#ifdef TL_HOSTED
static inline float tl_sqrt(float x) { return __builtin_sqrtf(x); }
#else
/* Digit by digit, so that a firmware needs no math library, and -ffast-math has no estimate to put in its place. */
static float tl_sqrt(float x) {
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

/* Operands step by 1, or by 0 if they are literals. */
TL_SPECIALISED void tl_apply_strided(int primitive, size_t count, float *restrict y, const float *restrict as,
                                     const size_t a_step, const float *restrict bs, const size_t b_step,
                                     const float *restrict cs, const size_t c_step) {
#define EACH(formula)                                                           \
    for (size_t i = 0; i < count; i++) {                                        \
        const float a = as[i * a_step], b = bs[i * b_step], c = cs[i * c_step]; \
        y[i] = (formula);                                                       \
        (void)b, (void)c;                                                       \
    }                                                                           \
    break
    switch ((tl_primitive)primitive) {
        case TL_ADD: EACH(a + b);
        case TL_SUBTRACT: EACH(a - b);
        case TL_MULTIPLY: EACH(a * b);
        case TL_DIVIDE: EACH(a / tl_opaque(b));
        case TL_SQRT: EACH(tl_sqrt(a));
        case TL_ABS: EACH(tl_from_bits(tl_magnitude(a)));
        case TL_FLOOR: EACH(tl_floor(a));
        case TL_MAX: EACH(tl_opaque(a) < b ? b : a);
        case TL_MIN: EACH(b < tl_opaque(a) ? b : a);
        case TL_LESS: EACH(a < b ? 1.0f : 0.0f);
        case TL_EQUAL: EACH(a == b ? 1.0f : 0.0f);
        case TL_SELECT: EACH(a != 0 ? b : c);
        case TL_LEAK: EACH(tl_opaque(a) > 0 ? a : a * b);
        case TL_POWER: EACH(tl_power(a));
        case TL_EXPONENT: EACH((float)((tl_magnitude(a) >> 23) - 127));
        case TL_AFFINE: EACH(tl_opaque(a * b) + c);
    }
#undef EACH
}

/* Bit k of `varying` is set unless operand k is a literal. */
static void tl_apply(int primitive, size_t count, float *y, const float *const x[3], unsigned varying) {
#define APPLY(bits) tl_apply_strided(primitive, count, y, x[0], (bits) & 1, x[1], (bits) >> 1 & 1, x[2], (bits) >> 2)
    switch (TL_IS_HOSTED ? varying : 0) {
        case 1: APPLY(1); break;
        case 3: APPLY(3); break;
        case 5: APPLY(5); break;
        case 6: APPLY(6); break;
        case 7: APPLY(7); break;
        default: APPLY(varying);
    }
#undef APPLY
}

#endif
