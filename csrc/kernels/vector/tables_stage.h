/* Transposing inputs for tables.c: a panel has one vector for each input, with all the lanes' pixels in it. */
#ifndef TL_TABLES_STAGE_H
#define TL_TABLES_STAGE_H

#include "tables_plan.h"
#include "windows.h"

/* Writes the vectors of `count` inputs that each pixel has in a run from `at` on, and up to 15 more of whatever follows
 * them. */
TL_INLINE void transpose_run(const int share, const uint8_t *const *pixels, size_t at, size_t count, u8v *panel) {
    for (const size_t end = at + count; at < end; at += AT_ONCE, panel += AT_ONCE) {
        u8v rows[8];
        TL_UNROLL
        for (int i = 0; i < 8; i++) {
            const uint8_t *const *from = pixels + i * TL_PARTS;
            rows[i] = load_parts(from, at);
            if (share == 1) continue;
            u8v odd = load_parts(from + HALVES, at);
            if (share == 4) {
                rows[i] |= (u8v)((u16v)load_parts(from + 2 * HALVES, at) << 4);
                odd |= (u8v)((u16v)load_parts(from + 3 * HALVES, at) << 4);
            }
            panel[8 + i] = zip_high(rows[i], odd, 1);
            rows[i] = zip_low(rows[i], odd, 1);
        }
        tl_transpose(rows, 2);
        TL_UNROLL
        for (int i = 0; i < 8; i++) {
            if (share == 1) { /* a lane has two inputs of one pixel */
                panel[2 * i] = (u8v)((u16v)rows[i] & 0xFF);
                panel[2 * i + 1] = (u8v)((u16v)rows[i] >> 8);
            } else {
                panel[i] = rows[i];
                rows[i] = panel[8 + i];
            }
        }
        if (share == 1 || end - at <= 8) continue;
        tl_transpose(rows, 2);
        TL_UNROLL
        for (int i = 0; i < 8; i++) panel[8 + i] = rows[i];
    }
}

/* Whole patches, one to a lane. Spare lanes repeat the last, since other bytes could carry into a neighbour's field. */
TL_INLINE void transpose_patches(const int share, const tl_layer *layer, const tl_tile *tile, const uint8_t *input,
                                 u8v *panel, uint8_t *band) {
    const int rows = share * HALVES, last = tile->rows - 1;
    const bool in_line = !layer->banded && tl_taps(&layer->window) == 1 && layer->window.stride_y == 1 &&
                         layer->window.stride_x == 1 && layer->input.height == layer->output.height &&
                         layer->input.width == layer->output.width;
    const int runs = layer->banded ? layer->window.height : tl_taps(&layer->window);
    const size_t length = (size_t)(layer->banded ? layer->line : layer->inputs);
    const uint8_t *pixels[TL_MAX_TILE_ROWS];
    tl_view views[TL_MAX_TILE_ROWS];
    tl_walk walk = tl_walk_tile(layer, tile);
    if (layer->banded) {
        size_t origins[TL_MAX_TILE_ROWS];
        tl_fill_band(layer, tile, input, band, origins);
        TL_UNROLL
        for (int row = 0; row < rows; row++) pixels[place_of(row)] = band + origins[tl_min(row, last)];
    }
    input += tile->group * layer->inputs;
    if (in_line) {
        TL_UNROLL
        for (int row = 0; row < rows; row++)
            pixels[place_of(row)] = input + (tile->first_row + tl_min(row, last)) * walk.pixel;
    }
    const bool by_taps = !layer->banded && !in_line;
    tl_view view = {0};
    for (int row = 0; by_taps && row < rows; row++) {
        if (row <= last) view = tl_next_view(&walk);
        views[place_of(row)] = view;
    }
    for (int run = 0; run < runs; run++, panel += length) {
        const int ky = run / layer->window.width, kx = run % layer->window.width;
        for (int i = 0; by_taps && i < rows; i++) pixels[i] = tl_tap(&walk, views[i], ky, kx, input, layer->zeros);
        transpose_run(share, pixels, layer->banded ? (size_t)run * tl_band_pitch(layer) : 0, length, panel);
    }
}

/* Copies the input under a tile of whole lines. */
static void copy_ground(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, uint8_t *band) {
    const tl_window *w = &layer->window;
    const int line = tile->first_row / layer->output.width, lines = tile->rows / layer->output.width;
    const size_t image = (size_t)(line / layer->output.height) * tl_elements(&layer->input);
    const int count = (lines - 1) * w->stride_y + w->height;
    tl_copy_lines(layer, input + image + tile->group * layer->inputs,
                  line % layer->output.height * w->stride_y - w->top, -w->left, count, band);
    tl_copy_vector(band + (size_t)count * tl_band_pitch(layer), layer->zeros);
}

#endif
