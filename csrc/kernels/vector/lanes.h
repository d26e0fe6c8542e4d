/* What several kernels build from an instruction set's primitives. */
#ifndef TL_LANES_H
#define TL_LANES_H

#include "sums.h"

#define FLOATS (TL_VECTOR / 4)
#define SUM_VECTORS (TL_SUM_LANES / FLOATS)

typedef float f32x4 __attribute__((vector_size(16)));
typedef int32_t i32x4 __attribute__((vector_size(16)));

TL_INLINE f32v repeated(int32_t bits) { return (f32v)((i32v){0} + bits); }
TL_INLINE f32v all(float x) { return repeated(tl_bits(x)); }
TL_INLINE f32v choose(i32v mask, f32v a, f32v b) { return (f32v)((mask & (i32v)a) | (~mask & (i32v)b)); }

/* `tl_lanes_total` of the lanes of SUM_VECTORS vectors. */
TL_INLINE float tl_total_of(const f32v *lanes) {
    f32x4 quarters[4];
    memcpy(quarters, lanes, sizeof quarters);
    const f32x4 sums = (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

/* The largest of floats that are not NaN. */
TL_INLINE float tl_largest_lane(f32v x) {
    f32x4 parts[TL_PARTS];
    memcpy(parts, &x, sizeof parts);
    f32x4 best = parts[0];
    TL_UNROLL
    for (int i = 1; i < TL_PARTS; i++) {
        const i32x4 is_larger = best < parts[i];
        best = (f32x4)((is_larger & (i32x4)parts[i]) | (~is_larger & (i32x4)best));
    }
    const float first = best[0] < best[1] ? best[1] : best[0], second = best[2] < best[3] ? best[3] : best[2];
    return first < second ? second : first;
}

/* A vector of sums of any `tl_sum_type`. */
TL_INLINE f32v tl_sums_as_floats(const uint8_t *sums, const int type) {
    if (type == TL_FLOAT32) return (f32v)load(sums);
    return __builtin_convertvector(type == TL_INT32 ? (i32v)load(sums) : load_as_32(sums, type), f32v);
}

/* Transposes a square of elements of 2 or 4 bytes in each part of 8 or 4 vectors. A round of zips rotates the bits of
 * an element's place, so as many rounds as a row's number has bits exchange the row's with the column's. */
TL_INLINE void tl_transpose(u8v *rows, const int bytes) {
    const int half = 8 / bytes, rounds = bytes == 2 ? 3 : 2;
    TL_UNROLL
    for (int round = 0; round < rounds; round++) {
        u8v zipped[8];
        TL_UNROLL
        for (int i = 0; i < half; i++) {
            zipped[2 * i] = zip_low(rows[i], rows[i + half], bytes);
            zipped[2 * i + 1] = zip_high(rows[i], rows[i + half], bytes);
        }
        TL_UNROLL
        for (int i = 0; i < 2 * half; i++) rows[i] = zipped[i];
    }
}

/* Takes apart the sums of the low and of the high nibbles of some bytes t, from `both` += t and `high` +=
 * high_nibbles(t). What leaked into an even byte of `high` is 16 times the odd byte's low sum, whose low nibble `both`
 * has. */
TL_INLINE void tl_split_nibbles(u8v both, u8v high, u8v *lows, u8v *highs) {
    *highs = TL_SHIFT_LEAKS ? high - (u8v)((u16v)both >> 4 & 0x00F0) : high;
    *lows = both - (u8v)((u16v)*highs << 4 & 0xF0F0);
}

/* Returns x as a value that the compiler must have in a register here. It then keeps the order of a chain of sums,
 * where it would otherwise load all their terms first, and spill them. */
TL_INLINE u16v tl_settled(u16v x) {
#if defined(__aarch64__)
    __asm__("" : "+w"(x));
#elif defined(__x86_64__) && !defined(TL_SIMDE)
    __asm__("" : "+x"(x));
#endif
    return x;
}

#endif
