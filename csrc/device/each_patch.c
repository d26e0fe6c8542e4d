/* Walking a layer a few patches at a time. */
#include "each_patch.h"

/* An output pixel, and a sum in its pooling window. */
typedef struct {
    int y, x, tap;
} place;

/* These two set the corners of the next patches, and move on. */
static TL_APART void plain_corners(const tl_device_layer *layer, place *at, tl_corner *corner, const tl_corner *end) {
    const tl_window *window = &layer->window;
    int column = at->x, y = at->y * window->stride_y - window->top, x = column * window->stride_x - window->left;
    for (const int columns = layer->columns, stride = window->stride_x; corner < end; corner++, x += stride) {
        corner->y = y, corner->x = x;
        if (++column == columns) {
            column = 0;
            x = -window->left - stride;
            y += window->stride_y;
            at->y++;
        }
    }
    at->x = column;
}

/* A pooling window that hangs over the edge sees the last sum again, which does no harm. */
static TL_APART void pooled_corners(const tl_device_layer *layer, place *at, tl_corner *corner, const tl_corner *end) {
    const int height = layer->pool_height, width = layer->pool_width;
    for (; corner < end; corner++) {
        const int row = tl_min(at->y * height + at->tap / width, layer->rows - 1);
        const int column = tl_min(at->x * width + at->tap % width, layer->columns - 1);
        corner->y = row * layer->window.stride_y - layer->window.top;
        corner->x = column * layer->window.stride_x - layer->window.left;
        if (++at->tap < height * width) continue;
        at->tap = 0;
        if (++at->x == layer->output.width) {
            at->x = 0;
            at->y++;
        }
    }
}

void tl_each_patch(const tl_device_layer *layer, const uint8_t *input, int first, int end, uint8_t *output,
                   void *scratch, const tl_method *method) {
    const int patches = method->patches, taps = layer->pool_height * layer->pool_width, bytes = tl_result_bytes(layer);
    const int run = layer->inputs * (int)tl_element_bytes(layer->input.levels);
    tl_work work;
    work.layer = layer;
    work.is_first = true;
    work.sums = scratch;
    work.pitch = (tl_min(layer->outputs, method->channels) + 3) & ~3;
    work.rooms = (uint8_t *)(work.sums + patches * work.pitch);
    work.spare = work.rooms + patches * layer->patch_bytes;

    place at = {first / layer->output.width, first % layer->output.width, 0};
    for (int left = (end - first) * taps; left > 0; left -= patches) {
        const int count = tl_min(left, patches), tap = at.tap;
        (taps == 1 ? plain_corners : pooled_corners)(layer, &at, work.corners, work.corners + count);
        for (int i = count; i < patches; i++) work.corners[i] = work.corners[i - 1];

        work.pixels = taps == 1 && count == patches ? output : NULL;
        work.first_channel = 0;
        for (int group = 0; group < layer->groups; group++) {
            work.input = input + group * run;
            work.is_new = true;
            for (int rest = layer->outputs; rest > 0; rest -= work.channels, work.first_channel += work.channels) {
                work.channels = tl_min(rest, method->channels);
                const bool has_sums = method->multiply(&work);
                work.is_first = work.is_new = false;
                if (taps == 1 && has_sums) tl_write_sums(&work, work.sums, count, false, output);
                for (int i = 0; taps > 1 && i < count; i++) {
                    tl_write_sums(&work, work.sums + i * work.pitch, 1, (tap + i) % taps,
                                  output + (tap + i) / taps * bytes);
                }
            }
        }
        const int done = taps == 1 ? count : (tap + count) / taps;
        if (layer->smallest) tl_count_down(layer, done, output);
        output += done * bytes;
    }
}
