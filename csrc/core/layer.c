/* Running a layer, tile by tile: stage the patches, multiply, and turn the sums into outputs while they are in cache. */
#include "task.h"

typedef struct {
    void *sums, *spare, *panel;
} workspace;

static workspace divide(const tl_layer *layer, tl_memory *scratch) {
    tl_kernel_sizes sizes = layer->kernel->sizes(layer);
    size_t sum_bytes = layer->kernel->sums == TL_INT16 ? 2 : 4;
    workspace space;
    space.sums = tl_take(scratch, ((size_t)layer->tile_rows * (size_t)layer->kernel->nr + TL_SLACK) * sum_bytes);
    space.spare = tl_take(scratch, sizes.spare);
    space.panel = tl_take(scratch, sizes.panel);
    return space;
}

size_t tl_layer_scratch(const tl_layer *layer) {
    tl_memory counter = {NULL, 0};
    divide(layer, &counter);
    return counter.used;
}

void tl_run_layer(const tl_task *task, const tl_pass *pass, int part, int parts, void *scratch) {
    const tl_layer *layer = &task->as.layer;
    const tl_kernel *kernel = layer->kernel;
    const uint8_t *input = tl_tensor(pass, task->source);
    uint8_t *output = tl_tensor(pass, task->result);
    workspace space = divide(layer, &(tl_memory){scratch, 0});

    /* Parts that share rows each stage them, and parts that share channels each read their weights: share the less. */
    int rows = pass->images * tl_pixels(&layer->output), blocks_per_group = tl_divide_up(layer->outputs, kernel->nr);
    int blocks = layer->groups * blocks_per_group, first_row = 0, end_row = rows, first_block = 0, end_block = blocks;
    bool blocks_share_evenly = blocks % parts == 0 && (layer->outputs % kernel->nr == 0 || blocks_per_group == 1);
    if (rows < 4 * parts || (rows < layer->outputs / 2 && (blocks_share_evenly || blocks >= 4 * parts))) {
        first_block = tl_share(blocks, part, parts);
        end_block = tl_share(blocks, part + 1, parts);
    } else {
        first_row = tl_share(rows, part, parts);
        end_row = tl_share(rows, part + 1, parts);
    }

    tl_tile tile;
    for (tile.first_row = first_row; tile.first_row < end_row; tile.first_row += tile.rows) {
        int left = end_row - tile.first_row, tiles = tl_divide_up(left, layer->tile_rows);
        tile.rows = tl_min(left, tl_round_up(tl_divide_up(left, tiles), 4));
        for (int block = first_block; block < end_block; block++) {
            int channel = block % blocks_per_group * kernel->nr;
            tile.group = block / blocks_per_group;
            tile.first_channel = tile.group * layer->outputs + channel;
            tile.channels = tl_min(kernel->nr, layer->outputs - channel);
            if (channel == 0 || block == first_block) kernel->stage(layer, &tile, input, space.panel, space.spare);
            kernel->multiply(layer, &tile, space.panel, tl_block(layer, tile.group, channel), space.sums, space.spare);
            task->backend->finish(layer, &tile, space.sums, output);
        }
    }
}
