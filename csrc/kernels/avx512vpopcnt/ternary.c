/* Ternary weights on ternary inputs, by bit planes. Binary on either side fits too.
 *
 * An input byte is 0, 1 or 2, and counts as x = byte - 1 whatever its levels. The first planes mark what is not zero,
 * and the second a positive input and a negative weight. A place adds x * w + 1. An input is x + 1 + low, so the true
 * sum is the count, less one a place, plus (1 + low) * sum(w). */
#include "planes.h"

static tl_kernel_sizes sizes(const tl_layer *layer) { return plane_sizes(layer, WORD); }

static void fill_table(const tl_layer *layer) { fill_offsets(layer, WORD); }

TL_INLINE planes encode_weights(const uint8_t *w) { return (planes){bits_of(load(w), 1), bits_of(load(w), 0x80)}; }

static void pack(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block) {
    int start = (1 + layer->input.levels.low) * tl_filter_sum(filter, layer->depth) - WORD * words_of(layer, WORD);
    pack_planes(layer, filter, index, width, block, start, WORD, encode_weights);
}

TL_INLINE planes encode_inputs(const uint8_t *x) { return (planes){bits_of(~load(x), 1), bits_of(load(x), 2)}; }

static void stage(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, void *panel, void *spare) {
    plane_stage(layer, tile, input, panel, spare, encode_inputs);
}

TL_INLINE i32v flip(i32v x, i32v w, i32v low_bits) { return LOGIC(~(A & B) ^ C, x, w, low_bits); }

static void multiply(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block, void *sums,
                     void *spare) {
    plane_multiply(layer, tile, panel, block, sums, WORD, 0, flip);
    (void)spare;
}

const tl_kernel TL_NAME(tl_ternary) = {
    .name = "t2t2_planes_" TL_ISA_TEXT,
    .sums = TL_SUM_INT16,
    .mr = 128,
    .nr = NR,
    .lanes = LANES,
    .merges = true,
    .line_unit = WORD,
    .encodes = true,
    .mac_cost = 0.001f,
    .fits = tl_is_ternary_layer,
    .sizes = sizes,
    .fill_table = fill_table,
    .pack = pack,
    .stage = stage,
    .multiply = multiply,
};
