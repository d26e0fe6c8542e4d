/* Integer weights on inputs of up to 8 bits: the first layer, and whatever lookups cannot take.
 *
 * A vector holds a quad of weights for each of TL_VECTOR / 4 channels, and meets four input bytes repeated across it.
 * Without an instruction for that, products are summed in 16 bits for as many quads as cannot overflow, which for
 * ternary weights is 64.
 *
 * A block is made of strips up to TL_STRIP_VECTORS wide: the 32-bit starting sums, low * sum(w), and then the quads.
 * Ternary weights stay at two bits, four quads to a vector, and are spread out a chunk at a time. */
#include "patches.h"

#define PER_VECTOR (TL_VECTOR / 4) /* channels */
#define STRIP (TL_STRIP_VECTORS * PER_VECTOR)
#define LANES (2 * PER_VECTOR)
#define NR (2 * TL_VECTOR)
#define ACCUMULATORS (TL_VECTOR == 64 ? 16 : 8)

#ifdef TL_DOT_PRODUCTS
#define MAX_CHUNK 128 /* quads */
#define LARGEST_PARTIAL INT32_MAX
#define MAC_COST 0.0025f
typedef i32v partial_sums;
TL_INLINE u32v widened(partial_sums sums) { return (u32v)sums; }
#else
#define MAX_CHUNK 64
#define LARGEST_PARTIAL INT16_MAX
#define MAC_COST 0.006f
typedef u16v partial_sums;
TL_INLINE u16v add_products(u16v sums, u8v x, u8v w) { return sums + (u16v)multiply_pairs(x, w); }
TL_INLINE u32v widened(partial_sums sums) { return (u32v)add_pairs((i16v)sums); }
#endif

static bool is_packed(const tl_layer *layer) { return tl_fits_trit(layer->weight_levels); }
static int quads_of(const tl_layer *layer) { return tl_divide_up(layer->depth, 4); }

static int safe_quads(const tl_layer *layer) {
    int largest_pair = 2 * (layer->input.levels.high - layer->input.levels.low) * layer->weight_levels.high;
    return tl_min(MAX_CHUNK, LARGEST_PARTIAL / largest_pair);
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
        .spare = tl_larger(MAX_CHUNK * TL_STRIP_VECTORS * TL_VECTOR, tl_band_bytes(layer)),
    };
}

static void pack(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block) {
    const int8_t *w = filter;
    uint8_t *to = block + (size_t)(index - index % STRIP) * layer->channel_bytes + index % STRIP * 4;
    int32_t start = layer->input.levels.low * tl_filter_sum(w, layer->depth);
    memcpy(to, &start, 4);
    for (int k = 0; k < layer->depth; k += is_packed(layer) ? 16 : 4) {
        to += 4 * tl_min(STRIP, width - (index - index % STRIP));
        for (int i = 0; i < 4; i++) {
            const int8_t *at = w + k + i;
            to[i] = (uint8_t)(is_packed(layer) ? at[0] + 4 * at[4] + 16 * at[8] + 64 * at[12] + 85 : at[0]);
        }
    }
}

/* Quad `which` of the four in a packed vector, whose fields hold w + 1. */
TL_INLINE u8v unpack(u8v packed, int which) { return ((u8v)((u16v)packed >> 2 * which) & 3) - 1; }

/* Some rows of true sums, and the rows to add to: first the one row of starting sums, then the sums themselves. */
typedef struct {
    const uint8_t *before;
    size_t pitch;
    uint8_t *after;
    bool narrow; /* the sums have 16 bits, and the layer only one chunk */
} sum_rows;

/* The types are unsigned because the rows that round a tile up hold anything, and may wrap. */
TL_INLINE void flush(const int vectors, const partial_sums *partial, sum_rows sums, size_t row) {
    const uint8_t *before = sums.before + row * sums.pitch;
    uint8_t *after = sums.after + row * NR * (sums.narrow ? 2 : 4);
    TL_UNROLL
    for (int v = 0; v < vectors; v += 2) {
        u32v low = (u32v)load(before + v * TL_VECTOR) + widened(partial[v]);
        u32v high = (u32v)load(before + (v + 1) * TL_VECTOR) + widened(partial[v + 1]);
        if (sums.narrow) {
            store(after + v / 2 * TL_VECTOR, (u8v)narrow_32((i32v)low, (i32v)high));
        } else {
            store(after + v * TL_VECTOR, (u8v)low);
            store(after + (v + 1) * TL_VECTOR, (u8v)high);
        }
    }
}

