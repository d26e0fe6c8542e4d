/* All kernels but the pairs kernel take a few patches at a time, and give their sums in 32 bits. */
#ifndef TL_EACH_PATCH_H
#define TL_EACH_PATCH_H

#include "words.h"

#define TL_MOST_PATCHES 8

/* Some patches by some of one group's channels. */
typedef struct {
    const tl_device_layer *layer;
    const uint8_t *input;               /* the group's first channel */
    tl_corner corners[TL_MOST_PATCHES]; /* at the end of the output, the last is repeated */
    int first_channel, channels;
    bool is_first, is_new; /* the call's first piece of work; the first with these patches */
    tl_int32 *sums;        /* to fill: by patch, `pitch` apart */
    int pitch;             /* the most channels at once, rounded up to a multiple of 4 */
    uint8_t *rooms;        /* `layer->patch_bytes` for each patch */
    uint8_t *pixels;       /* NULL, or the output of as many whole pixels as there are patches */
    void *spare;           /* the rest of the scratch memory */
} tl_work;

typedef struct {
    int patches, channels;                 /* at once */
    bool (*multiply)(const tl_work *work); /* false if it wrote the `pixels` itself, and left no sums */
} tl_method;

/* Runs a layer. The scratch memory begins with the sums and the rooms. */
void tl_each_patch(const tl_device_layer *layer, const uint8_t *input, int first, int end, uint8_t *output,
                   void *scratch, const tl_method *method);

/* Finds the patches: where they lie, or gathered in their rooms. Three bytes after each may be read. */
void tl_gather_patches(const tl_work *work, int count, const uint8_t **patches);

/* Writes the sums of some patches to as many pixels. With `merges`, a quantized value replaces only a smaller one. */
void tl_write_sums(const tl_work *work, const tl_int32 *sums, int patches, bool merges, uint8_t *pixel);

/* With Helium, this takes the place of the pairs, halves and dots kernels. */
tl_device_kernel tl_layer_helium;

#endif
