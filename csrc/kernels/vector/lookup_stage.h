/* Encoding a tile's activations as the slots that lookup_layout.h describes. */
#ifndef TL_LOOKUP_STAGE_H
#define TL_LOOKUP_STAGE_H

#include "lookup_layout.h"

/* Turns the next activations of two pixels into a vector of table offsets. */
typedef u16v encoder(const uint8_t *first, const uint8_t *second);

/* Encodes `count` lookups, and up to a vector more of whatever follows them. */
TL_INLINE void encode_run(const uint8_t *first, const uint8_t *second, size_t count, uint16_t *slots, int per_lookup,
                          encoder *encode) {
    for (size_t i = 0; i < count; i += ENCODED)
        store(slots + i, (u8v)encode(first + i * (size_t)per_lookup, second + i * (size_t)per_lookup));
}

TL_INLINE void stage_gathered(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, uint16_t *slots,
                              uint8_t *patches, int per_lookup, encoder *encode) {
    const int lookups = lookups_of(layer, per_lookup), used = tl_divide_up(layer->depth, per_lookup);
    const size_t stride = tl_patch_bytes(layer);
    tl_walk walk = tl_walk_tile(layer, tile);
    for (int left = tile->rows, rows; left > 0; left -= rows) {
        rows = tl_min(tl_gathered_rows(layer), left);
        tl_gather(layer, input, tile->group, &walk, rows, patches);
        for (int row = 0; row < rows; row += 2, slots += slots_of(lookups)) {
            const uint8_t *first = patches + (size_t)row * stride;
            encode_run(first, row + 1 < rows ? first + stride : first, (size_t)used, slots, per_lookup, encode);
            store(slots + used, (u8v){0});
        }
    }
}

TL_INLINE void stage_in_place(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, uint16_t *panel,
                              int per_lookup, encoder *encode) {
    const int lookups = lookups_of(layer, per_lookup), run = layer->inputs / per_lookup, rows = tile->rows;
    const int height = layer->window.height, width = layer->window.width;
    const uint8_t *zeros = layer->zeros;
    tl_walk walk = tl_walk_tile(layer, tile);
    input += tile->group * layer->inputs;
    for (int row = 0; row < rows; row += 2, panel += slots_of(lookups)) {
        const tl_view a = tl_next_view(&walk), b = row + 1 < rows ? tl_next_view(&walk) : a;
        uint16_t *slots = panel;
        for (int ky = 0; ky < height; ky++) {
            for (int kx = 0; kx < width; kx++, slots += run) {
                encode_run(tl_tap(&walk, a, ky, kx, input, zeros), tl_tap(&walk, b, ky, kx, input, zeros), (size_t)run,
                           slots, per_lookup, encode);
            }
        }
        store(slots, (u8v){0});
    }
}

/* The band is encoded as if each pixel were paired with its right neighbour. That is true of all pairs but those that
 * span two lines, and a last pixel on its own. A pair's slots must also begin where its patch does. */
TL_INLINE void stage_banded(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, lookup_panel *panel,
                            uint8_t *band, int per_lookup, encoder *encode) {
    const size_t unit = (size_t)per_lookup, pitch = tl_band_pitch(layer), step = tl_band_step(layer);
    const size_t run = (size_t)layer->line / unit, height = (size_t)layer->window.height, rows = (size_t)tile->rows;
    const size_t abreast = patches_abreast(layer, per_lookup);
    size_t origins[TL_MAX_TILE_ROWS], bytes = tl_fill_band(layer, tile, input, band, origins);
    size_t shelf = (bytes + TL_SLACK) / unit, place = 0;
    encode_run(band, band + step, shelf, panel->slots, per_lookup, encode);
    for (size_t row = 0; row < rows; row += 2) {
        size_t first = origins[row], second = origins[row + (row + 1 < rows)];
        if (second == first + step && first % unit == 0) {
            panel->starts[row / 2] = first / unit;
            continue;
        }
        size_t start = shelf + place * run;
        panel->starts[row / 2] = start;
        uint16_t *slots = panel->slots + start;
        for (size_t at = 0; at < height * pitch; at += pitch)
            encode_run(band + first + at, band + second + at, run, slots + at / unit, per_lookup, encode);
        if (++place == abreast) {
            place = 0;
            shelf += height * pitch / unit;
        }
    }
}

/* Without a band, activations are encoded where they lie, unless a lookup would straddle two taps or a read would pass
 * the slack. */
TL_INLINE void lookup_stage(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, lookup_panel *panel,
                            uint8_t *spare, int per_lookup, encoder *encode) {
    if (layer->banded) {
        stage_banded(layer, tile, input, panel, spare, per_lookup, encode);
        return;
    }
    const size_t stride = slots_of(lookups_of(layer, per_lookup));
    const int read = ENCODED * per_lookup;
    for (int pair = 0; 2 * pair < tile->rows; pair++) panel->starts[pair] = (size_t)pair * stride;
    if (layer->inputs % (read <= TL_SLACK ? per_lookup : read) == 0) {
        stage_in_place(layer, tile, input, panel->slots, per_lookup, encode);
    } else {
        stage_gathered(layer, tile, input, panel->slots, spare, per_lookup, encode);
    }
}

#endif
