/* Preparing and running a step of any kind. */
#include "task.h"

#include <string.h>

static void prepare_pool(tl_task *task, const tl_step *step, tl_memory *kept) {
    uint8_t *flip = tl_take(kept, (size_t)step->input.channels + TL_SLACK);
    for (int c = 0; flip && step->smallest && c < step->input.channels; c++) flip[c] = step->smallest[c] ? 0xFF : 0;
    task->as.pool = (tl_pool){step->input, step->output, step->window, flip};
    double bytes = (double)tl_pixels(&step->output) * (double)tl_align(tl_pixel_bytes(&step->output));
    task->cost = 0.03 * bytes * step->window.height * step->window.width;
}

static size_t prepare(const tl_step *step, const tl_backend *backend, int max_images, tl_memory *kept,
                      tl_memory *temporary) {
    tl_task *home = tl_take(kept, sizeof(tl_task));
    tl_task task = {.kind = step->kind, .source = step->source, .other = step->other, .result = step->result};
    task.backend = backend;
    size_t scratch = 0;
    switch (step->kind) {
        case TL_CHAIN: scratch = tl_prepare_chain(&task, step, max_images, kept); break;
        case TL_LAYER: scratch = tl_prepare_layer(&task, step, max_images, kept, temporary); break;
        case TL_POOL: prepare_pool(&task, step, kept); break;
        case TL_TRANSPOSE:
            task.as.transposed = step->input;
            task.cost = 0.5 * tl_pixels(&step->input) * step->input.channels;
            break;
    }
    if (home) *home = task;
    return scratch;
}

tl_needs tl_measure(const tl_step *step, const tl_backend *backend, int max_images) {
    tl_memory kept = {NULL, 0}, temporary = {NULL, 0};
    size_t scratch = prepare(step, backend, max_images, &kept, &temporary);
    return (tl_needs){kept.used, temporary.used, tl_align(scratch)};
}

const tl_task *tl_prepare(const tl_step *step, const tl_backend *backend, int max_images, void *kept, void *temporary) {
    tl_memory for_good = {kept, 0}, meanwhile = {temporary, 0};
    prepare(step, backend, max_images, &for_good, &meanwhile);
    return kept;
}

const char *tl_task_name(const tl_task *task) {
    static const char *const kinds[] = {[TL_CHAIN] = "pointwise", [TL_POOL] = "pool", [TL_TRANSPOSE] = "transpose"};
    return task->kind == TL_LAYER ? task->as.layer.kernel->name : kinds[task->kind];
}

double tl_task_cost(const tl_task *task) { return task->cost; }

static void transpose(const tl_map *map, const uint8_t *from, int first_plane, int end_plane, uint8_t *to) {
    size_t pixels = (size_t)tl_pixels(map), channels = (size_t)map->channels, bytes = tl_element_bytes(map->levels);
    if (pixels == 1 || channels == 1) {
        size_t start = (size_t)first_plane * pixels * bytes;
        memcpy(to + start, from + start, (size_t)(end_plane - first_plane) * pixels * bytes);
        return;
    }
    for (size_t plane = (size_t)first_plane; plane < (size_t)end_plane; plane++) {
        size_t first = plane / channels * pixels * channels + plane % channels;
        for (size_t p = 0; p < pixels; p++) {
            size_t source = first + p * channels, target = plane * pixels + p;
            if (bytes == 1) {
                to[target] = from[source];
            } else {
                memcpy(to + target * sizeof(float), from + source * sizeof(float), sizeof(float));
            }
        }
    }
}

bool tl_run_part(const tl_task *task, const tl_pass *pass, int part, int parts, void *scratch) {
    if (task->kind == TL_CHAIN) return tl_run_chain(task, pass, part, parts, scratch);
    const uint8_t *source = tl_tensor(pass, task->source);
    uint8_t *result = tl_tensor(pass, task->result);
    if (task->kind == TL_LAYER) {
        tl_run_layer(task, pass, part, parts, scratch);
    } else if (task->kind == TL_POOL) {
        int pixels = pass->images * tl_pixels(&task->as.pool.output);
        task->backend->pool(&task->as.pool, source, tl_share(pixels, part, parts), tl_share(pixels, part + 1, parts),
                            result);
    } else {
        int planes = pass->images * task->as.transposed.channels;
        transpose(&task->as.transposed, source, tl_share(planes, part, parts), tl_share(planes, part + 1, parts),
                  result);
    }
    return true;
}
