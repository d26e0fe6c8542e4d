/* What a backend gives the core: a table of kernels for layers, and a function for each other kind of step. */
#ifndef TL_BACKEND_H
#define TL_BACKEND_H

#include "tritlab.h"

typedef struct tl_kernel tl_kernel;

typedef enum {
    TL_SUM_INT8 = TL_INT8,
    TL_SUM_INT16 = TL_INT16,
    TL_SUM_INT32 = TL_INT32,
    TL_SUM_FLOAT = TL_FLOAT32
} tl_sum_type;

/* How a kernel shares its tables among neighbouring pixels: see kernels/vector/tables_plan.h. If it has more than one
 * tap, tiles are whole lines of one map. */
typedef struct {
    int taps_y, taps_x; /* that share a table */
    int height, width;  /* of the pixels of one lane, at most */
    int down, across;   /* lanes */
} tl_sharing;

/* A layer as its kernel sees it: for each group, the product of patches (a row for each output pixel) and filters.
 * Both run over the window's rows, its columns, and then the group's input channels. */
typedef struct {
    tl_map input, output;
    tl_window window;
    tl_levels weight_levels;
    int largest_sum;
    int groups, inputs, outputs; /* the last two of one group */
    int line;                    /* what one row of the window takes of a filter, any zeros that round it up included */
    int depth;                   /* the length of a patch and of a filter */
    bool varies;                 /* its maps may be smaller at a run, so it has no band and merges no pixels */
    bool banded;                 /* patches come from a padded copy of the tile's input: see kernels/scalar/band.h */

    const tl_kernel *kernel;
    tl_sharing sharing;
    tl_sum_type sums;
    int tile_rows;        /* the most rows in one tile */
    int row_unit;         /* tiles and threads take multiples of this many rows, where they can */
    int least_rows;       /* threads share the channels, rather than take fewer rows than this */
    int tile_channels;    /* the most channels in one tile: a multiple of `kernel->nr` */
    int pitch;            /* from one row of a tile's sums to the next */
    size_t channel_bytes; /* what one output channel takes of a block */
    uint8_t *blocks;      /* the packed filters: by group, then by block of `kernel->nr` channels */
    uint8_t *table;       /* the kernel's own constants */
    uint8_t *zeros;       /* a pixel of padding */

    /* An output byte counts the rows that its sum reaches, of which there are two or more. If the layer `falls`, as
     * many rows follow, and it also counts those of them that its sum misses. They have the sums' type. */
    void *thresholds;
    int threshold_rows;
    bool falls;
    size_t threshold_stride;
} tl_layer;

/* Some rows by some blocks of one group's channels. */
typedef struct {
    int first_row, rows;
    int group;
    int first_channel, channels; /* the first counted over all groups */
} tl_tile;

typedef struct {
    size_t channel; /* packed bytes for each output channel */
    size_t table;   /* constants */
    size_t panel;   /* the staged patches of `tile_rows` rows */
    size_t spare;   /* free for `stage` and `multiply` to use */
} tl_kernel_sizes;

struct tl_kernel {
    const char *name;
    tl_sum_type sums;
    int mr, nr;      /* the most rows in a tile, a multiple of 4 up to 128; and the channels in a block */
    int lanes;       /* channels are worked on in multiples of this, which divides nr */
    bool depthwise;  /* each output channel reads its own input channel, and all count as one group */
    bool merges;     /* narrow groups may be joined, with zero weights between them, to fill the lanes */
    bool needs_rows; /* it has pixels in its lanes, so one row costs as much as many */
    bool encodes;    /* `stage` encodes each input of a band once, and copies no patches */
    int line_unit;  /* if not 0: in a banded layer, zero weights round each line of a filter up to a multiple of this */
    float mac_cost; /* roughly, in nanoseconds */

    bool (*fits)(const tl_layer *layer);
    bool (*bands)(const tl_layer *layer); /* whether it can take this layer banded; NULL if it always can */

    /* May be NULL. It changes the type of the sums or the shape of the tiles, which are otherwise one block wide. */
    void (*shape)(tl_layer *layer);

    /* NULL, or its own estimate of `tl_layer_cost`. Such a kernel is used only where that beats the others. */
    double (*cost)(const tl_layer *layer);

    tl_kernel_sizes (*sizes)(const tl_layer *layer);
    void (*fill_table)(const tl_layer *layer); /* may be NULL */

    /* Puts a filter in place `index` of a zeroed block of `width` channels, a multiple of `lanes`. The filter is int8
     * or floats, as the weights are, and is followed by TL_SLACK zero bytes. */
    void (*pack)(const tl_layer *layer, const void *filter, int index, int width, uint8_t *block);

