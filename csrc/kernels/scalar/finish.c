/* The output stage: a tile's sums become quantized values, by thresholds, or floats. */
#include "shared.h"

void tl_finish_scalar(const tl_layer *layer, const tl_tile *tile, const void *sums, uint8_t *output) {
    const size_t channels = (size_t)tile->channels;
    for (int row = 0; row < tile->rows; row++) {
        size_t first = (size_t)(tile->first_row + row) * (size_t)layer->output.channels + (size_t)tile->first_channel;
        const int32_t *sum = (const int32_t *)sums + row * layer->pitch;
        if (layer->sums == TL_SUM_FLOAT) {
            memcpy((float *)output + first, sum, channels * sizeof(float));
        } else if (tl_is_float(layer->output.levels)) {
            for (size_t c = 0; c < channels; c++) ((float *)output)[first + c] = (float)sum[c];
        } else {
            uint8_t *restrict codes = memset(output + first, 0, channels);
            const int32_t *thresholds = (const int32_t *)layer->thresholds + tile->first_channel;
            for (int k = 0; k < layer->threshold_rows; k++, thresholds += layer->threshold_stride) {
                for (size_t c = 0; c < channels; c++) codes[c] = (uint8_t)(codes[c] + (sum[c] >= thresholds[c]));
            }
            for (int k = 0; layer->falls && k < layer->threshold_rows; k++, thresholds += layer->threshold_stride) {
                for (size_t c = 0; c < channels; c++) codes[c] = (uint8_t)(codes[c] + (sum[c] < thresholds[c]));
            }
        }
    }
}
