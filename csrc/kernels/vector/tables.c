/* Ternary weights on integer inputs, from tables of sums. Pixels lie in the lanes.
 *
 * For three inputs, all 27 ways to add them are worked out once, a vector each. Three weights then choose a row, and
 * one addition from memory does their products in all lanes.
 *
 * A pass builds as many tables as the first cache holds, and takes all channels and taps through them. Passes add up in
 * planes of 8 or 16 bits. If those could overflow, they go into wider ones after each stretch of passes. The planes
 * are then transposed. tables_sums.h and tables_rows.h have that arithmetic, and tables_plan.h tells which pixels a
 * lane has.
 *
 * A block is its channels' starting sums, and then for each pass and each tap, each channel's choices. */
#include "tables_rows.h"
#include "tables_stage.h"

static bool fits_halves(const tl_layer *layer) {
    return !tl_is_float(layer->input.levels) && tl_fits_trit(layer->weight_levels) && layer->outputs > 1;
}
static bool fits_bytes(const tl_layer *layer) { return fits_halves(layer) && adders_for(2, 2, span_of(layer)); }
static bool fits_nibbles(const tl_layer *layer) { return fits_halves(layer) && tl_is_ternary_layer(layer); }

static bool bands(const tl_layer *layer) { return tl_taps(&layer->window) > 1; }

static double cost(const tl_layer *layer) {
    double least;
    best_plan(layer, &least);
    return least;
}

static void shape(tl_layer *layer) {
    double least;
    const tl_sharing plan = best_plan(layer, &least);
    layer->sharing = plan;
    layer->sums = sums_of(layer);
    layer->tile_rows = layer->row_unit = layer->least_rows = layer->kernel->mr;
    layer->tile_channels = channels_at_once(layer);
    layer->pitch = tl_min(layer->tile_channels, tl_round_up(layer->outputs, layer->sums == TL_SUM_INT8 ? 16 : LANES));
    if (tl_shares_taps(&plan)) {
        layer->row_unit = plan.down * layer->output.width;
        layer->tile_rows = plan.height * layer->row_unit;
        layer->least_rows = tl_min(plan.height, 3) * layer->row_unit;
    }
}

/* The planes of a lane's pixels that are still being summed: a ring of lines. */
static int open_lines(const tl_layer *layer) {
    return tl_min(layer->sharing.height, tl_divide_up(layer->sharing.taps_y, layer->window.stride_y));
}

static size_t plane_bytes(const tl_layer *layer) {
    return (size_t)(open_lines(layer) * layer->sharing.width * layer->pitch * kept_of(layer)) * TL_VECTOR;
}

static size_t summing_bytes(const tl_layer *layer) {
    return TABLE_BYTES + plane_bytes(layer) * (has_wide_planes(share_of(layer), layer->sums) ? 3 : 1);
}

static tl_kernel_sizes sizes(const tl_layer *layer) {
    const spot s = spot_of(layer, &layer->sharing);
    const size_t vectors = ((size_t)s.inputs + AT_ONCE) * TL_VECTOR, band = tl_band_bytes(layer);
    const size_t summing = summing_bytes(layer);
    return (tl_kernel_sizes){
        .channel = sizeof(int32_t) + (size_t)(s.tables * taps_of(&layer->sharing)),
        .table = sizeof(uint64_t), /* which follows the blocks, for the last word of choices to run into */
        .panel = tl_shares_taps(&layer->sharing) ? band : vectors,
        .spare = tl_shares_taps(&layer->sharing) ? summing + vectors : tl_larger(summing, band),
    };
}

#define PACKED 4 /* passes that are packed at once */

/* A weight of -1 adds the span too much, and an input's byte is its value less the lowest. */
static void pack(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block) {
    const tl_sharing *plan = &layer->sharing;
    const spot s = spot_of(layer, plan);
    const int8_t *w = filter;
    int negative = 0;
    for (int k = 0; k < layer->depth; k++) negative += w[k] < 0;
    const int32_t start = layer->input.levels.low * tl_filter_sum(w, layer->depth) - span_of(layer) * negative;
    if (layer->sums == TL_SUM_INT8) {
        block[index] = (uint8_t)start;
    } else if (layer->sums == TL_SUM_INT16) {
        ((uint16_t *)block)[index] = (uint16_t)start;
    } else {
        ((int32_t *)block)[index] = start;
    }
    block += 4 * width;
    int pass = 0;
    for (; taps_of(plan) == 1 && pass + PACKED < s.passes; pass += PACKED) { /* in runs that compilers vectorise */
        uint8_t choices[PACKED * TABLES];
        for (int i = 0; i < PACKED * TABLES; i++) choices[i] = choice_of(w + 3 * (TABLES * pass + i));
        for (int i = 0; i < PACKED; i++, block += TABLES * width)
            memcpy(block + index * TABLES, choices + i * TABLES, TABLES);
    }
    for (; pass < s.passes; pass++) {
        const int count = pass + 1 < s.passes ? TABLES : s.last, first = 3 * TABLES * pass;
        for (int tap = 0; tap < taps_of(plan); tap++, block += count * width) {
            int8_t own[3 * TABLES] = {0};
            memcpy(own, w + tap * s.inputs + first, (size_t)tl_min(3 * count, s.inputs - first));
            for (int i = 0; i < count; i++) block[index * count + i] = choice_of(own + 3 * i);
        }
    }
}

