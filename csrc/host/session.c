#include "session.h"

#include <stdlib.h>

#include "backend.h"
#include "host.h"

struct tl_session {
    tl_program *program;
    tl_workspace *workspace;
    int threads;
};

static const tl_backend *fastest(void) {
    int index = 0;
    while (tl_available_backend(index + 1)) index++;
    return tl_available_backend(index);
}

tl_session *tl_session_open_2(const tl_plan *plan, int threads) {
    tl_session *session = malloc(sizeof *session);
    if (!session) return NULL;
    session->program = tl_program_create(plan, fastest(), threads);
    session->workspace = tl_workspace_create();
    session->threads = tl_max(1, threads);
    if (session->program && session->workspace) return session;
    tl_session_close(session);
    return NULL;
}

int tl_session_run(tl_session *session, const tl_port *ports, size_t count, int length) {
    tl_call call = {ports, count, session->threads, NULL, length, NULL, 0};
    return (int)tl_program_run(session->program, session->workspace, &call);
}

const char *tl_session_backend(void) { return fastest()->name; }

void tl_session_close(tl_session *session) {
    if (!session) return;
    tl_workspace_destroy(session->workspace);
    tl_program_destroy(session->program);
    free(session);
}
