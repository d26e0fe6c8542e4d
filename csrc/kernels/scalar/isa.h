/* No instruction set in particular. Each other backend compiles this folder's C99 again, with its own isa.h. */
#ifndef TL_ISA_H
#define TL_ISA_H

#define TL_ISA scalar
#define TL_VECTOR 16 /* bytes that loops take at a time */

#endif
