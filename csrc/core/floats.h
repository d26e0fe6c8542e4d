/* Keeping float operations as they are written, whatever flags a user's build passes.
 *
 * GCC fuses x * a + c into one rounding by default, and -ffast-math reorders sums, turns divisions into products and
 * forgets the sign of zero. None of that can reach through a volatile. The host's build, whose flags forbid it, keeps
 * its loops vectorised. */
#ifndef TL_FLOATS_H
#define TL_FLOATS_H

#include <stdint.h>
#include <string.h>

/* Returns x rounded to float32, as a value of which the compiler knows nothing. */
static inline float tl_opaque(float x) {
#ifdef TL_HOSTED
    return x;
#else
    volatile float stored = x;
    return stored;
#endif
}

/* NaN, infinity and the sign of zero are told by their bits, since -ffast-math lets a compiler assume them away. */
#define TL_INFINITE 0x7F800000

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

#endif
