/* Staging a tile's patches at two bits a pixel, four lanes by four elements at a time. */
#include "tiles.h"

/* Fills in one byte of each of the panel's words, from four lanes' inputs. It may read three bytes too many and write
 * three words too many. */
static TL_MERGED void gather(const uint8_t *a, const uint8_t *b, const uint8_t *c, const uint8_t *d, int count,
                             uint8_t *panel) {
    const uint8_t *end = a + count;
    do {
        uint32_t four = tl_load_word(a) | tl_load_word(b) << 2;
        TL_HOLD(four);
        four = four | tl_load_word(c) << 4;
        TL_HOLD(four);
        four = four | tl_load_word(d) << 6;
        panel[0] = (uint8_t)four;
        panel[4] = (uint8_t)(four >> 8);
        panel[8] = (uint8_t)(four >> 16);
        panel[12] = (uint8_t)(four >> 24);
        a += 4, b += 4, c += 4, d += 4, panel += 16;
    } while (a < end);
}

/* Four lanes whose windows meet no padding, and whose rows are each one run in memory. */
static TL_APART void stage_rows(const tl_device_layer *layer, const int *origins, const uint8_t *input,
                                uint8_t *panel) {
    const int run = layer->inputs * layer->window.width;
    const int step = layer->inputs * layer->input.width * layer->window.dilation_y;
    const int a = origins[0], b = origins[1], c = origins[2], d = origins[3];
    for (int left = layer->window.height, down = 0; left > 0; left--, down += step, panel += 4 * run) {
        gather(input + down + a, input + down + b, input + down + c, input + down + d, run, panel);
    }
}

static TL_APART void stage_taps(const tl_device_layer *layer, const tl_corner *corners, const int *origins,
                                const uint8_t *input, const uint8_t *zeros, uint8_t *panel) {
    const tl_map map = layer->input;
    const tl_window window = layer->window;
    const int inputs = layer->inputs;
    for (int y = 0; y < window.height * window.dilation_y; y += window.dilation_y) {
        for (int x = 0; x < window.width * window.dilation_x; x += window.dilation_x, panel += 4 * inputs) {
            const int offset = (y * map.width + x) * map.channels;
#define TAP(i) (tl_is_inside(&map, corners[i].y + y, corners[i].x + x) ? input + (origins[i] + offset) : zeros)
            gather(TAP(0), TAP(1), TAP(2), TAP(3), inputs, panel);
        }
    }
}

void tl_stage_trits(const tl_device_layer *layer, const tl_word_tile *tile, const uint8_t *input, const uint8_t *zeros,
                    tl_word *panel) {
    const int lanes = tile->pixels * layer->pool_height * layer->pool_width;
    const bool solid = layer->groups == 1 && layer->window.dilation_x == 1;
    for (int lane = 0; lane < lanes; lane += 4) {
        uint8_t *bytes = (uint8_t *)panel + lane / 4;
        if (solid && !(tile->cut >> lane & 15)) {
            stage_rows(layer, tile->origins + lane, input, bytes);
        } else {
            stage_taps(layer, tile->corners + lane, tile->origins + lane, input, zeros, bytes);
        }
    }
}
