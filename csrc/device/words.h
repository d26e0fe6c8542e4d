/* What the layers' kernels share. */
#ifndef TL_WORDS_H
#define TL_WORDS_H

#include "device.h"

/* Scratch memory is used as several types, and held floats a step earlier. The inner loops are kept apart from their
 * callers, so that they have all the registers. TL_HOLD and TL_FENCE emit nothing: they keep the compiler from
 * regrouping sums, which loses Arm's shifted operands, and from moving loads up until it runs out of registers. */
#ifdef __GNUC__
#define TL_ANY_TYPE __attribute__((may_alias))
#define TL_APART __attribute__((noinline))
#define TL_HOLD(value) __asm__ volatile("" : "+r"(value))
#define TL_FENCE() __asm__ volatile("")
#else
#define TL_HOLD(value) (void)0
#define TL_FENCE() (void)0
#define TL_ANY_TYPE
#define TL_APART
#endif
#if defined(__GNUC__) && defined(__OPTIMIZE__) /* or else each copy would have a stack frame of its own */
#define TL_MERGED inline __attribute__((always_inline))
#else
#define TL_MERGED inline
#endif

typedef uint16_t TL_ANY_TYPE tl_half;
typedef uint32_t TL_ANY_TYPE tl_word;
typedef int16_t TL_ANY_TYPE tl_int16;
typedef int32_t TL_ANY_TYPE tl_int32;
typedef float TL_ANY_TYPE tl_float;

/* Arm's DSP extension, which the Cortex-M4, M7 and M33 have, and Helium, which the M55 and M85 have too. */
#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP)
#define TL_DSP 1
#else
#define TL_DSP 0
#endif
#if TL_DSP && defined(__ARM_FEATURE_MVE)
#define TL_HELIUM 1
#else
#define TL_HELIUM 0
#endif

/* Loads words `index` and `index + 1`, where `index` is a constant within 255 of zero. Thumb-2 has one instruction for
 * that, which compilers use only when their choice of registers happens to allow it. */
#if defined(__GNUC__) && defined(__thumb2__)
#define TL_LOAD_TWO(first, second, words, index) \
    __asm__ volatile("ldrd %0, %1, [%2, %3]" : "=&r"(first), "=&r"(second) : "r"(words), "n"(4 * (index)) : "memory")
#else
#define TL_LOAD_TWO(first, second, words, index) ((first) = (words)[index], (second) = (words)[(index) + 1])
#endif

static TL_MERGED void tl_store_two(tl_word *to, uint32_t first, uint32_t second) {
    to[0] = first, to[1] = second;
    TL_FENCE();
}

/* From any address. */
static TL_MERGED uint32_t tl_load_word(const uint8_t *bytes) {
#if defined(__GNUC__) && defined(__ARM_FEATURE_UNALIGNED)
    uint32_t word;
    __builtin_memcpy(&word, bytes, sizeof word);
    return word;
#else
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
#endif
}

/* Bytes 0 and 2 of a word, or bytes 1 and 3, as its two halves. */
static TL_MERGED uint32_t tl_even_bytes(uint32_t word) { return word & 0x00FF00FF; }

static TL_MERGED uint32_t tl_odd_bytes(uint32_t word) {
#if TL_DSP
    uint32_t halves;
    __asm__("uxtb16 %0, %1, ror #8" : "=r"(halves) : "r"(word));
    return halves;
#else
    return word >> 8 & 0x00FF00FF;
#endif
}

/* Fills whole words. A small C library's memset takes a byte at a time. */
static TL_MERGED void tl_fill(tl_word *words, int count, uint32_t value) {
    for (const tl_word *end = words + count; words < end; words++) {
        *words = value;
        TL_FENCE();
    }
}

/* Four bytes that stand for zero. */
static TL_MERGED uint32_t tl_padding(const tl_device_layer *layer) {
    return (uint32_t)(uint8_t)-layer->input.levels.low * 0x01010101u;
}

/* 1 if sum > limit, else 0, without a branch. */
static TL_MERGED uint32_t tl_exceeds(int32_t sum, int32_t limit) { return (uint32_t)(limit - sum) >> 31; }

static TL_MERGED int tl_limit_count(const tl_device_layer *layer) {
    return tl_max(2, layer->output.levels.high - layer->output.levels.low);
}

static TL_MERGED int tl_result_bytes(const tl_device_layer *layer) {
    return layer->output.channels * (layer->narrow ? 2 : (int)tl_element_bytes(layer->output.levels));
}

/* The input pixel under a window's first tap. It may lie in the padding. */
typedef struct {
    int y, x;
} tl_corner;

static TL_MERGED bool tl_is_inside(const tl_map *map, int y, int x) {
    return (unsigned)y < (unsigned)map->height && (unsigned)x < (unsigned)map->width;
}

/* Turns the bytes of the channels that pool to their smallest value, in `pixels` output pixels. */
void tl_count_down(const tl_device_layer *layer, int pixels, uint8_t *output);

#endif
