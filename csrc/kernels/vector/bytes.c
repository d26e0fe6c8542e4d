/* Integer weights on inputs of up to 8 bits: the first layer, and whatever lookups cannot take.
 *
 * A word of words.h is a quad of input bytes. Without an instruction for its four products, they are summed in 16 bits
 * for as many quads as cannot overflow: on 8-bit inputs, 64 for ternary weights and 9 for 4-bit ones.
 *
 * Weights are stored at 2, 4 or 8 bits. */
#include "shared.h"

#if defined(TL_DOT_PRODUCTS) || defined(TL_SIGNED_DOT_PRODUCTS)
#define SHORT_SUMS false
#define MAC_COST (TL_VECTOR == 64 ? 0.0025f : 0.005f)
typedef i32v partial_sums;
#else
#define SHORT_SUMS true
#define MAC_COST 0.006f
typedef u16v partial_sums;
#endif

/* A byte with its top bit flipped is, read as signed, 128 less. The starting sums make up for that. */
#ifdef TL_SIGNED_DOT_PRODUCTS
#define FLIP 128
#else
#define FLIP 0
#endif

#define INPUT_BYTES 1
#define RECODES (FLIP != 0)

#include "words.h"

/* Sums that must be widened more often than this are slower than pairs.c's. */
#define FEWEST_SAFE 3

TL_INLINE partial_sums add_word(partial_sums sums, const uint8_t *word, u8v w) {
#if defined(TL_DOT_PRODUCTS)
    return add_products(sums, load_repeated(word), w);
#elif defined(TL_SIGNED_DOT_PRODUCTS)
    return add_signed_products(sums, word, w);
#elif defined(TL_MULTIPLY_ADDS)
    return add_multiplied_pairs(sums, load_repeated(word), w);
#else
    return sums + (u16v)multiply_pairs(load_repeated(word), w);
#endif
}

static void recode(uint8_t *inputs, size_t count) {
    for (size_t i = 0; RECODES && i < count; i += TL_VECTOR) store(inputs + i, load(inputs + i) ^ FLIP);
}

static int safe_words(const tl_layer *layer) {
    int largest_pair = 2 * (layer->input.levels.high - layer->input.levels.low) * layer->weight_levels.high;
    return SHORT_SUMS ? INT16_MAX / largest_pair : INT16_MAX;
}

static bool fits(const tl_layer *layer) {
    return !tl_is_float(layer->input.levels) && safe_words(layer) >= FEWEST_SAFE;
}

/* Groups are left to the wide kernel, which can merge them. */
static bool fits_narrow(const tl_layer *layer) {
    return fits(layer) && layer->groups == 1 && tl_fits_int16(layer) &&
           words_of(layer) <= tl_min(CHUNK, safe_words(layer));
}

static int fields_of(const tl_layer *layer) {
    const int peak = layer->weight_levels.high;
    return peak <= 1 ? 4 : peak <= 7 ? 2 : 1;
}

/* A field of 2 or 4 bits holds its weight plus this. A whole byte holds the weight itself. */
TL_INLINE uint8_t bias(int fields) { return fields == 4 ? 1 : fields == 2 ? 7 : 0; }

TL_INLINE u8v unpack(const int fields, u8v stored, int field) {
    const int bits = 8 / fields;
    return ((u8v)((u16v)stored >> bits * field) & (uint8_t)((1 << bits) - 1)) - bias(fields);
}

/* No field carries into the next, so one sum packs a channel's four bytes at once. */
TL_INLINE void pack_fields(const int fields, const int8_t *w, int words, column to) {
    typedef uint8_t quad __attribute__((vector_size(4)));
    for (int word = 0; word < words; word += fields, to.at += to.pitch) {
        uint32_t packed = 0;
        for (int field = 0; field < fields; field++, w += 4) {
            quad weights;
            memcpy(&weights, w, 4);
            packed += (uint32_t)(weights + bias(fields)) << 8 / fields * field;
        }
        memcpy(to.at, &packed, 4);
    }
}

static void pack(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block) {
    const column to = begin_column(layer, filter, index, width, block, layer->input.levels.low + FLIP);
    const int words = tl_round_up(words_of(layer), ROUND);
    switch (fields_of(layer)) {
        case 4: pack_fields(4, filter, words, to); break;
        case 2: pack_fields(2, filter, words, to); break;
        default: pack_fields(1, filter, words, to); break;
    }
}

