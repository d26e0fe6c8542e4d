/* The two passes over quantized values that belong to no one kernel. */
#include "words.h"

const uint8_t tl_device_version_3 = 3;

void tl_look_up(const tl_table *table, const uint8_t *input, uint8_t *output) {
    const int channels = table->channels, pixels = table->pixels;
    const uint8_t *tables = table->tables;
    for (int c = 0; c < channels; c++, tables += table->stride) {
        for (int at = c; at < pixels * channels; at += channels) output[at] = tables[*input++];
    }
}

void tl_count_down(const tl_device_layer *layer, int pixels, uint8_t *output) {
    const int channels = layer->output.channels, top = layer->output.levels.high - layer->output.levels.low;
    for (int c = 0; layer->smallest && c < channels; c++) {
        if (!layer->smallest[c]) continue;
        for (int at = c; at < pixels * channels; at += channels) output[at] = (uint8_t)(top - output[at]);
    }
}