TL_INLINE void multiply_rows(const int rows, const int vectors, const uint8_t *x, size_t stride, const uint8_t *w,
                             int quads, sum_rows sums, size_t first) {
    partial_sums partial[ACCUMULATORS] = {{0}};
    x += first * stride;
    for (const uint8_t *end = x + 4 * quads; x < end; x += 4, w += vectors * TL_VECTOR) {
        TL_UNROLL
        for (int i = 0; i < rows * vectors; i++) {
            partial[i] = add_products(partial[i], load_repeated(x + (size_t)(i / vectors) * stride),
                                      load(w + i % vectors * TL_VECTOR));
        }
    }
    TL_UNROLL
    for (int r = 0; r < rows; r++) flush(vectors, partial + r * vectors, sums, first + (size_t)r);
}

/* A lone row uses each weight once, so spreading them out first would only add stores. Two vectors at a time leave
 * registers for the unpacking. */
TL_INLINE void multiply_packed_row(const int vectors, const uint8_t *x, const uint8_t *w, int quads, sum_rows sums) {
    for (int v = 0; v < vectors; v += 2, sums.before += 2 * TL_VECTOR, sums.after += LANES * (sums.narrow ? 2 : 4)) {
        partial_sums partial[2] = {{0}};
        for (int q = 0; q < quads; q += 4) {
            const uint8_t *packed = w + (q / 4 * vectors + v) * TL_VECTOR;
            TL_UNROLL
            for (int i = 0; i < 8; i++) {
                partial[i % 2] = add_products(partial[i % 2], load_repeated(x + 4 * (q + i / 2)),
                                              unpack(load(packed + i % 2 * TL_VECTOR), i / 2));
            }
        }
        flush(2, partial, sums, 0);
    }
}

TL_INLINE void multiply_strip(const int vectors, const tl_layer *layer, size_t rows, const uint8_t *panel,
                              const uint8_t *strip, uint8_t *spread, sum_rows sums) {
    const size_t stride = tl_patch_bytes(layer), step = (size_t)vectors * TL_VECTOR;
    const int quads = quads_of(layer), chunk = safe_quads(layer), at_once = tl_min(4, ACCUMULATORS / vectors);
    const bool packed = is_packed(layer);
    for (int done = 0; done < quads; done += chunk, sums.before = sums.after, sums.pitch = NR * 4) {
        const uint8_t *x = panel + 4 * done, *w = strip + (size_t)(1 + (packed ? done / 4 : done)) * step;
        int count = tl_min(chunk, quads - done);
        if (packed && rows == 1) {
            multiply_packed_row(vectors, x, w, count, sums);
            continue;
        }
        for (int q = 0; packed && q < count; q += 4, w += step) {
            TL_UNROLL
            for (int i = 0; i < 4 * vectors; i++) {
                store(spread + ((q + i % 4) * vectors + i / 4) * TL_VECTOR, unpack(load(w + i / 4 * TL_VECTOR), i % 4));
            }
        }
        for (size_t row = 0; row < rows; row += (size_t)at_once) {
            multiply_rows(at_once, vectors, x, stride, packed ? spread : w, count, sums, row);
        }
    }
}

TL_INLINE void multiply(const tl_layer *layer, const tl_tile *tile, const uint8_t *panel, const uint8_t *block,
                        uint8_t *tile_sums, uint8_t *spread, const bool narrow) {
    const size_t rows = (size_t)tile->rows;
    for (int c = 0; c < tile->channels; c += STRIP, block += STRIP * layer->channel_bytes) {
        sum_rows sums = {block, 0, tile_sums + c * (narrow ? 2 : 4), narrow};
        switch (tl_divide_up(tl_min(STRIP, tile->channels - c), LANES)) {
            case 2: multiply_strip(4, layer, rows, panel, block, spread, sums); break;
            case 3: multiply_strip(6, layer, rows, panel, block, spread, sums); break;
            case 4: multiply_strip(8, layer, rows, panel, block, spread, sums); break;
            default: multiply_strip(2, layer, rows, panel, block, spread, sums); break;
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
    .sums = TL_SUM_INT16,
    .mr = 64,
    .nr = NR,
    .lanes = LANES,
    .mac_cost = MAC_COST,
    .fits = fits_narrow,
    .sizes = sizes,
    .pack = pack,
    .stage = tl_stage_patches,
    .multiply = multiply_narrow,
};

const tl_kernel TL_NAME(tl_bytes_wide) = {
    .name = "u8i8_quads32_" TL_ISA_TEXT,
    .sums = TL_SUM_INT32,
    .mr = 96,
    .nr = NR,
    .lanes = LANES,
    .merges = true,
    .mac_cost = MAC_COST,
    .fits = fits,
    .sizes = sizes,
    .pack = pack,
    .stage = tl_stage_patches,
    .multiply = multiply_wide,
};
