/* Any weights on floats, summed in the patch's order.
 *
 * Weights: floats, or digits without gaps.
 * Scratch: the sums of 16 channels, and a room. */
#include "floats.h"

#include "each_patch.h"

static float weight(const tl_device_layer *layer, int index) {
    if (!layer->bits) return ((const float *)layer->weights)[index];
    const uint32_t bits = (uint32_t)layer->bits, bit = (uint32_t)index * bits;
    const uint32_t digit = (uint32_t)((const uint8_t *)layer->weights)[bit / 8] >> bit % 8 & ((1u << bits) - 1);
    return (float)(layer->weight_levels.low + (int)digit * layer->weight_levels.spacing);
}

static bool multiply(const tl_work *work) {
    const tl_device_layer *layer = work->layer;
    const uint8_t *bytes;
    tl_gather_patches(work, 1, &bytes);
    const tl_float *patch = (const tl_float *)bytes;
    for (int c = 0, index = work->first_channel * layer->depth; c < work->channels; c++) {
        float sum = tl_opaque(0);
        for (int k = 0; k < layer->depth; k++) sum = tl_opaque(sum + tl_opaque(patch[k] * weight(layer, index++)));
        work->sums[c] = tl_bits(sum);
    }
    return true;
}

void tl_layer_floats(const tl_device_layer *layer, const uint8_t *input, int first, int end, uint8_t *output,
                     void *scratch) {
    static const tl_method method = {1, 16, multiply};
    tl_each_patch(layer, input, first, end, output, scratch, &method);
}
