/* Max-pooling. Complementing a byte reverses the order, so one maximum also serves channels that keep their
 * smallest value. */
#include <math.h>

#include "floats.h"
#include "windows.h"

static void start(const tl_pool_step *pool, uint8_t *best) {
    if (tl_is_float(pool->input.levels)) {
        for (int c = 0; c < pool->input.channels; c++) ((float *)best)[c] = -INFINITY;
    } else {
        memcpy(best, pool->flip, (size_t)pool->input.channels);
    }
}

static void meet(const tl_pool_step *pool, const uint8_t *tap, uint8_t *restrict best) {
    const int channels = pool->input.channels;
    if (tl_is_float(pool->input.levels)) {
        const float *x = (const float *)tap;
        float *y = (float *)best;
        for (int c = 0; c < channels; c++) y[c] = tl_opaque(x[c]) > y[c] ? x[c] : y[c];
    } else {
        const uint8_t *flip = pool->flip;
        for (int c = 0; c < channels; c++) best[c] = (tap[c] ^ flip[c]) > (best[c] ^ flip[c]) ? tap[c] : best[c];
    }
}

tl_status tl_pool_scalar(const void *body, const tl_pass *pass, int first_pixel, int end_pixel, void *scratch) {
    const tl_pool_step *pool = body;
    const uint8_t *input = tl_address(pass, &pool->source);
    uint8_t *output = tl_address(pass, &pool->result);
    tl_walk walk = tl_begin_walk(&pool->window, &pool->input, &pool->output, first_pixel);
    for (int pixel = first_pixel; pixel < end_pixel; pixel++) {
        tl_view view = tl_next_view(&walk);
        uint8_t *best = output + pixel * walk.pixel;
        start(pool, best);
        for (int ky = view.rows.first; tl_covers(view.rows, ky); ky++) {
            for (int kx = view.columns.first; tl_covers(view.columns, kx); kx++) {
                meet(pool, input + tl_tap_offset(&walk, view, ky, kx), best);
            }
        }
    }
    (void)scratch;
    return TL_OK;
}
