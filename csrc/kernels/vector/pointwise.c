/* A pointwise step as a chain of links. A block of elements stays in the registers from link to link, and only a value
 * that is needed again goes through memory. Each link has the bits of its primitives in scalar/primitives.h. */
#include "lanes.h"
#include "transfers.h"

#define BLOCK (TL_VECTOR == 16 && !TL_SMALL_CODE ? 16 : 8) /* vectors */

TL_INLINE f32v one_where(i32v mask) { return (f32v)(mask & (i32v)all(1)); }

TL_INLINE f32v apply(const int link, f32v a, f32v b, f32v c) {
    switch (link) {
        case TL_ADD: return a + b;
        case TL_SUBTRACT: return a - b;
        case TL_MULTIPLY: return a * b;
        case TL_DIVIDE: return a / b;
        case TL_SQRT: return square_root(a);
        case TL_ABS: return (f32v)((i32v)a & INT32_MAX);
        case TL_FLOOR: return round_down(a);
        case TL_MAX: return at_least(a, b);
        case TL_MIN: return at_most(a, b);
        case TL_LESS: return one_where(a < b);
        case TL_EQUAL: return one_where(a == b);
        case TL_SELECT: return choose(a != all(0), b, c);
        case TL_LEAK: return choose(a > all(0), a, a * b);
        case TL_POWER:
            return (f32v)((__builtin_convertvector(at_most(at_least(all(-127), a), all(128)), i32v) + 127) << 23);
        case TL_EXPONENT: return __builtin_convertvector((((i32v)a & INT32_MAX) >> 23) - 127, f32v);
        case TL_AFFINE:
        case TL_SCALE: return a * b + c;
        case TL_SUBTRACT_FROM: return b - a;
        case TL_DIVIDE_INTO: return b / a;
        case TL_GREATER: return one_where(b < a);
        case TL_ADD_PRODUCT: return b * c + a;
        case TL_CLAMP: return at_most(at_least(a, b), c);
        default: return b; /* TL_LOAD */
    }
}

TL_INLINE f32v polynomial(f32v x, const int32_t *highest_first, const int count) {
    f32v total = repeated(highest_first[0]);
    TL_UNROLL
    for (int i = 1; i < count; i++) total = total * x + repeated(highest_first[i]);
    return total;
}

TL_INLINE f32v gelu(f32v x, const int32_t *floats) {
    const f32v a = at_most((f32v)((i32v)x & INT32_MAX), repeated(floats[1]));
    const f32v root = (repeated(floats[7]) - a) * polynomial(a, floats + 2, 5) / polynomial(a, floats + 8, 6);
    return at_least(x, repeated(floats[0])) - root * root * a;
}

/* Where a block begins in each slot, and how many elements it has if it is one vector. */
typedef struct {
    uint8_t *const *slots;
    size_t at, count;
} place;

/* What follows a source's last element may be written by another thread, if a result lies over the source. */
static __attribute__((noinline)) f32v load_few(const uint8_t *from, size_t count) {
    f32v x = {0};
    memcpy(&x, from, 4 * count);
    return x;
}

TL_INLINE f32v operand(place p, int32_t which, const bool is_float, int i) {
    if (is_float) return repeated(which);
    const uint8_t *from = p.slots[which] + 4 * p.at + i * TL_VECTOR;
    return p.count < FLOATS ? load_few(from, p.count) : (f32v)load(from);
}

/* Stores the packed bytes of four vectors, or of the block's one. */
TL_INLINE void store_codes(const int vectors, place p, uint8_t *to, u8v packed) {
    store_up_to(to, unpack_order(packed), vectors == 1 ? p.count : TL_VECTOR);
}

/* As tl_round_to_levels. `limits` is the row that follows the link. */
TL_INLINE void quantize(const int vectors, const bool is_signed, place p, const f32v *x, f32v half_step,
                        const int32_t *limits, uint8_t *to) {
    const f32v low = is_signed ? repeated(limits[0]) : all(0), high = repeated(limits[1]);
    TL_UNROLL
    for (int i = 0; i < vectors; i += 4) {
        i32v halves[4];
        TL_UNROLL
        for (int j = 0; j < 4; j++) {
            const f32v u = at_most(at_least(low, x[(i + j) % vectors] / half_step), high);
            halves[j] = __builtin_convertvector(is_signed ? round_down(u) : u, i32v);
        }
        const i16v shift = (i16v)repeated(limits[2]);
        const i16v first = (pack_32(halves[0], halves[1]) + shift) >> 1,
                   second = (pack_32(halves[2], halves[3]) + shift) >> 1;
        store_codes(vectors, p, to + i * FLOATS, pack_16(first, second) & (u8v)repeated(limits[3]));
    }
}

TL_INLINE void count_reached(const int vectors, place p, const f32v *x, f32v first, f32v second, uint8_t *to) {
    TL_UNROLL
    for (int i = 0; i < vectors; i += 4) {
        i32v counts[4];
        TL_UNROLL
        for (int j = 0; j < 4; j++) counts[j] = (x[(i + j) % vectors] >= first) + (x[(i + j) % vectors] >= second);
        store_codes(vectors, p, to + i * FLOATS,
                    pack_16(-pack_32(counts[0], counts[1]), -pack_32(counts[2], counts[3])));
    }
}

/* Clang cannot unroll a loop that begins at the very target of a computed jump. */
#define EACH     \
    __asm__(""); \
    TL_UNROLL    \
    for (int i = 0; i < vectors; i++)

