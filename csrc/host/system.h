/* What the host needs of an operating system: POSIX, Windows, or none in WebAssembly. */
#ifndef TL_SYSTEM_H
#define TL_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>

/* Returns memory at the start of a page, or NULL. With `streamed`, a large block asks for huge pages. */
void *tl_allocate(size_t bytes, bool streamed);
void tl_free(void *memory);

/* Lets the system take back the pages of a mapped file. They are read again if they are needed. */
void tl_drop_pages(const void *start, size_t bytes);

/* A monotonic clock. */
double tl_seconds(void);

int tl_processors(void);

/* Starts a thread that lives as long as the process, and takes none of its signals. */
bool tl_start_thread(void *(*serve)(void *), void *argument);
void tl_yield(void);

/* The first call has `forget` called in the child of every later fork. */
void tl_watch_for_forks(void (*forget)(void));

/* What one thread sleeps on, and others wake it by. Both hold its lock for that. */
typedef struct tl_alarm tl_alarm;

tl_alarm *tl_alarm_create(void); /* NULL if memory runs out */
void tl_lock(tl_alarm *alarm);
void tl_sleep(tl_alarm *alarm); /* it may wake early */
void tl_wake(tl_alarm *alarm);
void tl_unlock(tl_alarm *alarm);

#endif
