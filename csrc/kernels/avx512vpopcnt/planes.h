/* The bit-plane product that the ternary and binary kernels share.
 *
 * A lane holds a word of 32 places for one output channel, and meets the same word of one patch. Each place adds 0, 1
 * or 2 to a count: a ternary product plus one, or the agreements of two binary pairs. Both operands have two planes.
 * Their first planes tell whether a place adds 1. If it does not, it adds 2 where their second planes differ.
 *
 * Counting each plane on its own would take six instructions. Here every place keeps the low bit of its count, which
 * adding 1 flips. The carry is the old bit if it flipped, and otherwise the difference of the second planes. Only the
 * carries are counted, so 512 places take five instructions, and the sums have 32 bits from the start.
 *
 * A block is made of strips two vectors wide, or one at its end: the starting sums, and then each word's two planes.
 * The panel holds the two planes of a tile's input, a bit to a byte. A word lies at its row's start plus its own
 * offset, which is a constant of the layer, so the patches of a banded layer overlap as their windows do. */
#ifndef TL_PLANES_H
#define TL_PLANES_H

#include "patches.h"

#define LANES 16
#define STRIP (2 * LANES)
#define NR 128
#define ROWS 4
#define WORD 32
#define WORD_BYTES (4 * TL_VECTOR) /* of a strip */

/* Any function of three bits, written in terms of A, B and C. The instruction overwrites its first operand. */
enum { A = 0xF0, B = 0xCC, C = 0xAA };
#define LOGIC(function, a, b, c) \
    ((i32v)_mm512_ternarylogic_epi32((__m512i)(a), (__m512i)(b), (__m512i)(c), 0xFF & (function)))

TL_INLINE i32v count_bits(i32v x) { return (i32v)_mm512_popcnt_epi32((__m512i)x); }

/* A bit for each byte, set where it has any bit of `mask`. */
TL_INLINE uint64_t bits_of(u8v bytes, uint8_t mask) {
    return _mm512_test_epi8_mask((__m512i)bytes, _mm512_set1_epi8((char)mask));
}

typedef struct {
    uint64_t first, second;
} planes;

typedef planes encoder(const uint8_t *inputs);       /* of the next 64 inputs */
typedef i32v flipper(i32v x, i32v w, i32v low_bits); /* flips the bits of the places that add 1 */

typedef struct {
    size_t starts[TL_MAX_TILE_ROWS];
    size_t plane_bytes;
    uint8_t bits[];
} plane_panel;

/* `per_word` is the number of inputs in a word. */
TL_INLINE int words_of(const tl_layer *layer, int per_word) { return tl_divide_up(layer->depth, per_word); }

/* A word can begin at any byte, but a patch at any bit. So a band is encoded from each bit at which one begins: those
 * are the multiples of this. */
TL_INLINE size_t phase_step(const tl_layer *layer) {
    size_t step = tl_band_step(layer) | 8;
    return step & -step;
}

/* The bits of so many bytes, and of the rest of a word that begins in them. */
TL_INLINE size_t encoded_bytes(size_t bytes) { return tl_align(bytes + WORD) / 8; }

TL_INLINE tl_kernel_sizes plane_sizes(const tl_layer *layer, int per_word) {
    size_t words = (size_t)words_of(layer, per_word);
    size_t plane = layer->banded ? 8 / phase_step(layer) * encoded_bytes(tl_band_bytes(layer))
                                 : (size_t)layer->tile_rows * tl_patch_bytes(layer) / 8;
    size_t raw = layer->banded ? tl_band_bytes(layer) : (size_t)tl_gathered_rows(layer) * tl_patch_bytes(layer);
    return (tl_kernel_sizes){
        .channel = (1 + 2 * words) * sizeof(uint32_t),
        .table = words * sizeof(size_t),
        .panel = sizeof(plane_panel) + 2 * plane,
        .spare = raw + 2 * TL_VECTOR,
    };
}

TL_INLINE void fill_offsets(const tl_layer *layer, int per_word) {
    const int words = words_of(layer, per_word), run = layer->banded ? layer->line / per_word : words;
    const size_t pitch = layer->banded ? tl_band_pitch(layer) : 0;
    for (int i = 0; i < words; i++)
        ((size_t *)layer->table)[i] = ((size_t)(i / run) * pitch + (size_t)(i % run * per_word)) / 8;
}

/* `encode` gives a word's planes in its low 32 bits. */
TL_INLINE void pack_planes(const tl_layer *layer, const uint8_t *filter, int index, int width, uint8_t *block,
                           int start, int per_word, encoder *encode) {
    const int first = index - index % STRIP, strip = tl_min(STRIP, width - first), words = words_of(layer, per_word);
    uint32_t *to = (uint32_t *)block + (size_t)first * (size_t)(1 + 2 * words) + index % STRIP;
    *to = (uint32_t)start;
    for (int i = 0; i < words; i++, filter += per_word) {
        planes word = encode(filter);
        to[strip] = (uint32_t)word.first;
        to[2 * strip] = (uint32_t)word.second;
        to += 2 * strip;
    }
}

TL_INLINE void encode_run(const uint8_t *inputs, size_t bytes, uint8_t *to, size_t plane_bytes, encoder *encode) {
    for (const uint8_t *end = to + bytes; to < end; to += 8, inputs += TL_VECTOR) {
        planes next = encode(inputs);
        memcpy(to, &next.first, 8);
        memcpy(to + plane_bytes, &next.second, 8);
    }
}

