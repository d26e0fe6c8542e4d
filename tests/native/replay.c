/* Runs recorded cases without Python, so that the core can be checked under sanitisers and on emulated processors.
 * test_replay.py writes the cases: 64-bit integers, and arrays each preceded by its size.
 *
 * Usage: replay CASES [BACKEND...]. It runs the named backends, or else all, and prints the ones that are available. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend.h"
#include "floats.h"
#include "host.h"
#include "lengths.h"

#ifdef _WIN32
#include <malloc.h>
#define posix_memalign(memory, alignment, bytes) !(*(memory) = _aligned_malloc((bytes) + !(bytes), alignment))
#define free _aligned_free
#endif

#define MAX_PORTS 16
#define MAX_OWNED 4096

static FILE *cases;
static void *owned[MAX_OWNED];
static int owned_count;

/* Exactly `bytes`, so that a sanitiser sees the first byte too many, and filled so that nothing counts on zeros. */
static void *own(size_t bytes, int fill) {
    void *memory;
    if (owned_count == MAX_OWNED || posix_memalign(&memory, TL_SLACK, bytes)) abort();
    return owned[owned_count++] = bytes ? memset(memory, fill, bytes) : memory;
}

static void free_down_to(int count) {
    while (owned_count > count) free(owned[--owned_count]);
}

static int number(void) {
    int64_t value;
    if (fread(&value, sizeof value, 1, cases) != 1) abort();
    return (int)value;
}

static void *array(size_t *bytes) {
    void *data = own(*bytes = (size_t)number(), 0);
    if (fread(data, *bytes, 1, cases) != 1) abort();
    return data;
}

/* The pieces of a plan's memory, of which it is the first, and then the pointers from one to another. */
static const tl_plan *read_plan(void) {
    void **pieces = owned + owned_count;
    for (int count = number(); count > 0; count--) array(&(size_t){0});
    for (int count = number(); count > 0; count--) {
        char *from = pieces[number()];
        from += number();
        memcpy(from, &pieces[number()], sizeof(void *));
    }
    return pieces[0];
}

static const tl_step *at_length(const tl_plan *plan, int index, int length) {
    const tl_step *step = &plan->steps[index];
    return length ? tl_step_at(plan, step, length, &(tl_memory){own(tl_step_bytes(step), 0xA5), 0}) : step;
}

/* Straight on the core, each step with memory of its own and in three parts. */
static void run_on_core(const tl_plan *plan, const tl_backend *backend, const tl_call *call) {
    const int inputs = (int)call->count;
    tl_pass pass = {
        .ports = call->ports, .arena = own((size_t)plan->arena_bytes * call->count, 0xA5), .inputs = inputs};
    for (int i = 0, before = owned_count; i < plan->steps_count; i++, free_down_to(before)) {
        const tl_step *step = at_length(plan, i, plan->longest);
        tl_needs needs = tl_measure(step, backend, inputs);
        const tl_task *task = tl_prepare(step, backend, inputs, own(needs.kept, 0), own(needs.temporary, 0xA5));
        task = tl_prepare_like(task, at_length(plan, i, call->length), own(tl_task_bytes(), 0xA5));
        for (int part = 2; part >= 0; part--) {
            if (tl_run_part(task, &pass, part, 3, own(needs.scratch, 0xA5)) != TL_OK) abort();
        }
    }
}

static void run_on_host(const tl_plan *plan, const tl_backend *backend, const tl_call *call) {
    tl_program *program = tl_program_create(plan, backend, call->threads);
    tl_workspace *workspace = tl_workspace_create();
    if (!program || !workspace || tl_program_run(program, workspace, call) != TL_OK) abort();
    tl_workspace_destroy(workspace);
    tl_program_destroy(program);
}

/* A decoder's tokens in blocks of several sizes. Every port has a row of its `bytes` for each token. */
static void run_in_blocks(const tl_plan *plan, const tl_backend *backend, tl_call call, int count, const size_t *bytes,
                          size_t page_bytes) {
    static const int sizes[] = {1, 6, 1, 70, 2};
    const tl_port *whole = call.ports;
    const int total = call.length;
    tl_port ports[MAX_PORTS];
    uint8_t **pages = own(sizeof *pages * (size_t)tl_divide_up(total, TL_PAGE_TOKENS), 0);
    for (int i = 0; i * TL_PAGE_TOKENS < total; i++) pages[i] = own(page_bytes, 0xA5);
    call.ports = ports;
    call.pages = pages;
    for (int turn = 0; call.past < total; turn++, call.past += call.length) {
        call.length = tl_min(sizes[turn % 5], total - call.past);
        for (int i = 0; i < count; i++)
            ports[i] = (tl_port){(char *)whole[i].data + bytes[i] / (size_t)total * (size_t)call.past, whole[i].type};
        run_on_host(plan, backend, &call);
    }
}

/* All bits count, but those of a NaN. */
static bool differs(const tl_port *port, const void *expected, size_t bytes) {
    if (port->type != TL_FLOAT32) return memcmp(port->data, expected, bytes) != 0;
    for (const float *x = port->data, *y = expected, *end = y + bytes / sizeof *y; y < end; x++, y++) {
        if (tl_bits(*x) != tl_bits(*y) && tl_min(tl_magnitude(*x), tl_magnitude(*y)) <= TL_INFINITE) return true;
    }
    return false;
}

static bool is_chosen(const tl_backend *backend, char **names) {
    for (char **name = names; *name; name++) {
        if (strcmp(*name, backend->name) == 0) return true;
    }
    return !*names;
}

int main(int count, char **arguments) {
    if (count < 2 || !(cases = fopen(arguments[1], "rb"))) return 2;
    int failures = 0, total = number();
    for (int index = 0; index < total; index++, free_down_to(0)) {
        const tl_plan *plan = read_plan();
        tl_port ports[MAX_PORTS];
        tl_call call = {.ports = ports, .count = (size_t)number(), .threads = 3};
        call.length = number();
        const size_t page_bytes = (size_t)number();
        const int inputs = number(), end = inputs + number();
        const void *given[MAX_PORTS];
        size_t bytes[MAX_PORTS];
        if (end > MAX_PORTS) abort();
        for (int i = 0; i < end; i++) {
            ports[i].type = number();
            given[i] = ports[i].data = array(&bytes[i]);
        }

        const tl_backend *backend;
        for (int run = 0; (backend = tl_available_backend(run / 2)); run++) {
            if (!is_chosen(backend, arguments + 2) || (page_bytes && run % 2 == 0)) continue;
            for (int i = inputs; i < end; i++) ports[i].data = own(bytes[i], 0xA5);
            if (page_bytes) {
                run_in_blocks(plan, backend, call, end, bytes, page_bytes);
            } else {
                (run % 2 ? run_on_host : run_on_core)(plan, backend, &call);
            }
            for (int i = inputs; i < end; i++) {
                if (!differs(&ports[i], given[i], bytes[i])) continue;
                fprintf(stderr, "case %d differs on %s (%s)\n", index, backend->name, run % 2 ? "host" : "core");
                failures++;
            }
        }
    }
    fclose(cases);
    printf("%d", total);
    for (int i = 0; tl_available_backend(i); i++) printf(" %s", tl_available_backend(i)->name);
    return failures != 0;
}
