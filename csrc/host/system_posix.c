#include "system.h"

#if !defined(_WIN32) && !defined(__wasm__)
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define HUGE_PAGE (2u << 20)

/* Huge pages spare streamed weights most of their TLB misses. */
void *tl_allocate(size_t bytes, bool streamed) {
    void *memory;
    streamed &= bytes >= HUGE_PAGE;
    if (posix_memalign(&memory, streamed ? HUGE_PAGE : 4096, bytes ? bytes : 1)) return NULL;
#ifdef MADV_HUGEPAGE
    if (streamed) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return memory;
}

void tl_free(void *memory) { free(memory); }

void tl_drop_pages(const void *start, size_t bytes) {
    const size_t before = (uintptr_t)start % (uintptr_t)sysconf(_SC_PAGESIZE);
    madvise((char *)start - before, before + bytes, MADV_DONTNEED);
}

double tl_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int tl_processors(void) { return (int)sysconf(_SC_NPROCESSORS_ONLN); }

bool tl_start_thread(void *(*serve)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t handle;
    const bool started = pthread_create(&handle, NULL, serve, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) pthread_detach(handle);
    return started;
}

void tl_yield(void) { sched_yield(); }

static void (*_Atomic after_fork)(void);

static void watch(void) { pthread_atfork(NULL, NULL, atomic_load(&after_fork)); }

void tl_watch_for_forks(void (*forget)(void)) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!atomic_load(&after_fork)) atomic_store(&after_fork, forget);
    pthread_once(&once, watch);
}

struct tl_alarm {
    pthread_mutex_t lock;
    pthread_cond_t bell;
};

tl_alarm *tl_alarm_create(void) {
    tl_alarm *alarm = malloc(sizeof *alarm);
    if (!alarm) return NULL;
    pthread_mutex_init(&alarm->lock, NULL);
    pthread_cond_init(&alarm->bell, NULL);
    return alarm;
}

void tl_lock(tl_alarm *alarm) { pthread_mutex_lock(&alarm->lock); }
void tl_sleep(tl_alarm *alarm) { pthread_cond_wait(&alarm->bell, &alarm->lock); }
void tl_wake(tl_alarm *alarm) { pthread_cond_signal(&alarm->bell); }
void tl_unlock(tl_alarm *alarm) { pthread_mutex_unlock(&alarm->lock); }
#endif
