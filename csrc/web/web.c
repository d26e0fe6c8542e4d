/* The host in WebAssembly, where there is one thread and no system, and what model.mjs calls. */
#include <stdlib.h>

#include "session.h"
#include "system.h"
#include "threads.h"

void *tl_allocate(size_t bytes, bool streamed) {
    void *memory;
    (void)streamed;
    return posix_memalign(&memory, TL_SLACK, bytes ? bytes : 1) ? NULL : memory;
}

void tl_free(void *memory) { free(memory); }
void tl_drop_pages(const void *start, size_t bytes) { (void)start, (void)bytes; }
double tl_seconds(void) { return 0; }

int tl_threads_acquire(int wanted) {
    (void)wanted;
    return 1;
}

void tl_threads_release(int acquired) { (void)acquired; }

void tl_threads_run(int threads, int pieces, tl_job *job, void *context) {
    (void)threads;
    for (int piece = 0; piece < pieces; piece++) job(context, piece, 0);
}

#define EXPORT(name) __attribute__((export_name(name)))

EXPORT("allocate") void *allocate(size_t bytes) { return tl_allocate(bytes, false); }
EXPORT("release") void release(void *memory) { tl_free(memory); }
EXPORT("open") tl_session *open_session(const tl_plan *plan) { return tl_session_open_2(plan, 1); }

EXPORT("run") int run(tl_session *session, const tl_port *ports, size_t count, int length) {
    return tl_session_run(session, ports, count, length);
}
