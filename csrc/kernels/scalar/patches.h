/* Walking a layer's output pixels, and gathering what each one's window sees. */
#ifndef TL_PATCHES_H
#define TL_PATCHES_H

#include "shared.h"

typedef struct {
    int image, y, x;
} tl_cursor;

static inline tl_cursor tl_cursor_at(const tl_map *output, int row) {
    int line = row / output->width;
    return (tl_cursor){line / output->height, line % output->height, row % output->width};
}

static inline void tl_advance(const tl_map *output, tl_cursor *at) {
    if (++at->x < output->width) return;
    at->x = 0;
    if (++at->y < output->height) return;
    at->y = 0;
    at->image++;
}

/* The input row and column under a tap. They can lie outside the map, in the padding. */
static inline int tl_input_y(const tl_window *w, int y, int tap) { return y * w->stride_y - w->top + tap * w->dilation_y; }
static inline int tl_input_x(const tl_window *w, int x, int tap) { return x * w->stride_x - w->left + tap * w->dilation_x; }
static inline bool tl_within(int position, int size) { return (unsigned)position < (unsigned)size; }

static inline bool tl_is_interior(const tl_window *w, const tl_map *input, tl_cursor at) {
    return tl_input_y(w, at.y, 0) >= 0 && tl_input_y(w, at.y, w->height - 1) < input->height &&
           tl_input_x(w, at.x, 0) >= 0 && tl_input_x(w, at.x, w->width - 1) < input->width;
}

static inline size_t tl_pixel_index(const tl_map *map, int image, int y, int x) {
    return (size_t)((image * map->height + y) * map->width + x);
}

/* The pixel under a tap, or `zeros` if that is padding. A pixel takes `pixel` bytes. */
static inline const uint8_t *tl_tap(const tl_window *w, const tl_map *map, tl_cursor at, int ky, int kx,
                                    const uint8_t *input, size_t pixel, const uint8_t *zeros) {
    int y = tl_input_y(w, at.y, ky), x = tl_input_x(w, at.x, kx);
    bool inside = tl_within(y, map->height) && tl_within(x, map->width);
    return inside ? input + tl_pixel_index(map, at.image, y, x) * pixel : zeros;
}

/* The room for one gathered patch: its elements, a vector of zeros, and what copying can overrun. */
static inline size_t tl_patch_bytes(const tl_layer *layer) {
    return tl_align((size_t)layer->depth * tl_element_bytes(layer->input.levels) + TL_VECTOR);
}

/* Writes the patches of `rows` output pixels from `*cursor` on, and moves the cursor past them. */
static inline void tl_gather(const tl_layer *layer, const uint8_t *input, int group, tl_cursor *cursor, int rows,
                             uint8_t *patches) {
    const tl_window w = layer->window;
    const tl_map in = layer->input, out = layer->output;
    const uint8_t *zeros = layer->zeros;
    const size_t pixel = tl_pixel_bytes(&in), run = (size_t)layer->inputs * tl_element_bytes(in.levels);
    const size_t stride = tl_patch_bytes(layer), line = pixel * (size_t)in.width * (size_t)w.dilation_y;
    const size_t whole_row = run == pixel && w.dilation_x == 1 ? run * (size_t)w.width : 0;
    tl_cursor at = *cursor;
    input += (size_t)group * run;

    for (int row = 0; row < rows; row++, patches += stride, tl_advance(&out, &at)) {
        uint8_t *to = patches;
        if (whole_row && tl_is_interior(&w, &in, at)) {
            size_t from = tl_pixel_index(&in, at.image, tl_input_y(&w, at.y, 0), tl_input_x(&w, at.x, 0)) * pixel;
            for (int ky = 0; ky < w.height; ky++, to += whole_row, from += line) tl_copy_over(to, input + from, whole_row);
        } else {
            for (int ky = 0; ky < w.height; ky++) {
                for (int kx = 0; kx < w.width; kx++, to += run) {
                    tl_copy_over(to, tl_tap(&w, &in, at, ky, kx, input, pixel, zeros), run);
                }
            }
        }
        memset(to, 0, TL_VECTOR);
    }
    *cursor = at;
}

/* The `stage` of kernels that read patches as they are. */
static inline void tl_stage_patches(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, void *panel,
                                    void *spare) {
    tl_cursor at = tl_cursor_at(&layer->output, tile->first_row);
    tl_gather(layer, input, tile->group, &at, tile->rows, panel);
    (void)spare;
}

#endif
