/* The runtime as an exported model uses it on a microcontroller. Nothing is prepared at run time: `tritlab export`
 * writes each step as constant data, and calls the core's own function for it. Layers have kernels of their own here,
 * which read weights where they lie, and each expression is written out as a function: see maps.h.
 *
 * Tensors are those of steps.h, for one input. Scratch memory is aligned to 4 bytes, and a quantized tensor is
 * followed by 3 bytes that may be read. An output may lie over the part of its input that has been read for the last
 * time. */
#ifndef TL_DEVICE_H
#define TL_DEVICE_H

#include <limits.h>

#include "shared.h"

#if INT_MAX < 2147483647
#error "tritlab needs an int of 32 bits"
#endif
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "tritlab needs a little-endian processor"
#endif

/* A convolution, and the pooling after it. A patch and a filter run over the window's rows, its columns, and then the
 * group's input channels. Kernels sum over the input's bytes, which differs from the true sum by a constant for each
 * channel. */
typedef struct {
    tl_map input, output; /* the output is the pooled one */
    tl_window window;
    int rows, columns;           /* of the sums, before pooling */
    int pool_height, pool_width; /* windows that lie side by side, of 16 sums at most; 1 by 1 without pooling */
    int groups, inputs, outputs; /* the last two of one group */
    int depth;                   /* the length of a patch */
    int patch_bytes;             /* the room for a patch and a word more, or 0 if patches are read where they lie */

    /* Unless a kernel says otherwise: by output channel, digits from each byte's lowest bit up. Digit d stands for
     * low + d * spacing. Each filter is filled up with zero weights, and the last is followed by 16 bytes. */
    const void *weights;
    tl_levels weight_levels;
    int bits; /* of a digit */
    int filter_bytes;

    /* Without output levels, what to add to each channel's sum. With them, max(2, high - low) a channel in rising
     * order, and the output byte is the number of them that the sum exceeds. */
    const int32_t *limits;
    const uint16_t *surplus; /* for the pairs kernel, by how much each channel's sums exceed those over the bytes */
    const uint8_t *smallest; /* NULL, or 1 for each channel whose byte counts down from the top */
    int narrow;              /* whether sums are written as int16, rather than as floats */
} tl_device_layer;

/* Works out the output pixels `first` to `end`, and writes them from `output` on. Each kernel's file tells what it
 * takes, and the scratch memory that it needs. */
typedef void tl_device_kernel(const tl_device_layer *layer, const uint8_t *input, int first, int end, uint8_t *output,
                              void *scratch);
tl_device_kernel tl_layer_pairs, tl_layer_halves, tl_layer_dots, tl_layer_depthwise, tl_layer_floats;

/* An average over one window of a map that comes a pixel at a time. */
typedef struct {
    int channels, width;
    int top, bottom, left, right;
    float divisor;
} tl_mean;

/* Takes the pixels in order. `sums` is room for two floats a channel, and the window's last pixel writes `means`. */
void tl_add_to_mean(const tl_mean *mean, int pixel, const void *floats, void *sums, void *means);

/* The caller's bytes, channels first, to quantized values in NHWC. */
typedef struct {
    int channels, pixels;
    const uint8_t *tables; /* channel c has its 256 values at `tables + c * stride` */
    int stride;
} tl_table;

void tl_look_up(const tl_table *table, const uint8_t *input, uint8_t *output);

/* Every exported model reads this, so that one linked to another version of these files fails to link. The number
 * changes with anything that exported models depend on. */
extern const uint8_t tl_device_version_3;

#endif
