/* The primitives of a pointwise expression. Each is exact or rounded once, as in IEEE 754, so all processors agree. */
#ifndef TL_PRIMITIVES_H
#define TL_PRIMITIVES_H

#include "floats.h"
#include "shared.h"

/* Each with its formula of the operands a, b and c. */
#define TL_EACH_PRIMITIVE(ROW)                                      \
    ROW(ADD, add, a + b)                                            \
    ROW(SUBTRACT, subtract, a - b)                                  \
    ROW(MULTIPLY, multiply, (a * b))                                \
    ROW(DIVIDE, divide, a / tl_opaque(b))                           \
    ROW(SQRT, sqrt, tl_sqrt(a))                                     \
    ROW(ABS, abs, tl_from_bits(tl_magnitude(a)))                    \
    ROW(FLOOR, floor, tl_floor(a))                                  \
    ROW(MAX, max, tl_opaque(a) < b ? b : a)                         \
    ROW(MIN, min, b < tl_opaque(a) ? b : a)                         \
    ROW(LESS, less, a < b ? 1.0f : 0.0f)                            \
    ROW(EQUAL, equal, tl_are_equal(a, b) ? 1.0f : 0.0f)             \
    ROW(SELECT, select, tl_magnitude(a) ? b : c)                    \
    ROW(LEAK, leak, tl_opaque(a) > 0 ? a : a * b)                   \
    ROW(POWER, power, tl_power(a))                                  \
    ROW(EXPONENT, exponent, (float)((tl_magnitude(a) >> 23) - 127)) \
    ROW(AFFINE, affine, tl_opaque(a *b) + c)

#define TL_DEFINE_PRIMITIVE(NAME, name, formula)                  \
    static inline float tl_do_##name(float a, float b, float c) { \
        (void)b, (void)c;                                         \
        return tl_opaque(formula);                                \
    }
TL_EACH_PRIMITIVE(TL_DEFINE_PRIMITIVE)

#endif
