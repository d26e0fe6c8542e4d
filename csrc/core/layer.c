/* Running a layer, tile by tile: stage the patches, multiply, and turn the sums into outputs while they are in cache.
 *
 * Sums that go to an epilogue are first laid side by side in all channels. If they are pooled, they wait in a ring of
 * lines until a window's last line is there. */
#include <string.h>

#include "layer.h"

#define LEAST_POOLED_LINES 8 /* for a part, which works out again the lines that it shares with its neighbour */

/* One part's work on a layer. */
typedef struct {
    const tl_layer *layer;
    const tl_layer_step *step;
    const tl_backend *backend;
    tl_pass pass;
    uint8_t *sums, *spare, *panel;
    uint8_t *ring; /* of rows in all channels */
    int ring_rows;
    uint8_t *columns, *pooled; /* one line, pooled down and then along */
    void *registers;
} job;

static int window_lines(const tl_window *window) { return (window->height - 1) * window->dilation_y + 1; }

static void divide_scratch(job *work, tl_memory *scratch) {
    const tl_layer *layer = work->layer;
    const tl_pool_step *pool = work->step->pool;
    const tl_kernel_sizes sizes = layer->kernel->sizes(layer);
    const size_t bytes = tl_sum_bytes(layer), row = (size_t)layer->output.channels * bytes;
    const int width = layer->output.width;
    work->ring_rows = work->step->epilogue ? layer->tile_rows : 0;
    if (pool) {
        int waiting = tl_min(window_lines(&pool->window), layer->output.height);
        work->ring_rows = (waiting + tl_divide_up(layer->tile_rows, width) + 1) * width;
    }
    work->sums = tl_take(scratch, ((size_t)layer->tile_rows * (size_t)layer->pitch + TL_SLACK) * bytes);
    work->spare = tl_take(scratch, sizes.spare);
    work->panel = tl_take(scratch, sizes.panel);
    work->ring = tl_take(scratch, (size_t)work->ring_rows * row + TL_SLACK);
    work->columns = tl_take(scratch, pool ? (size_t)width * row : 0);
    work->pooled =
        tl_take(scratch, pool ? (size_t)pool->output.width * (size_t)pool->output.channels * bytes + TL_SLACK : 0);
    work->registers = tl_take(scratch, 0);
}

size_t tl_layer_scratch(const tl_layer *layer, const tl_layer_step *step) {
    tl_memory counter = {NULL, 0};
    divide_scratch(&(job){.layer = layer, .step = step}, &counter);
    return counter.used;
}

/* Copies a tile's sums to the ring, from its row `place` on. */
static void collect(const job *work, const tl_tile *tile, int place) {
    const tl_layer *layer = work->layer;
    const size_t bytes = tl_sum_bytes(layer), pitch = (size_t)layer->output.channels * bytes;
    const bool is_solid = tile->channels == layer->output.channels && tile->channels == layer->pitch;
    for (int row = 0, count; row < tile->rows; row += count, place += count) {
        if (place == work->ring_rows) place = 0;
        count = is_solid ? tl_min(tile->rows - row, work->ring_rows - place) : 1;
        memcpy(work->ring + (size_t)place * pitch + (size_t)tile->first_channel * bytes,
               work->sums + (size_t)row * (size_t)layer->pitch * bytes, (size_t)count * (size_t)tile->channels * bytes);
    }
}

/* Returns the first tile of the rows from `first` to `end`, which it cuts evenly. */
static tl_tile next_rows(const tl_layer *layer, int first, int end) {
    int left = end - first;
    if (tl_has_long_lines(layer)) left = tl_min(left, layer->output.width - first % layer->output.width);
    if (tl_shares_taps(&layer->sharing))
        left = tl_min(left, tl_pixels(&layer->output) - first % tl_pixels(&layer->output));
    int even = tl_round_up(tl_divide_up(left, tl_divide_up(left, layer->tile_rows)), layer->row_unit);
    return (tl_tile){.first_row = first, .rows = tl_min(left, even)};
}

