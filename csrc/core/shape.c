/* Choosing a layer's kernel, and the shape in which the layer fills that kernel's lanes best.
 *
 * Kernels put output channels in the lanes, so a narrow layer would leave most of them idle. Two merges widen it. Both
 * add only zero weights, and neither moves a byte of its input or output:
 *
 *   groups  several become one, in which each member's filters are zero on the others' inputs;
 *   pixels  n neighbours in a line become one pixel of n times the channels. Its window spans all of theirs. */
#include "layer.h"

#define LEAST_ROWS 64   /* that pay for unpacking the weights */
#define TYPICAL_ROWS 40 /* by which a kernel is chosen for sequences of any length, where idle lanes cost much */
#define MAX_MERGED_DEPTH 4096
#define MAX_BANDED_TAP 128 /* inputs of a 1x1 window; more are faster read where they lie */

/* Nanoseconds for each row of a tile, however few its channels; for each of its taps if there is no band; and for
 * starting and finishing each sum. */
#define ROW_COST 3.0
#define TAP_COST 2.0
#define SUM_COST 0.1

static const tl_kernel *first_fit(const tl_layer *layer, const tl_backend *backend) {
    const tl_kernel *const *row = backend->kernels;
    while ((*row)->cost || !(*row)->fits(layer)) row++;
    return *row;
}

/* Decides on a band, and so on the filter's length. A band would also copy any gaps within or between windows. */
static void settle(tl_layer *layer) {
    const tl_window *w = &layer->window;
    const tl_kernel *kernel = layer->kernel;
    bool solid = w->dilation_y == 1 && w->dilation_x == 1 && w->stride_y <= w->height && w->stride_x <= w->width;
    layer->line = w->width * layer->inputs;
    layer->banded = !layer->varies && solid && (tl_taps(w) > 1 || layer->inputs <= MAX_BANDED_TAP) &&
                    tl_pixels(&layer->output) > 1 && !kernel->depthwise && (!kernel->bands || kernel->bands(layer));
    if (layer->banded && kernel->line_unit) layer->line = tl_round_up(layer->line, kernel->line_unit);
    layer->depth = layer->line * w->height;
}

static void merge_groups(tl_layer *layer) {
    const tl_layer alone = *layer;
    if (!alone.kernel->merges || alone.depth > MAX_MERGED_DEPTH) return;
    for (int count = 2; count <= tl_min(alone.groups, alone.kernel->nr / alone.outputs); count++) {
        if (alone.groups % count) continue;
        tl_layer merged = alone;
        merged.groups /= count;
        merged.inputs *= count;
        merged.outputs *= count;
        settle(&merged);
        if (tl_layer_cost(&merged) < tl_layer_cost(layer)) *layer = merged;
    }
}

static tl_layer with_merged_pixels(tl_layer layer, int count, const tl_backend *backend) {
    layer.window.width += (count - 1) * layer.window.stride_x;
    layer.window.stride_x *= count;
    layer.output.width /= count;
    layer.outputs = layer.output.channels *= count;
    layer.depth = layer.inputs * tl_taps(&layer.window);
    layer.weight_levels.spacing = 1; /* zero is a level now */
    layer.kernel = first_fit(&layer, backend);
    settle(&layer);
    return layer;
}

static void merge_pixels(tl_layer *layer, const tl_backend *backend) {
    const tl_layer alone = *layer;
    /* A zero weight on an infinite float would give NaN. */
    if (tl_is_float(alone.input.levels) || alone.groups > 1 || alone.kernel->depthwise) return;
    if (alone.window.dilation_x > 1 || alone.window.stride_x > alone.window.width) return;
    if (alone.varies || alone.depth > MAX_MERGED_DEPTH) return;
    /* One pixel merges nothing, but gives a binary layer the ternary kernel, which can always take a band. */
    for (int count = 1; count <= tl_max(1, alone.kernel->nr / alone.outputs); count++) {
        if (alone.output.width % count) continue;
        tl_layer merged = with_merged_pixels(alone, count, backend);
        if (merged.depth > MAX_MERGED_DEPTH) break;
        if (tl_layer_cost(&merged) < tl_layer_cost(layer)) *layer = merged;
    }
}

static void shape_tiles(tl_layer *layer, int most_rows) {
    const tl_kernel *kernel = layer->kernel;
    layer->sums = kernel->sums;
    layer->tile_rows = tl_min(kernel->mr, tl_round_up(most_rows, 4));
    layer->row_unit = 4;
    layer->least_rows = LEAST_ROWS;
    layer->pitch = layer->tile_channels = kernel->nr;
    if (kernel->shape) kernel->shape(layer);
}

static double typical_cost(tl_layer layer) {
    if (layer.varies) layer.output.width = tl_min(layer.output.width, TYPICAL_ROWS);
    return tl_layer_cost(&layer);
}

tl_layer tl_shape_layer(const tl_layer_step *step, const tl_backend *backend, int max_inputs) {
    const tl_layer given = {
        .input = step->input,
        .output = step->output,
        .window = step->window,
        .weight_levels = step->weight_levels,
        .largest_sum = step->largest_sum,
        .varies = step->varies,
        .groups = step->groups,
        .inputs = step->input.channels / step->groups,
        .outputs = step->output.channels / step->groups,
        .depth = step->input.channels / step->groups * tl_taps(&step->window),
    };
    tl_layer layer = given;
    layer.kernel = first_fit(&layer, backend);
    if (layer.kernel->depthwise) {
        layer.outputs = layer.groups;
        layer.groups = 1;
    }
    settle(&layer);
    merge_groups(&layer);
    merge_pixels(&layer, backend);
    for (const tl_kernel *const *row = backend->kernels; *row; row++) {
        if (!(*row)->cost || !(*row)->fits(&given) || (step->decodes && (*row)->needs_rows)) continue;
        tl_layer rival = given;
        rival.kernel = *row;
        settle(&rival);
        if (typical_cost(rival) < typical_cost(layer)) layer = rival;
    }
    shape_tiles(&layer, tl_pixels(&layer.output) * step->maps * max_inputs);
    return layer;
}

double tl_layer_cost(const tl_layer *layer) {
    if (layer->kernel->cost) return layer->kernel->cost(layer);
    double sum = SUM_COST + (double)layer->kernel->mac_cost * layer->depth;
    double row = ROW_COST + (layer->banded ? 0 : TAP_COST * tl_taps(&layer->window));
    return (row + sum * tl_round_up(layer->outputs, layer->kernel->lanes)) * layer->groups * tl_pixels(&layer->output);
}
