/* The vocabulary of the vector kernels, which are written once and compiled for each instruction set.
 *
 * Arithmetic uses the vector types of GCC and Clang. For the rest, an instruction set's isa.h defines:
 *
 *   load_table(p)         16 bytes, in every 16-byte part of a vector
 *   look_up(table, i)     table[i] for each byte i, which is below 16
 *   high_nibbles(x)       each byte shifted right by 4. If TL_SHIFT_LEAKS, an even byte's high nibble is then the
 *                         low nibble of the odd byte after it: x86 shifts nothing narrower than 16 bits.
 *   multiply_pairs(x, w)  x[2i] * w[2i] + x[2i + 1] * w[2i + 1], x unsigned and w signed; it must fit 16 bits
 *   add_pairs(x)          x[2i] + x[2i + 1], in 32 bits
 *   load_widened(p)       half a vector of bytes, as 16-bit numbers
 *   narrow_32(a, b)       the lanes of a and then of b, in 16 bits, which they must fit
 *   narrow_16(a, b)       the same from 16 bits to unsigned bytes
 *   larger_bytes(a, b)    the larger of each two unsigned bytes
 *   fused_add(s, x, w)    s + x * w, where the product is exact
 *   add_signed(s, x, w)   s + x * w in bytes, which wrap; each w is -1, 0 or 1
 *   at_least(a, b)        b where a < b, and else a; at_most(a, b) is b where b < a
 *   round_down(x)         the floor of each float; square_root likewise
 *   load_as_32(p, type)   a quarter of a vector of TL_UINT8 or TL_INT8, or half a vector of TL_INT16
 *
 * These work within each 16-byte part of a vector:
 *
 *   load_parts(p, i)          part j from p[j] + i
 *   store_parts(p, i, x)      part j to p[j] + i
 *   zip_low(a, b, n)          the low halves' elements of n bytes, from a and b in turn; zip_high likewise
 *   pack_32(a, b)             narrow_32 of each part; pack_16 likewise
 *   unpack_order(x)           puts the bytes of pack_16(pack_32(a, b), pack_32(c, d)) in the order of a, b, c, d
 *
 * If it defines TL_DOT_PRODUCTS, it also has:
 *
 *   add_products(s, x, w)  s[i] plus the four products x[4i + j] * w[4i + j], x unsigned and w signed, in 32 bits
 *
 * If it defines TL_SIGNED_DOT_PRODUCTS, it has instead:
 *
 *   add_signed_products(s, p, w)  s[i] plus the four products p[j] * w[4i + j], of signed bytes in memory at p
 *
 * If it defines TL_MULTIPLY_ADDS, this is faster than `multiply_pairs` and an addition:
 *
 *   add_multiplied_pairs(s, x, w)  s + multiply_pairs(x, w)
 *
 * For attention, and for the kernel that stands in where there are no dot products of bytes, each has:
 *
 *   add_wide_products(s, p, w)  s[i] plus the two products p[j] * w[2i + j], of 16-bit numbers in memory at p
 *
 * TL_STRIP_VECTORS, 2 or 4, is the number of vectors for which six rows of such sums fit the registers. */
#ifndef TL_VECTORS_H
#define TL_VECTORS_H

#include <stdint.h>
#include <string.h>

#include "steps.h"

#define TL_PARTS (TL_VECTOR / 16)
#define TL_AHEAD 4096 /* bytes */

#ifndef TL_SMALL_CODE /* whether the code is downloaded, and so has fewer special cases */
#define TL_SMALL_CODE 0
#endif

#define TL_INLINE static inline __attribute__((always_inline))

/* TL_COPIED marks a large function that is inlined for many constants. To do that with emulated or sanitised
 * instructions, or to unroll them, takes a compiler many minutes. Clang takes GCC's form as a partial
 * unrolling, done before inlining has made the count a constant. */
#if defined(TL_SIMDE) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TL_UNROLL
#define TL_COPIED static __attribute__((noinline))
#elif defined(__clang__)
#define TL_COPIED TL_INLINE
#define TL_UNROLL _Pragma("clang loop unroll(full)")
#else
#define TL_COPIED TL_INLINE
#define TL_UNROLL _Pragma("GCC unroll 64")
#endif

typedef uint8_t u8v __attribute__((vector_size(TL_VECTOR)));
typedef int8_t i8v __attribute__((vector_size(TL_VECTOR)));
typedef int16_t i16v __attribute__((vector_size(TL_VECTOR)));
typedef uint16_t u16v __attribute__((vector_size(TL_VECTOR)));
typedef int32_t i32v __attribute__((vector_size(TL_VECTOR)));
typedef uint32_t u32v __attribute__((vector_size(TL_VECTOR)));
typedef float f32v __attribute__((vector_size(TL_VECTOR)));

typedef uint8_t unaligned_vector __attribute__((vector_size(TL_VECTOR), aligned(1), may_alias));

TL_INLINE u8v load(const void *from) { return *(const unaligned_vector *)from; }
TL_INLINE void store(void *to, u8v x) { *(unaligned_vector *)to = x; }

TL_INLINE void tl_copy_vector(void *to, const void *from) { store(to, load(from)); }

/* Stores a vector, or the first `bytes` of it: what follows may belong to another thread. */
TL_INLINE void store_up_to(uint8_t *to, u8v x, size_t bytes) {
    if (__builtin_expect(bytes >= TL_VECTOR, 1)) {
        store(to, x);
        return;
    }
#if TL_VECTOR == 64 && !defined(TL_SIMDE)
    _mm512_mask_storeu_epi8(to, ((uint64_t)1 << bytes) - 1, (__m512i)x);
#else
    uint8_t whole[TL_VECTOR];
    size_t done = 0;
    store(whole, x);
    TL_UNROLL
    for (size_t piece = TL_VECTOR / 2; piece > 0; piece /= 2) {
        if (bytes & piece) memcpy(to + done, whole + done, piece);
        done += bytes & piece;
    }
#endif
}

/* Asks for what lies well after the `bytes` at `from`, which are part of a long run that comes from memory. */
TL_INLINE void tl_fetch_ahead(const void *from, const int bytes) {
    TL_UNROLL
    for (size_t at = 0; at < (size_t)bytes; at += 64)
        __builtin_prefetch((const void *)((uintptr_t)from + TL_AHEAD + at));
}

/* Four bytes, in every 32-bit lane. */
TL_INLINE u8v load_repeated(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (u8v)((u32v){0} + word);
}

#endif
