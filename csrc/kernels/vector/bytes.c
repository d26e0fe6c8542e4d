/* Integer weights on inputs of up to 8 bits: the first layer, and whatever lookups cannot take.
 *
 * A vector holds a quad of weights for each of TL_VECTOR / 4 channels, and meets four input bytes repeated across it.
 * Products are summed in 16 bits for as many quads as cannot overflow, which for ternary weights is 64.
 *
 * A block is made of strips two vectors wide: the 32-bit starting sums, low * sum(w), and then the quads. Ternary
 * weights stay at two bits, four quads to a vector, and are spread out a chunk at a time. */
#include "patches.h"

#define STRIP (TL_VECTOR / 2) /* channels */
#define NR (2 * TL_VECTOR)
#define ROWS 4
#define MAX_CHUNK 64 /* quads */

static bool is_packed(const tl_layer *layer) { return tl_fits_trit(layer->weight_levels); }
static int quads_of(const tl_layer *layer) { return tl_divide_up(layer->depth, 4); }

static int safe_quads(const tl_layer *layer) {
    int largest_pair = 2 * (layer->input.levels.high - layer->input.levels.low) * layer->weight_levels.high;
    return tl_min(MAX_CHUNK, INT16_MAX / largest_pair);
}

static bool fits(const tl_layer *layer) { return !tl_is_float(layer->input.levels) && safe_quads(layer) > 0; }

/* Groups are left to the wide kernel, which can merge them. */
static bool fits_narrow(const tl_layer *layer) {
    return fits(layer) && layer->groups == 1 && tl_fits_int16(layer) && quads_of(layer) <= safe_quads(layer);
}

static tl_kernel_sizes sizes(const tl_layer *layer) {
    int stored = is_packed(layer) ? tl_divide_up(quads_of(layer), 4) : quads_of(layer);
    return (tl_kernel_sizes){
        .channel = 4 + 4 * (size_t)stored,
        .panel = (size_t)layer->tile_rows * tl_patch_bytes(layer),
        .spare = MAX_CHUNK * 2 * TL_VECTOR,
    };
}

static void pack(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block) {
    const int8_t *w = filter;
    uint8_t *to = block + (size_t)(index - index % STRIP) * layer->channel_bytes + index % STRIP * 4;
    int32_t start = layer->input.levels.low * tl_filter_sum(w, layer->depth);
    memcpy(to, &start, 4);
    for (int k = 0; k < layer->depth; k += is_packed(layer) ? 16 : 4) {
        to += 2 * TL_VECTOR;
        for (int i = 0; i < 4; i++) {
            const int8_t *at = w + k + i;
            to[i] = (uint8_t)(is_packed(layer) ? at[0] + 4 * at[4] + 16 * at[8] + 64 * at[12] + 85 : at[0]);
        }
    }
    (void)width;
}

/* Quad `which` of the four in a packed vector, whose fields hold w + 1. */
TL_INLINE u8v unpack(u8v packed, int which) { return ((u8v)((u16v)packed >> 2 * which) & 3) - 1; }

/* Adds a row's partial sums to its strip of true ones. A layer of 16-bit sums has only one chunk.
 * The types are unsigned because the rows that round a tile up hold anything, and may wrap. */
TL_INLINE void flush(const u16v partial[2], const void *before, const bool narrow, void *after) {
    u32v low = (u32v)load(before) + (u32v)add_pairs((i16v)partial[0]);
    u32v high = (u32v)load((const uint8_t *)before + TL_VECTOR) + (u32v)add_pairs((i16v)partial[1]);
    if (narrow) {
        store(after, (u8v)narrow_32((i32v)low, (i32v)high));
    } else {
        store(after, (u8v)low);
        store((uint8_t *)after + TL_VECTOR, (u8v)high);
    }
}

