/* Depthwise convolution, on codes and on floats. Channels lie in the lanes and are read where they are: a panel holds
 * only a pointer for each tap of each row. A block is a row of starting sums, then a row of weights for each tap. */
#include "windows.h"

#define NR (8 * TL_VECTOR)
#define AT_ONCE 4 /* vectors */

static bool is_depthwise(const tl_layer *layer) {
    return layer->groups > 1 && layer->inputs == 1 && layer->outputs == 1;
}
static bool fits_codes(const tl_layer *layer) {
    return is_depthwise(layer) && !tl_is_float(layer->input.levels) && tl_fits_int16(layer);
}
static bool fits_floats(const tl_layer *layer) { return is_depthwise(layer) && tl_is_float(layer->input.levels); }

static tl_kernel_sizes sizes(const tl_layer *layer) {
    return (tl_kernel_sizes){
        .channel = (size_t)(1 + layer->depth) * (tl_is_float(layer->input.levels) ? sizeof(float) : sizeof(int16_t)),
        .panel = (size_t)layer->tile_rows * (size_t)layer->depth * sizeof(uint8_t *),
    };
}

static void pack_codes(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block) {
    int16_t *to = (int16_t *)block + index;
    *to = (int16_t)(layer->input.levels.low * tl_filter_sum(filter, layer->depth));
    for (int tap = 0; tap < layer->depth; tap++) *(to += width) = ((const int8_t *)filter)[tap];
}

static void pack_floats(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block) {
    float *to = (float *)block + index;
    for (int tap = 0; tap < layer->depth; tap++) *(to += width) = tl_weight_as_float(layer, filter, tap);
}

static void stage(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, void *panel, void *spare) {
    const uint8_t **taps = panel;
    tl_walk walk = tl_walk_tile(layer, tile);
    for (int row = 0; row < tile->rows; row++) {
        tl_view view = tl_next_view(&walk);
        for (int ky = 0; ky < walk.window.height; ky++) {
            for (int kx = 0; kx < walk.window.width; kx++) *taps++ = tl_tap(&walk, view, ky, kx, input, layer->zeros);
        }
    }
    (void)spare;
}

/* `vectors` vectors of one row. Offsets and `pitch`, the length of a row of weights, are in bytes. */
TL_INLINE void sum_taps(const int vectors, const bool floats, const uint8_t *const *taps, int count, size_t offset,
                        const uint8_t *w, size_t pitch, uint8_t *sums) {
    u8v total[AT_ONCE];
    TL_UNROLL
    for (int v = 0; v < vectors; v++) total[v] = load(w + v * TL_VECTOR);
    for (int tap = 0; tap < count; tap++) {
        const uint8_t *x = taps[tap] + offset;
        w += pitch;
        TL_UNROLL
        for (int v = 0; v < vectors; v++) {
            u8v weights = load(w + v * TL_VECTOR);
            total[v] = floats ? (u8v)((f32v)total[v] + (f32v)load(x + v * TL_VECTOR) * (f32v)weights)
                              : (u8v)((u16v)total[v] + (u16v)load_widened(x + v * TL_VECTOR / 2) * (u16v)weights);
        }
    }
    TL_UNROLL
    for (int v = 0; v < vectors; v++) store(sums + v * TL_VECTOR, total[v]);
}

TL_INLINE void multiply(const bool floats, const tl_layer *layer, const tl_tile *tile, const uint8_t *const *taps,
                        const uint8_t *block, uint8_t *sums) {
    const size_t sum_bytes = floats ? 4 : 2, input_bytes = floats ? 4 : 1, lanes = TL_VECTOR / sum_bytes;
    const size_t width = (size_t)tl_round_up(tile->channels, (int)lanes), first = (size_t)tile->first_channel;
    const int count = layer->depth, rows = tile->rows;
    for (int row = 0; row < rows; row++, taps += count, sums += NR * sum_bytes) {
        size_t c = 0;
        for (; c + AT_ONCE * lanes <= width; c += AT_ONCE * lanes) {
            sum_taps(AT_ONCE, floats, taps, count, (first + c) * input_bytes, block + c * sum_bytes, width * sum_bytes,
                     sums + c * sum_bytes);
        }
        for (; c < width; c += lanes) {
            sum_taps(1, floats, taps, count, (first + c) * input_bytes, block + c * sum_bytes, width * sum_bytes,
                     sums + c * sum_bytes);
        }
    }
}

static void multiply_codes(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block,
                           void *sums, void *spare) {
    multiply(false, layer, tile, panel, block, sums);
    (void)spare;
}

static void multiply_floats(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block,
                            void *sums, void *spare) {
    multiply(true, layer, tile, panel, block, sums);
    (void)spare;
}

const tl_kernel TL_NAME(tl_depthwise_codes) = {
    .name = "u8i8_depthwise_" TL_ISA_TEXT,
    .sums = TL_SUM_INT16,
    .mr = 32,
    .nr = NR,
    .lanes = TL_VECTOR / 2,
    .depthwise = true,
    .mac_cost = 0.01f,
    .fits = fits_codes,
    .sizes = sizes,
    .pack = pack_codes,
    .stage = stage,
    .multiply = multiply_codes,
};

const tl_kernel TL_NAME(tl_depthwise_floats) = {
    .name = "f32_depthwise_" TL_ISA_TEXT,
    .sums = TL_SUM_FLOAT,
    .mr = 16,
    .nr = NR,
    .lanes = TL_VECTOR / 4,
    .depthwise = true,
    .mac_cost = 0.02f,
    .fits = fits_floats,
    .sizes = sizes,
    .pack = pack_floats,
    .stage = stage,
    .multiply = multiply_floats,
};
