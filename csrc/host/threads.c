/* Steps last microseconds, so workers spin between jobs, and sleep only once a call has long been over.
 *
 * One word, the ticket, holds a job's threads and the range of its pieces that are left. Whoever shortens the range
 * owns the piece cut off. The job cannot end before that piece does, so its description is safe to read from then on.
 * The caller waits for pieces, not for workers: one that is asleep or descheduled delays nobody.
 *
 * Threads take pieces from opposite ends, so that step after step each works on the part of the map in its cache. */
#include "threads.h"

#include <stdatomic.h>

#include "float_mode.h"
#include "host.h"
#include "system.h"

#define SPIN_SECONDS 300e-6
#define SPINS_BEFORE_YIELD 2000

/* The fields of a ticket. Its first piece is in the lowest 16 bits. */
#define END_SHIFT 16
#define THREADS_SHIFT 32

typedef struct {
    atomic_bool asleep;
    tl_alarm *alarm;
} worker;

static struct {
    _Alignas(128) _Atomic uint64_t ticket;
    tl_job *job;
    void *context;
    _Alignas(128) atomic_int done;
    _Alignas(128) atomic_bool taken;
    int started; /* workers, which are threads 1 and up */
    worker workers[TL_MAX_THREADS];
} pool;

static void relax(int spins) {
    if (spins > SPINS_BEFORE_YIELD) tl_yield(); /* the thread that is waited for may need this core */
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int threads_of(uint64_t ticket) { return (int)(ticket >> THREADS_SHIFT); }
static int end_of(uint64_t ticket) { return (uint16_t)(ticket >> END_SHIFT); }
static int first_of(uint64_t ticket) { return (uint16_t)ticket; }

static bool offers_work(uint64_t ticket, int thread) {
    return thread < threads_of(ticket) && first_of(ticket) < end_of(ticket);
}

/* Returns whether there was any piece to do. */
static bool work(int thread) {
    const bool takes_last = thread % 2;
    bool worked = false;
    for (uint64_t ticket = atomic_load(&pool.ticket); offers_work(ticket, thread);) {
        const uint64_t shortened = takes_last ? ticket - ((uint64_t)1 << END_SHIFT) : ticket + 1;
        if (!atomic_compare_exchange_weak(&pool.ticket, &ticket, shortened)) continue;
        pool.job(pool.context, takes_last ? end_of(ticket) - 1 : first_of(ticket), thread);
        atomic_fetch_add(&pool.done, 1);
        ticket = atomic_load(&pool.ticket);
        worked = true;
    }
    return worked;
}

static void *serve(void *argument) {
    worker *self = argument;
    int thread = (int)(self - pool.workers);
    tl_swap_float_mode(TL_DEFAULT_FLOAT_MODE); /* a new thread has its creator's */
    for (;;) {
        double idle_since = tl_seconds();
        for (int spins = 1; spins % 64 || tl_seconds() - idle_since < SPIN_SECONDS; spins++) {
            if (work(thread)) {
                idle_since = tl_seconds();
                spins = 0;
            }
            relax(spins);
        }
        /* Either this sees the new ticket, or the caller sees `asleep` and signals. A worker that wakes too late for
         * its job still spins again, so that it is in time for the call's next step. */
        tl_lock(self->alarm);
        atomic_store(&self->asleep, true);
        if (!offers_work(atomic_load(&pool.ticket), thread)) tl_sleep(self->alarm);
        atomic_store(&self->asleep, false);
        tl_unlock(self->alarm);
    }
    return NULL;
}

/* Only the forking thread lives on in a child, and it is not inside a call. A worker may have held its alarm's lock, so
 * new workers get new alarms. */
static void forget_workers(void) {
    for (int thread = 0; thread < TL_MAX_THREADS; thread++) pool.workers[thread].alarm = NULL;
    pool.started = 0;
    atomic_store(&pool.ticket, 0);
    atomic_store(&pool.taken, false);
}

static bool start_worker(worker *fresh) {
    atomic_store(&fresh->asleep, false);
    if (!fresh->alarm) fresh->alarm = tl_alarm_create();
    return fresh->alarm && tl_start_thread(serve, fresh);
}

int tl_threads_acquire(int wanted) {
    if (wanted <= 1) return 1;
    tl_watch_for_forks(forget_workers);
    if (atomic_exchange(&pool.taken, true)) return 1;
    while (pool.started + 1 < wanted && start_worker(&pool.workers[pool.started + 1])) pool.started++;
    int acquired = pool.started + 1 < wanted ? pool.started + 1 : wanted;
    if (acquired == 1) atomic_store(&pool.taken, false);
    return acquired;
}

void tl_threads_release(int acquired) {
    if (acquired > 1) atomic_store(&pool.taken, false);
}

void tl_threads_run(int threads, int pieces, tl_job *job, void *context) {
    if (threads == 1 || pieces == 1) {
        for (int piece = 0; piece < pieces; piece++) job(context, piece, 0);
        return;
    }
    pool.job = job;
    pool.context = context;
    atomic_store(&pool.done, 0);
    atomic_store(&pool.ticket, (uint64_t)threads << THREADS_SHIFT | (uint64_t)pieces << END_SHIFT);
    for (int thread = 1; thread < threads; thread++) {
        if (!atomic_load(&pool.workers[thread].asleep)) continue;
        tl_alarm *alarm = pool.workers[thread].alarm;
        tl_lock(alarm);
        tl_wake(alarm);
        tl_unlock(alarm);
    }
    work(0);
    for (int spins = 0; atomic_load(&pool.done) < pieces;) {
        relax(spins);
        if (spins <= SPINS_BEFORE_YIELD) spins++;
    }
}
