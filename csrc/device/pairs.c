/* Ternary or binary weights on inputs of up to three levels, by table look-ups with 16 pixels in two words.
 *
 * An input byte b lies in 0..2. Let a weight of 0, +1 or -1 make it 0, b or 2 - b: that is w * b plus a constant. For
 * two neighbours in the patch, a table holds all 9 sums of two such terms, each for 16 pixels at four bits a pixel.
 * Two weights form a four-bit index into it, so one load and two adds do 32 multiply-adds, and every output channel
 * uses the same tables. An entry is at most 4, so three can be added before the nibbles are spread to bytes, and 60
 * before the bytes are spread to half-words.
 *
 * Weights: two bits for w + 1, each filter in whole bytes.
 * Sums: those over the bytes, and a surplus of 2 for each weight of -1. They must stay under 2^15.
 * Scratch: 1,584, 48 * min(outputs, 32), 4 * (depth + 3) and inputs + 6 bytes. */
#include "each_patch.h"
#include "tiles.h"

#if !TL_HELIUM
#define BLOCK 32 /* output channels whose sums are held at once */
#define TABLE 22 /* words: 11 rows of two, of which the rows 3 and 7 are not used */

/* Lengths along the patch: what one word of weights serves, what the tables hold, and what bytes can sum. */
#define UNIT 12
#define CHUNK (3 * UNIT)
#define STRETCH (3 * CHUNK)

/* A row's first word has the even lanes, and its second the odd ones. Row 5 of every table stays zero. */
static TL_APART void fill_tables(const tl_word *panel, const tl_word *end, tl_word *table) {
    uint32_t mask = 0x33333333;
    TL_HOLD(mask);
    do {
        const uint32_t first = panel[0], second = panel[1];
        const uint32_t a = first & mask, b = first >> 2 & mask, not_a = 0x22222222 - a, not_b = 0x22222222 - b;
        uint32_t c = second & mask, d = second >> 2 & mask;
#define ROW(index, even, odd) tl_store_two(table + 2 * (index), even, odd)
        ROW(6, a, b), ROW(4, not_a, not_b);
        ROW(9, c, d), ROW(10, a + c, b + d), ROW(8, not_a + c, not_b + d);
        c = 0x22222222 - c, d = 0x22222222 - d;
        ROW(1, c, d), ROW(2, a + c, b + d), ROW(0, not_a + c, not_b + d);
        table += TABLE;
    } while ((panel += 2) < end);
}

/* Eight lanes' sums by the byte. Only the upper nibbles are set apart: the lower ones follow from the plain total,
 * whose overflows cancel modulo 2^32. A channel has four such words, the even lanes' and then the odd ones'. */
typedef struct {
    uint32_t total, upper;
} byte_sums;

static TL_MERGED void add(byte_sums *sums, uint32_t nibbles, uint32_t mask) {
    sums->total += nibbles;
    sums->upper += nibbles >> 4 & mask;
    TL_HOLD(sums->total);
    TL_HOLD(sums->upper);
}

/* These are macros so that each table's place is a constant, even when nothing is optimised. It is counted from the
 * middle table, to stay within the reach of TL_LOAD_TWO. */
#define MIDDLE 9
#define LOAD_ROW(a, b, table) \
    TL_LOAD_TWO(a, b, middle + 2 * (indices >> 4 * ((table) % 6) & 15), ((table) - MIDDLE) * TABLE)
#define ADD_THREE(table)                                 \
    do {                                                 \
        uint32_t a, b, c, d;                             \
        LOAD_ROW(a, b, table);                           \
        LOAD_ROW(c, d, table + 1);                       \
        a += c, b += d;                                  \
        TL_HOLD(a);                                      \
        TL_HOLD(b);                                      \
        LOAD_ROW(c, d, table + 2);                       \
        add(&even, a + c, mask), add(&odd, b + d, mask); \
    } while (0)
#define ADD_UNIT(unit)                                             \
    do {                                                           \
        const uint32_t indices = tl_load_word(weights + 3 * unit); \
        ADD_THREE(6 * unit);                                       \
        ADD_THREE(6 * unit + 3);                                   \
    } while (0)

/* Adds a whole chunk, or else one unit, to each channel's sums by the byte. */
static TL_MERGED void look_up(const bool whole, const tl_word *tables, const uint8_t *weights, int filter_bytes,
                              tl_word *bytes, const tl_word *end) {
    const tl_word *middle = tables + MIDDLE * TABLE;
    uint32_t mask = 0x0F0F0F0F;
    TL_HOLD(mask);
    TL_HOLD(middle);
    do {
        byte_sums even, odd;
        TL_LOAD_TWO(even.total, even.upper, bytes, 0);
        TL_LOAD_TWO(odd.total, odd.upper, bytes, 2);
        ADD_UNIT(0);
        if (whole) {
            ADD_UNIT(1);
            ADD_UNIT(2);
        }
        tl_store_two(bytes, even.total, even.upper), tl_store_two(bytes + 2, odd.total, odd.upper);
        weights += filter_bytes;
    } while ((bytes += 4) < end);
}

