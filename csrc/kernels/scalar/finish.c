/* The one output stage of all kernels: a tile's sums become codes, by thresholds, or floats. */
#include "shared.h"

/* Loops of a constant length, which compilers turn into a few vector instructions. Two thresholds, the ternary and
 * binary case, stay in registers over the rows. */
#define DEFINE_TO_CODES(name, sum_type)                                                                     \
    static void name(const tl_layer *layer, const tl_tile *tile, const sum_type *sums, uint8_t *codes) {    \
        const size_t pitch = (size_t)layer->output.channels, nr = (size_t)layer->kernel->nr;                \
        const size_t rows = (size_t)tile->rows, stride = layer->threshold_stride;                           \
        const int threshold_rows = layer->threshold_rows, channels = tile->channels;                        \
        for (int c = 0; c < channels; c += TL_VECTOR) {                                                     \
            const sum_type *thresholds = (const sum_type *)layer->thresholds + tile->first_channel + c;     \
            sum_type first[TL_VECTOR], second[TL_VECTOR];                                                   \
            memcpy(first, thresholds, sizeof first);                                                        \
            memcpy(second, thresholds + stride, sizeof second);                                             \
            for (size_t row = 0; row < rows; row++) {                                                       \
                const sum_type *sum = sums + row * nr + c;                                                  \
                uint8_t reached[TL_VECTOR];                                                                 \
                for (int i = 0; i < TL_VECTOR; i++) {                                                       \
                    reached[i] = (uint8_t)((sum[i] >= first[i]) + (sum[i] >= second[i]));                   \
                }                                                                                           \
                for (int k = 2; k < threshold_rows; k++) {                                                  \
                    const sum_type *next = thresholds + (size_t)k * stride;                                 \
                    for (int i = 0; i < TL_VECTOR; i++) reached[i] = (uint8_t)(reached[i] + (sum[i] >= next[i])); \
                }                                                                                           \
                tl_store_up_to(codes + row * pitch + c, reached, (size_t)(channels - c));                   \
            }                                                                                               \
        }                                                                                                   \
    }

DEFINE_TO_CODES(int16_to_codes, int16_t)
DEFINE_TO_CODES(int32_to_codes, int32_t)

static void to_floats(const tl_layer *layer, const tl_tile *tile, const void *sums, float *restrict y) {
    const int channels = tile->channels;
    for (int row = 0; row < tile->rows; row++, y += layer->output.channels) {
        int at = row * layer->kernel->nr;
        if (layer->kernel->sums == TL_INT16) {
            for (int c = 0; c < channels; c++) y[c] = ((const int16_t *)sums)[at + c];
        } else if (layer->kernel->sums == TL_INT32) {
            for (int c = 0; c < channels; c++) y[c] = (float)((const int32_t *)sums)[at + c];
        } else {
            memcpy(y, (const float *)sums + at, (size_t)channels * sizeof(float));
        }
    }
}

void TL_NAME(tl_finish)(const tl_layer *layer, const tl_tile *tile, const void *sums, uint8_t *output) {
    size_t first = (size_t)tile->first_row * (size_t)layer->output.channels + (size_t)tile->first_channel;
    if (tl_is_float(layer->output.levels)) {
        to_floats(layer, tile, sums, (float *)output + first);
    } else if (layer->kernel->sums == TL_INT16) {
        int16_to_codes(layer, tile, sums, output + first);
    } else {
        int32_to_codes(layer, tile, sums, output + first);
    }
}
