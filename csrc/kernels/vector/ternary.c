/* Ternary weights on ternary inputs, by lookup, two weights to an index. Binary on either side fits too.
 *
 * An input byte is 0, 1 or 2, and counts as x = byte - 1 whatever its levels. An entry is w0 * x0 + w1 * x1 + 2. An
 * input is x + 1 + low, so the true sum is the entries' sum, less 2 a lookup, plus (1 + low) * sum(w). */
#include "lookup.h"

#define PER_LOOKUP 2
#define TABLES 81

static tl_kernel_sizes sizes(const tl_layer *layer) { return lookup_sizes(layer, PER_LOOKUP, TABLES); }

/* A pair's number is first + 3 * second, each counted from 0. */
static int entry(int inputs, int weights) {
    return (inputs % 3 - 1) * (weights % 3 - 1) + (inputs / 3 - 1) * (weights / 3 - 1) + 2;
}

static void fill_table(const tl_layer *layer) {
    for (int table = 0; table < TABLES; table++) {
        for (int w = 0; w < 9; w++)
            layer->table[16 * table + w] = (uint8_t)(entry(table % 9, w) + 16 * entry(table / 9, w));
    }
    fill_offsets(layer, PER_LOOKUP, TABLES);
}

static void pack(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block) {
    const int8_t *w = filter;
    int lookups = lookups_of(layer, PER_LOOKUP);
    uint8_t *to = indices_of(block, index, width);
    set_start(block, index, (1 + layer->input.levels.low) * tl_filter_sum(w, layer->depth) - 2 * lookups);
    for (int i = 0; i < lookups; i += 2, w += 4, to += width)
        *to = (uint8_t)(w[0] + 3 * w[1] + 4 + 16 * (w[2] + 3 * w[3] + 4));
}

TL_INLINE u16v encode(const uint8_t *first, const uint8_t *second) {
    const u8v first_places = (u8v)((u16v){0} + (2 | 6 << 8)), second_places = (u8v)((u16v){0} + (18 | 54 << 8));
    return (u16v)multiply_pairs(load(first), first_places) + (u16v)multiply_pairs(load(second), second_places);
}

static void stage(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, void *panel, void *spare) {
    lookup_stage(layer, tile, input, panel, spare, PER_LOOKUP, encode);
}

static void multiply(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block, void *sums,
                     void *spare) {
    lookup_multiply(layer, tile, panel, block, sums, spare, PER_LOOKUP, TABLES, 0);
}

const tl_kernel TL_NAME(tl_ternary) = {
    .name = "t2t2_lookup_" TL_ISA_TEXT,
    .sums = TL_SUM_INT16,
    .mr = 128,
    .nr = NR,
    .lanes = TL_VECTOR,
    .merges = true,
    .line_unit = 3 * PER_LOOKUP,
    .encodes = true,
    .mac_cost = LOOKUP_COST / PER_LOOKUP,
    .fits = tl_is_ternary_layer,
    .sizes = sizes,
    .fill_table = fill_table,
    .pack = pack,
    .stage = stage,
    .multiply = multiply,
};
