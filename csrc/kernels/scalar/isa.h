/* No instruction set in particular. The other backends compile most of this folder again, with their own isa.h. */
#ifndef TL_ISA_H
#define TL_ISA_H

#include <string.h>

#define TL_ISA scalar
#define TL_VECTOR 16 /* bytes that a copy takes at a time */

static inline void tl_copy_vector(void *to, const void *from) { memcpy(to, from, TL_VECTOR); }

#endif
