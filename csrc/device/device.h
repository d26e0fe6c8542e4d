/* The runtime as an exported model uses it on a microcontroller. Nothing is prepared at run time: `tritlab export`
 * writes each step as constant data, and calls the core's own function for it. Only layers have kernels of their own
 * here, which read weights where they lie and work on 32-bit words.
 *
 * Tensors are those of steps.h, for one input. Scratch memory is aligned to 4 bytes, and a tensor of codes is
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
 * group's input channels. Each kernel's sums differ from the true ones by a constant for each channel. */
typedef struct {
    tl_map input, output; /* the output is the pooled one */
    tl_window window;
    int rows, columns;           /* of the sums, before pooling */
    int pool_height, pool_width; /* windows that lie side by side, of 16 sums at most; 1 by 1 without pooling */
    int groups, inputs, outputs; /* the last two of one group */
    int depth;                   /* the length of a patch */

    const void *weights; /* floats, or digits laid out as the kernel says and followed by 3 bytes that may be read */
    tl_levels weight_levels;
    int bits; /* of a digit: 1, 2, 4 or 8 */

    /* For floats, what to add to each channel's sum. For codes, max(2, high - low) a channel, and the output byte is
     * the number of them that the sum exceeds. */
    const int32_t *limits;
    const uint8_t *smallest; /* NULL, or 1 for each channel whose byte counts down from the top */
} tl_device_layer;

/* Each kernel's file tells what it takes, and the scratch memory that it needs. */
typedef void tl_device_kernel(const tl_device_layer *layer, const uint8_t *input, uint8_t *output, void *scratch);
tl_device_kernel tl_layer_pairs, tl_layer_halves, tl_layer_lanes, tl_layer_plain, tl_layer_floats;

/* The caller's bytes, channels first, to quantized values in NHWC. */
typedef struct {
    int channels, pixels;
    const uint8_t *tables; /* channel c has its 256 values at `tables + c * stride` */
    int stride;
} tl_table;

void tl_look_up(const tl_table *table, const uint8_t *input, uint8_t *output);

/* Every exported model reads this, so that one linked to another version of these files fails to link. The number
 * changes with anything that exported models depend on. */
extern const uint8_t tl_device_version_2;

#endif
