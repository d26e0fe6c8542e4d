/* A pointwise step: each piece is loaded, taken through all instructions while it is in cache, and stored. */
#include "primitives.h"
#include "transfers.h"

/* Operands step by 1, or by 0 if they are literals. */
TL_SPECIALISED void apply_strided(int primitive, size_t count, float *restrict y, const float *restrict a,
                                  const size_t a_step, const float *restrict b, const size_t b_step,
                                  const float *restrict c, const size_t c_step) {
#define CASE(NAME, name, formula)                                                                            \
    case TL_##NAME:                                                                                          \
        for (size_t i = 0; i < count; i++) y[i] = tl_do_##name(a[i * a_step], b[i * b_step], c[i * c_step]); \
        break;
    switch ((tl_primitive)primitive) { TL_EACH_PRIMITIVE(CASE) }
}

/* Bit k of `varying` is set unless operand k is a literal. */
static void apply(int primitive, size_t count, float *y, const float *const x[3], unsigned varying) {
#define APPLY(bits) apply_strided(primitive, count, y, x[0], (bits) & 1, x[1], (bits) >> 1 & 1, x[2], (bits) >> 2)
    switch (varying) {
        case 1: APPLY(1); break;
        case 3: APPLY(3); break;
        case 5: APPLY(5); break;
        case 6: APPLY(6); break;
        case 7: APPLY(7); break;
        default: APPLY(varying);
    }
}

typedef struct {
    const tl_pointwise_step *step;
    const float *sources[TL_MAX_SOURCES];
    float *registers;
} machine;

static inline bool is_literal(const tl_pointwise_step *step, int slot) {
    return (unsigned)(slot - step->sources_count) < (unsigned)step->literals_count;
}

static inline const float *operand(const machine *m, int slot) {
    if (slot < m->step->sources_count) return m->sources[slot];
    slot -= m->step->sources_count;
    if (slot < m->step->literals_count) return m->step->literals + slot;
    return m->registers + (slot - m->step->literals_count) * m->step->piece;
}

static bool load_sources(machine *m, const tl_pass *pass, int first, int count) {
    for (int i = 0; i < m->step->sources_count; i++) {
        const tl_source *source = &m->step->sources[i];
        if (source->buffer.port == TL_SUMS) {
            float *target = m->registers + source->target * m->step->piece;
            tl_read_rows(pass->sums, pass->sum_type, 0, (tl_rows){first - pass->first_sum, 0, 1, 1, count}, target);
            m->sources[i] = target;
        } else if (source->target < 0) {
            m->sources[i] = (const float *)tl_address(pass, &source->buffer) + tl_locate(source, first, 1).at;
        } else {
            float *target = m->registers + source->target * m->step->piece;
            if (!tl_load(source, pass, first, count, target)) return false;
            m->sources[i] = target;
        }
    }
    return true;
}

static void run_instructions(const machine *m, int count) {
    const tl_pointwise_step *step = m->step;
    for (const uint16_t *code = step->code; code < step->code + 5 * step->instructions; code += 5) {
        const float *x[3];
        unsigned varying = 0;
        for (int k = 0; k < 3; k++) {
            x[k] = operand(m, code[2 + k]);
            varying |= (unsigned)!is_literal(step, code[2 + k]) << k;
        }
        apply(code[0], (size_t)count, m->registers + code[1] * step->piece, x, varying);
    }
}

tl_status TL_NAME(tl_pointwise)(const void *body, const tl_pass *pass, int first, int end, void *scratch) {
    const tl_pointwise_step *step = body;
    machine m;
    m.step = step;
    m.registers = scratch;
    for (int count; first < end; first += count) {
        const int column = first % step->row;
        count = step->piece >= step->row ? step->piece - column : tl_min(step->piece, step->row - column);
        count = tl_min(count, end - first);
        if (!load_sources(&m, pass, first, count)) return TL_NOT_FINITE;
        if (step->instructions) run_instructions(&m, count);
        /* The first result comes last, because it may lie over a source. */
        for (const tl_result *result = step->results + step->results_count; result > step->results;) {
            result--;
            if (!tl_store(&result->buffer, pass, (size_t)first, (size_t)count, operand(&m, result->slot)))
                return TL_OUT_OF_RANGE;
        }
    }
    return TL_OK;
}
