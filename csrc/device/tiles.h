/* The pairs kernel works on a tile: the sums of as many output pixels as fit 16 lanes. A channel's sums take 8 words,
 * of which word i holds lane i in its lower half and lane i + 8 in its upper one. */
#ifndef TL_TILES_H
#define TL_TILES_H

#include "words.h"

#define TL_LANES 16
#define TL_SUM_WORDS 8

typedef struct {
    int first_pixel, pixels; /* of the output */
    tl_corner corners[TL_LANES];
    int origins[TL_LANES]; /* the corners, as offsets into the input */
    uint32_t cut;          /* a bit for each lane whose window meets the padding */
} tl_word_tile;

/* Moves a tile on, which starts out with no pixels. Returns false once it is at `end`. */
bool tl_next_tile(const tl_device_layer *layer, tl_word_tile *tile, int end);

/* For inputs of up to three levels: a word for each element of the patch, with lane i at bits 2i and 2i + 1. Lanes past
 * the tile's keep what they held, which carries only into later lanes. `zeros` is a pixel of padding. It may write
 * three words too many. */
void tl_stage_trits(const tl_device_layer *layer, const tl_word_tile *tile, const uint8_t *input, const uint8_t *zeros,
                    tl_word *panel);

/* Pools the sums of some channels and writes them. `output` is the tile's first pixel. */
void tl_finish_tile(const tl_device_layer *layer, const tl_word_tile *tile, int first_channel, int channels,
                    const tl_word *sums, uint8_t *output);

#endif
