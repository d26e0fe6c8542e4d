/* Ternary weights on bytes, with a third fewer dot products (Winograd, 1968). Zen has four vector pipes of which two
 * multiply, so the additions that take their place are nearly free.
 *
 * A *step* takes three words of a patch, x, y and z, whose weights are u, v and w. With each weight stored plus 1,
 *
 *   (x + v + 1)(y - 128 + u + 1) + z (w + 1)  =  xu + yv + zw  +  x (y - 127) + y + z  +  (v + 1)(u - 127).
 *
 * The left is two additions and two dot products. On the right, the middle terms depend on the row alone and the last
 * on the channel alone, so the sums start without them.
 *
 * The first factor must fit a byte, so staging clips the inputs at TOP. It lists the few words that lost anything, and
 * their products are added afterwards. A token on its own scale reaches just one end of its levels, as a rule. So a
 * signed patch without a byte of 0 is first lowered by 1, and its sums start from a second set that makes up for that.
 *
 * A *run* is up to 16 steps, and has all its x first, then its y, then its z. A block is its channels' two sets of
 * starting sums, and then for every four steps the vectors of u, v and w, with a step in each field of two bits. */
#include "lanes.h"
#include "patches.h"
#include "shared.h"

#define VECTORS 2
#define NR (VECTORS * FLOATS)
#define TALL 8
#define RUN (3 * TL_VECTOR)                  /* inputs */
#define STEP_BYTES (3 * VECTORS * TL_VECTOR) /* of weights that are spread out */
#define CHUNK 3                              /* runs, whose weights stay in the first cache while all rows pass */
#define STARTS (2 * 4 * NR)                  /* bytes */
#define TOP 253
#define TILE_BYTES (256 << 10) /* of sums */

typedef struct {
    uint32_t bytes, at, shift; /* what a word lost, and where its weights are among a block's */
} excess;

typedef struct {
    uint32_t start, set; /* the row's own term, and where its set of starting sums lies in a block */
    uint32_t end;        /* of its words in the list of excesses */
} row_facts;

/* For each TALL rows, and each run, the inputs are those rows' three vectors. Room for every word's excess follows. */
typedef struct {
    row_facts rows[TL_MAX_TILE_ROWS];
    _Alignas(TL_VECTOR) uint8_t inputs[];
} run_panel;

static int steps_of(const tl_layer *layer) { return tl_round_up(tl_divide_up(layer->depth, 12), 4); }
static int runs_of(const tl_layer *layer) { return tl_divide_up(layer->depth, RUN); }
static bool can_clip(const tl_layer *layer) { return layer->input.levels.high - layer->input.levels.low > TOP; }

static size_t input_bytes(const tl_layer *layer) {
    return (size_t)tl_round_up(layer->tile_rows, TALL) * (size_t)runs_of(layer) * RUN;
}

static bool is_dense(const tl_layer *layer) {
    const tl_window *w = &layer->window;
    return tl_taps(w) == 1 && w->stride_y == 1 && w->stride_x == 1 && layer->output.height <= layer->input.height &&
           layer->output.width <= layer->input.width;
}

/* An image, of few channels, can be white all over, and then every word would be listed. Inputs of four bits are faster
 * in tables that serve several taps. */
static bool fits(const tl_layer *layer) {
    if (tl_taps(&layer->window) > 1 && layer->input.levels.high - layer->input.levels.low < 16) return false;
    return !tl_is_float(layer->input.levels) && tl_fits_trit(layer->weight_levels) && layer->inputs >= 16 &&
           layer->depth <= UINT16_MAX;
}

static bool bands(const tl_layer *layer) { return !is_dense(layer); }

/* In the units of bytes.c, whose multiply-add costs 0.0025. Spreading the weights takes as long as two rows do. */
static double cost(const tl_layer *layer) {
    const int depth = 12 * steps_of(layer), rows = tl_round_up(tl_pixels(&layer->output), 4) + 2;
    const double staged = 6 + (is_dense(layer) ? 0.012 : 0.03) * depth;
    return (staged + (0.1 + 0.0019 * depth) * tl_round_up(layer->outputs, NR)) * layer->groups * rows;
}

static void shape(tl_layer *layer) {
    layer->pitch = layer->tile_channels = tl_min(tl_round_up(layer->outputs, NR), 4096);
    const int most = TILE_BYTES / (4 * layer->pitch + layer->depth / 4) / TALL * TALL;
    layer->tile_rows = tl_min(layer->tile_rows, tl_max(4 * TALL, most));
    layer->row_unit = tl_min(TALL, layer->tile_rows);
    layer->tile_rows = tl_round_up(layer->tile_rows, layer->row_unit);
}