TL_INLINE void multiply_rows(const int rows, const uint8_t *x, size_t stride, const uint8_t *w, int quads,
                             const uint8_t *before, size_t pitch, const bool narrow, uint8_t *after) {
    u16v partial[ROWS][2] = {{{0}}};
    for (const uint8_t *end = x + 4 * quads; x < end; x += 4, w += 2 * TL_VECTOR) {
        u8v low = load(w), high = load(w + TL_VECTOR);
        TL_UNROLL
        for (int r = 0; r < rows; r++) {
            u8v four = load_repeated(x + (size_t)r * stride);
            partial[r][0] += (u16v)multiply_pairs(four, low);
            partial[r][1] += (u16v)multiply_pairs(four, high);
        }
    }
    TL_UNROLL
    for (int r = 0; r < rows; r++)
        flush(partial[r], before + (size_t)r * pitch, narrow, after + r * NR * (narrow ? 2 : 4));
}

/* A lone row uses each weight once, so spreading them out first would only add stores. */
TL_INLINE void multiply_packed_row(const uint8_t *x, const uint8_t *w, int quads, const void *before, const bool narrow,
                                   void *after) {
    u16v partial[2] = {{0}};
    for (const uint8_t *end = x + 4 * quads; x < end; x += 16, w += 2 * TL_VECTOR) {
        TL_UNROLL
        for (int i = 0; i < 8; i++) {
            partial[i % 2] +=
                (u16v)multiply_pairs(load_repeated(x + i / 2 * 4), unpack(load(w + i % 2 * TL_VECTOR), i / 2));
        }
    }
    flush(partial, before, narrow, after);
}

TL_INLINE void multiply(const tl_layer *layer, const tl_tile *tile, const uint8_t *panel, const uint8_t *block,
                        uint8_t *sums, uint8_t *spread, const bool narrow) {
    const size_t stride = tl_patch_bytes(layer), sum_bytes = narrow ? 2 : 4;
    const int quads = quads_of(layer), chunk = safe_quads(layer), rows = tile->rows;
    const bool packed = is_packed(layer);

    for (int c = 0; c < tile->channels; c += STRIP, block += STRIP * layer->channel_bytes, sums += STRIP * sum_bytes) {
        const uint8_t *before = block;
        size_t pitch = 0;
        for (int done = 0; done < quads; done += chunk, before = sums, pitch = NR * sum_bytes) {
            const uint8_t *x = panel + 4 * done, *w = block + (size_t)(1 + (packed ? done / 4 : done)) * 2 * TL_VECTOR;
            int count = tl_min(chunk, quads - done);
            if (packed && rows == 1) {
                multiply_packed_row(x, w, count, before, narrow, sums);
                continue;
            }
            for (int q = 0; packed && q < count; q += 4, w += 2 * TL_VECTOR) {
                TL_UNROLL
                for (int i = 0; i < 8; i++)
                    store(spread + (2 * q + i) * TL_VECTOR, unpack(load(w + i % 2 * TL_VECTOR), i / 2));
            }
            w = packed ? spread : w;
            if (rows == 1) multiply_rows(1, x, stride, w, count, before, pitch, narrow, sums);
            for (size_t r = 0; rows > 1 && r < (size_t)rows; r += ROWS) {
                multiply_rows(ROWS, x + r * stride, stride, w, count, before + r * pitch, pitch, narrow,
                              sums + r * NR * sum_bytes);
            }
        }
    }
}

static void multiply_narrow(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block,
                            void *sums, void *spare) {
    multiply(layer, tile, panel, block, sums, spare, true);
}

static void multiply_wide(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block,
                          void *sums, void *spare) {
    multiply(layer, tile, panel, block, sums, spare, false);
}

const tl_kernel TL_NAME(tl_bytes_narrow) = {
    .name = "u8i8_quads16_" TL_ISA_TEXT,
    .sums = TL_INT16,
    .mr = 64,
    .nr = NR,
    .lanes = STRIP,
    .mac_cost = 0.006f,
    .fits = fits_narrow,
    .sizes = sizes,
    .pack = pack,
    .stage = tl_stage_patches,
    .multiply = multiply_narrow,
};

const tl_kernel TL_NAME(tl_bytes_wide) = {
    .name = "u8i8_quads32_" TL_ISA_TEXT,
    .sums = TL_INT32,
    .mr = 96,
    .nr = NR,
    .lanes = STRIP,
    .merges = true,
    .mac_cost = 0.006f,
    .fits = fits,
    .sizes = sizes,
    .pack = pack,
    .stage = tl_stage_patches,
    .multiply = multiply_wide,
};