TL_INLINE void stage_banded(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, plane_panel *panel,
                            uint8_t *band, encoder *encode) {
    const size_t bytes = encoded_bytes(tl_fill_band(layer, tile, input, band, panel->starts));
    const size_t step = phase_step(layer), per_bit = bytes / step, rows = (size_t)tile->rows;
    panel->plane_bytes = 8 / step * bytes;
    for (size_t bit = 0; bit < 8; bit += step)
        encode_run(band + bit, bytes, panel->bits + bit * per_bit, panel->plane_bytes, encode);
    for (size_t row = 0; row < rows; row++)
        panel->starts[row] = panel->starts[row] % 8 * per_bit + panel->starts[row] / 8;
}

TL_INLINE void plane_stage(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, plane_panel *panel,
                           uint8_t *spare, encoder *encode) {
    if (layer->banded) {
        stage_banded(layer, tile, input, panel, spare, encode);
        return;
    }
    const size_t stride = tl_patch_bytes(layer), bytes = tl_align((size_t)layer->depth) / 8;
    tl_walk walk = tl_walk_tile(layer, tile);
    panel->plane_bytes = (size_t)tile->rows * bytes;
    for (int row = 0; row < tile->rows;) {
        int count = tl_min(tl_gathered_rows(layer), tile->rows - row);
        tl_gather(layer, input, tile->group, &walk, count, spare);
        for (const uint8_t *patch = spare; count > 0; count--, row++, patch += stride) {
            panel->starts[row] = (size_t)row * bytes;
            encode_run(patch, bytes, panel->bits + panel->starts[row], panel->plane_bytes, encode);
        }
    }
}

/* One strip's product. Meanwhile the next strip is fetched, by `pace` bytes for each two words of some rows. */
typedef struct {
    const plane_panel *panel;
    const size_t *offsets;
    int words, shift, pace;
    const uint8_t *weights;
    int16_t *sums;
} plane_strip;

typedef struct {
    i32v low_bits, carries;
} counter;

TL_INLINE void count_word(const int rows, const int vectors, const uint8_t *const *patches, size_t at,
                          size_t plane_bytes, const uint8_t *w, counter *counters, flipper *flip) {
    TL_UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        const uint8_t *x = patches[i / vectors], *own = w + i % vectors * TL_VECTOR;
        i32v before = counters[i].low_bits, after = flip((i32v)load_repeated(x + at), (i32v)load(own), before);
        i32v differ = (i32v)load_repeated(x + at + plane_bytes) ^ (i32v)load(own + vectors * TL_VECTOR);
        counters[i].carries += count_bits(LOGIC((~(B ^ C) & A) | (B & ~C), differ, before, after));
        counters[i].low_bits = after;
    }
}

/* Two words a turn let the low bits move to another register and back, with no copies. */
TL_INLINE void multiply_rows(const int rows, const int vectors, plane_strip strip, int first, const uint8_t *ahead,
                             flipper *flip) {
    const size_t plane_bytes = strip.panel->plane_bytes, step = 2 * (size_t)vectors * TL_VECTOR, *at = strip.offsets;
    const uint8_t *patches[ROWS], *w = strip.weights + vectors * TL_VECTOR;
    counter counters[2 * ROWS];
    TL_UNROLL
    for (int i = 0; i < rows * vectors; i++) counters[i] = (counter){{0}, {0}};
    TL_UNROLL
    for (int r = 0; r < rows; r++) patches[r] = strip.panel->bits + strip.panel->starts[first + r];
    if (strip.words % 2) {
        count_word(rows, vectors, patches, *at++, plane_bytes, w, counters, flip);
        w += step;
    }
    for (const size_t *end = strip.offsets + strip.words; at < end; at += 2, w += 2 * step, ahead += strip.pace) {
        for (int line = 0; line < strip.pace; line += 64) __builtin_prefetch(ahead + line, 0, 2);
        count_word(rows, vectors, patches, at[0], plane_bytes, w, counters, flip);
        count_word(rows, vectors, patches, at[1], plane_bytes, w + step, counters, flip);
    }
    TL_UNROLL
    for (int r = 0; r < rows; r++) {
        i32v sums[2] = {{0}};
        TL_UNROLL
        for (int v = 0; v < vectors; v++) {
            counter own = counters[r * vectors + v];
            i32v count = 2 * own.carries + count_bits(own.low_bits);
            sums[v] = (i32v)load(strip.weights + v * TL_VECTOR) + (count << strip.shift);
        }
        store(strip.sums + (first + r) * NR, (u8v)narrow_32(sums[0], sums[1]));
    }
}

TL_INLINE void multiply_strip(const int vectors, plane_strip strip, int rows, flipper *flip) {
    const uint8_t *ahead = strip.weights + (size_t)((1 + 2 * strip.words) * vectors) * TL_VECTOR;
    int row = 0;
    for (; row + ROWS <= rows; row += ROWS, ahead += strip.words * strip.pace / 2)
        multiply_rows(ROWS, vectors, strip, row, ahead, flip);
    if (rows & 2) multiply_rows(2, vectors, strip, row, ahead, flip);
    if (rows & 1) multiply_rows(1, vectors, strip, rows - 1, ahead, flip);
}

/* Leaves start + (count << shift) in `sums`. */
TL_INLINE void plane_multiply(const tl_layer *layer, const tl_tile *tile, const plane_panel *panel,
                              const uint8_t *block, int16_t *sums, int per_word, const int shift, flipper *flip) {
    const int words = words_of(layer, per_word), pace = 2 * WORD_BYTES / tl_divide_up(tile->rows, ROWS);
    plane_strip strip = {panel, (const size_t *)layer->table, words, shift, pace, block, sums};
    for (int left = tile->channels; left > 0; left -= STRIP, strip.sums += STRIP) {
        if (left > LANES) {
            multiply_strip(2, strip, tile->rows, flip);
        } else {
            multiply_strip(1, strip, tile->rows, flip);
        }
        strip.weights += 2 * TL_VECTOR + (size_t)words * WORD_BYTES;
    }
}

#endif
