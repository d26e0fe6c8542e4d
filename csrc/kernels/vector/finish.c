/* The one output stage of all vector kernels: a tile's sums become quantized values, by thresholds, or floats. */
#include "lanes.h"

/* Returns -1 for each of TL_VECTOR / 2 sums of 16 or 32 bits that is below its threshold. */
TL_INLINE i16v misses(const size_t bytes, const uint8_t *sums, const uint8_t *thresholds) {
    if (bytes == 2) return (i16v)load(sums) < (i16v)load(thresholds);
    return pack_32((i32v)load(sums) < (i32v)load(thresholds),
                   (i32v)load(sums + TL_VECTOR) < (i32v)load(thresholds + TL_VECTOR));
}

/* The quantized values of TL_VECTOR sums. Rows of thresholds lie `stride` apart. */
TL_INLINE u8v codes_of(const size_t bytes, const int count, const bool falls, const uint8_t *sums,
                       const uint8_t *thresholds, size_t stride) {
    const size_t half = TL_VECTOR / 2 * bytes, second = (size_t)count * stride;
    if (bytes == 1) {
        u8v codes = (u8v){0} + (uint8_t)count;
        for (int k = 0; k < count; k++, thresholds += stride) {
            codes += (u8v)((i8v)load(sums) < (i8v)load(thresholds));
            if (falls) codes -= (u8v)((i8v)load(sums) < (i8v)load(thresholds + second));
        }
        return codes;
    }
    i16v low = (i16v){0} + (int16_t)count, high = low;
    for (int k = 0; k < count; k++, thresholds += stride) {
        low += misses(bytes, sums, thresholds);
        high += misses(bytes, sums + half, thresholds + half);
        if (!falls) continue;
        low -= misses(bytes, sums, thresholds + second);
        high -= misses(bytes, sums + half, thresholds + second + half);
    }
    return bytes == 2 ? narrow_16(low, high) : unpack_order(pack_16(low, high));
}

/* One vector of channels, down the tile. Up to row `whole` it stores whole vectors, however few its `channels`. */
TL_INLINE void column_to_codes(const size_t bytes, const int count, const bool falls, const tl_layer *layer, int rows,
                               int whole, size_t channels, const uint8_t *sums, const uint8_t *restrict thresholds,
                               uint8_t *restrict codes) {
    const size_t pitch = (size_t)layer->output.channels, sum_pitch = (size_t)layer->pitch * bytes;
    const size_t stride = layer->threshold_stride * bytes;
    int row = 0;
    for (; row < whole; row++, sums += sum_pitch, codes += pitch)
        store(codes, codes_of(bytes, count, falls, sums, thresholds, stride));
    for (; row < rows; row++, sums += sum_pitch, codes += pitch)
        store_up_to(codes, codes_of(bytes, count, falls, sums, thresholds, stride), channels);
}

/* If the tile has all channels, a store may overrun into its later rows. The last column comes first, so that the
 * others mend that. */
TL_INLINE void to_codes(const size_t bytes, const tl_layer *layer, const tl_tile *tile, const uint8_t *sums,
                        uint8_t *codes) {
    const uint8_t *thresholds = (const uint8_t *)layer->thresholds + (size_t)tile->first_channel * bytes;
    for (int c = (tile->channels - 1) / TL_VECTOR * TL_VECTOR; c >= 0; c -= TL_VECTOR) {
        int channels = tile->channels - c, whole = channels >= TL_VECTOR ? tile->rows : 0;
        if (!whole && tile->channels == layer->output.channels)
            whole = tile->rows - tl_divide_up(TL_VECTOR - channels, tile->channels);
#define COLUMN(count, falls)                                                                                   \
    column_to_codes(bytes, count, falls, layer, tile->rows, whole, (size_t)channels, sums + (size_t)c * bytes, \
                    thresholds + (size_t)c * bytes, codes + c)
        if (layer->threshold_rows > 2) {
            COLUMN(layer->threshold_rows, layer->falls);
        } else if (layer->falls) { /* ternary and binary outputs get loops with nothing left to decide inside */
            COLUMN(2, true);
        } else {
            COLUMN(2, false);
        }
#undef COLUMN
    }
}

TL_INLINE void to_floats(const int type, const tl_layer *layer, const tl_tile *tile, const uint8_t *sums, float *y) {
    const size_t bytes = tl_type_bytes(type), channels = (size_t)tile->channels;
    for (int row = 0; row < tile->rows; row++, y += layer->output.channels, sums += (size_t)layer->pitch * bytes) {
        for (size_t c = 0; c < channels; c += TL_VECTOR / 4)
            store_up_to((uint8_t *)(y + c), (u8v)tl_sums_as_floats(sums + c * bytes, type), 4 * (channels - c));
    }
}

TL_INLINE void finish(const int type, const tl_layer *layer, const tl_tile *tile, const void *sums, uint8_t *output) {
    const size_t first = (size_t)tile->first_row * (size_t)layer->output.channels + (size_t)tile->first_channel;
    if (type == TL_FLOAT32 || tl_is_float(layer->output.levels)) {
        to_floats(type, layer, tile, sums, (float *)output + first);
    } else {
        to_codes(tl_type_bytes(type), layer, tile, sums, output + first);
    }
}

void TL_NAME(tl_finish)(const tl_layer *layer, const tl_tile *tile, const void *sums, uint8_t *output) {
    switch (layer->sums) {
        case TL_SUM_INT8: finish(TL_INT8, layer, tile, sums, output); break;
        case TL_SUM_INT16: finish(TL_INT16, layer, tile, sums, output); break;
        case TL_SUM_INT32: finish(TL_INT32, layer, tile, sums, output); break;
        case TL_SUM_FLOAT: finish(TL_FLOAT32, layer, tile, sums, output); break;
    }
}