/* The links that `apply` does, each with the mixes of slots and floats that it can have. */
#define UNARY(DO, name) DO(name, 3)
#define BINARY(DO, name) DO(name, 2) DO(name, 3)
#define TERNARY(DO, name) DO(name, 0) DO(name, 1) BINARY(DO, name)
/* clang-format off */
#define PLAIN_LINKS(DO)                                                                           \
    UNARY(DO, TL_SQRT) UNARY(DO, TL_ABS) UNARY(DO, TL_FLOOR) UNARY(DO, TL_POWER)                  \
    UNARY(DO, TL_EXPONENT) UNARY(DO, TL_CLAMP)                                                    \
    BINARY(DO, TL_ADD) BINARY(DO, TL_SUBTRACT) BINARY(DO, TL_MULTIPLY) BINARY(DO, TL_DIVIDE)      \
    BINARY(DO, TL_MAX) BINARY(DO, TL_MIN) BINARY(DO, TL_LESS) BINARY(DO, TL_EQUAL)                \
    BINARY(DO, TL_LEAK) BINARY(DO, TL_SUBTRACT_FROM) BINARY(DO, TL_DIVIDE_INTO)                   \
    BINARY(DO, TL_GREATER) BINARY(DO, TL_LOAD)                                                    \
    TERNARY(DO, TL_SELECT) TERNARY(DO, TL_AFFINE) TERNARY(DO, TL_ADD_PRODUCT)

/* Those that chain.h writes out. */
#define OTHER_LINKS(DO)                                                                           \
    DO(TL_SCALE, 0) DO(TL_GELU, 3) DO(TL_SUM, 2) DO(TL_STORE, 2) DO(TL_QUANTIZE, 2)               \
    DO(TL_COUNT, 2) DO(TL_END, 3)
/* clang-format on */

#define NEXT goto *labels[*(link += 4)]
#define LABEL(name, floats) [4 * name + floats] = &&name##_##floats,
#define PLAIN(name, floats)                                                                                          \
    name##_##floats : EACH x[i] =                                                                                    \
                          apply(name, x[i], operand(p, link[1], floats & 1, i), operand(p, link[2], floats & 2, i)); \
    NEXT;
#define SUMS(type) \
    EACH x[i] = tl_sums_as_floats(p.slots[link[1]] + (p.at + (size_t)i * FLOATS) * tl_type_bytes(type), type)

#define RUN run_whole_blocks
#define VECTORS BLOCK
#include "chain.h"
#define RUN run_vectors
#define VECTORS 1
#include "chain.h"

/* Scratch memory is the registers, and then the slots' addresses. */
tl_status TL_NAME(tl_pointwise)(const void *body, const tl_pass *pass, int first, int end, void *scratch) {
    const tl_pointwise_step *step = body;
    const size_t register_bytes = tl_align(4 * (size_t)step->piece);
    uint8_t **slots = (uint8_t **)((uint8_t *)scratch + (size_t)step->registers * register_bytes);
    uint8_t **results = slots + step->sources_count, **registers = results + step->results_count;
    for (int i = 0; i < step->registers; i++) registers[i] = (uint8_t *)scratch + (size_t)i * register_bytes;

    tl_rows repeats[TL_MAX_SOURCES]; /* what each source's register holds, if that is one run over and over */
    for (int i = 0; i < step->sources_count; i++) repeats[i].rows = 0;
    for (int count, column = first % step->row; first < end; first += count, column += count) {
        if (column >= step->row) column %= step->row;
        count = step->piece >= step->row ? step->piece - column : tl_min(step->piece, step->row - column);
        count = tl_min(count, end - first);
        for (int i = 0, period = 0, phase = 0; i < step->sources_count; i++) {
            const tl_source *source = &step->sources[i];
            if (source->buffer.port == TL_SUMS) {
                slots[i] = (uint8_t *)pass->sums + (size_t)(first - pass->first_sum) * tl_type_bytes(pass->sum_type);
            } else if (source->target >= 0) {
                slots[i] = registers[source->target];
                const tl_rows now = tl_locate(source, first, count), held = repeats[i];
                const bool is_repeat = now.row_stride == 0 && now.rows * now.columns == count;
                if (is_repeat && now.rows <= held.rows && now.at == held.at && now.columns == held.columns) continue;
                repeats[i] = is_repeat ? now : (tl_rows){0};
                if (!tl_load(source, pass, first, count, (float *)slots[i])) return TL_NOT_FINITE;
            } else if (source->axes_count == 2 && source->axes[0].stride == 0) { /* such as a number for each channel */
                if (period != source->axes[1].side) {
                    period = source->axes[1].side;
                    phase = first % period;
                }
                slots[i] = tl_address(pass, &source->buffer) + 4 * ((ptrdiff_t)source->start + phase);
            } else {
                slots[i] = tl_address(pass, &source->buffer) + 4 * tl_locate(source, first, 1).at;
            }
        }
        for (int i = 0; i < step->results_count; i++) {
            const tl_buffer *buffer = &step->results[i].buffer;
            results[i] = buffer->type == TL_INT32
                             ? registers[step->registers - 1 - i]
                             : tl_address(pass, buffer) + (size_t)first * tl_type_bytes(buffer->type);
        }
        const size_t whole = (size_t)count / (BLOCK * FLOATS) * (BLOCK * FLOATS);
        if (whole) run_whole_blocks(step->links, slots, pass->sum_type, 0, whole);
        if (whole < (size_t)count) run_vectors(step->links, slots, pass->sum_type, whole, (size_t)count);
        for (int i = 0; i < step->results_count; i++) {
            const tl_buffer *buffer = &step->results[i].buffer;
            if (buffer->type == TL_INT32 && !tl_store(buffer, pass, (size_t)first, (size_t)count, (float *)results[i]))
                return TL_OUT_OF_RANGE;
        }
    }
    return TL_OK;
}
