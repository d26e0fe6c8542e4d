/* A program's steps, as constant data. tritlab/plan/steps.py has the same structures, field for field.
 *
 * A step reads and writes buffers. A pass takes several inputs of the batch at once, and a buffer holds the elements of
 * one after those of another. Steps are trusted: the planner made them from a validated graph. Enumerations are held in
 * ints, whose size no compiler flag changes. */
#ifndef TL_STEPS_H
#define TL_STEPS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TL_SLACK 64       /* bytes past its end that a kernel may read of the arena's buffers, and their alignment */
#define TL_MAX_SOURCES 16 /* of a pointwise step */
#define TL_PAGE_TOKENS 64

typedef enum { TL_OK, TL_NOT_FINITE, TL_OUT_OF_MEMORY, TL_OUT_OF_RANGE } tl_status;

typedef enum { TL_FLOAT32, TL_FLOAT64, TL_UINT8, TL_INT32, TL_INT64, TL_INT8, TL_INT16 } tl_type;

static inline size_t tl_type_bytes(int type) {
    static const uint8_t bytes[] = {[TL_FLOAT32] = 4, [TL_FLOAT64] = 8, [TL_UINT8] = 1, [TL_INT32] = 4,
                                    [TL_INT64] = 8,   [TL_INT8] = 1,    [TL_INT16] = 2};
    return bytes[type];
}

/* The integers low, low + spacing, ..., high, each held as the byte `value - low`. A spacing of 0 stands for none. */
typedef struct {
    int low, high, spacing;
} tl_levels;

/* A number that may follow the length of the sequences. From TL_FIRST_FORMULA on, it names one of its plan's formulas:
 * a polynomial in the length, as TL_TERMS coefficients from the constant one up. host/lengths.c makes a copy of a step
 * with plain numbers, and only that is run. */
typedef int tl_count;

#define TL_FIRST_FORMULA (-0x7FFFFFFF)
#define TL_MAX_FORMULAS 0x100000
#define TL_TERMS 4

/* In place of a port: the arena or a constant, and the sums that a layer hands to its epilogue. */
#define TL_NO_PORT (-1)
#define TL_SUMS (-2)

typedef struct {
    const void *constant; /* NULL unless the elements are the same for every input */
    ptrdiff_t offset;     /* in the arena of one input; a pass of n inputs multiplies it by n */
    int port;             /* which of the caller's arrays it is, the inputs counted first */
    tl_count size;        /* elements for one input */
    int type;             /* a port's is the caller's to give */
    tl_levels levels;
} tl_buffer;

/* One of the caller's arrays, for the whole batch. */
typedef struct {
    void *data;
    int type;
} tl_port;

/* One pass through the steps. */
typedef struct {
    const tl_port *ports;
    uint8_t *arena;
    size_t first; /* of the batch's inputs */
    int inputs;
    const void *sums; /* in an epilogue: the layer's sums, from element `first_sum` on */
    int first_sum, sum_type;
    bool takes_any;        /* as in tl_plan */
    uint8_t *const *pages; /* of a decoder's cache, each for TL_PAGE_TOKENS tokens and aligned to TL_SLACK */
    int past;              /* the tokens that it holds before this pass's */
} tl_pass;

static inline int tl_type_of(const tl_pass *pass, const tl_buffer *buffer) {
    return buffer->port >= 0 ? pass->ports[buffer->port].type : buffer->type;
}

static inline uint8_t *tl_address(const tl_pass *pass, const tl_buffer *buffer) {
    if (buffer->constant) return (uint8_t *)buffer->constant;
    if (buffer->port < 0) return pass->arena + buffer->offset * pass->inputs;
    const tl_port *port = &pass->ports[buffer->port];
    return (uint8_t *)port->data + pass->first * (size_t)buffer->size * tl_type_bytes(port->type);
}

/* Pointwise: an expression over a run of elements, which it takes through each instruction a piece at a time.
 * tritlab/ir/primitives.py defines the primitives. TL_AFFINE is a product and then a sum, each rounded. */
typedef enum {
    TL_ADD,
    TL_SUBTRACT,
    TL_MULTIPLY,
    TL_DIVIDE,
    TL_SQRT,
    TL_ABS,
    TL_FLOOR,
    TL_MAX,
    TL_MIN,
    TL_LESS,
    TL_EQUAL,
    TL_SELECT,
    TL_LEAK,
    TL_POWER,
    TL_EXPONENT,
    TL_AFFINE
} tl_primitive;

/* Axes come slowest first. The first runs on through the pass, whatever its side. Strides count elements. */
typedef struct {
    tl_count side, stride;
} tl_axis;

/* The step's i-th element is the i-th that a walk along `axes` meets. */
typedef struct {
    tl_buffer buffer;
    tl_count start;
    const tl_axis *axes;
    int axes_count;
    int target; /* the register that it is loaded into, or -1 if every piece is a run of floats, read in place */
} tl_source;