static size_t gathered_bytes(const tl_layer *layer) { return (size_t)layer->tile_rows * tl_patch_bytes(layer); }

static tl_kernel_sizes sizes(const tl_layer *layer) {
    return (tl_kernel_sizes){
        .channel = STARTS / NR + 3 * (size_t)steps_of(layer),
        .panel = sizeof(run_panel) + input_bytes(layer) + can_clip(layer) * input_bytes(layer) / 4 * sizeof(excess),
        .spare = tl_larger(CHUNK * 16 * STEP_BYTES, is_dense(layer) ? 0 : gathered_bytes(layer) + tl_band_bytes(layer)),
    };
}

/* Loads a run's x, y and z, of `steps` words each and then zeros, from the `left` bytes at `from`. */
TL_INLINE void load_run(const uint8_t *from, int left, int steps, u8v parts[3]) {
    TL_UNROLL
    for (int i = 0; i < 3; i++) {
        const int count = tl_min(4 * steps, left - 4 * steps * i);
        parts[i] = left >= RUN ? load(from + i * TL_VECTOR)
                   : count > 0 ? load_first(from + 4 * steps * i, count)
                               : (u8v){0};
    }
}

TL_INLINE uint32_t total_of(i32v lanes) {
    uint32_t total = 0;
    for (int i = 0; i < FLOATS; i++) total += (uint32_t)lanes[i];
    return total;
}

static void pack(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block) {
    const uint32_t sum = (uint32_t)tl_filter_sum(filter, layer->depth);
    uint32_t start = (uint32_t)layer->input.levels.low * sum;
    uint8_t *to = block + STARTS + index * 4;
    i32v products = {0};
    (void)width;
    for (int first = 0, left = steps_of(layer); left > 0; first += RUN, left -= 16) {
        const int steps = tl_min(16, left);
        u8v weights[3];
        load_run((const uint8_t *)filter + first, layer->depth - first, steps, weights);
        products = add_products(products, weights[1] + 1, weights[0] - 127);
        start -= 127u * 4 * (uint32_t)(16 - steps); /* which takes back what the idle lanes gave */
        for (int i = 0; i < 3; i++) {
            const u32v words = (u32v)(weights[i] + 1) << (u32v){0, 2, 4, 6, 0, 2, 4, 6, 0, 2, 4, 6, 0, 2, 4, 6};
            for (int step = 0; step < steps; step += 4) {
                const uint32_t packed = words[step] | words[step + 1] | words[step + 2] | words[step + 3];
                memcpy(to + step / 4 * STEP_BYTES + i * VECTORS * TL_VECTOR, &packed, 4);
            }
        }
        to += 4 * STEP_BYTES;
    }
    start -= total_of(products);
    ((uint32_t *)block)[index] = start;
    ((uint32_t *)block)[NR + index] = start + sum;
}

static bool is_above_zero(const uint8_t *bytes, int count) {
    uint8_t least = UINT8_MAX;
    for (int i = 0; i < count; i++) least = bytes[i] < least ? bytes[i] : least;
    return least > 0;
}

/* Stages one patch, and returns the end of the list. */
static excess *stage_row(const tl_layer *layer, const uint8_t *patch, int row, run_panel *panel, excess *list) {
    const int runs = runs_of(layer), depth = layer->depth, all_steps = steps_of(layer);
    const bool lowers = can_clip(layer) && layer->input.levels.low < 0 && is_above_zero(patch, depth);
    const u8v ones = (u8v){0} + 1, less = (u8v){0} + (uint8_t)lowers;
    uint8_t *to = panel->inputs + (size_t)(row / TALL * TALL * runs + row % TALL) * RUN;
    i32v products = {0}, totals = {0};
    for (int run = 0; run < runs; run++, to += TALL * RUN) {
        u8v x[3];
        load_run(patch + run * RUN, depth - run * RUN, tl_min(16, all_steps - 16 * run), x);
        TL_UNROLL
        for (int i = 0; i < 3; i++) x[i] = larger_bytes(x[i], less) - less;
        if (lanes_above(larger_bytes(larger_bytes(x[0], x[1]), x[2]), TOP)) {
            TL_UNROLL
            for (int i = 0; i < 3; i++) {
                const u32v lost = (u32v)(larger_bytes(x[i], (u8v){0} + TOP) - TOP);
                for (unsigned lanes = lanes_above(x[i], TOP); lanes; lanes &= lanes - 1) {
                    const int lane = __builtin_ctz(lanes);
                    *list++ =
                        (excess){lost[lane], (uint32_t)((4 * run + lane / 4) * STEP_BYTES + i * VECTORS * TL_VECTOR),
                                 (uint32_t)lane % 4 * 2};
                }
                x[i] -= (u8v)lost;
                totals = add_products(totals, (u8v)lost, ones);
            }
        }
        products = add_products(products, x[0], x[1] - 127);
        totals = add_products(add_products(totals, x[1], ones), x[2], ones);
        store(to, x[0]);
        store(to + TL_VECTOR, x[1] - 128);
        store(to + 2 * TL_VECTOR, x[2]);
    }
    panel->rows[row].start = -total_of(products + totals);
    panel->rows[row].set = lowers ? STARTS / 2 : 0;
    return list;
}

