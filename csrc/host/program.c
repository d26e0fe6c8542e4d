/* A batch goes through the steps in passes of a few inputs. Threads take whole passes if there are enough of them, and
 * otherwise share each step. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "backend.h"
#include "float_mode.h"
#include "host.h"
#include "lengths.h"
#include "system.h"
#include "threads.h"

/* A longer pass lets dense layers reuse their weights. A shorter one keeps the maps in cache. */
#define MAX_PASS_INPUTS 32
#define MAX_PASS_BYTES (4u << 20)
#define LEAST_INPUTS_A_RUNNER 8 /* for which threads take whole passes */

/* Nanoseconds of work that pay for waking one more thread, for sharing a step with it, and for one more piece a thread.
 * Several pieces a thread let a faster core make up for a slower one. */
#define CALL_SHARE 60000.0
#define STEP_SHARE 3000.0
#define PIECE_SHARE 15000.0
#define MAX_PIECES_A_THREAD 4

#define PACKING_SHARE (16u << 20) /* bytes that pay for one more thread */

struct tl_program {
    const tl_plan *plan;
    void *memory, *steps;
    size_t scratch_bytes;
    double cost;
    int pass_inputs, count;
    const tl_task *tasks[];
};

struct tl_workspace {
    uint8_t *scratch[TL_MAX_THREADS], *arena[TL_MAX_THREADS];
    const tl_task **tasks; /* for the last call's length, and after them all that they point to */
    int length;
};

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static size_t divide_up(size_t n, size_t unit) { return (n + unit - 1) / unit; }

static int repeats_of(const tl_step *step) {
    return step->kind == TL_LAYER ? ((const tl_layer_step *)step->body)->repeats : 0;
}

/* The bytes of all the steps at one length. */
static size_t steps_bytes(const tl_plan *plan) {
    size_t bytes = 0;
    for (int i = 0; plan->longest && i < plan->steps_count; i++) bytes += tl_step_bytes(&plan->steps[i]);
    return bytes;
}

static size_t kept_bytes(const tl_step *step, tl_needs needs) {
    return repeats_of(step) ? tl_task_bytes() : needs.kept;
}

static int affordable(double count, int most) { return count >= most ? most : tl_max(1, (int)count); }

static void drop_stored_weights(const tl_step *step) {
    const tl_layer_step *layer = step->body;
    if (step->kind != TL_LAYER || !layer->mapped || !layer->digits) return;
    const size_t depth = (size_t)(layer->input.channels / layer->groups) * (size_t)tl_taps(&layer->window);
    tl_drop_pages(layer->weights, depth * (size_t)layer->output.channels / (size_t)layer->digits);
}

typedef struct {
    tl_program *program;
    const tl_step *const *steps;
    const tl_backend *backend;
    const size_t *starts; /* of each task's memory, and then the end of the last */
    uint8_t *temporary;
    size_t temporary_bytes; /* for each thread */
    atomic_int next;
} packing_job;

static void pack_steps(void *context, int piece, int thread) {
    packing_job *job = context;
    tl_program *program = job->program;
    for (int i; (i = atomic_fetch_add(&job->next, 1)) < program->count;) {
        if (repeats_of(job->steps[i])) continue;
        void *kept = memset((uint8_t *)program->memory + job->starts[i], 0, job->starts[i + 1] - job->starts[i]);
        program->tasks[i] = tl_prepare(job->steps[i], job->backend, program->pass_inputs, kept,
                                       job->temporary + (size_t)thread * job->temporary_bytes);
        drop_stored_weights(job->steps[i]);
    }
    (void)piece;
}

/* `steps` are the plan's at its longest, and `starts` has room for one more than those. */
static bool prepare_tasks(tl_program *program, const tl_step *const *steps, const tl_backend *backend, int threads,
                          size_t *starts) {
    packing_job job = {.program = program, .steps = steps, .backend = backend, .starts = starts};
    starts[0] = 0;
    for (int i = 0; i < program->count; i++) {
        const tl_needs needs = tl_measure(steps[i], backend, program->pass_inputs);
        starts[i + 1] = starts[i] + kept_bytes(steps[i], needs);
        job.temporary_bytes = tl_larger(job.temporary_bytes, needs.temporary);
        program->scratch_bytes = tl_larger(program->scratch_bytes, needs.scratch);
    }
    const size_t kept = starts[program->count];
    threads = affordable((double)kept / PACKING_SHARE, tl_max(1, tl_min(threads, TL_MAX_THREADS)));
    program->memory = tl_allocate(kept, true);
    job.temporary = program->memory ? tl_allocate(job.temporary_bytes * (size_t)threads, false) : NULL;
    if (!job.temporary) return false;
    const uint32_t mode = tl_swap_float_mode(TL_DEFAULT_FLOAT_MODE);
    threads = tl_threads_acquire(threads);
    tl_threads_run(threads, threads, pack_steps, &job);
    tl_threads_release(threads);
    for (int i = 0; i < program->count; i++) {
        const int repeats = repeats_of(steps[i]);
        if (repeats)
            program->tasks[i] =
                tl_prepare_like(program->tasks[i - repeats], steps[i], (uint8_t *)program->memory + starts[i]);
        program->cost += tl_task_cost(program->tasks[i]);
    }
    tl_swap_float_mode(mode);
    tl_free(job.temporary);
    return true;
}