typedef struct {
    tl_buffer buffer; /* quantized values are rounded to their levels, and int32 is checked against its limit */
    int slot;
} tl_result;

/* Vector backends hold one value of many elements in their registers, and take it through a chain of links. A link is
 * four numbers: what it does, and up to three operands. An operand is a slot, or the bits of a float.
 *
 * A link applies a primitive with the held value as its first operand, or does one of these. It is numbered four times
 * that, plus 1 if its first operand is a float and 2 if its second is. */
typedef enum {
    TL_SUBTRACT_FROM = TL_AFFINE + 1, /* these four have the held value as their last operand */
    TL_DIVIDE_INTO,
    TL_GREATER,
    TL_ADD_PRODUCT,
    TL_CLAMP,    /* TL_MAX, and then TL_MIN */
    TL_SCALE,    /* TL_MULTIPLY by the third operand, and then TL_AFFINE */
    TL_GELU,     /* the links of `_GELU` in plan/links.py, whose floats follow in four rows */
    TL_LOAD,     /* a slot or a float */
    TL_SUM,      /* loads a layer's sums */
    TL_STORE,    /* this and the next two write to a slot, and leave the held value as it is */
    TL_QUANTIZE, /* divides by half the scale, and rounds as four more numbers say: see `_storing` in plan/links.py */
    TL_COUNT,    /* how many of two floats it reaches */
    TL_END
} tl_link;

/* Slots are numbered: the sources, the literals, and then the registers, each of which is a piece of scratch memory.
 * An instruction is five numbers: its primitive, the register that it writes, and the slots of three operands. The
 * register is never one of them, and a primitive of fewer operands repeats its last. */
typedef struct {
    const tl_source *sources;
    int sources_count;
    const float *literals;
    int literals_count;
    const uint16_t *code;
    int instructions;
    const tl_result *results; /* the first may lie over a source of floats, if it begins no later */
    int results_count;
    int row, piece; /* a piece is whole rows of elements, or lies within one */

    /* The same work as links, on the host. Their slots are the sources, the results, and then the registers. If result
     * i is int32, it goes through the i-th register from the end. */
    const int32_t *links;
    int registers;
} tl_pointwise_step;

/* The maps of layers and pools are NHWC. Each input has `maps` of them, one after another. */
typedef struct {
    tl_count channels, height, width;
    tl_levels levels; /* none for float32 */
} tl_map;

/* Padding at the bottom and right follows from the output's size. */
typedef struct {
    int height, width, stride_y, stride_x, dilation_y, dilation_x, top, left;
} tl_window;

/* Max-pooling. */
typedef struct {
    tl_buffer source, result;
    tl_map input, output;
    tl_window window;
    const uint8_t *flip; /* 0xFF in the channels that keep their smallest quantized value, else 0 */
} tl_pool_step;

/* A convolution, of which a dense layer is a case. */
typedef struct {
    tl_buffer source, result;
    tl_map input, output;
    tl_count maps;
    tl_window window;
    int groups;
    const void *weights; /* [outputs][inputs / groups][height][width]: floats, or `digits` base-n digits a byte */
    tl_levels weight_levels;
    int digits;
    int largest_sum;                   /* a bound on the magnitude of an integer sum */
    const int32_t *thresholds;         /* [outputs][levels - 1] if the output is quantized */
    const int32_t *falls;              /* NULL, or as many more, each of which adds a level to the sums below it */
    const tl_pool_step *pool;          /* NULL, or what pools integer sums on their way to the epilogue */
    const tl_pointwise_step *epilogue; /* NULL, or what takes the sums as floats, in place of `result` */
    int varies;  /* whether its maps' sides follow the length, so that its packing must suit them all */
    int repeats; /* 0, or how many steps earlier a layer lies whose packed weights serve this one too */
    int decodes; /* whether it mostly has one row */
    int mapped;  /* whether `weights` lie in a mapped file, whose pages may be dropped once they are packed */
} tl_layer_step;

/* Average pooling of floats. */
typedef struct {
    tl_buffer source, result;
    tl_map input, output;
    const int32_t *bounds; /* where each output row's span begins and ends, then each column's; NULL for a mean */
    const float *divisors; /* one for each output pixel */
} tl_average_step;

typedef enum { TL_REDUCE_SUM, TL_REDUCE_MAX, TL_REDUCE_ARGMAX } tl_reduction;

/* Floats of [any][length][inner] to [any][inner]. */
typedef struct {
    tl_buffer source, result;
    int reduction;
    tl_count length, inner;
} tl_reduce_step;

typedef struct {
    tl_count side, from, to; /* the last two are strides */
} tl_copy_axis;

