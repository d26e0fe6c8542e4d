#include "system.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <malloc.h>
#include <process.h>
#include <stdlib.h>
#include <windows.h>

/* Large pages take a privilege that users seldom have. */
void *tl_allocate(size_t bytes, bool streamed) {
    (void)streamed;
    return _aligned_malloc(bytes ? bytes : 1, 4096);
}

void tl_free(void *memory) { _aligned_free(memory); }

/* Unlocking pages that are not locked takes them out of the working set. */
void tl_drop_pages(const void *start, size_t bytes) { VirtualUnlock((void *)start, bytes); }

double tl_seconds(void) {
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&rate);
    return (double)now.QuadPart / (double)rate.QuadPart;
}

int tl_processors(void) { return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

typedef struct {
    void *(*serve)(void *);
    void *argument;
} start;

static void begin(void *given) {
    const start own = *(start *)given;
    free(given);
    own.serve(own.argument);
}

/* Windows handles Ctrl-C on a thread of its own. */
bool tl_start_thread(void *(*serve)(void *), void *argument) {
    start *given = malloc(sizeof *given);
    if (!given) return false;
    *given = (start){serve, argument};
    if (_beginthread(begin, 0, given) != (uintptr_t)-1) return true;
    free(given);
    return false;
}

void tl_yield(void) { SwitchToThread(); }
void tl_watch_for_forks(void (*forget)(void)) { (void)forget; }

struct tl_alarm {
    SRWLOCK lock;
    CONDITION_VARIABLE bell;
};

tl_alarm *tl_alarm_create(void) {
    tl_alarm *alarm = malloc(sizeof *alarm);
    if (!alarm) return NULL;
    InitializeSRWLock(&alarm->lock);
    InitializeConditionVariable(&alarm->bell);
    return alarm;
}

void tl_lock(tl_alarm *alarm) { AcquireSRWLockExclusive(&alarm->lock); }
void tl_sleep(tl_alarm *alarm) { SleepConditionVariableSRW(&alarm->bell, &alarm->lock, INFINITE, 0); }
void tl_wake(tl_alarm *alarm) { WakeConditionVariable(&alarm->bell); }
void tl_unlock(tl_alarm *alarm) { ReleaseSRWLockExclusive(&alarm->lock); }
#endif
