/* Any weights on float inputs. Output channels lie in the lanes, so each sum is taken in the reference's own order.
 *
 * A block is made of strips two vectors wide. Ternary weights stay at two bits, 16 to a 32-bit word, and are spread
 * out a chunk at a time. Their products are exact, so a fused multiply-add gives the same bits; others' are not. */
#include "patches.h"

#define STRIP (TL_VECTOR / 2) /* channels */
#define NR (2 * TL_VECTOR)
#define ROWS 4
#define CHUNK 128

static bool is_packed(const tl_layer *layer) { return tl_fits_trit(layer->weight_levels); }

static bool fits(const tl_layer *layer) { return tl_is_float(layer->input.levels); }

static tl_kernel_sizes sizes(const tl_layer *layer) {
    return (tl_kernel_sizes){
        .channel = 4 * (size_t)(is_packed(layer) ? tl_divide_up(layer->depth, 16) : layer->depth),
        .panel = (size_t)layer->tile_rows * tl_patch_bytes(layer),
        .spare = tl_larger(CHUNK * 2 * TL_VECTOR, tl_band_bytes(layer)),
    };
}

static void pack(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block) {
    void *strip = block + (size_t)(index - index % STRIP) * layer->channel_bytes + index % STRIP * 4;
    for (int k = 0; k < layer->depth; k++) {
        if (is_packed(layer)) {
            ((uint32_t *)strip)[(size_t)k / 16 * STRIP] |= (((const uint8_t *)filter)[k] & 3u) << (30 - k % 16 * 2);
        } else {
            ((float *)strip)[(size_t)k * STRIP] = tl_weight_as_float(layer, filter, k);
        }
    }
    (void)width;
}

/* Takes the next weights, in two's complement, from the top of the words. */
TL_INLINE f32v next_weights(u32v *words) {
    f32v weights = __builtin_convertvector((i32v)*words >> 30, f32v);
    *words <<= 2;
    return weights;
}

TL_INLINE void multiply_rows(const int rows, const bool fused, const float *x, size_t stride, const uint8_t *w,
                             int count, float *sums) {
    f32v total[ROWS][2];
    TL_UNROLL
    for (int i = 0; i < 2 * rows; i++) total[i / 2][i % 2] = (f32v)load(sums + i / 2 * NR + i % 2 * STRIP / 2);
    for (const float *end = x + count; x < end; x++, w += 2 * TL_VECTOR) {
        TL_UNROLL
        for (int i = 0; i < 2 * rows; i++) {
            f32v input = (f32v)load_repeated(x + (size_t)(i / 2) * stride), weights = (f32v)load(w + i % 2 * TL_VECTOR);
            f32v *sum = &total[i / 2][i % 2];
            *sum = fused ? fused_add(*sum, input, weights) : *sum + input * weights;
        }
    }
    TL_UNROLL
    for (int i = 0; i < 2 * rows; i++) store(sums + i / 2 * NR + i % 2 * STRIP / 2, (u8v)total[i / 2][i % 2]);
}

/* A lone row uses each weight once, so spreading them out first would only add stores. */
static void multiply_packed_row(const float *x, const uint8_t *w, int depth, float *sums) {
    f32v low = {0}, high = {0};
    for (int done = 0; done < depth; done += 16, w += 2 * TL_VECTOR) {
        u32v low_words = (u32v)load(w), high_words = (u32v)load(w + TL_VECTOR);
        for (int k = done; k < tl_min(depth, done + 16); k++) {
            low = fused_add(low, (f32v)load_repeated(x + k), next_weights(&low_words));
            high = fused_add(high, (f32v)load_repeated(x + k), next_weights(&high_words));
        }
    }
    store(sums, (u8v)low);
    store(sums + STRIP / 2, (u8v)high);
}

static void spread_out(const uint8_t *w, int count, uint8_t *spread) {
    for (int i = 0; i < 2 * tl_divide_up(count, 16); i++) {
        u32v words = (u32v)load(w + i * TL_VECTOR);
        TL_UNROLL
        for (int k = 0; k < 16; k++)
            store(spread + (i / 2 * 32 + 2 * k + i % 2) * TL_VECTOR, (u8v)next_weights(&words));
    }
}

static void multiply(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block,
                     void *tile_sums, void *spread) {
    const size_t stride = tl_patch_bytes(layer) / sizeof(float), rows = (size_t)tile->rows;
    float *sums = memset(tile_sums, 0, (size_t)tl_round_up(tile->rows, ROWS) * NR * sizeof(float));
    for (int c = 0; c < tile->channels; c += STRIP, block += STRIP * layer->channel_bytes, sums += STRIP) {
        if (rows == 1 && is_packed(layer)) {
            multiply_packed_row(panel, block, layer->depth, sums);
        } else if (rows == 1) {
            multiply_rows(1, false, panel, stride, block, layer->depth, sums);
        }
        for (int done = 0; rows > 1 && done < layer->depth; done += CHUNK) {
            const float *x = (const float *)panel + done;
            int count = tl_min(CHUNK, layer->depth - done);
            if (is_packed(layer)) spread_out(block + (size_t)done / 16 * 2 * TL_VECTOR, count, spread);
            for (size_t r = 0; r < rows; r += ROWS) {
                if (is_packed(layer)) {
                    multiply_rows(ROWS, true, x + r * stride, stride, spread, count, sums + r * NR);
                } else {
                    multiply_rows(ROWS, false, x + r * stride, stride, block + (size_t)done * 2 * TL_VECTOR, count,
                                  sums + r * NR);
                }
            }
        }
    }
}

/* Rows past the tile's are multiplied too. Left as they were, they could hold subnormals, which are slow. */
static void stage(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, void *panel, void *spare) {
    size_t idle = tile->rows == 1 ? 0 : (size_t)(tl_round_up(tile->rows, ROWS) - tile->rows);
    tl_stage_patches(layer, tile, input, panel, spare);
    memset((uint8_t *)panel + (size_t)tile->rows * tl_patch_bytes(layer), 0, idle * tl_patch_bytes(layer));
}

const tl_kernel TL_NAME(tl_floats) = {
    .name = "f32_strips_" TL_ISA_TEXT,
    .sums = TL_SUM_FLOAT,
    .mr = 32,
    .nr = NR,
    .lanes = STRIP,
    .mac_cost = 0.025f,
    .fits = fits,
    .sizes = sizes,
    .pack = pack,
    .stage = stage,
    .multiply = multiply,
};
