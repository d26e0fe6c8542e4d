/* The product of patches and integer filters, a word at a time: what bytes.c and pairs.c share.
 *
 * A word is four bytes of a patch. It meets a vector that holds the matching weights of TL_VECTOR / 4 channels. A block
 * is made of strips up to TL_STRIP_VECTORS wide: the 32-bit starting sums, and then the weights. A stored vector has
 * 1, 2 or 4 fields, each with the weights for one word. Fields are spread out a chunk at a time, which stays in cache
 * while all of the tile's rows pass, six at a time.
 *
 * The file that includes this one first defines
 *
 *   INPUT_BYTES   the size of a staged input
 *   RECODES       whether `recode` changes anything
 *   SHORT_SUMS    whether a channel's partial sum is two 16-bit halves, and not one 32-bit number
 *   partial_sums  the type of a vector of them
 *
 * and then the functions that are only declared here and in words_stage.h. */
#ifndef TL_WORDS_H
#define TL_WORDS_H

#include "words_stage.h"

#define PER_VECTOR (TL_VECTOR / 4) /* channels */
#define STRIP (TL_STRIP_VECTORS * PER_VECTOR)
#define LANES (2 * PER_VECTOR)
#define NR (2 * TL_VECTOR)
#define CHUNK (TL_VECTOR == 64 ? 96 : 256) /* words: 16 to 24 KB of weights */

/* Twelve or more independent sums cover a dot product's latency, of up to five cycles at two a cycle. */
#define TALL 6
#define SHORT 4

static int fields_of(const tl_layer *layer);

/* How many words a partial sum can take without overflow: at least three. */
static int safe_words(const tl_layer *layer);

TL_INLINE u8v unpack(const int fields, u8v stored, int field);
TL_INLINE partial_sums add_word(partial_sums sums, const uint8_t *word, u8v w);

static tl_kernel_sizes sizes(const tl_layer *layer) {
    return (tl_kernel_sizes){
        .channel = 4 + 4 * (size_t)(tl_round_up(words_of(layer), ROUND) / fields_of(layer)),
        .table = table_bytes(layer),
        .panel = panel_bytes(layer),
        .spare = tl_larger(CHUNK * TL_STRIP_VECTORS * TL_VECTOR, reads_band(layer) ? 0 : tl_band_bytes(layer)),
    };
}

/* A channel's four bytes in the first stored vectors of its strip, and the distance to those in the next. */
typedef struct {
    uint8_t *at;
    size_t pitch;
} column;

/* Writes a channel's starting sum, given the value that a staged input of 0 stands for. It may wrap, as sums may. */
static column begin_column(const tl_layer *layer, const int8_t *filter, int index, int width, uint8_t *block,
                           int zero) {
    const int first = index - index % STRIP;
    const size_t pitch = 4 * (size_t)tl_min(STRIP, width - first);
    const uint32_t start = (uint32_t)zero * (uint32_t)tl_filter_sum(filter, layer->depth);
    uint8_t *at = block + (size_t)first * layer->channel_bytes + index % STRIP * 4;
    memcpy(at, &start, 4);
    return (column){at + pitch, pitch};
}

TL_INLINE u32v widened(partial_sums sums) { return SHORT_SUMS ? (u32v)add_pairs((i16v)sums) : (u32v)sums; }

/* Some words of every patch, and one strip's weights for them. */
typedef struct {
    const uint32_t *offsets;
    int words, safe;
    const uint8_t *starts, *weights;
} chunk;

/* `narrow` sums have 16 bits, and are written once. The others are set to the starting sums, and then added to. */
TL_INLINE size_t sum_pitch(const bool narrow) { return NR * (narrow ? 2 : 4); }

TL_INLINE u32v sum_before(const bool narrow, chunk part, const uint8_t *sums, int row, int vector) {
    return (u32v)load((narrow ? part.starts : sums + (size_t)row * sum_pitch(false)) + vector * TL_VECTOR);
}

TL_INLINE void store_two(const bool narrow, uint8_t *sums, int vector, u32v first, u32v second) {
    if (narrow) {
        store(sums + vector / 2 * TL_VECTOR, (u8v)narrow_32((i32v)first, (i32v)second));
    } else {
        store(sums + vector * TL_VECTOR, (u8v)first);
        store(sums + (vector + 1) * TL_VECTOR, (u8v)second);
    }
}

/* Partial sums of 32 bits began at the sums before them. Short ones began at 0. */
TL_INLINE void flush(const bool narrow, const int rows, const int vectors, const partial_sums *partial, chunk part,
                     uint8_t *sums) {
    TL_UNROLL
    for (int r = 0; r < rows; r++) {
        TL_UNROLL
        for (int v = 0; v < vectors; v += 2) {
            u32v first = widened(partial[r * vectors + v]), second = widened(partial[r * vectors + v + 1]);
            if (SHORT_SUMS) {
                first += sum_before(narrow, part, sums, r, v);
                second += sum_before(narrow, part, sums, r, v + 1);
            }
            store_two(narrow, sums + (size_t)r * sum_pitch(narrow), v, first, second);
        }
    }
}