/* The work on one tile. */
typedef struct {
    const tl_layer *layer;
    const uint8_t *blocks;
    uint8_t *tables, **rows; /* the latter are the lanes' first rows of sums */
    u16v *planes;
    u32v *wide;
    spot spot;
    int channels, lanes, stretch; /* the last is in passes */
} job;

/* A tap that meets the present spot, and the pixel that it does so for. */
typedef struct {
    int tap;
    size_t planes, row; /* where the pixel's planes begin, and its sums from its lane's first */
} use;

TL_INLINE void sum_spot(const int share, const job *work, const u16v *inputs, const use *uses, int count) {
    const tl_layer *layer = work->layer;
    const spot *s = &work->spot;
    const int taps = taps_of(&layer->sharing), kept = kept_for(share, layer->sums);
    const bool is_wide = has_wide_planes(share, layer->sums), is_brief = taps * s->passes == 1 && !is_wide;
    const uint16_t spans = (uint16_t)(span_of(layer) * (share == 4 ? 0x1111 : share == 2 ? 0x0101 : 1));
    const size_t block_bytes = NR * layer->channel_bytes;
    for (int pass = 0; pass < s->passes; pass++, inputs += 3 * TABLES) {
        const int tables = pass + 1 < s->passes ? TABLES : s->last, used = tl_min(tables, s->used - pass * TABLES);
        build_tables(inputs, spans, used, tables, (u16v *)work->tables);
        for (const use *u = uses; u < uses + count; u++) {
            const int turn = u->tap * s->passes + pass, place = is_wide ? turn % work->stretch : turn;
            const bool is_last = turn + 1 == taps * s->passes;
            const bool widens = is_wide && (is_last || place + 1 == work->stretch);
            const int before = 4 + pass * TABLES * taps + u->tap * tables;
            const uint8_t *block = work->blocks;
            for (int c = 0; c < work->channels; c += NR, block += block_bytes) {
                const int width = tl_min(NR, work->channels - c);
                const size_t own = is_brief ? 0 : u->planes + (size_t)(c * kept);
                u16v *planes = work->planes + own;
                u32v *wide = work->wide + (is_wide ? 2 * own : 0);
                /* The choices that come next are the next block's, or those that follow in the first block. */
                const size_t ahead =
                    c + NR < work->channels ? block_bytes : (size_t)(tables * NR) - (size_t)(block - work->blocks);
                const uint8_t *choices = block + before * width;
                for (size_t i = 0; i < (size_t)(tables * NR); i += 64)
                    __builtin_prefetch((const void *)((uintptr_t)choices + ahead + i));
                s->adders[tables](work->tables, choices, width, place == 0, planes);
                if (widens) widen(share, planes, width, turn < work->stretch, wide);
                if (!is_last) continue;
                if (share == 4 && layer->sums == TL_SUM_INT8) {
                    write_bytes(planes, block, width, work->lanes, work->rows, u->row + (size_t)c);
                } else if (share < 4 && is_wide) {
                    write_wide(share, wide, block, width, work->rows, u->row + 4 * (size_t)c);
                } else {
                    write_narrow(share, is_wide ? (const u16v *)wide : planes, block, width, work->lanes, work->rows,
                                 u->row + 2 * (size_t)c);
                }
            }
        }
    }
}

typedef struct {
    int tap, pixel;
} meeting;

/* Lists the taps along one axis that meet a spot, each with its pixel among `side`. Returns how many. */
static int meetings(int at, int taps, int stride, int side, meeting *found) {
    int count = 0;
    if (taps == 1) stride = 1;
    for (meeting next = {at % stride, at / stride}; next.tap < taps && next.pixel >= 0;
         next.tap += stride, next.pixel--) {
        if (next.pixel < side) found[count++] = next;
    }
    return count;
}

