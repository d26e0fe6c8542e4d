/* Depthwise convolution of any window, on integers or floats. Channels lie in the lanes and are read where they are.
 *
 * A tile is taken in runs of pixels that the padding cuts alike. A run has a pointer for each tap, into the input or
 * into a line of padding, and its pixels follow at a constant step.
 *
 * A block is one unit of channels: its starting sums, and then its weights for each tap. By the type of the sums:
 *
 *   8 bits   ternary weights keep, negate or drop the input bytes
 *   16 bits  the bytes of two taps are interleaved, and multiplied as pairs; a unit's halves are interleaved likewise
 *   32 bits  and floats: a plain product in each lane */
#include "windows.h"

#define TILE_BYTES 16384 /* of sums */
#define MAX_CHANNELS 2048
#define PIXELS 4

TL_INLINE int unit_of(const int type) { return tl_type_bytes(type) == 4 ? TL_VECTOR / 4 : TL_VECTOR; }

/* With 16-bit sums, a tap of zero weights makes the count even. */
static int taps_of(const tl_layer *layer) { return tl_round_up(layer->depth, layer->sums == TL_SUM_INT16 ? 2 : 1); }

static bool fits_any(const tl_layer *layer) { return layer->groups > 1 && layer->inputs == 1 && layer->outputs == 1; }
static bool fits_floats(const tl_layer *layer) { return fits_any(layer) && tl_is_float(layer->input.levels); }
static bool fits_wide(const tl_layer *layer) { return fits_any(layer) && !tl_is_float(layer->input.levels); }

static bool fits_trits(const tl_layer *layer) {
    return fits_wide(layer) && tl_fits_trit(layer->weight_levels) && tl_fits_int8(layer);
}

static bool fits_narrow(const tl_layer *layer) {
    int largest_pair = 2 * (layer->input.levels.high - layer->input.levels.low) * layer->weight_levels.high;
    return fits_wide(layer) && tl_fits_int16(layer) && largest_pair <= INT16_MAX;
}

/* Tiles are whole lines if they can be, and their sums have no gaps. */
static void shape(tl_layer *layer) {
    const int width = layer->output.width;
    layer->pitch = tl_min(layer->outputs, MAX_CHANNELS);
    layer->tile_channels = MAX_CHANNELS;
    layer->tile_rows = tl_max(2 * PIXELS, TILE_BYTES / layer->pitch / (int)tl_sum_bytes(layer));
    layer->row_unit = width <= 2 * layer->tile_rows ? width : PIXELS;
    layer->tile_rows = tl_max(1, layer->tile_rows / layer->row_unit) * layer->row_unit;
    layer->least_rows = 1;
}

static size_t padding_bytes(const tl_layer *layer) {
    size_t reach = (size_t)layer->tile_rows * (size_t)layer->window.stride_x, width = (size_t)layer->input.width;
    return (reach < width ? reach : width) * tl_pixel_bytes(&layer->input) + TL_SLACK;
}

static tl_kernel_sizes sizes(const tl_layer *layer) {
    const size_t weight_bytes = tl_sum_bytes(layer) == 4 ? 4 : 1;
    return (tl_kernel_sizes){
        .channel = tl_sum_bytes(layer) + (size_t)taps_of(layer) * weight_bytes,
        .table = padding_bytes(layer),
        .panel = sizeof(uint8_t *),
        .spare = (size_t)taps_of(layer) * sizeof(uint8_t *),
    };
}

static void fill_table(const tl_layer *layer) { memset(layer->table, -layer->input.levels.low, padding_bytes(layer)); }