/* One token on ternary weights, which is most of a decoder's time, with as little unpacking as can be. A field keeps
 * its bias, for which the sum of the inputs is taken off. An odd field stays two bits up, so its sums are four times
 * too large: in 16 bits, unsigned, LONE_ROUNDS of them fit. */
#define LONE_ROUNDS (SHORT_SUMS ? 8 : 16384)

TL_INLINE void multiply_lone(const int vectors, const uint8_t *x, int rounds, uint32_t inputs, const uint8_t *w,
                             uint8_t *sums) {
    const int sets = SHORT_SUMS ? 2 : ROUND; /* a dot product takes several cycles, and an addition one */
    u32v total[TL_STRIP_VECTORS];
    TL_UNROLL
    for (int v = 0; v < vectors; v++, w += TL_VECTOR) total[v] = (u32v)load(w) - inputs;
    for (; rounds > 0; rounds -= LONE_ROUNDS) {
        const uint8_t *end = x + 4 * ROUND * tl_min(rounds, LONE_ROUNDS);
        partial_sums partial[ROUND * TL_STRIP_VECTORS] = {{0}};
        do {
            tl_fetch_ahead(w, vectors * TL_VECTOR);
            TL_UNROLL
            for (int v = 0; v < vectors; v++, w += TL_VECTOR) {
                const u8v halves[2] = {load(w), (u8v)((u16v)load(w) >> 4)};
                TL_UNROLL
                for (int field = 0; field < ROUND; field++) {
                    partial_sums *own = partial + field % sets * vectors + v;
                    *own = add_word(*own, x + 4 * field, halves[field / 2] & (uint8_t)(field % 2 ? 12 : 3));
                }
            }
        } while ((x += 4 * ROUND) != end);
        TL_UNROLL
        for (int i = 0; i < sets * vectors; i++) total[i % vectors] += widened(partial[i] >> i / vectors % 2 * 2);
    }
    TL_UNROLL
    for (int v = 0; v < vectors; v++) store(sums + v * TL_VECTOR, (u8v)total[v]);
}

static void multiply_wide(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block,
                          void *sums, void *spare) {
    if (tile->rows > 1 || fields_of(layer) != 4 || reads_band(layer)) {
        multiply(layer, tile, panel, block, sums, spare);
        return;
    }
    const uint8_t *x = ((const word_panel *)panel)->patches[0];
    const int rounds = tl_divide_up(words_of(layer), ROUND);
    uint32_t inputs = 0;
    for (int i = 0; i < 4 * ROUND * rounds; i++) inputs += (uint8_t)(x[i] ^ FLIP);
    inputs -= (uint32_t)(FLIP * 4 * ROUND * rounds);
    for (int c = 0; c < tile->channels; c += STRIP, block += STRIP * layer->channel_bytes) {
        if (STRIP > LANES && tile->channels - c > LANES) {
            multiply_lone(TL_STRIP_VECTORS, x, rounds, inputs, block, (uint8_t *)sums + 4 * c);
        } else {
            multiply_lone(2, x, rounds, inputs, block, (uint8_t *)sums + 4 * c);
        }
    }
}

const tl_kernel TL_NAME(tl_bytes_narrow) = {
    .name = "u8i8_quads16_" TL_ISA_TEXT,
    .sums = TL_SUM_INT16,
    .mr = 64,
    .nr = NR,
    .lanes = LANES,
    .mac_cost = MAC_COST,
    .fits = fits_narrow,
    .sizes = sizes,
    .fill_table = fill_offsets,
    .pack = pack,
    .stage = stage,
    .multiply = multiply,
};

const tl_kernel TL_NAME(tl_bytes_wide) = {
    .name = "u8i8_quads32_" TL_ISA_TEXT,
    .sums = TL_SUM_INT32,
    .mr = 96,
    .nr = NR,
    .lanes = LANES,
    .merges = true,
    .mac_cost = MAC_COST,
    .fits = fits,
    .sizes = sizes,
    .fill_table = fill_offsets,
    .pack = pack,
    .stage = stage,
    .multiply = multiply_wide,
};
