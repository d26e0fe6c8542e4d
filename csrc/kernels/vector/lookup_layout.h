/* How weights and activations lie for the product in lookup.h.
 *
 * A block is the channels' 16-bit starting sums, then their indices, two lookups to a byte. A panel has a row for each
 * pair of pixels, with the offset of each lookup's table in units of 8 bytes, which x86 addressing scales for free. */
#ifndef TL_LOOKUP_LAYOUT_H
#define TL_LOOKUP_LAYOUT_H

#include "patches.h"

#define VECTORS 4
#define NR (VECTORS * TL_VECTOR)
#define MAX_CHUNK 60            /* lookups; a multiple of 6, for whole rounds and whole bytes */
#define ENCODED (TL_VECTOR / 2) /* offsets in a vector */
#define GATHER_BYTES 8192

/* Turns the next activations of two pixels into a vector of table offsets. */
typedef u16v encoder(const uint8_t *first, const uint8_t *second);

/* `per_lookup` is the number of weights in an index. */
TL_INLINE int lookups_of(const tl_layer *layer, int per_lookup) {
    return tl_round_up(tl_divide_up(layer->depth, per_lookup), 6);
}

/* The length of a panel's row, with room for the vector that encoding overruns it by. */
TL_INLINE size_t slots_of(int lookups) { return (size_t)tl_round_up(lookups + ENCODED, ENCODED); }

/* Patches are gathered a few at a time. Read at once, a short one would wait for its own scattered stores. */
TL_INLINE int gathered_rows(const tl_layer *layer) {
    return tl_max(2, (int)(GATHER_BYTES / tl_patch_bytes(layer)) & ~1);
}

TL_INLINE tl_kernel_sizes lookup_sizes(const tl_layer *layer, int per_lookup, size_t tables) {
    int lookups = lookups_of(layer, per_lookup);
    size_t patches = (size_t)gathered_rows(layer) * tl_patch_bytes(layer) + 4 * TL_VECTOR;
    return (tl_kernel_sizes){
        .channel = sizeof(int16_t) + (size_t)lookups / 2,
        .table = 16 * tables,
        .panel = (size_t)layer->tile_rows / 2 * slots_of(lookups) * sizeof(uint16_t),
        .spare = patches > MAX_CHUNK * NR ? patches : MAX_CHUNK * NR,
    };
}

/* Where a channel's indices begin. Widening splits a vector into its even and its odd bytes, so the two halves of its
 * channels are interleaved here, and come out in order. */
TL_INLINE uint8_t *indices_of(uint8_t *block, int index, int width) {
    int lane = index % TL_VECTOR;
    return block + 2 * width + (index - lane) + lane % (TL_VECTOR / 2) * 2 + lane / (TL_VECTOR / 2);
}

TL_INLINE void set_start(uint8_t *block, int index, int start) { ((uint16_t *)block)[index] = (uint16_t)start; }

/* Encodes `count` lookups, and up to a vector more of whatever follows them. */
TL_INLINE void encode_run(const uint8_t *first, const uint8_t *second, int count, uint16_t *slots, int per_lookup,
                          encoder *encode) {
    for (int i = 0; i < count; i += ENCODED)
        store(slots + i, (u8v)encode(first + i * per_lookup, second + i * per_lookup));
}

TL_INLINE void stage_gathered(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, uint16_t *slots,
                              uint8_t *patches, int per_lookup, encoder *encode) {
    const int lookups = lookups_of(layer, per_lookup), used = tl_divide_up(layer->depth, per_lookup);
    const size_t stride = tl_patch_bytes(layer);
    tl_walk walk = tl_walk_tile(layer, tile);
    for (int left = tile->rows, rows; left > 0; left -= rows) {
        rows = tl_min(gathered_rows(layer), left);
        tl_gather(layer, input, tile->group, &walk, rows, patches);
        for (int row = 0; row < rows; row += 2, slots += slots_of(lookups)) {
            const uint8_t *first = patches + (size_t)row * stride;
            encode_run(first, row + 1 < rows ? first + stride : first, used, slots, per_lookup, encode);
            store(slots + used, (u8v){0});
        }
    }
}

TL_INLINE void stage_in_place(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, uint16_t *panel,
                              int per_lookup, encoder *encode) {
    const int lookups = lookups_of(layer, per_lookup), run = layer->inputs / per_lookup, rows = tile->rows;
    const int height = layer->window.height, width = layer->window.width;
    const bool solid = tl_has_solid_rows(layer);
    const uint8_t *zeros = layer->zeros;
    tl_walk walk = tl_walk_tile(layer, tile);
    input += tile->group * layer->inputs;
    for (int row = 0; row < rows; row += 2, panel += slots_of(lookups)) {
        const tl_view a = tl_next_view(&walk), b = row + 1 < rows ? tl_next_view(&walk) : a;
        const int taps = solid && a.columns.count == width && b.columns.count == width ? width : 1; /* in a run */
        uint16_t *slots = panel;
        for (int ky = 0; ky < height; ky++) {
            for (int kx = 0; kx < width; kx += taps, slots += taps * run) {
                encode_run(tl_tap(&walk, a, ky, kx, input, zeros), tl_tap(&walk, b, ky, kx, input, zeros), taps * run,
                           slots, per_lookup, encode);
            }
        }
        store(slots, (u8v){0});
    }
}

/* Activations are encoded where they lie, unless a lookup would straddle two taps or a read would pass the slack. */
TL_INLINE void lookup_stage(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, uint16_t *panel,
                            uint8_t *spare, int per_lookup, encoder *encode) {
    const int read = ENCODED * per_lookup;
    if (layer->inputs % (read <= TL_SLACK ? per_lookup : read) == 0) {
        stage_in_place(layer, tile, input, panel, per_lookup, encode);
    } else {
        stage_gathered(layer, tile, input, panel, spare, per_lookup, encode);
    }
}

#endif
