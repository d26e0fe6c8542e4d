/* Plain dot products, which take any layer. A filter is its elements in order. */
#include "patches.h"

#define NR 32

static size_t filter_bytes(const tl_layer *layer) {
    return tl_align((size_t)layer->depth * tl_element_bytes(layer->input.levels) + sizeof(int32_t));
}

static tl_kernel_sizes sizes(const tl_layer *layer) {
    return (tl_kernel_sizes){
        .channel = filter_bytes(layer),
        .panel = (size_t)layer->tile_rows * tl_patch_bytes(layer),
        .spare = tl_band_bytes(layer),
    };
}

static bool fits_integers(const tl_layer *layer) { return !tl_is_float(layer->input.levels); }

/* A byte is its value less low, so the true sum is that over bytes plus low * sum(w). That term follows the filter. */
static void pack_integers(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block) {
    uint8_t *to = block + (size_t)index * layer->channel_bytes;
    int32_t start = layer->input.levels.low * tl_filter_sum(filter, layer->depth);
    memcpy(to, filter, (size_t)layer->depth);
    memcpy(to + layer->depth, &start, sizeof start);
    (void)width;
}

static void multiply_integers(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block,
                              void *sums, void *spare) {
    const int depth = layer->depth;
    for (int channel = 0; channel < tile->channels; channel++) {
        const int8_t *w = (const int8_t *)block + (size_t)channel * layer->channel_bytes;
        for (int row = 0; row < tile->rows; row++) {
            const uint8_t *x = (const uint8_t *)panel + (size_t)row * tl_patch_bytes(layer);
            int32_t sum;
            memcpy(&sum, w + depth, sizeof sum);
            for (int k = 0; k < depth; k++) sum += (int16_t)x[k] * (int16_t)w[k];
            ((int32_t *)sums)[row * NR + channel] = sum;
        }
    }
    (void)spare;
}

const tl_kernel TL_NAME(tl_dot_integers) = {
    .name = "u8i8_dot_" TL_ISA_TEXT,
    .sums = TL_SUM_INT32,
    .mr = 16,
    .nr = NR,
    .lanes = 1,
    .mac_cost = 0.08f,
    .fits = fits_integers,
    .sizes = sizes,
    .pack = pack_integers,
    .stage = tl_stage_patches,
    .multiply = multiply_integers,
};

static bool fits_floats(const tl_layer *layer) { return tl_is_float(layer->input.levels); }

static void pack_floats(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block) {
    float *to = (float *)(block + (size_t)index * layer->channel_bytes);
    for (int k = 0; k < layer->depth; k++) to[k] = tl_weight_as_float(layer, filter, k);
    (void)width;
}

static void multiply_floats(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block,
                            void *sums, void *spare) {
    for (int channel = 0; channel < tile->channels; channel++) {
        const float *w = (const float *)(block + (size_t)channel * layer->channel_bytes);
        for (int row = 0; row < tile->rows; row++) {
            const float *x = (const float *)((const uint8_t *)panel + (size_t)row * tl_patch_bytes(layer));
            float sum = 0;
            for (int k = 0; k < layer->depth; k++) sum += x[k] * w[k];
            ((float *)sums)[row * NR + channel] = sum;
        }
    }
    (void)spare;
}

const tl_kernel TL_NAME(tl_dot_floats) = {
    .name = "f32f32_dot_" TL_ISA_TEXT,
    .sums = TL_SUM_FLOAT,
    .mr = 8,
    .nr = NR,
    .lanes = 1,
    .mac_cost = 1,
    .fits = fits_floats,
    .sizes = sizes,
    .pack = pack_floats,
    .stage = tl_stage_patches,
    .multiply = multiply_floats,
};
