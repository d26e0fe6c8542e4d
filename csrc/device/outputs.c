/* The output stage of the kernels that take patches: their sums become quantized values, int16 or floats. */
#include "each_patch.h"

static TL_MERGED void write_trits(const tl_int32 *sums, int count, const int32_t *limits, uint8_t *codes) {
#if TL_HELIUM
    __asm__ volatile(
        "wls lr, %3, 2f\n"
        "1: vldrw.32 q2, [%0], #16\n vld20.32 {q0, q1}, [%1]\n vld21.32 {q0, q1}, [%1]!\n"
        "vsub.i32 q0, q0, q2\n vsub.i32 q1, q1, q2\n vshr.u32 q0, q0, #31\n vshr.u32 q1, q1, #31\n"
        "vadd.i32 q0, q0, q1\n vstrb.32 q0, [%2], #4\n le lr, 1b\n 2:"
        : "+&r"(sums), "+&r"(limits), "+&l"(codes)
        : "r"(count >> 2)
        : "lr", "q0", "q1", "q2", "memory");
    count &= 3;
#endif
    for (const tl_int32 *end = sums + count; sums < end; limits += 2) {
        const int32_t sum = *sums++;
        int32_t first, second;
        TL_LOAD_TWO(first, second, limits, 0);
        *codes++ = (uint8_t)(tl_exceeds(sum, first) + tl_exceeds(sum, second));
    }
}

static TL_MERGED void write_narrow(const tl_int32 *sums, int count, const int32_t *offsets, tl_int16 *to) {
#if TL_HELIUM
    __asm__ volatile(
        "dlstp.32 lr, %3\n"
        "1: vldrw.32 q0, [%0], #16\n vldrw.32 q1, [%1], #16\n vadd.i32 q0, q0, q1\n vstrh.32 q0, [%2], #8\n letp lr, 1b"
        : "+&r"(sums), "+&r"(offsets), "+&l"(to)
        : "r"(count)
        : "lr", "q0", "q1", "memory");
#else
    for (const tl_int32 *end = sums + count; sums < end;) *to++ = (int16_t)(*sums++ + *offsets++);
#endif
}

static TL_APART void write_floats(const tl_int32 *sums, const tl_int32 *end, const int32_t *offsets, tl_float *to) {
    do *to++ = (float)(*sums + *offsets++);
    while (++sums < end);
}

static TL_APART void write_codes(const tl_int32 *sums, const tl_int32 *end, const int32_t *limits, int count,
                                 bool merges, uint8_t *codes) {
    for (; sums < end; sums++, limits += count, codes++) {
        int low = merges ? *codes : 0, high = count;
        while (low < high) {
            const int middle = (low + high) >> 1;
            if (*sums > limits[middle]) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        *codes = (uint8_t)low;
    }
}

void tl_write_sums(const tl_work *work, const tl_int32 *sums, int patches, bool merges, uint8_t *pixel) {
    const tl_device_layer *layer = work->layer;
    const int first = work->first_channel, channels = work->channels, pitch = work->pitch, all = layer->output.channels;
    const tl_int32 *end = sums + patches * pitch;
    const int32_t *limits = layer->limits;
    if (!tl_is_float(layer->output.levels)) {
        const int count = tl_limit_count(layer);
        pixel += first, limits += first * count;
        if (count == 2 && !merges) {
            for (; sums < end; sums += pitch, pixel += all) write_trits(sums, channels, limits, pixel);
        } else {
            for (; sums < end; sums += pitch, pixel += all)
                write_codes(sums, sums + channels, limits, count, merges, pixel);
        }
    } else if (layer->narrow) {
        tl_int16 *to = (tl_int16 *)pixel + first;
        for (; sums < end; sums += pitch, to += all) write_narrow(sums, channels, limits + first, to);
    } else if (limits) {
        for (tl_float *to = (tl_float *)pixel + first; sums < end; sums += pitch, to += all) {
            write_floats(sums, sums + channels, limits + first, to);
        }
    } else {
        for (tl_int32 *to = (tl_int32 *)pixel + first; sums < end; sums += pitch, to += all) {
            for (int c = 0; c < channels; c++) to[c] = sums[c];
        }
    }
}
