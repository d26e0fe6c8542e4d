/* Max-pooling, a vector of channels at a time. */
#include <math.h>

#include "patches.h"

#define FLOATS (TL_VECTOR / 4)

/* The taps of a window that lie inside the map, as byte offsets from the first of them. */
typedef struct {
    int rows, columns;
    size_t row_step, column_step;
} taps;

/* Returns how many taps along one axis lie inside the map, and moves `*start` to the first of those. */
static inline int clip(int *start, int count, int dilation, int size) {
    for (; *start < 0; *start += dilation) count--;
    while (*start + (count - 1) * dilation >= size) count--;
    return count;
}

/* Complementing a byte reverses the order, so that one maximum serves channels of both kinds. */
static inline void pool_codes(const uint8_t *from, taps t, const uint8_t *flip, size_t bytes, uint8_t *to) {
    uint8_t best[TL_VECTOR] = {0};
    for (int y = 0; y < t.rows; y++) {
        for (int x = 0; x < t.columns; x++) {
            const uint8_t *tap = from + (size_t)y * t.row_step + (size_t)x * t.column_step;
            for (int i = 0; i < TL_VECTOR; i++) {
                uint8_t code = tap[i] ^ flip[i];
                best[i] = code > best[i] ? code : best[i];
            }
        }
    }
    for (int i = 0; i < TL_VECTOR; i++) best[i] ^= flip[i];
    tl_store_up_to(to, best, bytes);
}

static inline void pool_floats(const uint8_t *from, taps t, size_t bytes, uint8_t *to) {
    float best[FLOATS];
    for (int i = 0; i < FLOATS; i++) best[i] = -INFINITY;
    for (int y = 0; y < t.rows; y++) {
        for (int x = 0; x < t.columns; x++) {
            const float *tap = (const float *)(from + (size_t)y * t.row_step + (size_t)x * t.column_step);
            for (int i = 0; i < FLOATS; i++) best[i] = tap[i] > best[i] ? tap[i] : best[i];
        }
    }
    tl_store_up_to(to, best, bytes);
}

void TL_NAME(tl_pool)(const tl_pool *pool, const uint8_t *input, int first_line, int end_line, uint8_t *output) {
    const tl_window w = pool->window;
    const tl_map in = pool->input, out = pool->output;
    const uint8_t *flip = pool->flip;
    const size_t pixel = tl_pixel_bytes(&in);
    taps t = {.row_step = pixel * (size_t)in.width * (size_t)w.dilation_y, .column_step = pixel * (size_t)w.dilation_x};
    output += (size_t)first_line * (size_t)out.width * pixel;

    for (int line = first_line; line < end_line; line++) {
        int image = line / out.height, y = tl_input_y(&w, line % out.height, 0);
        t.rows = clip(&y, w.height, w.dilation_y, in.height);
        for (int column = 0; column < out.width; column++, output += pixel) {
            int x = tl_input_x(&w, column, 0);
            t.columns = clip(&x, w.width, w.dilation_x, in.width);
            const uint8_t *from = input + tl_pixel_index(&in, image, y, x) * pixel;
            for (size_t i = 0; i < pixel; i += TL_VECTOR) {
                if (tl_is_float(in.levels)) {
                    pool_floats(from + i, t, pixel - i, output + i);
                } else {
                    pool_codes(from + i, t, flip + i, pixel - i, output + i);
                }
            }
        }
    }
}