static TL_APART void look_up_chunk(const tl_word *tables, const uint8_t *weights, int filter_bytes, tl_word *bytes,
                                   const tl_word *end) {
    look_up(true, tables, weights, filter_bytes, bytes, end);
}

static TL_APART void look_up_unit(const tl_word *tables, const uint8_t *weights, int filter_bytes, tl_word *bytes,
                                  const tl_word *end) {
    look_up(false, tables, weights, filter_bytes, bytes, end);
}

static TL_MERGED void spread_two(const bool onto, tl_word *sums, uint32_t even, uint32_t odd) {
    tl_store_two(sums, (onto ? sums[0] : 0) + even, (onto ? sums[1] : 0) + odd);
}

/* Moves the sums by the byte into those by the half-word, or adds them to those. */
static TL_MERGED void spread(const bool onto, tl_word *bytes, const tl_word *end, tl_word *sums) {
    uint32_t mask = 0x00FF00FF;
    TL_HOLD(mask);
    for (; bytes < end; bytes += 4, sums += TL_SUM_WORDS) {
        byte_sums even, odd;
        TL_LOAD_TWO(even.total, even.upper, bytes, 0);
        TL_LOAD_TWO(odd.total, odd.upper, bytes, 2);
        const uint32_t even_lower = even.total - (even.upper << 4), odd_lower = odd.total - (odd.upper << 4);
        spread_two(onto, sums, even_lower & mask, odd_lower & mask);
        spread_two(onto, sums + 2, even.upper & mask, odd.upper & mask);
        spread_two(onto, sums + 4, even_lower >> 8 & mask, odd_lower >> 8 & mask);
        spread_two(onto, sums + 6, even.upper >> 8 & mask, odd.upper >> 8 & mask);
        tl_store_two(bytes, 0, 0), tl_store_two(bytes + 2, 0, 0);
    }
}

static TL_APART void spread_first(tl_word *bytes, const tl_word *end, tl_word *sums) {
    spread(false, bytes, end, sums);
}
static TL_APART void spread_more(tl_word *bytes, const tl_word *end, tl_word *sums) { spread(true, bytes, end, sums); }

typedef struct {
    tl_word *tables, *bytes, *sums, *panel;
} workspace;

static void multiply(const tl_device_layer *layer, const workspace *space, int first_channel, int channels) {
    const int depth = layer->depth, filter_bytes = layer->filter_bytes;
    const uint8_t *weights = (const uint8_t *)layer->weights + first_channel * filter_bytes;
    tl_word *tables = space->tables, *bytes = space->bytes, *end = bytes + 4 * channels;
    for (int start = 0; start < depth; start += STRETCH) {
        const int stop = tl_min(depth, start + STRETCH);
        int k = start;
        for (; k + CHUNK <= stop; k += CHUNK) {
            fill_tables(space->panel + k, space->panel + k + CHUNK, tables);
            look_up_chunk(tables, weights + k / 4, filter_bytes, bytes, end);
        }
        for (; k < stop; k += UNIT) {
            /* The last unit runs on into the next filter, whose indices must find zeros. */
            const int count = tl_min(UNIT, stop - k);
            const int filled = (count + 1) / 2;
            tl_fill(tables + filled * TABLE, (UNIT / 2 - filled) * TABLE, 0);
            fill_tables(space->panel + k, space->panel + k + count, tables);
            look_up_unit(tables, weights + k / 4, filter_bytes, bytes, end);
        }
        (start ? spread_more : spread_first)(bytes, end, space->sums);
    }
}

#endif

void tl_layer_pairs(const tl_device_layer *layer, const uint8_t *input, int first, int end, uint8_t *output,
                    void *scratch) {
#if TL_HELIUM
    tl_layer_helium(layer, input, first, end, output, scratch);
#else
    const int block = tl_min(layer->outputs, BLOCK);
    workspace space;
    space.tables = scratch;
    space.bytes = space.tables + CHUNK / 2 * TABLE;
    space.sums = space.bytes + 4 * block;
    space.panel = space.sums + block * TL_SUM_WORDS;
    tl_word *zeros = space.panel + layer->depth + 3;
    for (tl_word *table = space.tables; table < space.bytes; table += TABLE) tl_store_two(table + 10, 0, 0);
    tl_fill(space.bytes, 4 * block, 0);
    tl_fill(zeros, (layer->inputs + 6) / 4, tl_padding(layer));

    tl_word_tile tile;
    for (tile.first_pixel = first, tile.pixels = 0; tl_next_tile(layer, &tile, end);) {
        for (int group = 0; group < layer->groups; group++) {
            tl_stage_trits(layer, &tile, input + group * layer->inputs, (const uint8_t *)zeros, space.panel);
            for (int done = 0; done < layer->outputs; done += BLOCK) {
                const int channel = group * layer->outputs + done, channels = tl_min(BLOCK, layer->outputs - done);
                multiply(layer, &space, channel, channels);
                tl_finish_tile(layer, &tile, channel, channels, space.sums, output);
            }
        }
        output += tile.pixels * tl_result_bytes(layer);
    }
#endif
}
