/* The names of what every backend has. */
#ifndef TL_SHARED_H
#define TL_SHARED_H

#include <string.h>

#ifdef TL_VECTOR_BACKEND
#include <isa.h> /* in angle brackets, so that the backend being built supplies it, not this folder */
#else
#include "isa.h"
#endif

#include "backend.h"

#define TL_JOIN(name, isa) name##_##isa
#define TL_EXPAND_JOIN(name, isa) TL_JOIN(name, isa)
#define TL_NAME(name) TL_EXPAND_JOIN(name, TL_ISA)
#define TL_QUOTE(text) #text
#define TL_EXPAND_QUOTE(text) TL_QUOTE(text)
#define TL_ISA_TEXT TL_EXPAND_QUOTE(TL_ISA)

extern const tl_kernel TL_NAME(tl_dot_integers), TL_NAME(tl_dot_floats);
void TL_NAME(tl_finish)(const tl_layer *layer, const tl_tile *tile, const void *sums, uint8_t *output);
tl_runner TL_NAME(tl_pointwise), TL_NAME(tl_pool), TL_NAME(tl_average), TL_NAME(tl_reduce), TL_NAME(tl_copy),
    TL_NAME(tl_embedding);

#define TL_RUNNERS                                                                                                    \
    {                                                                                                                 \
        [TL_POINTWISE] = TL_NAME(tl_pointwise), [TL_POOL] = TL_NAME(tl_pool), [TL_AVERAGE] = TL_NAME(tl_average),     \
        [TL_REDUCE] = TL_NAME(tl_reduce),       [TL_COPY] = TL_NAME(tl_copy), [TL_EMBEDDING] = TL_NAME(tl_embedding), \
    }

/* The host's build defines TL_HOSTED. It has loops for each common case, which compilers vectorise, and a
 * microcontroller keeps one small loop for all. */
#ifdef TL_HOSTED
#define TL_IS_HOSTED true
#define TL_SPECIALISED static inline __attribute__((always_inline))
#else
#define TL_IS_HOSTED false
#define TL_SPECIALISED static
#endif

#endif