/* Each lane walks its ground. Those that would pass the tile's edge move back, and repeat some of their neighbours'. */
TL_INLINE void walk_ground(const int share, job *work, const tl_tile *tile, const uint8_t *band, uint8_t *sums,
                           u8v *inputs) {
    const tl_layer *layer = work->layer;
    const tl_sharing plan = layer->sharing;
    const tl_window *w = &layer->window;
    const size_t pitch = (size_t)layer->pitch * tl_sum_bytes(layer), band_pitch = tl_band_pitch(layer);
    const size_t step = plan.taps_x > 1 ? tl_tap_bytes(layer) : tl_band_step(layer);
    const size_t line_step = band_pitch * (size_t)(plan.taps_y > 1 ? 1 : w->stride_y);
    const int width = layer->output.width, lines = tile->rows / width, height = tl_divide_up(lines, plan.down);
    const uint8_t *pixels[4 * HALVES];
    work->lanes = plan.down * plan.across;
    for (int lane = 0; lane < share * HALVES; lane++) {
        const int y = tl_min(lane / plan.across * height, lines - height);
        const int x = tl_min(lane % plan.across * plan.width, width - plan.width);
        pixels[place_of(lane)] = band + (size_t)(y * w->stride_y) * band_pitch + (size_t)x * tl_band_step(layer);
        work->rows[place_of(lane)] = sums + (size_t)(y * width + x) * pitch;
    }
    for (int y = 0; y < tl_spots_along(height, plan.taps_y, w->stride_y); y++) {
        meeting down[MAX_TAPS], along[MAX_TAPS];
        const int many_down = meetings(y, plan.taps_y, w->stride_y, height, down);
        for (int x = 0; x < tl_spots_along(plan.width, plan.taps_x, w->stride_x); x++) {
            const int many_along = meetings(x, plan.taps_x, w->stride_x, plan.width, along);
            use uses[MAX_TAPS * MAX_TAPS], *next = uses;
            for (const meeting *line = down; line < down + many_down; line++) {
                const int open = line->pixel % open_lines(layer) * plan.width;
                for (const meeting *column = along; column < along + many_along; column++, next++) {
                    next->tap = line->tap * plan.taps_x + column->tap;
                    next->planes = (size_t)((open + column->pixel) * layer->pitch * kept_of(layer));
                    next->row = (size_t)(line->pixel * width + column->pixel) * pitch;
                }
            }
            transpose_run(share, pixels, (size_t)y * line_step + (size_t)x * step, (size_t)work->spot.inputs, inputs);
            sum_spot(share, work, (const u16v *)inputs, uses, (int)(next - uses));
        }
    }
}

/* The spare memory is the tables, the planes, any wide ones, and a spot's inputs if lanes walk. */
TL_INLINE void multiply(const int share, const tl_layer *layer, const tl_tile *tile, const void *panel,
                        const uint8_t *blocks, uint8_t *sums, uint8_t *spare) {
    uint8_t *rows[4 * HALVES];
    job work = {
        .layer = layer, .blocks = blocks, .tables = spare, .rows = rows, .spot = spot_of(layer, &layer->sharing)};
    work.planes = (u16v *)(spare + TABLE_BYTES);
    work.wide = (u32v *)(spare + TABLE_BYTES + plane_bytes(layer));
    work.channels = tl_round_up(tile->channels, LANES);
    work.stretch = share == 4 ? BYTE_PASSES : UINT16_MAX / (span_of(layer) * tl_min(work.spot.inputs, 3 * TABLES));
    if (tl_shares_taps(&layer->sharing)) {
        walk_ground(share, &work, tile, panel, sums, (u8v *)(spare + summing_bytes(layer)));
        return;
    }
    const size_t pitch = (size_t)layer->pitch * tl_sum_bytes(layer);
    work.lanes = tile->rows;
    TL_UNROLL
    for (int q = 0; q < share; q++, sums += HALVES * pitch) {
        TL_UNROLL
        for (int lane = 0; lane < HALVES; lane++) rows[q * HALVES + place_of(lane)] = sums + (size_t)lane * pitch;
    }
    sum_spot(share, &work, panel, &(use){0}, 1);
}

#define KERNEL(kind, text, share)                                                                                    \
    static void stage_##kind(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, void *panel,          \
                             void *spare) {                                                                          \
        if (tl_shares_taps(&layer->sharing)) {                                                                       \
            copy_ground(layer, tile, input, panel);                                                                  \
        } else {                                                                                                     \
            transpose_patches(share, layer, tile, input, panel, spare);                                              \
        }                                                                                                            \
    }                                                                                                                \
    static void multiply_##kind(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block, \
                                void *sums, void *spare) {                                                           \
        multiply(share, layer, tile, panel, block, sums, spare);                                                     \
    }                                                                                                                \
    const tl_kernel TL_NAME(tl_tables_##kind) = {                                                                    \
        .name = text TL_ISA_TEXT,                                                                                    \
        .mr = share * HALVES,                                                                                        \
        .needs_rows = true,                                                                                          \
        .nr = NR,                                                                                                    \
        .lanes = LANES,                                                                                              \
        .fits = fits_##kind,                                                                                         \
        .bands = bands,                                                                                              \
        .shape = shape,                                                                                              \
        .cost = cost,                                                                                                \
        .sizes = sizes,                                                                                              \
        .pack = pack,                                                                                                \
        .stage = stage_##kind,                                                                                       \
        .multiply = multiply_##kind,                                                                                 \
    }

KERNEL(nibbles, "t2t2_tables_", 4);
KERNEL(bytes, "u4t2_tables_", 2);
KERNEL(halves, "u8t2_tables_", 1);