/* Works out a tile's rows in the channels `first` to `end`, and returns where their sums are if an epilogue is next. */
static const uint8_t *run_rows(const job *work, tl_tile tile, int first, int end) {
    const tl_layer *layer = work->layer;
    const tl_layer_step *step = work->step;
    for (tile.first_channel = first; tile.first_channel < end; tile.first_channel += tile.channels) {
        const int own = tile.first_channel % layer->outputs;
        tile.group = tile.first_channel / layer->outputs;
        tile.channels = tl_min(tl_min(layer->tile_channels, layer->outputs - own), end - tile.first_channel);
        if (own == 0 || tile.first_channel == first)
            layer->kernel->stage(layer, &tile, tl_address(&work->pass, &step->source), work->panel, work->spare);
        layer->kernel->multiply(layer, &tile, work->panel, tl_block(layer, tile.group, own), work->sums, work->spare);
        if (!step->epilogue) {
            work->backend->finish(layer, &tile, work->sums, tl_address(&work->pass, &step->result));
        } else if (step->pool) {
            collect(work, &tile, tile.first_row % work->ring_rows);
        } else if (tile.channels == layer->output.channels && tile.channels == layer->pitch) {
            return work->sums;
        } else {
            collect(work, &tile, 0);
        }
    }
    return work->ring;
}

/* Takes the elements `first` to `end` through the epilogue. `sums` begins with element `first_sum`. */
static tl_status run_epilogue(job *work, const uint8_t *sums, int first_sum, int first, int end) {
    work->pass.sums = sums;
    work->pass.first_sum = first_sum;
    return work->backend->runners[TL_POINTWISE](work->step->epilogue, &work->pass, first, end, work->registers);
}

/* The line of sums, counted over all maps, that lies `down` from the top of a pooled line's window, or the nearest. */
static int line_under(const tl_pool_step *pool, int pooled, int down) {
    int y = pooled % pool->output.height * pool->window.stride_y - pool->window.top + down;
    return pooled / pool->output.height * pool->input.height + tl_max(0, tl_min(y, pool->input.height - 1));
}

/* Returns the largest of the taps from `start` on that lie in `0..size`, which is in `room` if there are several. Tap i
 * is the `count` sums at place (first + i) % places of `from`. */
static const uint8_t *largest(const job *work, const uint8_t *from, int first, int places, int start, int taps,
                              int dilation, int size, size_t count, uint8_t *room) {
    const uint8_t *best = NULL;
    for (int at = start; taps > 0 && at < size; taps--, at += dilation) {
        if (at < 0) continue;
        const int place = first + at < places ? first + at : (first + at) % places;
        const uint8_t *tap = from + (size_t)place * count * tl_sum_bytes(work->layer);
        if (best) work->backend->larger(work->layer->sums, best, tap, count, room);
        best = best ? room : tap;
    }
    return best;
}

static tl_status pool_line(job *work, int line) {
    const tl_pool_step *pool = work->step->pool;
    const tl_window *w = &pool->window;
    const size_t channels = (size_t)pool->input.channels, pixel = channels * tl_sum_bytes(work->layer);
    const int width = pool->input.width, length = pool->output.width * pool->output.channels;
    const uint8_t *columns =
        largest(work, work->ring, line / pool->output.height * pool->input.height,
                work->ring_rows / work->layer->output.width, line % pool->output.height * w->stride_y - w->top,
                w->height, w->dilation_y, pool->input.height, (size_t)width * channels, work->columns);
    uint8_t *to = work->pooled;
    for (int x = 0; x < pool->output.width; x++, to += pixel) {
        const uint8_t *best =
            largest(work, columns, 0, width, x * w->stride_x - w->left, w->width, w->dilation_x, width, channels, to);
        if (best != to) memcpy(to, best, pixel);
    }
    return run_epilogue(work, work->pooled, line * length, line * length, (line + 1) * length);
}