tl_program *tl_program_create(const tl_plan *plan, const tl_backend *backend, int threads) {
    const size_t count = (size_t)plan->steps_count, pointers = tl_align(count * sizeof(tl_step *));
    tl_program *program = calloc(1, sizeof *program + count * sizeof(tl_task *));
    if (!program) return NULL;
    program->plan = plan;
    program->count = plan->steps_count;
    size_t bytes = tl_larger((size_t)plan->arena_bytes, (size_t)plan->output_bytes);
    size_t inputs = smaller(MAX_PASS_INPUTS, tl_larger(1, MAX_PASS_BYTES / bytes));
    program->pass_inputs = (int)(inputs > 1 ? inputs & ~(size_t)1 : 1); /* kernels take rows in pairs */
    const tl_step **steps = program->steps = tl_allocate(pointers + steps_bytes(plan), false);
    tl_memory memory = {program->steps, pointers};
    for (size_t i = 0; steps && i < count; i++)
        steps[i] = plan->longest ? tl_step_at(plan, &plan->steps[i], plan->longest, &memory) : &plan->steps[i];
    size_t *starts = malloc((count + 1) * sizeof *starts);
    const bool is_ready = steps && starts && prepare_tasks(program, steps, backend, threads, starts);
    free(starts);
    if (is_ready) return program;
    tl_program_destroy(program);
    return NULL;
}

void tl_program_destroy(tl_program *program) {
    if (!program) return;
    tl_free(program->memory);
    tl_free(program->steps);
    free(program);
}

double tl_program_cost(const tl_program *program, int length) {
    return program->plan->longest ? program->cost * length / program->plan->longest : program->cost;
}

tl_facts tl_program_facts(const tl_program *program, int step) { return tl_task_facts(program->tasks[step]); }

tl_workspace *tl_workspace_create(void) { return calloc(1, sizeof(tl_workspace)); }

void tl_workspace_destroy(tl_workspace *workspace) {
    for (int thread = 0; workspace && thread < TL_MAX_THREADS; thread++) {
        tl_free(workspace->scratch[thread]);
        tl_free(workspace->arena[thread]);
    }
    if (workspace) tl_free(workspace->tasks);
    free(workspace);
}

static bool reserve(uint8_t **memory, int count, size_t bytes) {
    for (int i = 0; i < count; i++) {
        if (!memory[i] && !(memory[i] = tl_allocate(bytes, false))) return false;
    }
    return true;
}

/* Returns the tasks for a length, or NULL if memory runs out. */
static const tl_task *const *tasks_at(const tl_program *program, tl_workspace *workspace, int length) {
    const tl_plan *plan = program->plan;
    const size_t count = (size_t)program->count, pointers = tl_align(count * sizeof(tl_task *));
    if (!plan->longest) return program->tasks;
    if (!workspace->tasks)
        workspace->tasks = tl_allocate(pointers + count * tl_task_bytes() + steps_bytes(plan), false);
    if (!workspace->tasks || workspace->length == length) return workspace->tasks;
    tl_memory memory = {(uint8_t *)workspace->tasks, pointers};
    for (size_t i = 0; i < count; i++) {
        const tl_step *step = tl_step_at(plan, &plan->steps[i], length, &memory);
        workspace->tasks[i] = tl_prepare_like(program->tasks[i], step, tl_take(&memory, tl_task_bytes()));
    }
    workspace->length = length;
    return workspace->tasks;
}

typedef struct {
    const tl_program *program;
    const tl_task *const *tasks;
    const tl_workspace *workspace;
    const tl_call *call;
    int runners, sharers; /* threads that take passes, and that share each step of one: one of the two is 1 */
    atomic_size_t next_input;
    atomic_int status;
} batch_job;