/* Moves elements of one or four bytes. There are two axes or more, and the first runs on through the pass. */
typedef struct {
    tl_buffer source, result;
    tl_count source_start, result_start;
    const tl_copy_axis *axes;
    int axes_count;
    int indexed;            /* -1, or the axis along which the source is read at `indices` */
    const int32_t *indices; /* -1 stands for `fill` */
    uint32_t fill;
} tl_copy_step;

/* For each int32 index, a row of a table as floats. */
typedef struct {
    tl_buffer source, result;
    int rows, width;
    const void *weights;       /* floats, or `digits` base-n digits a byte */
    const int8_t *digit_table; /* NULL for floats, else [256][8]: the values that each byte holds */
    int digits;
} tl_embedding_step;

/* Rows of a table with scales for blocks, or its product with tokens. `Table` in tritlab/ir/ops/tables.py has the
 * layout. It is read where it lies. */
typedef struct {
    tl_buffer source, result;
    int looks_up;
    tl_count tokens;
    int rows, width, bits, block, zero;
    const uint16_t *codes;
    const int16_t *scales, *offsets; /* the second may be NULL */
    const float *factors;
} tl_table_step;

/* A layer norm of tokens, which are runs of floats. */
typedef struct {
    tl_buffer source, result;
    int width;
    float eps;
} tl_standardize_step;

/* Tokens of floats to quantized values, and the peak of each. */
typedef struct {
    tl_buffer source, result;
    tl_buffer peaks;
    tl_count width;
} tl_tokens_step;

/* Floats of [inputs][rows][heads][tokens][any], and the strides of all but the last axis, whose own is 1. */
typedef struct {
    tl_buffer buffer;
    tl_count start, input, row, head, token;
} tl_operand;

/* The first token of a head. `row` is counted through the pass, in which each input has `rows`. */
static inline const float *tl_matrix(const tl_pass *pass, const tl_operand *x, int rows, int row, int head) {
    const ptrdiff_t before = (ptrdiff_t)(row / rows) * x->input + (ptrdiff_t)(row % rows) * x->row;
    return (const float *)tl_address(pass, &x->buffer) + (x->start + before + (ptrdiff_t)head * x->head);
}

/* For each row and matrix, [height][depth] times [depth][width]. */
typedef struct {
    tl_operand a, b;
    tl_buffer result;
    tl_count rows, matrices, height, depth, width;
} tl_matmul_step;

/* A decoder's attention is two steps: one adds the keys and values to the cache, and the next reads all that it has. */
typedef enum { TL_UNCACHED, TL_WRITES_CACHE, TL_READS_CACHE } tl_caching;

/* The result is [rows][queries][heads][value_width]. */
typedef struct {
    tl_operand q, k, v, mask;
    tl_buffer result;
    tl_count rows, queries, keys;
    int heads, sharing; /* the second is how many heads have the same keys and values */
    int width, value_width;
    int masked, causal;
    float key_peak, scale; /* the largest integer of a query or a key, and the factor on their sums */
    int caching;
    int place, head_bytes; /* in each page: where its first head of keys and values begins, and what one takes */
} tl_attention_step;

/* Each kind of step but a layer, with the name of its runner and of that runner's file in kernels/scalar/. */
#define TL_EACH_RUNNER(ROW)       \
    ROW(POINTWISE, pointwise)     \
    ROW(POOL, pool)               \
    ROW(AVERAGE, average)         \
    ROW(REDUCE, reduce)           \
    ROW(COPY, copy)               \
    ROW(EMBEDDING, embedding)     \
    ROW(TABLE, table)             \
    ROW(STANDARDIZE, standardize) \
    ROW(TOKENS, tokens)           \
    ROW(MATMUL, matmul)           \
    ROW(ATTENTION, attention)

#define TL_KIND(kind, name) TL_##kind,
typedef enum { TL_LAYER, TL_EACH_RUNNER(TL_KIND) TL_KINDS } tl_step_kind;

/* Runs the units `first` to `end` of a step other than a layer, counted through the pass. Units are independent. They
 * are the elements of the result, but the pixels of a pool or an average, the lines along a copy's last axis, the
 * indices of a lookup, the strips of a table in a product, tokens, the rows of a product's matrices, and the heads of
 * attention. */
typedef tl_status tl_runner(const void *body, const tl_pass *pass, int first, int end, void *scratch);

typedef struct {
    int kind;
    const void *body; /* the structure of that kind */
    tl_count units;   /* for one input */
    int scratch;      /* bytes for each thread, besides a layer's own */
    float cost;       /* nanoseconds for one input, roughly, besides a layer's own */
} tl_step;

/* A whole program. */
typedef struct {
    const tl_step *steps;
    int steps_count;
    ptrdiff_t arena_bytes, output_bytes; /* for one input */
    int shortest, longest;               /* of the sequences; both are 0 if all shapes are fixed */
    const int64_t *formulas;
    int takes_any; /* whether the caller's floats may be NaN or infinite */
} tl_plan;

#endif
