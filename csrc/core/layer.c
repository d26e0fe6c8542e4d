/* Running a layer, tile by tile: stage the patches, multiply, and turn the sums into outputs while they are in cache.
 */
#include "layer.h"

#define ENOUGH_ROWS 64

typedef struct {
    void *sums, *spare, *panel;
    float *strip; /* a tile's rows in all channels, on their way to the epilogue */
    void *registers;
} workspace;

static workspace divide(const tl_layer *layer, const tl_layer_step *step, tl_memory *scratch) {
    tl_kernel_sizes sizes = layer->kernel->sizes(layer);
    size_t sum_bytes = layer->kernel->sums == TL_SUM_INT16 ? 2 : 4;
    workspace space;
    space.sums = tl_take(scratch, ((size_t)layer->tile_rows * (size_t)layer->kernel->nr + TL_SLACK) * sum_bytes);
    space.spare = tl_take(scratch, sizes.spare);
    space.panel = tl_take(scratch, sizes.panel);
    space.strip = tl_take(scratch, step->epilogue ? (size_t)layer->tile_rows * tl_pixel_bytes(&layer->output) : 0);
    space.registers = tl_take(scratch, 0);
    return space;
}

size_t tl_layer_scratch(const tl_layer *layer, const tl_layer_step *step) {
    tl_memory counter = {NULL, 0};
    divide(layer, step, &counter);
    return counter.used;
}

/* Returns among how many of the parts the channels are shared; the rows are shared among the rest. A part unpacks the
 * weights of its channels, which takes enough rows to pay for, and stages the patches of its rows. */
static int parts_across(int rows, int blocks, int parts) {
    int across = 1;
    for (int more = 2; more <= tl_min(parts, blocks) && rows / (parts / across) < ENOUGH_ROWS; more++) {
        if (parts % more == 0) across = more;
    }
    return across;
}

/* Takes the channels `first` to `end` of a tile's rows through the epilogue. */
static tl_status run_epilogue(const tl_layer *layer, const tl_layer_step *step, const tl_backend *backend, tl_pass pass,
                              const tl_tile *tile, int first, int end, const workspace *space) {
    tl_runner *run = backend->runners[TL_POINTWISE];
    const int pitch = layer->output.channels, start = tile->first_row * pitch, stop = start + tile->rows * pitch;
    pass.sums = space->strip;
    pass.first_sum = start;
    if (end - first == pitch) return run(step->epilogue, &pass, start, stop, space->registers);
    tl_status status = TL_OK;
    for (int at = start; at < stop && status == TL_OK; at += pitch) {
        status = run(step->epilogue, &pass, at + first, at + end, space->registers);
    }
    return status;
}

tl_status tl_run_layer(const tl_layer *layer, const tl_layer_step *step, const tl_backend *backend, const tl_pass *pass,
                       int part, int parts, void *scratch) {
    const tl_kernel *kernel = layer->kernel;
    workspace space = divide(layer, step, &(tl_memory){scratch, 0});
    const uint8_t *input = tl_address(pass, &step->source);
    uint8_t *output = step->epilogue ? (uint8_t *)space.strip : tl_address(pass, &step->result);

    int rows = pass->inputs * step->maps * tl_pixels(&layer->output);
    int blocks_per_group = tl_divide_up(layer->outputs, kernel->nr), blocks = layer->groups * blocks_per_group;
    int across = parts_across(rows, blocks, parts), down = parts / across;
    int first_row = tl_share(rows, part / across, down), end_row = tl_share(rows, part / across + 1, down);
    int first_block = tl_share(blocks, part % across, across), end_block = tl_share(blocks, part % across + 1, across);
    int first_channel = first_block / blocks_per_group * layer->outputs + first_block % blocks_per_group * kernel->nr;

    tl_status status = TL_OK;
    tl_tile tile = {0};
    for (tile.first_row = first_row; tile.first_row < end_row && status == TL_OK; tile.first_row += tile.rows) {
        int left = end_row - tile.first_row;
        if (tl_has_long_lines(layer)) left = tl_min(left, layer->output.width - tile.first_row % layer->output.width);
        tile.rows = tl_min(left, tl_round_up(tl_divide_up(left, tl_divide_up(left, layer->tile_rows)), 4));
        for (int block = first_block; block < end_block; block++) {
            int channel = block % blocks_per_group * kernel->nr;
            tile.group = block / blocks_per_group;
            tile.first_channel = tile.group * layer->outputs + channel;
            tile.channels = tl_min(kernel->nr, layer->outputs - channel);
            if (channel == 0 || block == first_block) kernel->stage(layer, &tile, input, space.panel, space.spare);
            kernel->multiply(layer, &tile, space.panel, tl_block(layer, tile.group, channel), space.sums, space.spare);
            tl_tile written = tile;
            if (step->epilogue) written.first_row = 0;
            backend->finish(layer, &written, space.sums, output);
        }
        if (!step->epilogue) continue;
        status =
            run_epilogue(layer, step, backend, *pass, &tile, first_channel, tile.first_channel + tile.channels, &space);
    }
    return status;
}