typedef struct {
    batch_job *batch;
    const tl_task *task;
    tl_pass pass;
    int parts, owner; /* the thread that runs the pass */
} step_job;

static int pieces_a_thread(const step_job *job, double cost, int threads) {
    int most = affordable(tl_task_parts(job->task, job->pass.inputs) / threads, MAX_PIECES_A_THREAD);
    return affordable(cost / threads / PIECE_SHARE, most);
}

static void run_part(void *context, int part, int thread) {
    const step_job *job = context;
    void *scratch = job->batch->workspace->scratch[job->owner + thread];
    tl_status status = tl_run_part(job->task, &job->pass, part, job->parts, scratch);
    if (status != TL_OK) atomic_store(&job->batch->status, (int)status);
}

static void run_pass(batch_job *batch, size_t first, size_t inputs, int thread) {
    const tl_program *program = batch->program;
    const tl_call *call = batch->call;
    step_job job = {.batch = batch, .owner = thread};
    job.pass = (tl_pass){.ports = call->ports,
                         .arena = batch->workspace->arena[thread],
                         .first = first,
                         .inputs = (int)inputs,
                         .takes_any = program->plan->takes_any,
                         .pages = call->pages,
                         .past = call->past};
    for (int i = 0; i < program->count && atomic_load(&batch->status) == TL_OK; i++) {
        double start = call->seconds ? tl_seconds() : 0;
        job.task = batch->tasks[i];
        double cost = tl_task_cost(job.task) * job.pass.inputs;
        int threads = affordable(cost / STEP_SHARE, batch->sharers);
        job.parts = threads == 1 ? 1 : threads * pieces_a_thread(&job, cost, threads);
        tl_threads_run(threads, job.parts, run_part, &job);
        if (call->seconds) call->seconds[i] += tl_seconds() - start;
    }
}

/* With several runners, passes grow shorter towards the end of the batch, so that all finish together. Each takes two
 * thirds of its share of what is left, which allows for a core at half the speed of another. */
static size_t pass_length(const batch_job *batch, size_t left) {
    size_t longest = (size_t)batch->program->pass_inputs, runners = (size_t)batch->runners;
    size_t fair = runners > 1 ? divide_up(2 * left, 3 * runners) : divide_up(left, divide_up(left, longest));
    return smaller(smaller(longest, left), fair > 1 ? fair + fair % 2 : 1);
}

static void run_passes(void *context, int piece, int thread) {
    batch_job *batch = context;
    size_t first = atomic_load(&batch->next_input);
    while (first < batch->call->count && atomic_load(&batch->status) == TL_OK) {
        size_t inputs = pass_length(batch, batch->call->count - first);
        if (!atomic_compare_exchange_weak(&batch->next_input, &first, first + inputs)) continue;
        run_pass(batch, first, inputs, thread);
        first = atomic_load(&batch->next_input);
    }
    (void)piece;
}

tl_status tl_program_run(const tl_program *program, tl_workspace *workspace, const tl_call *call) {
    const tl_plan *plan = program->plan;
    if (plan->longest && (call->length < plan->shortest || call->length > plan->longest)) return TL_OUT_OF_RANGE;
    const tl_task *const *tasks = tasks_at(program, workspace, call->length);
    if (!tasks) return TL_OUT_OF_MEMORY;
    double cost = tl_program_cost(program, call->length) * (double)call->count;
    int threads = tl_threads_acquire(affordable(cost / CALL_SHARE, tl_min(call->threads, TL_MAX_THREADS)));
    const bool shares_batch = !call->seconds && call->count >= LEAST_INPUTS_A_RUNNER * (size_t)threads;
    int runners = shares_batch ? threads : 1;
    batch_job batch = {program, tasks, workspace, call, runners, threads / runners, 0, TL_OK};

    tl_status status = TL_OUT_OF_MEMORY;
    if (reserve(workspace->scratch, threads, program->scratch_bytes) &&
        reserve(workspace->arena, runners, (size_t)plan->arena_bytes * (size_t)program->pass_inputs)) {
        const uint32_t mode = tl_swap_float_mode(TL_DEFAULT_FLOAT_MODE);
        tl_threads_run(runners, runners, run_passes, &batch);
        tl_swap_float_mode(mode);
        status = (tl_status)atomic_load(&batch.status);
    }
    tl_threads_release(threads);
    return status;
}
