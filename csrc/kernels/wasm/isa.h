/* WebAssembly's fixed-width SIMD, as every browser has had it since 2023. vector/vectors.h says what each function
 * does. Of equal ways, each takes the one that engines turn into fewest x86 instructions. */
#ifndef TL_ISA_H
#define TL_ISA_H

#include <wasm_simd128.h>

#define TL_ISA wasm
#define TL_STRIP_VECTORS 2
#define TL_VECTOR 16
#define TL_SHIFT_LEAKS 1
#define TL_SMALL_CODE 1

#include "vectors.h"

TL_INLINE u8v load_table(const uint8_t *table) { return load(table); }
TL_INLINE u8v look_up(u8v table, u8v index) { return (u8v)wasm_i8x16_swizzle((v128_t)table, (v128_t)index); }
TL_INLINE u8v high_nibbles(u8v x) { return (u8v)((u16v)x >> 4); }
TL_INLINE i32v add_pairs(i16v x) { return (i32v)wasm_i32x4_extadd_pairwise_i16x8((v128_t)x); }
TL_INLINE i16v load_widened(const uint8_t *x) { return (i16v)wasm_u16x8_load8x8(x); }
TL_INLINE u8v larger_bytes(u8v a, u8v b) { return (u8v)wasm_u8x16_max((v128_t)a, (v128_t)b); }
TL_INLINE u8v narrow_16(i16v a, i16v b) { return (u8v)wasm_u8x16_narrow_i16x8((v128_t)a, (v128_t)b); }
TL_INLINE i16v narrow_32(i32v a, i32v b) { return (i16v)wasm_i16x8_narrow_i32x4((v128_t)a, (v128_t)b); }

/* There is no fused multiply-add. The kernels ask for one only where the product is exact, so this has its bits. */
TL_INLINE f32v fused_add(f32v sum, f32v x, f32v w) { return sum + x * w; }

#define TL_ZIP(a, b, bytes, h)                                                                                     \
    (u8v)(bytes == 1   ? wasm_i8x16_shuffle(a, b, 8 * h, 8 * h + 16, 8 * h + 1, 8 * h + 17, 8 * h + 2, 8 * h + 18, \
                                            8 * h + 3, 8 * h + 19, 8 * h + 4, 8 * h + 20, 8 * h + 5, 8 * h + 21,   \
                                            8 * h + 6, 8 * h + 22, 8 * h + 7, 8 * h + 23)                          \
          : bytes == 2 ? wasm_i16x8_shuffle(a, b, 4 * h, 4 * h + 8, 4 * h + 1, 4 * h + 9, 4 * h + 2, 4 * h + 10,   \
                                            4 * h + 3, 4 * h + 11)                                                 \
                       : wasm_i32x4_shuffle(a, b, 2 * h, 2 * h + 4, 2 * h + 1, 2 * h + 5))

TL_INLINE u8v zip_low(u8v a, u8v b, int bytes) { return TL_ZIP(a, b, bytes, 0); }
TL_INLINE u8v zip_high(u8v a, u8v b, int bytes) { return TL_ZIP(a, b, bytes, 1); }

TL_INLINE f32v at_least(f32v a, f32v b) { return (f32v)wasm_f32x4_pmax((v128_t)a, (v128_t)b); }
TL_INLINE f32v at_most(f32v a, f32v b) { return (f32v)wasm_f32x4_pmin((v128_t)a, (v128_t)b); }
TL_INLINE f32v round_down(f32v x) { return (f32v)wasm_f32x4_floor((v128_t)x); }
TL_INLINE f32v square_root(f32v x) { return (f32v)wasm_f32x4_sqrt((v128_t)x); }
TL_INLINE i16v pack_32(i32v a, i32v b) { return narrow_32(a, b); }
TL_INLINE u8v pack_16(i16v a, i16v b) { return narrow_16(a, b); }
TL_INLINE u8v unpack_order(u8v x) { return x; }
TL_INLINE u8v load_parts(const uint8_t *const *from, size_t at) { return load(from[0] + at); }
TL_INLINE void store_parts(uint8_t *const *to, size_t at, u8v x) { store(to[0] + at, x); }

/* Bytes cannot be multiplied. */
TL_INLINE u8v add_signed(u8v sums, u8v x, u8v w) { return sums + (x & (u8v)((i8v)w > 0)) - (x & (u8v)((i8v)w < 0)); }

TL_INLINE i32v load_as_32(const void *from, int type) {
    if (type == TL_INT16) return (i32v)wasm_i32x4_load16x4(from);
    const v128_t bytes = wasm_v128_load32_zero(from);
    return (i32v)wasm_i32x4_extend_low_i16x8(type == TL_INT8 ? wasm_i16x8_extend_low_i8x16(bytes)
                                                             : wasm_u16x8_extend_low_u8x16(bytes));
}

TL_INLINE u32v add_wide_products(u32v sums, const uint8_t *x, i16v w) {
    return sums + (u32v)wasm_i32x4_dot_i16x8(wasm_v128_load32_splat(x), (v128_t)w);
}

/* The kernels reuse each operand, and so its split into halves. */
TL_INLINE i16v multiply_pairs(u8v x, u8v w) {
    const u16v even = (u16v)((i16v)((u16v)w << 8) >> 8), odd = (u16v)((i16v)w >> 8);
    return (i16v)(((u16v)x & 0xFF) * even + ((u16v)x >> 8) * odd);
}

#endif
