/* Ternary or binary weights on inputs of any size, by table look-ups with 8 pixels in the halves of four words.
 *
 * For two neighbours in the patch, a table holds their 9 signed sums, and two weights form an index into it: four adds
 * then do 16 multiply-adds. A negative sum borrows from the upper half, but the borrow is paid back, since both halves
 * start in the middle of their range. That holds for 128 elements, after which they are moved to 32 bits.
 *
 * Weights: two bits for w + 1, each filter in whole words.
 * Scratch: 8 patches' sums of 64 channels at most, and their rooms; 1,408 bytes, and 16 for each of those channels. */
#include "each_patch.h"

#if !TL_HELIUM
#define PATCHES 8
#define ROW 4            /* words, of which word i has the patches 2i and 2i + 1 */
#define TABLE (11 * ROW) /* the rows 3 and 7 are not used, and row 5 stays zero */
#define CHUNK 16         /* elements: a word of weights, and what the tables hold */
#define STRETCH 128
#define START 0x80008000u

static TL_MERGED void fill_column(tl_word *table, uint32_t a, uint32_t b) {
    table[6 * ROW] = a, table[4 * ROW] = 0 - a;
    table[9 * ROW] = b, table[1 * ROW] = 0 - b;
    table[10 * ROW] = a + b, table[0] = 0 - (a + b);
    table[2 * ROW] = a - b, table[8 * ROW] = b - a;
    TL_FENCE();
}

/* Four elements of two patches give a column of two tables. */
static TL_APART void fill_tables(const uint8_t *const *patches, int first, int end, tl_word *tables) {
    for (const tl_word *last = tables + ROW; tables < last; tables++, patches += 2) {
        const uint8_t *lower = patches[0] + first, *upper = patches[1] + first, *stop = patches[0] + end;
        tl_word *table = tables;
        do {
            const uint32_t p = tl_load_word(lower), q = tl_load_word(upper);
            uint32_t front, back;
#if TL_DSP
            __asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(front) : "r"(p), "r"(q));
            __asm__("pkhtb %0, %1, %2, asr #16" : "=r"(back) : "r"(q), "r"(p));
#else
            front = (p & 0xFFFF) | q << 16, back = p >> 16 | (q & 0xFFFF0000);
#endif
            fill_column(table, tl_even_bytes(front), tl_odd_bytes(front));
            fill_column(table + TABLE, tl_even_bytes(back), tl_odd_bytes(back));
            table += 2 * TABLE, upper += 4;
        } while ((lower += 4) < stop);
    }
}

/* A table's place is counted from the middle one, to stay within the reach of TL_LOAD_TWO. */
#define MIDDLE 4
#define ADD(table)                                                         \
    do {                                                                   \
        const tl_word *row = middle + ROW * (indices >> 4 * (table) & 15); \
        uint32_t a, b;                                                     \
        TL_LOAD_TWO(a, b, row, ((table) - MIDDLE) * TABLE);                \
        s0 += a, s1 += b;                                                  \
        TL_HOLD(s0);                                                       \
        TL_HOLD(s1);                                                       \
        TL_LOAD_TWO(a, b, row, ((table) - MIDDLE) * TABLE + 2);            \
        s2 += a, s3 += b;                                                  \
        TL_HOLD(s2);                                                       \
        TL_HOLD(s3);                                                       \
    } while (0)

/* Adds the first 4, 6 or 8 tables' rows to each channel's sums. */
static TL_MERGED void look_up(const int count, const tl_word *tables, const uint32_t *weights, int filter_words,
                              tl_word *halves, const tl_word *end) {
    const tl_word *middle = tables + MIDDLE * TABLE;
    TL_HOLD(middle);
    do {
        const uint32_t indices = *weights;
        uint32_t s0, s1, s2, s3;
        TL_LOAD_TWO(s0, s1, halves, 0);
        TL_LOAD_TWO(s2, s3, halves, 2);
        ADD(0);
        ADD(1);
        ADD(2);
        ADD(3);
        if (count > 4) {
            ADD(4);
            ADD(5);
        }
        if (count > 6) {
            ADD(6);
            ADD(7);
        }
        tl_store_two(halves, s0, s1), tl_store_two(halves + 2, s2, s3);
        weights += filter_words;
    } while ((halves += ROW) < end);
}

typedef void looker(const tl_word *tables, const uint32_t *weights, int filter_words, tl_word *halves,
                    const tl_word *end);

