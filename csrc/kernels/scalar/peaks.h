/* What a token is scaled by. */
#ifndef TL_PEAKS_H
#define TL_PEAKS_H

#include "floats.h"
#include "shared.h"

#define TL_LEAST_PEAK 0x1p-40f
#define TL_ROUNDER 0x1.8p23f /* a sum with this has no bits for a fraction */

/* Magnitudes are in the order of their bits, with NaN the largest. */
static inline float tl_peak(const float *x, int count) {
    int32_t largest = tl_bits(TL_LEAST_PEAK);
    for (int i = 0; i < count; i++) largest = tl_max(largest, tl_magnitude(x[i]));
    return tl_opaque(tl_from_bits(largest));
}

#endif
