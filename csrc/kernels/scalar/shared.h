/* The names of what every backend has, and two small copies. */
#ifndef TL_SHARED_H
#define TL_SHARED_H

#include <isa.h> /* in angle brackets, so that the backend being built supplies it, not this folder */
#include <string.h>

#include "backend.h"

#define TL_JOIN(name, isa) name##_##isa
#define TL_EXPAND_JOIN(name, isa) TL_JOIN(name, isa)
#define TL_NAME(name) TL_EXPAND_JOIN(name, TL_ISA)
#define TL_QUOTE(text) #text
#define TL_EXPAND_QUOTE(text) TL_QUOTE(text)
#define TL_ISA_TEXT TL_EXPAND_QUOTE(TL_ISA)

extern const tl_kernel TL_NAME(tl_dot_integers), TL_NAME(tl_dot_floats);
extern const tl_pointwise TL_NAME(tl_pointwise);
void TL_NAME(tl_finish)(const tl_layer *layer, const tl_tile *tile, const void *sums, uint8_t *output);
void TL_NAME(tl_pool)(const tl_pool *pool, const uint8_t *input, int first_line, int end_line, uint8_t *output);

/* Copies whole vectors, so it reads and writes up to TL_VECTOR - 1 bytes too many. */
static inline void tl_copy_over(uint8_t *to, const uint8_t *from, size_t bytes) {
    size_t i = 0;
    do memcpy(to + i, from + i, TL_VECTOR);
    while ((i += TL_VECTOR) < bytes);
}

/* Stores a vector, or the first `bytes` of it: what follows may belong to another thread. */
static inline void tl_store_up_to(uint8_t *to, const void *vector, size_t bytes) {
    const uint8_t *from = vector;
    if (bytes >= TL_VECTOR) {
        memcpy(to, from, TL_VECTOR);
        return;
    }
    for (size_t piece = TL_VECTOR / 2; piece > 0; piece /= 2) {
        if (bytes & piece) {
            memcpy(to, from, piece);
            to += piece;
            from += piece;
        }
    }
}

#endif