#define DEFINE(count)                                                                                      \
    static TL_APART void look_up_##count(const tl_word *tables, const uint32_t *weights, int filter_words, \
                                         tl_word *halves, const tl_word *end) {                            \
        look_up(count, tables, weights, filter_words, halves, end);                                        \
    }
DEFINE(4)
DEFINE(6)
DEFINE(8)

/* What to add to both halves, so that their top bits stay set just if they exceed a limit. Sums lie within 2^14. */
static TL_MERGED uint32_t lift(int32_t limit) {
    return (uint32_t)(-1 - tl_min(tl_max(limit, -0x4000), 0x3FFF)) * 0x10001u;
}

/* Writes the outputs of a short patch straight from the halves, and starts those again. First layers take this way. */
static TL_APART void write_trits(tl_word *halves, const tl_word *end, const int32_t *limits, int pitch,
                                 uint8_t *codes) {
    uint32_t ones = 0x10001;
    TL_HOLD(ones);
    for (; halves < end; halves += ROW, limits += 2, codes++) {
        const uint32_t first = lift(limits[0]), second = lift(limits[1]);
        uint8_t *to = codes;
#define STORE(i)                                                                                        \
    do {                                                                                                \
        const uint32_t both = ((halves[i] + first) >> 15 & ones) + ((halves[i] + second) >> 15 & ones); \
        halves[i] = START;                                                                              \
        to[0] = (uint8_t)both, to[pitch] = (uint8_t)(both >> 16), to += 2 * pitch;                      \
        TL_HOLD(to);                                                                                    \
    } while (0)
        STORE(0);
        STORE(1);
        STORE(2);
        STORE(3);
    }
}

/* Moves the halves into the sums, or adds them to those, and starts them again. */
static TL_MERGED void spread(const bool onto, tl_word *halves, const tl_word *end, tl_int32 *sums, int pitch) {
    for (; halves < end; halves += ROW, sums++) {
        tl_int32 *sum = sums;
#define SPREAD(i)                                                       \
    do {                                                                \
        const uint32_t both = halves[i] ^ START;                        \
        *sum = (onto ? *sum : 0) + (int16_t)both, sum += pitch;         \
        *sum = (onto ? *sum : 0) + ((int32_t)both >> 16), sum += pitch; \
        halves[i] = START;                                              \
    } while (0)
        SPREAD(0);
        SPREAD(1);
        SPREAD(2);
        SPREAD(3);
    }
}

static bool multiply(const tl_work *work) {
    const tl_device_layer *layer = work->layer;
    const int depth = layer->depth, filter_words = layer->filter_bytes / 4;
    const uint32_t *weights = (const uint32_t *)layer->weights + work->first_channel * filter_words;
    tl_word *tables = work->spare, *halves = tables + CHUNK / 2 * TABLE, *end = halves + ROW * work->channels;
    if (work->is_first) {
        for (tl_word *table = tables; table < halves; table += TABLE) tl_fill(table + 5 * ROW, ROW, 0);
        tl_fill(halves, ROW * work->channels, START);
    }
    const uint8_t *patches[PATCHES];
    tl_gather_patches(work, PATCHES, patches);
    for (int start = 0; start < depth; start += STRETCH) {
        for (int k = start; k < tl_min(depth, start + STRETCH); k += CHUNK) {
            fill_tables(patches, k, tl_min(depth, k + CHUNK), tables);
            const int left = depth - k;
            looker *look = left > 12 ? look_up_8 : left > 8 ? look_up_6 : look_up_4;
            look(tables, weights++, filter_words, halves, end);
        }
        if (depth <= 64 && work->pixels && !tl_is_float(layer->output.levels) && tl_limit_count(layer) == 2) {
            write_trits(halves, end, layer->limits + 2 * work->first_channel, layer->output.channels,
                        work->pixels + work->first_channel);
            return false;
        }
        if (start) {
            spread(true, halves, end, work->sums, work->pitch);
        } else {
            spread(false, halves, end, work->sums, work->pitch);
        }
    }
    return true;
}
#endif

void tl_layer_halves(const tl_device_layer *layer, const uint8_t *input, int first, int end, uint8_t *output,
                     void *scratch) {
#if TL_HELIUM
    tl_layer_helium(layer, input, first, end, output, scratch);
#else
    static const tl_method method = {PATCHES, 64, multiply};
    tl_each_patch(layer, input, first, end, output, scratch, &method);
#endif
}