static tl_status run_pooled(job *work, int part, int parts) {
    const tl_pool_step *pool = work->step->pool;
    const int lines = work->pass.inputs * work->step->maps * pool->output.height, width = work->layer->output.width;
    const int first = tl_share(lines, part, parts), end = tl_share(lines, part + 1, parts);
    const int last = window_lines(&pool->window) - 1;
    if (first == end) return TL_OK;
    const int end_row = (line_under(pool, end - 1, last) + 1) * width;
    tl_status status = TL_OK;
    for (int line = first, row = line_under(pool, first, 0) * width; line < end && status == TL_OK; line++) {
        while (row < (line_under(pool, line, last) + 1) * width) {
            const tl_tile tile = next_rows(work->layer, row, end_row);
            run_rows(work, tile, 0, work->layer->output.channels);
            row += tile.rows;
        }
        status = pool_line(work, line);
    }
    return status;
}

static int blocks_of_group(const tl_layer *layer) { return tl_divide_up(layer->outputs, layer->kernel->nr); }

static int first_channel_of(const tl_layer *layer, int block) {
    return block / blocks_of_group(layer) * layer->outputs + block % blocks_of_group(layer) * layer->kernel->nr;
}

/* Returns among how many of the parts the channels are shared; the rows are shared among the rest. */
static int parts_across(const tl_layer *layer, int rows, int blocks, int parts) {
    int across = 1;
    for (int more = 2; more <= tl_min(parts, blocks) && rows / (parts / across) < layer->least_rows; more++) {
        if (parts % more == 0) across = more;
    }
    return across;
}

int tl_layer_parts(const tl_layer *layer, const tl_layer_step *step, int inputs) {
    if (step->pool) return inputs * step->maps * step->pool->output.height / LEAST_POOLED_LINES;
    const int rows = inputs * step->maps * tl_pixels(&layer->output);
    const int units = tl_shares_taps(&layer->sharing) ? rows / layer->least_rows : tl_divide_up(rows, layer->row_unit);
    return tl_max(units, tl_divide_up(layer->outputs, layer->tile_channels));
}

tl_status tl_run_layer(const tl_layer *layer, const tl_layer_step *step, const tl_backend *backend, const tl_pass *pass,
                       int part, int parts, void *scratch) {
    job work = {.layer = layer, .step = step, .backend = backend, .pass = *pass};
    divide_scratch(&work, &(tl_memory){scratch, 0});
    work.pass.sum_type = (int)layer->sums;
    if (step->pool) return run_pooled(&work, part, parts);

    const int rows = pass->inputs * step->maps * tl_pixels(&layer->output), pitch = layer->output.channels;
    int row = 0, end_row = rows, first = 0, end = pitch;
    if (parts > 1) {
        const int units = tl_divide_up(rows, layer->row_unit), blocks = layer->groups * blocks_of_group(layer);
        const int across = parts_across(layer, units * layer->row_unit, blocks, parts), down = parts / across;
        row = tl_share(units, part / across, down) * layer->row_unit;
        end_row = tl_min(rows, tl_share(units, part / across + 1, down) * layer->row_unit);
        first = first_channel_of(layer, tl_share(blocks, part % across, across));
        end = first_channel_of(layer, tl_share(blocks, part % across + 1, across));
    }
    tl_status status = TL_OK;
    while (row < end_row && status == TL_OK) {
        const tl_tile tile = next_rows(layer, row, end_row);
        const uint8_t *sums = run_rows(&work, tile, first, end);
        const int start = row * pitch, stop = (row + tile.rows) * pitch;
        row += tile.rows;
        if (!step->epilogue) continue;
        if (end - first == pitch) {
            status = run_epilogue(&work, sums, start, start, stop);
        } else { /* other parts have the rest of each row */
            for (int at = start; at < stop && status == TL_OK; at += pitch)
                status = run_epilogue(&work, sums, start, at + first, at + end);
        }
    }
    return status;
}
