/* The one output stage of all vector kernels: a tile's sums become codes, by thresholds, or floats. */
#include "shared.h"

/* Returns -1 for each of TL_VECTOR / 2 sums that is below its threshold. */
TL_INLINE i16v misses(const bool wide, const uint8_t *sums, const uint8_t *thresholds) {
    if (!wide) return (i16v)load(sums) < (i16v)load(thresholds);
    return narrow_32((i32v)load(sums) < (i32v)load(thresholds),
                     (i32v)load(sums + TL_VECTOR) < (i32v)load(thresholds + TL_VECTOR));
}

/* One vector of channels, down the tile. Up to row `whole` it stores whole vectors, however few its `channels`. */
TL_INLINE void column_to_codes(const bool wide, const int count, const tl_layer *layer, int rows, int whole,
                               size_t channels, const uint8_t *sums, const uint8_t *restrict thresholds,
                               uint8_t *restrict codes) {
    const size_t bytes = wide ? 4 : 2, half = TL_VECTOR / 2 * bytes, stride = layer->threshold_stride * bytes;
    const size_t pitch = (size_t)layer->output.channels, sum_pitch = (size_t)layer->kernel->nr * bytes;
    for (int row = 0; row < rows; row++, sums += sum_pitch, codes += pitch) {
        i16v first = (i16v){0} + (int16_t)count, second = first;
        for (size_t k = 0; k < (size_t)count; k++) {
            first += misses(wide, sums, thresholds + k * stride);
            second += misses(wide, sums + half, thresholds + k * stride + half);
        }
        if (__builtin_expect(row < whole, 1)) {
            store(codes, narrow_16(first, second));
        } else {
            store_up_to(codes, narrow_16(first, second), channels);
        }
    }
}

/* If the tile has all channels, a store may overrun into its later rows. The last column comes first, so that the
 * others mend that. */
TL_INLINE void to_codes(const bool wide, const int count, const tl_layer *layer, const tl_tile *tile,
                        const uint8_t *sums, uint8_t *codes) {
    const size_t bytes = wide ? 4 : 2;
    const uint8_t *thresholds = (const uint8_t *)layer->thresholds + (size_t)tile->first_channel * bytes;
    for (int c = (tile->channels - 1) / TL_VECTOR * TL_VECTOR; c >= 0; c -= TL_VECTOR) {
        int channels = tile->channels - c, whole = channels >= TL_VECTOR ? tile->rows : 0;
        if (!whole && tile->channels == layer->output.channels)
            whole = tile->rows - tl_divide_up(TL_VECTOR - channels, tile->channels);
        column_to_codes(wide, count, layer, tile->rows, whole, (size_t)channels, sums + (size_t)c * bytes,
                        thresholds + (size_t)c * bytes, codes + c);
    }
}

static void to_floats(const tl_layer *layer, const tl_tile *tile, const void *sums, float *restrict y) {
    const int channels = tile->channels;
    for (int row = 0; row < tile->rows; row++, y += layer->output.channels) {
        int at = row * layer->kernel->nr;
        if (layer->kernel->sums == TL_SUM_INT16) {
            for (int c = 0; c < channels; c++) y[c] = ((const int16_t *)sums)[at + c];
        } else if (layer->kernel->sums == TL_SUM_INT32) {
            for (int c = 0; c < channels; c++) y[c] = (float)((const int32_t *)sums)[at + c];
        } else {
            memcpy(y, (const float *)sums + at, (size_t)channels * sizeof(float));
        }
    }
}

void TL_NAME(tl_finish)(const tl_layer *layer, const tl_tile *tile, const void *sums, uint8_t *output) {
    size_t first = (size_t)tile->first_row * (size_t)layer->output.channels + (size_t)tile->first_channel;
    bool wide = layer->kernel->sums == TL_SUM_INT32;
    if (tl_is_float(layer->output.levels)) {
        to_floats(layer, tile, sums, (float *)output + first);
    } else if (layer->threshold_rows > 2) {
        to_codes(wide, layer->threshold_rows, layer, tile, sums, output + first);
    } else if (wide) { /* ternary and binary outputs get loops of their own, with nothing left to decide inside */
        to_codes(true, 2, layer, tile, sums, output + first);
    } else {
        to_codes(false, 2, layer, tile, sums, output + first);
    }
}
