/* Walking a layer's output in tiles of 16 sums, and the output stage that pools and thresholds a tile. */
#include "tiles.h"

static TL_APART void place_corners(const tl_device_layer *layer, tl_word_tile *tile) {
    const int height = layer->pool_height, width = layer->pool_width, left = -layer->window.left;
    const int stride_y = layer->window.stride_y, stride_x = layer->window.stride_x;
    const int line_end = left + layer->output.width * width * stride_x;
    int y = tile->first_pixel / layer->output.width * height * stride_y - layer->window.top;
    int x = tile->first_pixel % layer->output.width * width * stride_x + left;
    tl_corner *corner = tile->corners, *end = corner + tile->pixels * height * width;
    if (height * width == 1) {
        for (; corner < end; corner++) {
            corner->y = y, corner->x = x;
            x += stride_x;
            if (x == line_end) {
                x = left;
                y += stride_y;
            }
        }
    } else {
        /* A pooling window that hangs over the edge sees the last sum again, which does no harm. */
        const int last_y = (layer->rows - 1) * stride_y - layer->window.top;
        const int last_x = (layer->columns - 1) * stride_x + left;
        while (corner < end) {
            const int next_y = y + height * stride_y, next_x = x + width * stride_x;
            int row = y;
            do {
                int column = x;
                do {
                    corner->y = tl_min(row, last_y);
                    corner->x = tl_min(column, last_x);
                    corner++;
                } while ((column += stride_x) < next_x);
            } while ((row += stride_y) < next_y);
            x = next_x;
            if (x == line_end) {
                x = left;
                y = next_y;
            }
        }
    }
    for (; corner < tile->corners + TL_LANES; corner++) *corner = corner[-1];
}

bool tl_next_tile(const tl_device_layer *layer, tl_word_tile *tile, int end) {
    const int taps = layer->pool_height * layer->pool_width;
    tile->first_pixel += tile->pixels;
    tile->pixels = tl_min(TL_LANES / taps, end - tile->first_pixel);
    if (tile->pixels == 0) return false;
    place_corners(layer, tile);

    const tl_window *window = &layer->window;
    const int width = layer->input.width, channels = layer->input.channels;
    const unsigned whole_rows = (unsigned)tl_max(0, layer->input.height - (window->height - 1) * window->dilation_y);
    const unsigned whole_columns = (unsigned)tl_max(0, width - (window->width - 1) * window->dilation_x);
    uint32_t cut = 0;
    for (int i = 0; i < TL_LANES; i++) {
        const int y = tile->corners[i].y, x = tile->corners[i].x;
        tile->origins[i] = (y * width + x) * channels;
        if ((unsigned)y >= whole_rows || (unsigned)x >= whole_columns) cut |= 1u << i;
    }
    tile->cut = cut;
    return true;
}

static TL_MERGED int32_t lane(const tl_half *sums, int index) { return sums[index % 8 * 2 + index / 8]; }

/* Both halves of a word meet a limit at once. Sums and limits lie under 2^15, so adding 2^15 - 1 - limit sets a half's
 * top bit just if its sum exceeds the limit. */
static TL_MERGED uint32_t lift(int32_t limit) { return (uint32_t)(0x7FFF - limit) * 0x10001u; }

/* Adds up the top bits of each half. */
static TL_MERGED uint32_t count_tops(uint32_t first, uint32_t second, uint32_t ones) {
    return (first >> 15 & ones) + (second >> 15 & ones);
}

/* Writes the bytes of lanes i and i + 8, and returns where those of the next lanes go. */
static TL_MERGED uint8_t *store_two(uint8_t *to, int pitch, uint32_t codes) {
    to[0] = (uint8_t)codes, to[8 * pitch] = (uint8_t)(codes >> 16);
    to += pitch;
    TL_HOLD(to);
    return to;
}

static TL_APART void trits(const tl_word *sums, const int32_t *limits, const uint16_t *surplus, int channels, int pitch,
                           uint8_t *output) {
    uint32_t ones = 0x10001;
    TL_HOLD(ones);
    for (const uint8_t *end = output + channels; output < end; output++, sums += TL_SUM_WORDS, limits += 2) {
        const int32_t more = *surplus++;
        const uint32_t first = lift(limits[0] + more), second = lift(limits[1] + more);
        uint8_t *to = output;
#define STORE(i) (to = store_two(to, pitch, count_tops(sums[i] + first, sums[i] + second, ones)))
        STORE(0), STORE(1), STORE(2), STORE(3), STORE(4), STORE(5), STORE(6), STORE(7);
    }
}

