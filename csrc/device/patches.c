/* Gathering patches, with their padding written out. */
#include "each_patch.h"

/* These two may read and write three bytes too many. */
static TL_MERGED void copy(uint8_t *to, const uint8_t *from, int count) {
#if TL_HELIUM
    __asm__ volatile("dlstp.8 lr, %2\n 1: vldrb.8 q0, [%1], #16\n vstrb.8 q0, [%0], #16\n letp lr, 1b"
                     : "+&r"(to), "+&r"(from)
                     : "r"(count)
                     : "lr", "q0", "memory");
#elif defined(__GNUC__) && defined(__ARM_FEATURE_UNALIGNED)
    const uint8_t *end = from + count;
    do {
        __builtin_memcpy(to, from, 4);
        TL_FENCE();
        to += 4;
    } while ((from += 4) < end);
#else
    memcpy(to, from, (size_t)count);
#endif
}

static TL_MERGED void pad(uint8_t *to, uint32_t zeros, int count) {
#if TL_HELIUM
    __asm__ volatile("vdup.8 q0, %1\n wlstp.8 lr, %2, 2f\n 1: vstrb.8 q0, [%0], #16\n letp lr, 1b\n 2:"
                     : "+&r"(to)
                     : "r"(zeros), "r"(count)
                     : "lr", "q0", "memory");
#else
    for (int at = 0; at < count; at += 4) {
        memcpy(to + at, &zeros, 4);
        TL_FENCE();
    }
#endif
}

/* `run` is a tap's bytes, and `pixel` an input pixel's. */
static TL_APART void gather_taps(const tl_work *work, tl_corner corner, int run, int pixel, uint8_t *to) {
    const tl_map *map = &work->layer->input;
    const tl_window *window = &work->layer->window;
    const uint32_t zeros = tl_padding(work->layer);
    for (int ky = 0, y = corner.y; ky < window->height; ky++, y += window->dilation_y) {
        for (int kx = 0, x = corner.x; kx < window->width; kx++, x += window->dilation_x, to += run) {
            if (tl_is_inside(map, y, x)) {
                copy(to, work->input + (y * map->width + x) * pixel, run);
            } else {
                pad(to, zeros, run);
            }
        }
    }
}

/* A window whose rows are each one run in memory, and which meets the padding. */
static TL_APART void gather_cut_lines(const tl_work *work, tl_corner corner, int pixel, uint8_t *to) {
    const tl_map *map = &work->layer->input;
    const tl_window *window = &work->layer->window;
    const uint32_t zeros = tl_padding(work->layer);
    const int left = tl_max(corner.x, 0), line = window->width * pixel, before = (left - corner.x) * pixel;
    const int inside = (tl_min(corner.x + window->width, map->width) - left) * pixel;
    const unsigned height = inside > 0 ? (unsigned)map->height : 0;
    int y = corner.y;
    for (const uint8_t *end = to + line * window->height; to < end; to += line, y += window->dilation_y) {
        if ((unsigned)y >= height) {
            pad(to, zeros, line);
            continue;
        }
        if (before) pad(to, zeros, before);
        copy(to + before, work->input + (y * map->width + left) * pixel, inside);
        if (before + inside < line) pad(to + before + inside, zeros, line - before - inside);
    }
}

static TL_APART void gather_lines(const uint8_t *from, int down, int line, uint8_t *to, const uint8_t *end) {
    for (;; from += down) {
        copy(to, from, line);
        if ((to += line) == end) return;
    }
}

void tl_gather_patches(const tl_work *work, int count, const uint8_t **patches) {
    const tl_device_layer *layer = work->layer;
    const tl_window *window = &layer->window;
    const int width = layer->input.width, element = (int)tl_element_bytes(layer->input.levels);
    const int pixel = layer->input.channels * element;
    const tl_corner *corner = work->corners, *end = corner + count;
    if (!layer->patch_bytes) {
        for (; corner < end; corner++) *patches++ = work->input + (corner->y * width + corner->x) * pixel;
        return;
    }
    const bool is_solid = layer->groups == 1 && window->dilation_x == 1;
    const unsigned rows = (unsigned)tl_max(0, layer->input.height - (window->height - 1) * window->dilation_y);
    const unsigned columns = (unsigned)tl_max(0, width - window->width + 1);
    const int down = window->dilation_y * width * pixel, line = window->width * pixel, bytes = layer->depth * element;
    for (uint8_t *to = work->rooms; corner < end; corner++, to += layer->patch_bytes) {
        *patches++ = to;
        if (!is_solid) {
            gather_taps(work, *corner, layer->inputs * element, pixel, to);
        } else if ((unsigned)corner->y < rows && (unsigned)corner->x < columns) {
            gather_lines(work->input + (corner->y * width + corner->x) * pixel, down, line, to, to + bytes);
        } else {
            gather_cut_lines(work, *corner, pixel, to);
        }
    }
}
