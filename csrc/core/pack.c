/* Preparing a layer: repack the stored weights and thresholds for its kernel. */
#include <string.h>

#include "layer.h"

/* For each byte, the weights that its digits stand for. */
static void fill_digit_table(tl_levels levels, int8_t table[256][8]) {
    int base = (levels.high - levels.low) / levels.spacing + 1;
    for (int byte = 0; byte < 256; byte++) {
        for (int place = 0, rest = byte; place < 8; place++, rest /= base) {
            table[byte][place] = (int8_t)(levels.low + rest % base * levels.spacing);
        }
    }
}

/* Returns stored weights `first` to `first + count`, unpacked into `room` if they are quantized. */
static const void *unpack(const tl_layer_step *step, int8_t table[256][8], size_t first, size_t count, int8_t *room) {
    if (tl_is_float(step->weight_levels)) return (const float *)step->weights + first;
    const uint8_t *bytes = step->weights;
    size_t digits = (size_t)step->digits, end = (first + count + digits - 1) / digits;
    int8_t *next = room;
    for (size_t i = first / digits; i < end; i++, next += digits) memcpy(next, table[bytes[i]], 8);
    return room + first % digits;
}

/* From the step's [inputs][height][width] to the order of the layer's patches. */
static void reorder(const tl_layer *layer, const tl_layer_step *step, const uint8_t *from, uint8_t *filter) {
    size_t bytes = tl_element_bytes(step->weight_levels), taps = (size_t)tl_taps(&step->window);
    size_t inputs = (size_t)(step->input.channels / step->groups), width = (size_t)step->window.width;
    if (taps == 1) {
        memcpy(filter, from, inputs * bytes);
        return;
    }
    for (size_t tap = 0; tap < taps; tap++) {
        uint8_t *to = filter + (tap / width * (size_t)layer->line + tap % width * (size_t)layer->inputs) * bytes;
        if (bytes == 1) {
            for (size_t c = 0; c < inputs; c++) to[c] = from[c * taps + tap];
        } else {
            for (size_t c = 0; c < inputs; c++) memcpy(to + c * 4, from + (c * taps + tap) * 4, 4);
        }
    }
}

static void pack_filters(const tl_layer *layer, const tl_layer_step *step, int8_t *room, uint8_t *filter) {
    const tl_kernel *kernel = layer->kernel;
    const int inputs = step->input.channels / step->groups, outputs = step->output.channels / step->groups;
    size_t bytes = tl_element_bytes(step->weight_levels), depth = (size_t)inputs * (size_t)tl_taps(&step->window);
    int8_t table[256][8];
    if (!tl_is_float(step->weight_levels)) fill_digit_table(step->weight_levels, table);

    for (int channel = 0; channel < layer->output.channels; channel++) {
        int group = channel / layer->outputs, index = channel % layer->outputs, first = index - index % kernel->nr;
        /* Among merged pixels and groups, a filter begins at its own pixel's window and its own group's inputs. */
        int own = channel % step->output.channels, pixel = channel / step->output.channels;
        int start = pixel * step->window.stride_x * layer->inputs + own / outputs * inputs % layer->inputs;
        memset(filter, 0, (size_t)layer->depth * bytes + TL_SLACK);
        reorder(layer, step, unpack(step, table, (size_t)own * depth, depth, room), filter + (size_t)start * bytes);
        int width = tl_round_up(tl_min(kernel->nr, layer->outputs - first), kernel->lanes);
        kernel->pack(layer, filter, index - first, width, tl_block(layer, group, first));
    }
}

/* A threshold is repeated `spacing` times, so that the number reached is the output byte itself. Rows past the stored
 * ones hold `idle`. */
static void pack_thresholds(const tl_layer *layer, const tl_layer_step *step, const int32_t *given, int first_row,
                            int idle) {
    tl_levels levels = step->output.levels;
    int stored = (levels.high - levels.low) / levels.spacing;
    for (int row = 0; row < layer->threshold_rows; row++) {
        for (int channel = 0; channel < layer->output.channels; channel++) {
            int k = row / levels.spacing, own = channel % step->output.channels;
            int threshold = k < stored ? given[(size_t)own * (size_t)stored + (size_t)k] : idle;
            size_t at = (size_t)(first_row + row) * layer->threshold_stride + (size_t)channel;
            threshold = tl_max(-step->largest_sum, tl_min(threshold, step->largest_sum + 1));
            if (layer->sums == TL_SUM_INT8) {
                ((int8_t *)layer->thresholds)[at] = (int8_t)threshold;
            } else if (layer->sums == TL_SUM_INT16) {
                ((int16_t *)layer->thresholds)[at] = (int16_t)threshold;
            } else {
                ((int32_t *)layer->thresholds)[at] = threshold;
            }
        }
    }
}

void tl_pack_layer(tl_layer *layer, const tl_layer_step *step, tl_memory *kept, tl_memory *temporary) {
    const tl_kernel *kernel = layer->kernel;
    tl_kernel_sizes sizes = kernel->sizes(layer);
    size_t channels = (size_t)layer->groups * (size_t)tl_round_up(layer->outputs, kernel->lanes);
    layer->channel_bytes = sizes.channel;
    layer->blocks = tl_take(kept, channels * sizes.channel);
    layer->table = tl_take(kept, sizes.table);
    size_t zero_bytes = tl_pixel_bytes(&step->input) + TL_SLACK;
    layer->zeros = tl_take(kept, zero_bytes);
    if (!tl_is_float(step->output.levels)) {
        layer->threshold_rows = tl_max(2, step->output.levels.high - step->output.levels.low);
        layer->threshold_stride = (size_t)layer->output.channels + TL_SLACK;
        layer->falls = step->falls != NULL;
        size_t rows = (size_t)layer->threshold_rows * (layer->falls ? 2 : 1);
        layer->thresholds = tl_take(kept, rows * layer->threshold_stride * tl_sum_bytes(layer));
    }
    int8_t *room = tl_take(temporary, (size_t)layer->depth + TL_SLACK);
    uint8_t *filter = tl_take(temporary, (size_t)layer->depth * sizeof(float) + TL_SLACK);

    if (kept->base) {
        memset(layer->zeros, -step->input.levels.low, zero_bytes);
        if (kernel->fill_table) kernel->fill_table(layer);
        pack_filters(layer, step, room, filter);
        if (layer->thresholds) pack_thresholds(layer, step, step->thresholds, 0, INT32_MAX);
        if (layer->falls) pack_thresholds(layer, step, step->falls, layer->threshold_rows, INT32_MIN);
    }
}
