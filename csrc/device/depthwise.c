/* Any integer weights where each channel has its own input, four channels at a time. The layer is given as one group,
 * whose depth is the number of taps.
 *
 * Weights: an int8 each, by tap and then by channel. A tap takes `filter_bytes`, a multiple of 4.
 * Scratch: the sums of 64 channels at most; a pixel of padding, of `filter_bytes`; and 8 bytes for each tap and 4 more.
 */
#include "each_patch.h"

typedef const uint8_t *TL_ANY_TYPE tap;

static TL_MERGED void add_four(const uint8_t *x, const int8_t *w, int32_t s[4]) {
#if TL_DSP
    const uint32_t inputs = tl_load_word(x), weights = tl_load_word((const uint8_t *)w);
    uint32_t a, b;
    __asm__(
        "uxtb16 %[a], %[x]\n sxtb16 %[b], %[w]\n"
        "smlabb %[s0], %[a], %[b], %[s0]\n smlatt %[s2], %[a], %[b], %[s2]\n"
        "uxtb16 %[a], %[x], ror #8\n sxtb16 %[b], %[w], ror #8\n"
        "smlabb %[s1], %[a], %[b], %[s1]\n smlatt %[s3], %[a], %[b], %[s3]"
        : [s0] "+r"(s[0]), [s1] "+r"(s[1]), [s2] "+r"(s[2]), [s3] "+r"(s[3]), [a] "=&r"(a), [b] "=&r"(b)
        : [x] "r"(inputs), [w] "r"(weights));
#else
    s[0] += x[0] * w[0], s[1] += x[1] * w[1], s[2] += x[2] * w[2], s[3] += x[3] * w[3];
#endif
}

static TL_APART void four_channels(const tap *taps, const tap *end, int channel, const int8_t *w, int pitch,
                                   tl_int32 *sums) {
    int32_t s[4] = {0};
    do {
        add_four(*taps + channel, w, s);
        w += pitch;
    } while (++taps < end);
    sums[0] = s[0], sums[1] = s[1], sums[2] = s[2], sums[3] = s[3];
}

#if TL_HELIUM
static TL_MERGED void sixteen_channels(const tap *taps, const tap *end, int channel, const int8_t *w, int pitch,
                                       tl_int32 *sums) {
#define ADD(sum, at)                                                                                               \
    "vldrb.u32 q0, [r2, #" #at "]\n vldrb.s32 q1, [%1, #" #at "]\n vmul.i32 q0, q0, q1\n vadd.i32 " #sum ", " #sum \
    ", q0\n"
    __asm__ volatile(
        "vmov.i32 q2, #0\n vmov q3, q2\n vmov q4, q2\n vmov q5, q2\n dls lr, %2\n"
        "1: ldr r2, [%0], #4\n add r2, %3\n" ADD(q2, 0) ADD(q3, 4) ADD(q4, 8) ADD(q5, 12) "add %1, %4\n le lr, 1b\n"
        "vstrw.32 q2, [%5]\n vstrw.32 q3, [%5, #16]\n vstrw.32 q4, [%5, #32]\n vstrw.32 q5, [%5, #48]"
        : "+&r"(taps), "+&l"(w)
        : "r"(end - taps), "r"(channel), "r"(pitch), "r"(sums)
        : "r2", "lr", "q0", "q1", "q2", "q3", "q4", "q5", "memory");
}
#endif

static bool multiply(const tl_work *work) {
    const tl_device_layer *layer = work->layer;
    const tl_map *map = &layer->input;
    const int pitch = layer->filter_bytes;
    uint8_t *zeros = work->spare;
    tap *const taps = (tap *)(zeros + pitch + (uintptr_t)(zeros + pitch) % sizeof(tap)), *end = taps;
    if (work->is_first) tl_fill((tl_word *)zeros, pitch / 4, tl_padding(layer));
    for (int ky = 0, y = work->corners[0].y; ky < layer->window.height; ky++, y += layer->window.dilation_y) {
        for (int kx = 0, x = work->corners[0].x; kx < layer->window.width; kx++, x += layer->window.dilation_x) {
            *end++ = tl_is_inside(map, y, x) ? work->input + (y * map->width + x) * map->channels : zeros;
        }
    }
    const int8_t *weights = layer->weights;
    tl_int32 *sums = work->sums;
    int c = work->first_channel;
    const int last = c + work->channels;
#if TL_HELIUM
    for (; c + 16 <= last; c += 16, sums += 16) sixteen_channels(taps, end, c, weights + c, pitch, sums);
#endif
    for (; c < last; c += 4, sums += 4) four_channels(taps, end, c, weights + c, pitch, sums);
    return true;
}

void tl_layer_depthwise(const tl_device_layer *layer, const uint8_t *input, int first, int end, uint8_t *output,
                        void *scratch) {
    static const tl_method method = {1, 64, multiply};
    tl_each_patch(layer, input, first, end, output, scratch, &method);
}