/* The largest of four sums exceeds a limit if any of them does. */
static TL_MERGED uint32_t any_of_four(const tl_word *sums, uint32_t lifted) {
    return (sums[0] + lifted) | (sums[1] + lifted) | (sums[2] + lifted) | (sums[3] + lifted);
}

static TL_APART void pooled_trits(const tl_word *sums, const int32_t *limits, const uint16_t *surplus, int channels,
                                  int pitch, uint8_t *output) {
    uint32_t ones = 0x10001;
    TL_HOLD(ones);
    for (const uint8_t *end = output + channels; output < end; output++, sums += TL_SUM_WORDS, limits += 2) {
        const int32_t more = *surplus++;
        const uint32_t first = lift(limits[0] + more), second = lift(limits[1] + more);
        uint32_t codes = count_tops(any_of_four(sums, first), any_of_four(sums, second), ones);
        output[0] = (uint8_t)codes, output[2 * pitch] = (uint8_t)(codes >> 16);
        codes = count_tops(any_of_four(sums + 4, first), any_of_four(sums + 4, second), ones);
        output[pitch] = (uint8_t)codes, output[3 * pitch] = (uint8_t)(codes >> 16);
    }
}

static TL_APART void narrow_sums(const tl_word *sums, const int32_t *offsets, const uint16_t *surplus, int channels,
                                 int pitch, tl_half *output) {
    for (const tl_half *end = output + channels; output < end; output++, sums += TL_SUM_WORDS) {
        const uint32_t offset = (uint32_t)(*offsets++ - *surplus++);
        tl_half *to = output;
#define STORE_NARROW(i)                                                                       \
    do {                                                                                      \
        const uint32_t both = sums[i];                                                        \
        to[0] = (uint16_t)(offset + both), to[8 * pitch] = (uint16_t)(offset + (both >> 16)); \
        to += pitch;                                                                          \
        TL_HOLD(to);                                                                          \
    } while (0)
        STORE_NARROW(0);
        STORE_NARROW(1);
        STORE_NARROW(2);
        STORE_NARROW(3);
        STORE_NARROW(4);
        STORE_NARROW(5);
        STORE_NARROW(6);
        STORE_NARROW(7);
    }
}

void tl_finish_tile(const tl_device_layer *layer, const tl_word_tile *tile, int first_channel, int channels,
                    const tl_word *sums, uint8_t *output) {
    const int pitch = layer->output.channels, taps = layer->pool_height * layer->pool_width;
    const int pixels = tile->pixels;
    const bool floats = tl_is_float(layer->output.levels);
    const int count = floats ? 1 : tl_limit_count(layer);
    const int32_t *limits = layer->limits + first_channel * count;
    const uint16_t *surplus = layer->surplus + first_channel;
    if (count == 2 && pixels == TL_LANES) {
        trits(sums, limits, surplus, channels, pitch, output + first_channel);
    } else if (count == 2 && taps == 4 && pixels == 4) {
        pooled_trits(sums, limits, surplus, channels, pitch, output + first_channel);
    } else if (layer->narrow && pixels == TL_LANES) {
        narrow_sums(sums, limits, surplus, channels, pitch, (tl_half *)output + first_channel);
    } else {
        for (int c = 0; c < channels; c++, sums += TL_SUM_WORDS, limits += count) {
            for (int p = 0, index = 0; p < pixels; p++) {
                int32_t sum = 0;
                uint32_t code = 0;
                for (int tap = 0; tap < taps; tap++) sum = tl_max(sum, lane((const tl_half *)sums, index++));
                sum -= surplus[c];
                const int at = first_channel + p * pitch + c;
                if (layer->narrow) {
                    ((tl_int16 *)output)[at] = (int16_t)(sum + limits[0]);
                } else if (floats) {
                    ((tl_float *)output)[at] = (float)(sum + limits[0]);
                } else {
                    for (int k = 0; k < count; k++) code += tl_exceeds(sum, limits[k]);
                    output[at] = (uint8_t)code;
                }
            }
        }
    }
    if (first_channel + channels == pitch) tl_count_down(layer, pixels, output);
}
