/* A band is a copy of the input that a tile's windows cover: one group's channels, with the padding written out. In it
 * every patch is `window.height` runs that lie one pitch apart, so nothing is left to decide for each pixel. */
#ifndef TL_BAND_H
#define TL_BAND_H

#include "shared.h"

#define TL_MAX_TILE_ROWS 128

/* Copies whole vectors, so it reads and writes up to TL_VECTOR bytes too many. */
static inline void tl_copy_over(uint8_t *to, const uint8_t *from, size_t bytes) {
    size_t i = 0;
    do tl_copy_vector(to + i, from + i);
    while ((i += TL_VECTOR) < bytes);
}

static inline size_t tl_tap_bytes(const tl_layer *layer) {
    return (size_t)layer->inputs * tl_element_bytes(layer->input.levels);
}

/* From one output pixel's window to the next one's. */
static inline size_t tl_band_step(const tl_layer *layer) {
    return (size_t)layer->window.stride_x * tl_tap_bytes(layer);
}

static inline int tl_band_columns(const tl_layer *layer) {
    return (tl_min(layer->output.width, layer->tile_rows) - 1) * layer->window.stride_x + layer->window.width;
}

/* A multiple of 8, so that every line begins with a whole lookup, or a whole byte of bits. */
static inline size_t tl_band_pitch(const tl_layer *layer) {
    return ((size_t)tl_band_columns(layer) * tl_tap_bytes(layer) + 7) / 8 * 8;
}

/* The most stretches of `length` pixels, such as lines or images, that one tile reaches into. */
static inline int tl_tile_reach(const tl_layer *layer, int length) {
    return tl_has_long_lines(layer) ? 1 : tl_divide_up(layer->tile_rows - 1, length) + 1;
}

/* With room for the vector of padding that follows the last line. */
static inline size_t tl_band_bytes(const tl_layer *layer) {
    if (!layer->banded) return 0;
    size_t lines = (size_t)tl_tile_reach(layer, layer->output.width);
    size_t images = (size_t)tl_tile_reach(layer, tl_pixels(&layer->output));
    size_t stride = (size_t)layer->window.stride_y, overlap = (size_t)layer->window.height - stride;
    return (lines * stride + images * overlap) * tl_band_pitch(layer) + TL_SLACK;
}

static inline void tl_pad_over(uint8_t *to, const uint8_t *zeros, size_t bytes) {
    for (size_t i = 0; i < bytes; i += TL_VECTOR) tl_copy_vector(to + i, zeros);
}

/* Writes `count` lines of an image, from row `y` and column `x` on. Each write mends what the last one overran. */
static inline void tl_copy_lines(const tl_layer *layer, const uint8_t *image, int y, int x, int count, uint8_t *to) {
    const int height = layer->input.height, width = layer->input.width;
    const int first = tl_max(x, 0), end = tl_min(x + tl_band_columns(layer), width);
    const size_t pitch = tl_band_pitch(layer), tap = tl_tap_bytes(layer), pixel = tl_pixel_bytes(&layer->input);
    const size_t before = (size_t)(first - x) * tap, inside = (size_t)tl_max(end - first, 0) * tap;
    const uint8_t *zeros = layer->zeros;
    for (; count > 0; count--, y++, to += pitch) {
        if (y < 0 || y >= height || !inside) {
            tl_pad_over(to, zeros, pitch);
            continue;
        }
        const uint8_t *from = image + ((size_t)y * (size_t)width + (size_t)first) * pixel;
        tl_pad_over(to, zeros, before);
        if (tap == pixel) {
            tl_copy_over(to + before, from, inside);
        } else {
            for (size_t done = 0; done < inside; done += tap, from += pixel)
                tl_copy_over(to + before + done, from, tap);
        }
        tl_pad_over(to + before + inside, zeros, pitch - before - inside);
    }
}

/* Fills the band, and notes where in it the patch of each of the tile's rows begins. Returns the bytes of its lines. */
static inline size_t tl_fill_band(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, uint8_t *band,
                                  size_t *origins) {
    const tl_window window = layer->window;
    const int width = layer->output.width, pixels = tl_pixels(&layer->output), end = tile->first_row + tile->rows;
    const size_t pitch = tl_band_pitch(layer), step = tl_band_step(layer);
    const size_t image_bytes = (size_t)tl_pixels(&layer->input) * tl_pixel_bytes(&layer->input);
    size_t used = 0;
    input += (size_t)tile->group * tl_tap_bytes(layer);
    for (int row = tile->first_row; row < end;) {
        int image = row / pixels, y = row % pixels / width, x = row % width;
        int first_x = tl_has_long_lines(layer) ? x : 0, lines = window.height - window.stride_y;
        size_t line = used;
        int left = tl_min(end - row, pixels - row % pixels); /* in this image */
        row += left;
        for (; left > 0; x = 0, lines += window.stride_y, line += (size_t)window.stride_y * pitch) {
            int count = tl_min(left, width - x);
            size_t origin = line + (size_t)(x - first_x) * step;
            for (left -= count; count > 0; count--, origin += step) *origins++ = origin;
        }
        tl_copy_lines(layer, input + (size_t)image * image_bytes, y * window.stride_y - window.top,
                      first_x * window.stride_x - window.left, lines, band + used);
        used += (size_t)lines * pitch;
    }
    tl_copy_vector(band + used, layer->zeros);
    return used;
}

#endif
