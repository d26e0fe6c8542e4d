/* NEON, as every 64-bit Arm has it. vector/vectors.h says what each function does. */
#ifndef TL_ISA_H
#define TL_ISA_H

#include <arm_neon.h>

#define TL_ISA neon
#define TL_VECTOR 16
#define TL_STRIP_VECTORS 2
#define TL_SHIFT_LEAKS 0

#include "vectors.h"

TL_INLINE u8v load_table(const uint8_t *table) { return (u8v)vld1q_u8(table); }
TL_INLINE u8v look_up(u8v table, u8v index) { return (u8v)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)index); }
TL_INLINE u8v high_nibbles(u8v x) { return x >> 4; }
TL_INLINE i32v add_pairs(i16v x) { return (i32v)vpaddlq_s16((int16x8_t)x); }
TL_INLINE i16v load_widened(const uint8_t *x) { return (i16v)vmovl_u8(vld1_u8(x)); }
TL_INLINE u8v larger_bytes(u8v a, u8v b) { return (u8v)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b); }
TL_INLINE u8v narrow_16(i16v a, i16v b) { return (u8v)vuzp1q_u8((uint8x16_t)a, (uint8x16_t)b); }
TL_INLINE i16v narrow_32(i32v a, i32v b) { return (i16v)vuzp1q_s16((int16x8_t)a, (int16x8_t)b); }

TL_INLINE f32v fused_add(f32v sum, f32v x, f32v w) {
    return (f32v)vfmaq_f32((float32x4_t)sum, (float32x4_t)x, (float32x4_t)w);
}

/* NEON has no product of unsigned and signed bytes. The kernels reuse each operand, and so its split into halves. */
TL_INLINE i16v multiply_pairs(u8v x, u8v w) {
    u16v even = (u16v)((i16v)((u16v)w << 8) >> 8), odd = (u16v)((i16v)w >> 8);
    return (i16v)(((u16v)x & 0xFF) * even + ((u16v)x >> 8) * odd);
}

#endif