TL_INLINE void add_to_rows(const int rows, const int vectors, partial_sums *partial, const uint8_t *const *patches,
                           size_t offset, const uint8_t *w) {
    TL_UNROLL
    for (int r = 0; r < rows; r++) {
        TL_UNROLL
        for (int v = 0; v < vectors; v++) {
            partial[r * vectors + v] = add_word(partial[r * vectors + v], patches[r] + offset, load(w + v * TL_VECTOR));
        }
    }
}

/* Takes `words` words from the `first` on: no more than are safe, and at least two. A loop that could be skipped would
 * make GCC keep a second copy of the partial sums, on the stack. */
TL_INLINE void multiply_span(const bool narrow, const int rows, const int vectors, const uint8_t *const *patches,
                             chunk part, size_t first, size_t words, uint8_t *sums) {
    const uint32_t *offset = part.offsets + first, *end = offset + words;
    const uint8_t *w = part.weights + first * (size_t)vectors * TL_VECTOR;
    partial_sums partial[TALL * TL_STRIP_VECTORS];
    TL_UNROLL
    for (int r = 0; r < rows; r++) {
        TL_UNROLL
        for (int v = 0; v < vectors; v++)
            partial[r * vectors + v] = (partial_sums)(SHORT_SUMS ? (u32v){0} : sum_before(narrow, part, sums, r, v));
    }
    if (SHORT_SUMS) { /* outside the loop, adding to 0 takes no instruction */
        add_to_rows(rows, vectors, partial, patches, *offset++, w);
        w += vectors * TL_VECTOR;
    }
    do {
        add_to_rows(rows, vectors, partial, patches, *offset, w);
        w += vectors * TL_VECTOR;
    } while (++offset != end);
    flush(narrow, rows, vectors, partial, part, sums);
}

TL_INLINE void multiply_rows(const bool narrow, const int rows, const int vectors, const uint8_t *const *patches,
                             int count, chunk part, uint8_t *sums) {
    for (int first = 0, words; first < part.words; first += words) {
        words = part.words - first;
        if (SHORT_SUMS && !narrow && words > part.safe) words = tl_min(part.safe, words - 2);
        for (int row = 0; row < count; row += rows) {
            multiply_span(narrow, rows, vectors, patches + row, part, (size_t)first, (size_t)words,
                          sums + (size_t)row * sum_pitch(narrow));
        }
    }
}

/* Each shape is a function of its own, so that nothing around it competes for registers. */
typedef void multiplier(const uint8_t *const *patches, int count, const chunk *part, uint8_t *sums);

#define MULTIPLIER(name, narrow, rows, vectors)                                                             \
    static __attribute__((noinline)) void name(const uint8_t *const *patches, int count, const chunk *part, \
                                               uint8_t *sums) {                                             \
        multiply_rows(narrow, rows, vectors, patches, count, *part, sums);                                  \
    }

MULTIPLIER(tall_narrow, true, TALL, TL_STRIP_VECTORS)
MULTIPLIER(short_narrow, true, SHORT, TL_STRIP_VECTORS)
MULTIPLIER(tall_wide, false, TALL, TL_STRIP_VECTORS)
MULTIPLIER(short_wide, false, SHORT, TL_STRIP_VECTORS)
MULTIPLIER(tall_narrow_half, true, TALL, 2)
MULTIPLIER(short_narrow_half, true, SHORT, 2)
MULTIPLIER(tall_wide_half, false, TALL, 2)
MULTIPLIER(short_wide_half, false, SHORT, 2)

/* Sixes and up to two fours make every even number of rows from four on. */
TL_INLINE void multiply_chunk(const bool narrow, const int vectors, const uint8_t *const *patches, int rows, chunk part,
                              uint8_t *sums) {
    const bool whole = vectors == TL_STRIP_VECTORS;
    multiplier *by_six = narrow ? (whole ? tall_narrow : tall_narrow_half) : (whole ? tall_wide : tall_wide_half);
    multiplier *by_four = narrow ? (whole ? short_narrow : short_narrow_half) : (whole ? short_wide : short_wide_half);
    const int even = tl_round_up(rows, 2), rest = even % TALL == 2 ? 2 * SHORT : even % TALL, first = even - rest;
    if (first) by_six(patches, first, &part, sums);
    if (rest) by_four(patches + first, rest, &part, sums + (size_t)first * sum_pitch(narrow));
}

TL_INLINE void spread_fields(const int fields, const int vectors, const uint8_t *stored, int words, uint8_t *to) {
    for (int word = 0; word < words; word += fields, stored += vectors * TL_VECTOR) {
        TL_UNROLL
        for (int v = 0; v < vectors; v++) {
            const u8v packed = load(stored + v * TL_VECTOR);
            TL_UNROLL
            for (int field = 0; field < fields; field++)
                store(to + ((word + field) * vectors + v) * TL_VECTOR, unpack(fields, packed, field));
        }
    }
}