static void pack(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block) {
    const int8_t *w = filter;
    const int start = layer->sums == TL_SUM_FLOAT ? 0 : layer->input.levels.low * tl_filter_sum(w, layer->depth);
    const int zipped = index / 8 % 2 * (TL_VECTOR / 2) + index / 16 * 8 + index % 8;
    for (int tap = -1; tap < layer->depth; tap++) {
        const size_t at = (size_t)(tap + 1) * (size_t)width + (size_t)index;
        if (layer->sums == TL_SUM_INT8) {
            block[at] = (uint8_t)(tap < 0 ? start : w[tap]);
        } else if (layer->sums == TL_SUM_INT32) {
            ((int32_t *)block)[at] = tap < 0 ? start : w[tap];
        } else if (layer->sums == TL_SUM_FLOAT) {
            ((float *)block)[at] = tap < 0 ? 0 : tl_weight_as_float(layer, filter, tap);
        } else if (tap < 0) {
            ((int16_t *)block)[zipped] = (int16_t)start;
        } else {
            block[2 * ((size_t)(1 + tap / 2) * (size_t)width + (size_t)zipped) + (size_t)tap % 2] = (uint8_t)w[tap];
        }
    }
}

static void stage(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, void *panel, void *spare) {
    *(const uint8_t **)panel = input;
    (void)layer, (void)tile, (void)spare;
}

/* Steps are in bytes: between pixels in the input and in the sums, and between units in the weights. */
typedef struct {
    const uint8_t **taps, **end;
    size_t step, pitch, unit_bytes;
} run;

TL_INLINE u8v add_tap(const int type, u8v sums, const uint8_t *x, u8v w) {
    if (type == TL_INT8) return add_signed(sums, load(x), w);
    if (type == TL_INT32) return (u8v)((u32v)sums + (u32v)load_as_32(x, TL_UINT8) * (u32v)w);
    return (u8v)((f32v)sums + (f32v)load(x) * (f32v)w);
}

/* Some pixels by some units, which begin at `at` in each tap. A last unit may overrun into the next pixel's sums, so
 * the units before it are stored later. */
TL_INLINE void sum_taps(const int type, const int pixels, const int units, const run *r, size_t at, const uint8_t *w,
                        uint8_t *sums) {
    const int halves = type == TL_INT16 ? 2 : 1;
    const size_t read = type == TL_INT32 ? TL_VECTOR / 4 : TL_VECTOR, step = r->step, unit_bytes = r->unit_bytes;
    u8v total[2 * PIXELS];
    TL_UNROLL
    for (int i = 0; i < units * pixels * halves; i++)
        total[i] = load(w + (size_t)(i / halves / pixels) * unit_bytes + i % halves * TL_VECTOR);
    for (const uint8_t *const *tap = r->taps; tap < r->end; tap += halves) {
        const uint8_t *first = tap[0] + at, *second = tap[halves - 1] + at;
        w += halves * TL_VECTOR;
        TL_UNROLL
        for (int i = 0; i < units * pixels; i++) {
            const size_t x = (size_t)(i / pixels) * read + (size_t)(i % pixels) * step;
            const uint8_t *own = w + (size_t)(i / pixels) * unit_bytes;
            if (type == TL_INT16) {
                const u8v a = load(first + x), b = load(second + x);
                total[2 * i] = (u8v)((u16v)total[2 * i] + (u16v)multiply_pairs(zip_low(a, b, 1), load(own)));
                total[2 * i + 1] =
                    (u8v)((u16v)total[2 * i + 1] + (u16v)multiply_pairs(zip_high(a, b, 1), load(own + TL_VECTOR)));
            } else {
                total[i] = add_tap(type, total[i], first + x, load(own));
            }
        }
    }
    TL_UNROLL
    for (int turn = 0; turn < units * pixels; turn++) {
        const int unit = units - 1 - turn / pixels, i = unit * pixels + turn % pixels;
        uint8_t *to = sums + (size_t)(turn % pixels) * r->pitch + unit * halves * TL_VECTOR;
        if (type == TL_INT16) {
            uint8_t *parts[TL_PARTS];
            for (int part = 0; part < TL_PARTS; part++) parts[part] = to + 32 * part;
            store_parts(parts, 0, total[2 * i]);
            store_parts(parts, 16, total[2 * i + 1]);
        } else {
            store(to, total[i]);
        }
    }
}

