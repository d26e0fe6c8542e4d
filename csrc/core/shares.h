/* Dividing memory and work. */
#ifndef TL_SHARES_H
#define TL_SHARES_H

#include "backend.h"

/* Hands out aligned pieces of `base`. With a NULL base it only counts, so one function both measures and prepares. */
typedef struct {
    uint8_t *base;
    size_t used;
} tl_memory;

static inline void *tl_take(tl_memory *memory, size_t bytes) {
    void *piece = memory->base ? memory->base + memory->used : NULL;
    memory->used += tl_align(bytes);
    return piece;
}

/* Where part `part` of `parts` begins, when `count` things are shared out. */
static inline int tl_share(int count, int part, int parts) { return (int)((int64_t)count * part / parts); }

#endif
