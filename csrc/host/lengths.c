#include "lengths.h"

#include <string.h>

#define BODY(kind, name) tl_##name##_step name;

typedef union {
    tl_layer_step layer;
    TL_EACH_RUNNER(BODY)
} any_body;

#define BODY_BYTES(kind, name) [TL_##kind] = sizeof(tl_##name##_step),

static const size_t body_bytes[] = {[TL_LAYER] = sizeof(tl_layer_step), TL_EACH_RUNNER(BODY_BYTES)};

typedef struct {
    const tl_plan *plan;
    int length;
    tl_memory *memory;
} job;

int tl_count_at(const tl_plan *plan, tl_count count, int length) {
    if (count >= TL_FIRST_FORMULA + TL_MAX_FORMULAS) return count;
    const int64_t *terms = plan->formulas + TL_TERMS * (count - TL_FIRST_FORMULA);
    uint64_t value = 0; /* which may wrap on the way */
    for (int power = TL_TERMS - 1; power >= 0; power--) value = value * (uint64_t)length + (uint64_t)terms[power];
    return (int)(int64_t)value;
}

static void *copy(const job *work, const void *from, size_t bytes) {
    return memcpy(tl_take(work->memory, bytes), from, bytes);
}

static void fix_all(const job *work, tl_count *const *counts, size_t many) {
    for (size_t i = 0; i < many; i++) *counts[i] = tl_count_at(work->plan, *counts[i], work->length);
}

/* Fixes the counts at some addresses. */
#define FIX(...) fix_all(work, (tl_count *[]){__VA_ARGS__}, sizeof((tl_count *[]){__VA_ARGS__}) / sizeof(tl_count *))
#define ENDS(step) &(step).source.size, &(step).result.size
#define MAP(map) &(map).channels, &(map).height, &(map).width
#define OPERAND(x) &(x).buffer.size, &(x).start, &(x).input, &(x).row, &(x).head, &(x).token

static void fix_pointwise(const job *work, tl_pointwise_step *step) {
    tl_source *sources = copy(work, step->sources, (size_t)step->sources_count * sizeof *sources);
    tl_result *results = copy(work, step->results, (size_t)step->results_count * sizeof *results);
    for (tl_source *source = sources; source < sources + step->sources_count; source++) {
        tl_axis *axes = copy(work, source->axes, (size_t)source->axes_count * sizeof *axes);
        for (int i = 0; i < source->axes_count; i++) FIX(&axes[i].side, &axes[i].stride);
        FIX(&source->buffer.size, &source->start);
        source->axes = axes;
    }
    for (int i = 0; i < step->results_count; i++) FIX(&results[i].buffer.size);
    step->sources = sources;
    step->results = results;
}

static size_t pointwise_bytes(const tl_pointwise_step *step) {
    size_t bytes = tl_align(sizeof *step) + tl_align((size_t)step->results_count * sizeof(tl_result));
    for (int i = 0; i < step->sources_count; i++)
        bytes += tl_align(sizeof(tl_source)) + tl_align((size_t)step->sources[i].axes_count * sizeof(tl_axis));
    return bytes;
}

/* A layer whose sides vary pools no sums. */
static void fix_layer(const job *work, tl_layer_step *step) {
    FIX(ENDS(*step), MAP(step->input), MAP(step->output), &step->maps);
    if (!step->epilogue) return;
    tl_pointwise_step *epilogue = copy(work, step->epilogue, sizeof *epilogue);
    fix_pointwise(work, epilogue);
    step->epilogue = epilogue;
}

static void fix_copy(const job *work, tl_copy_step *step) {
    tl_copy_axis *axes = copy(work, step->axes, (size_t)step->axes_count * sizeof *axes);
    for (int i = 0; i < step->axes_count; i++) FIX(&axes[i].side, &axes[i].from, &axes[i].to);
    FIX(ENDS(*step), &step->source_start, &step->result_start);
    step->axes = axes;
}

static void fix_matmul(const job *work, tl_matmul_step *step) {
    FIX(OPERAND(step->a), OPERAND(step->b), &step->result.size);
    FIX(&step->rows, &step->matrices, &step->height, &step->depth, &step->width);
}

static void fix_attention(const job *work, tl_attention_step *step) {
    FIX(OPERAND(step->q), OPERAND(step->k), OPERAND(step->v), OPERAND(step->mask), &step->result.size);
    FIX(&step->rows, &step->queries, &step->keys);
}

static void fix_body(const job *work, tl_step_kind kind, any_body *body) {
    switch (kind) {
        case TL_LAYER: fix_layer(work, &body->layer); break;
        case TL_POINTWISE: fix_pointwise(work, &body->pointwise); break;
        case TL_POOL: FIX(ENDS(body->pool), MAP(body->pool.input), MAP(body->pool.output)); break;
        case TL_AVERAGE: FIX(ENDS(body->average), MAP(body->average.input), MAP(body->average.output)); break;
        case TL_REDUCE: FIX(ENDS(body->reduce), &body->reduce.length, &body->reduce.inner); break;
        case TL_COPY: fix_copy(work, &body->copy); break;
        case TL_EMBEDDING: FIX(ENDS(body->embedding)); break;
        case TL_TABLE: FIX(ENDS(body->table), &body->table.tokens); break;
        case TL_STANDARDIZE: FIX(ENDS(body->standardize)); break;
        case TL_TOKENS: FIX(ENDS(body->tokens), &body->tokens.peaks.size, &body->tokens.width); break;
        case TL_MATMUL: fix_matmul(work, &body->matmul); break;
        case TL_ATTENTION: fix_attention(work, &body->attention); break;
        case TL_KINDS: break;
    }
}

size_t tl_step_bytes(const tl_step *step) {
    const size_t own = tl_align(sizeof *step) + tl_align(sizeof(any_body));
    if (step->kind == TL_POINTWISE) return own + pointwise_bytes(step->body);
    if (step->kind == TL_COPY)
        return own + tl_align((size_t)((const tl_copy_step *)step->body)->axes_count * sizeof(tl_copy_axis));
    const tl_pointwise_step *epilogue = step->kind == TL_LAYER ? ((const tl_layer_step *)step->body)->epilogue : NULL;
    return own + (epilogue ? pointwise_bytes(epilogue) : 0);
}

const tl_step *tl_step_at(const tl_plan *plan, const tl_step *step, int length, tl_memory *memory) {
    const job *work = &(job){plan, length, memory};
    tl_step *fixed = copy(work, step, sizeof *step);
    any_body *body = memcpy(tl_take(memory, sizeof *body), step->body, body_bytes[step->kind]);
    fix_body(work, (tl_step_kind)step->kind, body);
    FIX(&fixed->units);
    fixed->body = body;
    fixed->cost *= (float)length / (float)plan->longest;
    return fixed;
}
