/* The core on an operating system: choosing a backend, owning memory, and sharing work among threads. */
#ifndef TL_HOST_H
#define TL_HOST_H

#include "tritlab.h"

#define TL_MAX_THREADS 256

/* The backends that this processor can run, slowest first, and then NULL. */
const tl_backend *tl_available_backend(int index);

/* A program made ready for one backend. It never changes, so any number of threads may run it at once. */
typedef struct tl_program tl_program;

/* The working memory of one call at a time. It grows with the threads, not with the batch, and is kept for the next. */
typedef struct tl_workspace tl_workspace;

typedef struct {
    const tl_port *ports;  /* the inputs and then the outputs, each row-major with the batch first */
    size_t count;          /* the batch's length */
    int threads;           /* at most; small jobs use fewer */
    double *seconds;       /* NULL, or for each step a total to add its time to */
    int length;            /* of the sequences, if the plan has any */
    uint8_t *const *pages; /* of a decoder's cache, with room for the `past` tokens and for these. The batch is one */
    int past;
} tl_call;

/* Both return NULL if memory runs out. The plan, and all that it points to, must outlive the program. Up to `threads`
 * pack a large one's weights. */
tl_program *tl_program_create(const tl_plan *plan, const tl_backend *backend, int threads);
tl_workspace *tl_workspace_create(void);

void tl_program_destroy(tl_program *program);
void tl_workspace_destroy(tl_workspace *workspace);

/* Roughly, the nanoseconds that one input of this length takes on one thread. */
double tl_program_cost(const tl_program *program, int length);

tl_facts tl_program_facts(const tl_program *program, int step);

/* A workspace belongs to the one program that it is first used with. A length that the plan does not have is out
 * of range. */
tl_status tl_program_run(const tl_program *program, tl_workspace *workspace, const tl_call *call);

#endif