    /* Brings the patches of a tile's rows into the form that `multiply` reads. One panel serves all of a group. */
    void (*stage)(const tl_layer *layer, const tl_tile *tile, const uint8_t *input, void *panel, void *spare);

    /* Writes the true sums. It may write rows and channels past the tile's, up to multiples of 4 and of `lanes`. */
    void (*multiply)(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block, void *sums,
                     void *spare);
};

struct tl_backend {
    const char *name;
    const tl_kernel *const *kernels; /* fastest first: the first that fits is used, and one always does; then NULL */
    void (*finish)(const tl_layer *layer, const tl_tile *tile, const void *sums, uint8_t *output);
    void (*larger)(tl_sum_type type, const void *a, const void *b, size_t count, void *result); /* which may be a */
    tl_runner *runners[TL_KINDS]; /* for each kind of step but a layer */
};

static inline size_t tl_larger(size_t a, size_t b) { return a > b ? a : b; }
static inline int tl_min(int a, int b) { return a < b ? a : b; }
static inline int tl_max(int a, int b) { return a > b ? a : b; }
static inline int tl_divide_up(int n, int unit) { return (n + unit - 1) / unit; }
static inline int tl_round_up(int n, int unit) { return tl_divide_up(n, unit) * unit; }
static inline size_t tl_align(size_t bytes) { return (bytes + TL_SLACK - 1) / TL_SLACK * TL_SLACK; }

static inline bool tl_is_float(tl_levels levels) { return levels.spacing == 0; }
static inline bool tl_fits_trit(tl_levels levels) { return !tl_is_float(levels) && levels.high - levels.low <= 2; }
static inline size_t tl_element_bytes(tl_levels levels) { return tl_is_float(levels) ? sizeof(float) : 1; }
static inline int tl_pixels(const tl_map *map) { return map->height * map->width; }
static inline size_t tl_elements(const tl_map *map) { return (size_t)map->channels * (size_t)tl_pixels(map); }
static inline size_t tl_pixel_bytes(const tl_map *map) { return (size_t)map->channels * tl_element_bytes(map->levels); }
static inline size_t tl_sum_bytes(const tl_layer *layer) { return tl_type_bytes((int)layer->sums); }
static inline int tl_taps(const tl_window *window) { return window->height * window->width; }

/* A band is a rectangle, so where a line of the output does not fit one tile, no tile runs on into the next line. */
static inline bool tl_has_long_lines(const tl_layer *layer) {
    return layer->banded && layer->output.width > layer->tile_rows;
}

static inline bool tl_shares_taps(const tl_sharing *sharing) { return sharing->taps_y * sharing->taps_x > 1; }

/* The spots of input along one axis under `side` output pixels, and under all of a lane's if it has `height` lines. */
static inline int tl_spots_along(int side, int taps, int stride) {
    return taps > 1 ? (side - 1) * stride + taps : side;
}

static inline int tl_spots(const tl_layer *layer, const tl_sharing *sharing, int height) {
    return tl_spots_along(height, sharing->taps_y, layer->window.stride_y) *
           tl_spots_along(sharing->width, sharing->taps_x, layer->window.stride_x);
}

/* How many pixels of one map each lane works out. It is 0 for a kernel without tables. */
static inline int tl_lane_steps(const tl_layer *layer, const tl_sharing *sharing) {
    const int lanes = layer->kernel->mr, width = layer->output.width, lines = layer->output.height;
    if (!sharing->down) return 0;
    if (tl_shares_taps(sharing)) return tl_divide_up(lines, sharing->down) * sharing->width;
    return layer->banded && width > lanes ? lines * tl_divide_up(width, lanes) : tl_divide_up(lines * width, lanes);
}

/* Sums and thresholds, one past the largest sum included, fit the type. */
static inline bool tl_fits_int8(const tl_layer *layer) { return layer->largest_sum < INT8_MAX; }
static inline bool tl_fits_int16(const tl_layer *layer) { return layer->largest_sum < INT16_MAX; }

static inline bool tl_is_ternary_layer(const tl_layer *layer) {
    return tl_fits_trit(layer->input.levels) && tl_fits_trit(layer->weight_levels) && tl_fits_int16(layer);
}

static inline int tl_filter_sum(const int8_t *filter, int count) {
    int sum = 0;
    for (int k = 0; k < count; k++) sum += filter[k];
    return sum;
}

static inline float tl_weight_as_float(const tl_layer *layer, const void *filter, int k) {
    return tl_is_float(layer->weight_levels) ? ((const float *)filter)[k] : ((const int8_t *)filter)[k];
}

#endif
