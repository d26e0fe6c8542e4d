/* Max-pooling, a vector of channels at a time. Complementing a byte reverses the order, so one maximum also serves
 * channels that keep their smallest value. */
#include <math.h>

#include "windows.h"

TL_INLINE u8v larger_floats(u8v best, u8v x) {
    u8v wins = (u8v)((f32v)x > (f32v)best);
    return (x & wins) | (best & ~wins);
}

/* `count` pixels in a line. `from` is the first one's first tap inside the map, and `rows` by `columns` of them are.
 * A store may overrun into later pixels, up to `end`. */
TL_INLINE void pool_run(const bool floats, const int rows, const int columns, const tl_walk *walk, int count,
                        const uint8_t *from, const uint8_t *flips, uint8_t *to, const uint8_t *end) {
    const ptrdiff_t pixel = walk->pixel, row_step = walk->row_step, column_step = walk->column_step;
    for (const ptrdiff_t step = pixel * walk->window.stride_x; count > 0; count--, from += step, to += pixel) {
        for (ptrdiff_t i = 0; i < pixel; i += TL_VECTOR) {
            const u8v flip = floats ? (u8v){0} : load(flips + i);
            u8v best = floats ? (u8v)((f32v){0} - INFINITY) : (u8v){0};
            for (int y = 0; y < rows; y++) {
                for (int x = 0; x < columns; x++) {
                    u8v tap = load(from + i + y * row_step + x * column_step);
                    best = floats ? larger_floats(best, tap) : larger_bytes(best, tap ^ flip);
                }
            }
            store_up_to(to + i, best ^ flip, (size_t)(end - to - i));
        }
    }
}

tl_status TL_NAME(tl_pool)(const void *body, const tl_pass *pass, int first_pixel, int end_pixel, void *scratch) {
    const tl_pool_step *pool = body;
    const uint8_t *input = tl_address(pass, &pool->source);
    uint8_t *output = tl_address(pass, &pool->result);
    tl_walk walk = tl_begin_walk(&pool->window, &pool->input, &pool->output, first_pixel);
    const bool floats = tl_is_float(pool->input.levels);
    const uint8_t *flips = pool->flip;
    const uint8_t *end = output + end_pixel * walk.pixel;
    for (int pixel = first_pixel, count; pixel < end_pixel; pixel += count) {
        tl_view view = tl_next_run(&walk, end_pixel - pixel, &count);
        const uint8_t *from = input + tl_tap_offset(&walk, view, view.rows.first, view.columns.first);
        uint8_t *to = output + pixel * walk.pixel;
        int rows = view.rows.count, columns = view.columns.count;
        if (floats) {
            pool_run(true, rows, columns, &walk, count, from, flips, to, end);
        } else if (rows == 2 && columns == 2) { /* the usual windows are unrolled */
            pool_run(false, 2, 2, &walk, count, from, flips, to, end);
        } else if (rows == 3 && columns == 3) {
            pool_run(false, 3, 3, &walk, count, from, flips, to, end);
        } else {
            pool_run(false, rows, columns, &walk, count, from, flips, to, end);
        }
    }
    (void)scratch;
    return TL_OK;
}