/* All units of some pixels, from the last to the first, `at_once` of them while they last. */
TL_INLINE void sum_units(const int type, const int pixels, const int at_once, const run *r, size_t units, size_t at,
                         const uint8_t *block, uint8_t *sums) {
    const size_t read = type == TL_INT32 ? TL_VECTOR / 4 : TL_VECTOR,
                 written = (size_t)unit_of(type) * tl_type_bytes(type);
    while (at_once > 1 && units >= (size_t)at_once) {
        units -= (size_t)at_once;
        sum_taps(type, pixels, at_once, r, at + units * read, block + units * r->unit_bytes, sums + units * written);
    }
    while (units--)
        sum_taps(type, pixels, 1, r, at + units * read, block + units * r->unit_bytes, sums + units * written);
}

TL_INLINE void multiply(const int type, const tl_layer *layer, const tl_tile *tile, const uint8_t *input,
                        const uint8_t *block, uint8_t *sums, const uint8_t **taps) {
    tl_walk walk = tl_walk_tile(layer, tile);
    const run r = {taps, taps + taps_of(layer), (size_t)walk.pixel * (size_t)walk.window.stride_x,
                   (size_t)layer->pitch * tl_type_bytes(type), (size_t)unit_of(type) * layer->channel_bytes};
    const size_t units = (size_t)tl_divide_up(tile->channels, unit_of(type));
    const size_t first = (size_t)tile->first_channel * (type == TL_FLOAT32 ? 4 : 1);
    const uint8_t *padding = layer->table;
    for (int left = tile->rows, count; left > 0; left -= count, sums += (size_t)count * r.pitch) {
        const tl_view view = tl_next_run(&walk, left, &count);
        const uint8_t **tap = taps;
        for (int ky = 0; ky < walk.window.height; ky++) {
            for (int kx = 0; kx < walk.window.width; kx++) *tap++ = tl_tap(&walk, view, ky, kx, input, padding);
        }
        if (tap < r.end) *tap = padding;
        for (size_t pixel = 0; pixel < (size_t)count;) {
            const size_t rest = (size_t)count - pixel;
            if (rest > 1 && count >= PIXELS) {
                pixel -= rest < PIXELS ? PIXELS - rest : 0;
                sum_units(type, PIXELS, type == TL_INT16 ? 1 : 2, &r, units, first + pixel * r.step, block,
                          sums + pixel * r.pitch);
                pixel += PIXELS;
            } else {
                sum_units(type, 1, 4, &r, units, first + pixel * r.step, block, sums + pixel * r.pitch);
                pixel++;
            }
        }
    }
}

#define KERNEL(kind, text, type, cost)                                                                               \
    static void multiply_##kind(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block, \
                                void *sums, void *spare) {                                                           \
        multiply(type, layer, tile, *(const uint8_t *const *)panel, block, sums, spare);                             \
    }                                                                                                                \
    const tl_kernel TL_NAME(tl_depthwise_##kind) = {                                                                 \
        .name = text TL_ISA_TEXT,                                                                                    \
        .sums = (tl_sum_type)type,                                                                                   \
        .nr = type == TL_INT8 || type == TL_INT16 ? TL_VECTOR : TL_VECTOR / 4,                                       \
        .lanes = type == TL_INT8 || type == TL_INT16 ? TL_VECTOR : TL_VECTOR / 4,                                    \
        .depthwise = true,                                                                                           \
        .mac_cost = cost,                                                                                            \
        .fits = fits_##kind,                                                                                         \
        .shape = shape,                                                                                              \
        .sizes = sizes,                                                                                              \
        .fill_table = fill_table,                                                                                    \
        .pack = pack,                                                                                                \
        .stage = stage,                                                                                              \
        .multiply = multiply_##kind,                                                                                 \
    }

KERNEL(trits, "u8t2_depthwise_", TL_INT8, 0.008f);
KERNEL(narrow, "u8i8_depthwise_", TL_INT16, 0.015f);
KERNEL(wide, "u8i8_depthwise32_", TL_INT32, 0.05f);
KERNEL(floats, "f32_depthwise_", TL_FLOAT32, 0.03f);