static void stage(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, void *room, void *spare) {
    run_panel *panel = room;
    const size_t pitch = is_dense(layer) ? (size_t)layer->input.channels : tl_patch_bytes(layer);
    const uint8_t *patch = spare;
    if (is_dense(layer)) {
        patch = input + (size_t)tile->first_row * pitch + tile->group * layer->inputs;
    } else {
        tl_stage_patches(layer, tile, input, spare, (uint8_t *)spare + gathered_bytes(layer));
    }
    excess *const first = (excess *)(panel->inputs + input_bytes(layer)), *list = first;
    for (int row = 0; row < tile->rows; row++, patch += pitch) {
        list = stage_row(layer, patch, row, panel, list);
        panel->rows[row].end = (uint32_t)(list - first);
    }
    for (int row = tile->rows; row % 4; row++) panel->rows[row] = panel->rows[0];
}

TL_INLINE u8v unpack(u8v stored, int field) { return (u8v)((u16v)stored >> 2 * field) & 3; }

TL_INLINE void take_step(const int rows, i32v *sums, const uint8_t *inputs, const u8v *weights) {
    TL_UNROLL
    for (int r = 0; r < rows; r++, inputs += RUN) {
        const u8v x = load_repeated(inputs), y = load_repeated(inputs + TL_VECTOR);
        TL_UNROLL
        for (int v = 0; v < VECTORS; v++)
            add_products_in_turn(sums + r * VECTORS + v, x + weights[VECTORS + v], y + weights[v]);
        const u8v z = load_repeated(inputs + 2 * TL_VECTOR);
        TL_UNROLL
        for (int v = 0; v < VECTORS; v++) add_products_in_turn(sums + r * VECTORS + v, z, weights[2 * VECTORS + v]);
    }
}

/* Some steps of one block. The first rows spread the weights out as they go, for the others. */
typedef struct {
    const uint8_t *starts; /* the block's, or NULL if the sums go on from earlier steps */
    const uint8_t *stored;
    uint8_t *spread;
    int steps;
    size_t pitch;
} chunk;

TL_INLINE void multiply_rows(const int rows, const bool spreads, const chunk *part, const uint8_t *inputs,
                             const row_facts *facts, uint8_t *to) {
    const int fields = spreads ? 4 : 1;
    const uint8_t *stored = part->stored;
    uint8_t *spread = part->spread;
    const size_t pitch = part->pitch;
    i32v sums[TALL * VECTORS];
    TL_UNROLL
    for (int i = 0; i < rows * VECTORS; i++) {
        const size_t r = (size_t)i / VECTORS, at = (size_t)i % VECTORS * TL_VECTOR;
        sums[i] = (i32v)(part->starts ? (u32v)load(part->starts + facts[r].set + at) + facts[r].start
                                      : (u32v)load(to + r * pitch + at));
    }
    int step = 0;
    do {
        TL_UNROLL
        for (int field = 0; field < fields; field++, spread += STEP_BYTES, inputs += 4) {
            u8v weights[3 * VECTORS];
            TL_UNROLL
            for (int i = 0; i < 3 * VECTORS; i++) {
                weights[i] = spreads ? unpack(load(stored + i * TL_VECTOR), field) : load(spread + i * TL_VECTOR);
                weights[i] = (u8v)tl_settled((u16v)weights[i]);
                if (spreads) store(spread + i * TL_VECTOR, weights[i]);
            }
            take_step(rows, sums, inputs, weights);
        }
        if (spreads) tl_fetch_ahead(stored, STEP_BYTES);
        stored += STEP_BYTES;
        step += fields;
        inputs += step % 16 ? 0 : TALL * RUN - TL_VECTOR;
    } while (step < part->steps);
    TL_UNROLL
    for (int i = 0; i < rows * VECTORS; i++)
        store(to + (size_t)i / VECTORS * pitch + i % VECTORS * TL_VECTOR, (u8v)sums[i]);
}

typedef void multiplier(const chunk *part, const uint8_t *inputs, const row_facts *facts, uint8_t *to);

