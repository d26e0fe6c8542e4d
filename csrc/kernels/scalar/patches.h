/* Gathering what each output pixel's window sees into one row, its patch. */
#ifndef TL_PATCHES_H
#define TL_PATCHES_H

#include "windows.h"

/* The room for one patch: its elements, and then a vector of zeros. */
static inline size_t tl_patch_bytes(const tl_layer *layer) {
    return tl_align((size_t)layer->depth * tl_element_bytes(layer->input.levels) + TL_VECTOR);
}

/* Whether the taps of one row of the window follow each other in memory. */
static inline bool tl_has_solid_rows(const tl_layer *layer) {
    return layer->inputs == layer->input.channels && layer->window.dilation_x == 1;
}

/* Copies whole vectors, so it reads and writes up to TL_VECTOR bytes too many. */
static inline void tl_copy_over(uint8_t *to, const uint8_t *from, size_t bytes) {
    size_t i = 0;
    do tl_copy_vector(to + i, from + i);
    while ((i += TL_VECTOR) < bytes);
}

/* Writes the patches of the walk's next `rows` pixels. */
static inline void tl_gather(const tl_layer *layer, const uint8_t *input, int group, tl_walk *walk, int rows,
                             uint8_t *patches) {
    static const uint8_t nothing[TL_VECTOR];
    const uint8_t *zeros = layer->zeros;
    const int height = layer->window.height, width = layer->window.width;
    const size_t run = (size_t)layer->inputs * tl_element_bytes(layer->input.levels), line = run * (size_t)width;
    const size_t stride = tl_patch_bytes(layer);
    const bool solid = tl_has_solid_rows(layer);
    tl_walk at = *walk; /* a copy, which the stores below cannot alias */
    input += (size_t)group * run;

    for (; rows > 0; rows--, patches += stride) {
        tl_view view = tl_next_view(&at);
        uint8_t *to = patches;
        if (solid && view.rows.count == height && view.columns.count == width && line <= 2 * TL_VECTOR) {
            for (ptrdiff_t from = view.origin, left = height; left > 0; left--, from += at.row_step, to += line) {
                tl_copy_vector(to, input + from);
                if (line > TL_VECTOR) tl_copy_vector(to + TL_VECTOR, input + from + TL_VECTOR);
            }
        } else if (solid && view.columns.count > 0) {
            size_t before = run * (size_t)view.columns.first, inside = run * (size_t)view.columns.count;
            for (int ky = 0; ky < height; ky++, to += line) {
                if (before) tl_copy_over(to, zeros, before);
                tl_copy_over(to + before, tl_tap(&at, view, ky, view.columns.first, input, zeros), inside);
                if (before + inside < line) tl_copy_over(to + before + inside, zeros, line - before - inside);
            }
        } else {
            for (int ky = 0; ky < height; ky++) {
                for (int kx = 0; kx < width; kx++, to += run)
                    tl_copy_over(to, tl_tap(&at, view, ky, kx, input, zeros), run);
            }
        }
        tl_copy_vector(to, nothing);
    }
    *walk = at;
}

/* The `stage` of kernels that read patches as they are. */
static inline void tl_stage_patches(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, void *panel,
                                    void *spare) {
    tl_walk walk = tl_walk_tile(layer, tile);
    tl_gather(layer, input, tile->group, &walk, tile->rows, panel);
    (void)spare;
}

#endif
