/* Preparing and running a step of any kind. Only a layer needs preparing: the others run from their constant data. */
#include "layer.h"

#define FETCHING_ROWS 8.0 /* that take as long as a layer's weights take to come from memory */

struct tl_task {
    const tl_step *step;
    const tl_backend *backend;
    double cost;
    tl_layer layer;
};

static size_t prepare(const tl_step *step, const tl_backend *backend, int max_inputs, tl_memory *kept,
                      tl_memory *temporary) {
    tl_task *home = tl_take(kept, sizeof(tl_task));
    tl_task task = {.step = step, .backend = backend, .cost = step->cost};
    size_t scratch = (size_t)step->scratch;
    if (step->kind == TL_LAYER) {
        const tl_layer_step *body = step->body;
        task.layer = tl_shape_layer(body, backend, max_inputs);
        task.cost += tl_layer_cost(&task.layer) * body->maps;
        tl_pack_layer(&task.layer, body, kept, temporary);
        scratch += tl_layer_scratch(&task.layer, body);
    }
    if (home) *home = task;
    return scratch;
}

tl_needs tl_measure(const tl_step *step, const tl_backend *backend, int max_inputs) {
    tl_memory kept = {NULL, 0}, temporary = {NULL, 0};
    size_t scratch = prepare(step, backend, max_inputs, &kept, &temporary);
    return (tl_needs){kept.used, temporary.used, tl_align(scratch)};
}

const tl_task *tl_prepare(const tl_step *step, const tl_backend *backend, int max_inputs, void *kept, void *temporary) {
    tl_memory for_good = {kept, 0}, meanwhile = {temporary, 0};
    prepare(step, backend, max_inputs, &for_good, &meanwhile);
    return kept;
}

size_t tl_task_bytes(void) { return tl_align(sizeof(tl_task)); }

const tl_task *tl_prepare_like(const tl_task *other, const tl_step *step, void *kept) {
    tl_task *task = kept;
    *task = *other;
    task->step = step;
    task->cost = step->cost;
    if (step->kind == TL_LAYER) {
        const tl_layer_step *body = step->body;
        if (body->varies) {
            task->layer.input = body->input;
            task->layer.output = body->output;
        }
        const double fetching = body->decodes ? FETCHING_ROWS / tl_pixels(&body->output) : 0;
        task->cost += tl_layer_cost(&task->layer) * (body->maps + fetching);
    }
    return task;
}

tl_facts tl_task_facts(const tl_task *task) {
    if (task->step->kind != TL_LAYER) return (tl_facts){.kernel = ""};
    const tl_layer *layer = &task->layer;
    const int maps = ((const tl_layer_step *)task->step->body)->maps;
    const tl_sharing *sharing = &layer->sharing;
    const int steps = tl_lane_steps(layer, sharing);
    const double spots =
        steps ? tl_spots(layer, sharing, sharing->height) / (double)(sharing->height * sharing->width) : 0;
    return (tl_facts){
        .kernel = layer->kernel->name,
        .rows = tl_pixels(&layer->output) * maps,
        .slots = steps * layer->kernel->mr * maps,
        .tabled = (int)(spots * steps * layer->kernel->mr * maps / tl_max(1, sharing->taps_y * sharing->taps_x)),
        .groups = layer->groups,
        .outputs = layer->outputs,
        .depth = layer->depth,
        .tile_rows = layer->tile_rows,
        .banded = layer->banded,
        .lanes = layer->kernel->lanes,
        .weight_bits = (int)((8 * layer->channel_bytes + (size_t)layer->depth / 2) / (size_t)layer->depth),
        .encodes = layer->banded && layer->kernel->encodes,
    };
}

double tl_task_cost(const tl_task *task) { return task->cost; }

int tl_task_parts(const tl_task *task, int inputs) {
    const tl_step *step = task->step;
    return step->kind == TL_LAYER ? tl_layer_parts(&task->layer, step->body, inputs) : inputs * step->units;
}

tl_status tl_run_part(const tl_task *task, const tl_pass *pass, int part, int parts, void *scratch) {
    const tl_step *step = task->step;
    if (step->kind == TL_LAYER)
        return tl_run_layer(&task->layer, step->body, task->backend, pass, part, parts, scratch);
    int units = pass->inputs * step->units;
    int first = tl_share(units, part, parts), end = tl_share(units, part + 1, parts);
    return first < end ? task->backend->runners[step->kind](step->body, pass, first, end, scratch) : TL_OK;
}