#define MULTIPLIER(name, rows, spreads)                                                                          \
    static __attribute__((noinline)) void name(const chunk *part, const uint8_t *inputs, const row_facts *facts, \
                                               uint8_t *to) {                                                    \
        multiply_rows(rows, spreads, part, inputs, facts, to);                                                   \
    }

MULTIPLIER(first_tall, TALL, true)
MULTIPLIER(first_short, TALL / 2, true)
MULTIPLIER(next_tall, TALL, false)
MULTIPLIER(next_short, TALL / 2, false)

/* A lone row uses each weight once, so none is spread out. Each field has sums that wait for no others. */
static void multiply_lone(const uint8_t *block, int steps, const uint8_t *inputs, row_facts facts, uint8_t *to) {
    const uint8_t *stored = block + STARTS;
    i32v sums[4 * VECTORS] = {{0}};
    int step = 0;
    do {
        TL_UNROLL
        for (int field = 0; field < 4; field++, inputs += 4) {
            u8v weights[3 * VECTORS];
            TL_UNROLL
            for (int i = 0; i < 3 * VECTORS; i++) weights[i] = unpack(load(stored + i * TL_VECTOR), field);
            take_step(1, sums + field * VECTORS, inputs, weights);
        }
        tl_fetch_ahead(stored, STEP_BYTES);
        stored += STEP_BYTES;
        step += 4;
        inputs += step % 16 ? 0 : TALL * RUN - TL_VECTOR;
    } while (step < steps);
    TL_UNROLL
    for (int v = 0; v < VECTORS; v++) {
        u32v total = (u32v)load(block + facts.set + v * TL_VECTOR) + facts.start;
        TL_UNROLL
        for (int field = 0; field < 4; field++) total += (u32v)sums[field * VECTORS + v];
        store(to + v * TL_VECTOR, (u8v)total);
    }
}

static void add_excess(const excess *list, const row_facts *facts, int rows, const uint8_t *stored, uint8_t *sums,
                       size_t pitch) {
    const excess *each = list;
    for (int row = 0; each < list + facts[rows - 1].end; row++, sums += pitch) {
        if (each == list + facts[row].end) continue;
        i32v totals[VECTORS];
        TL_UNROLL
        for (int v = 0; v < VECTORS; v++) totals[v] = (i32v)load(sums + v * TL_VECTOR);
        do {
            TL_UNROLL
            for (int v = 0; v < VECTORS; v++) {
                const u32v fields = (u32v)load(stored + each->at + v * TL_VECTOR) >> (u32v)load_repeated(&each->shift);
                add_products_in_turn(totals + v, load_repeated(&each->bytes), (u8v)fields & 3);
            }
        } while (++each < list + facts[row].end);
        TL_UNROLL
        for (int v = 0; v < VECTORS; v++) store(sums + v * TL_VECTOR, (u8v)totals[v]);
    }
}

static void multiply(const tl_layer *layer, const tl_tile *tile, const void *room, const uint8_t *block, void *all_sums,
                     void *spare) {
    const run_panel *panel = room;
    const int runs = runs_of(layer), steps = steps_of(layer), even = tl_divide_up(runs, tl_divide_up(runs, CHUNK));
    const size_t pitch = 4 * (size_t)layer->pitch;
    for (int c = 0; c < tile->channels; c += NR, block += NR * layer->channel_bytes) {
        uint8_t *sums = (uint8_t *)all_sums + 4 * c;
        if (tile->rows == 1) multiply_lone(block, steps, panel->inputs, panel->rows[0], sums);
        for (int run = 0; tile->rows > 1 && run < runs; run += even) {
            const chunk part = {run ? NULL : block, block + STARTS + run * 4 * STEP_BYTES, spare,
                                tl_min(16 * even, steps - 16 * run), pitch};
            for (int row = 0; row < tile->rows; row += TALL) {
                const bool is_tall = tile->rows - row > TALL / 2;
                multiplier *first = is_tall ? first_tall : first_short, *next = is_tall ? next_tall : next_short;
                multiplier *by_rows = row ? next : first;
                by_rows(&part, panel->inputs + (size_t)(row * runs + run * TALL) * RUN, panel->rows + row,
                        sums + (size_t)row * pitch);
            }
        }
        add_excess((const excess *)(panel->inputs + input_bytes(layer)), panel->rows, tile->rows, block + STARTS, sums,
                   pitch);
    }
}

const tl_kernel TL_NAME(tl_factored) = {
    .name = "u8t2_factored_" TL_ISA_TEXT,
    .sums = TL_SUM_INT32,
    .mr = 128,
    .nr = NR,
    .lanes = NR,
    .fits = fits,
    .bands = bands,
    .shape = shape,
    .cost = cost,
    .sizes = sizes,
    .pack = pack,
    .stage = stage,
    .multiply = multiply,
};
