/* The process's one pool of worker threads. It starts on first use, and again after a fork. */
#ifndef TL_THREADS_H
#define TL_THREADS_H

/* Does piece `piece` of a job on thread `thread`. The caller's own thread is 0. */
typedef void tl_job(void *context, int piece, int thread);

/* Returns how many threads the caller now has, itself included: 1 while another caller has the pool. */
int tl_threads_acquire(int wanted);
void tl_threads_release(int acquired);

/* Runs all pieces, at most 65,535, on up to `threads` of the acquired threads, and returns when they are done. */
void tl_threads_run(int threads, int pieces, tl_job *job, void *context);

#endif