TL_INLINE void start_sums(const int vectors, const uint8_t *starts, int rows, uint8_t *sums) {
    for (int left = tl_round_up(rows, 2); left > 0; left--, sums += sum_pitch(false)) {
        TL_UNROLL
        for (int v = 0; v < vectors; v++) store(sums + v * TL_VECTOR, load(starts + v * TL_VECTOR));
    }
}

TL_INLINE void multiply_spread(bool narrow, const int vectors, int fields, const uint8_t *const *patches, int rows,
                               chunk all, uint8_t *sums, uint8_t *spread) {
    if (!narrow) start_sums(vectors, all.starts, rows, sums);
    for (int done = 0; done < all.words; done += CHUNK) {
        const uint8_t *stored = all.weights + (size_t)(done / fields) * (size_t)vectors * TL_VECTOR;
        chunk part = all;
        part.offsets += done;
        part.words = tl_max(2, tl_min(CHUNK, all.words - done)); /* a lone word is followed by its round's padding */
        part.weights = fields == 1 ? stored : spread;
        if (fields == 4) spread_fields(4, vectors, stored, part.words, spread);
        if (fields == 2) spread_fields(2, vectors, stored, part.words, spread);
        multiply_chunk(narrow, vectors, patches, rows, part, sums);
    }
}

/* A lone row uses each weight once, so spreading them out first would only add stores. Each word of a round has partial
 * sums of its own: they do not wait for one another, and they fill up at a quarter of the rate. */
TL_INLINE void multiply_stored(bool narrow, const int vectors, const int fields, const uint8_t *patch, chunk all,
                               uint8_t *sums) {
    const uint32_t *offset = all.offsets;
    const uint8_t *w = all.weights;
    u32v total[TL_STRIP_VECTORS];
    TL_UNROLL
    for (int v = 0; v < vectors; v++) total[v] = (u32v)load(all.starts + v * TL_VECTOR);
    for (int left = tl_divide_up(all.words, ROUND); left > 0; left -= all.safe) {
        const uint32_t *end = offset + ROUND * tl_min(left, all.safe);
        partial_sums partial[ROUND * TL_STRIP_VECTORS] = {{0}};
        do {
            TL_UNROLL
            for (int i = 0; i < ROUND * vectors; i++) {
                const int word = i / vectors;
                const u8v stored = load(w + (word / fields * vectors + i % vectors) * TL_VECTOR);
                partial[i] = add_word(partial[i], patch + offset[word], unpack(fields, stored, word % fields));
            }
            tl_fetch_ahead(w, ROUND / fields * vectors * TL_VECTOR);
            w += ROUND / fields * vectors * TL_VECTOR;
        } while ((offset += ROUND) != end);
        TL_UNROLL
        for (int i = 0; i < ROUND * vectors; i++) total[i % vectors] += widened(partial[i]);
    }
    TL_UNROLL
    for (int v = 0; v < vectors; v += 2) store_two(narrow, sums, v, total[v], total[v + 1]);
}

TL_INLINE void multiply_strip(bool narrow, const int vectors, int fields, const uint8_t *const *patches, int rows,
                              chunk all, uint8_t *sums, uint8_t *spread) {
    all.weights = all.starts + vectors * TL_VECTOR;
    if (rows > SHORT / 2) {
        multiply_spread(narrow, vectors, fields, patches, rows, all, sums, spread);
        return;
    }
    for (int row = 0; row < rows; row++, sums += sum_pitch(narrow)) {
        switch (fields) {
            case 4: multiply_stored(narrow, vectors, 4, patches[row], all, sums); break;
            case 2: multiply_stored(narrow, vectors, 2, patches[row], all, sums); break;
            default: multiply_stored(narrow, vectors, 1, patches[row], all, sums); break;
        }
    }
}

static void multiply(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block,
                     void *tile_sums, void *spare) {
    const uint8_t *const *patches = ((const word_panel *)panel)->patches;
    const bool narrow = INPUT_BYTES == 1 && layer->kernel->sums == TL_SUM_INT16;
    const int fields = fields_of(layer);
    chunk all = {(const uint32_t *)layer->table, words_of(layer), safe_words(layer), block, NULL};
    for (int c = 0; c < tile->channels; c += STRIP, all.starts += STRIP * layer->channel_bytes) {
        uint8_t *sums = (uint8_t *)tile_sums + c * (narrow ? 2 : 4);
        if (STRIP > LANES && tile->channels - c > LANES) {
            multiply_strip(narrow, TL_STRIP_VECTORS, fields, patches, tile->rows, all, sums, spare);
        } else {
            multiply_strip(narrow, 2, fields, patches, tile->rows, all, sums, spare);
        }
    }
}

#endif
