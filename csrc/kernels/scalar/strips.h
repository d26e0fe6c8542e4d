/* What the kernels of a table share. `Table` in tritlab/ir/ops/tables.py gives its layout and its arithmetic. */
#ifndef TL_STRIPS_H
#define TL_STRIPS_H

#include "peaks.h"
#include "sums.h"

#define TL_STRIP_ROWS 16
#define TL_ROUND_PAIRS 16           /* of inputs */
#define TL_LINE (2 * TL_STRIP_ROWS) /* numbers of 16 bits */
#define TL_OFFSET_UNIT 16
#define TL_TOKEN_PEAK 16383.0f

static inline int tl_padded_width(const tl_table_step *step) { return tl_round_up(step->width, 2 * TL_ROUND_PAIRS); }
static inline int tl_blocks(const tl_table_step *step) { return tl_padded_width(step) / step->block; }
static inline int tl_strips(const tl_table_step *step) { return tl_divide_up(step->rows, TL_STRIP_ROWS); }

/* The bits of a value's low part, which are also the lines that hold those. */
static inline int tl_low_bits(int bits) { return bits == 8 ? 8 : bits >= 4 ? 4 : 2; }

static inline const uint16_t *tl_strip_codes(const tl_table_step *step, int strip) {
    return step->codes + (size_t)strip * (size_t)tl_padded_width(step) * (size_t)step->bits;
}

static inline int tl_field(const uint16_t *lines, int bits, int pair) {
    return bits ? lines[pair * bits / 16 * TL_LINE] >> pair * bits % 16 & ((1 << bits) - 1) : 0;
}

static inline int tl_table_value(const tl_table_step *step, int row, int column) {
    const int low = tl_low_bits(step->bits), pair = column / 2 % TL_ROUND_PAIRS;
    const uint16_t *lines = tl_strip_codes(step, row / TL_STRIP_ROWS) +
                            column / (2 * TL_ROUND_PAIRS) * step->bits * TL_LINE + row % TL_STRIP_ROWS * 2 + column % 2;
    return (tl_field(lines, low, pair) | tl_field(lines + low * TL_LINE, step->bits - low, pair) << low) - step->zero;
}

/* Where a block's scale and offset lie. */
static inline size_t tl_block_place(const tl_table_step *step, int row, int block) {
    const size_t before = (size_t)(row / TL_STRIP_ROWS) * (size_t)tl_blocks(step) + (size_t)block;
    return before * TL_STRIP_ROWS + (size_t)(row % TL_STRIP_ROWS);
}

static inline tl_status tl_look_up_rows(const tl_table_step *step, const tl_pass *pass, int first, int end) {
    for (int at = first; at < end; at++) {
        int32_t row;
        memcpy(&row, tl_address(pass, &step->source) + (size_t)at * sizeof row, sizeof row);
        if (row < 0 || row >= step->rows) return TL_OUT_OF_RANGE;
        float *y = (float *)tl_address(pass, &step->result) + (size_t)at * (size_t)step->width;
        for (int block = 0, column = 0; column < step->width; block++) {
            const size_t place = tl_block_place(step, row, block);
            const int scale = step->scales[place], offset = step->offsets ? step->offsets[place] : 0;
            for (const int stop = tl_min(column + step->block, step->width); column < stop; column++)
                y[column] =
                    (float)(tl_table_value(step, row, column) * scale + TL_OFFSET_UNIT * offset) * step->factors[row];
        }
    }
    return TL_OK;
}

/* A token in scratch memory. `table` in tritlab/plan/bodies.py has room for all of an input's. */
typedef struct {
    float *unit;     /* what 1 stands for */
    int32_t *totals; /* of each block */
    int16_t *integers;
} tl_token;

static inline tl_token tl_token_at(const tl_table_step *step, void *scratch, int token) {
    const size_t blocks = (size_t)tl_blocks(step);
    float *at = (float *)scratch + (size_t)token * (1 + blocks + (size_t)tl_padded_width(step) / 2);
    return (tl_token){at, (int32_t *)at + 1, (int16_t *)(at + 1 + blocks)};
}

static inline void tl_round_token(const tl_table_step *step, const float *x, tl_token to) {
    const int width = step->width, padded = tl_padded_width(step);
    const float peak = tl_peak(x, width), factor = tl_opaque(TL_TOKEN_PEAK / peak);
    *to.unit = tl_opaque(peak / TL_TOKEN_PEAK);
    for (int i = 0; i < width; i++) {
        const float scaled = tl_opaque(x[i] * factor), kept = -TL_TOKEN_PEAK < scaled ? scaled : -TL_TOKEN_PEAK;
        to.integers[i] = (int16_t)tl_opaque(tl_add(kept, TL_ROUNDER) - TL_ROUNDER);
    }
    for (int i = width; i < padded; i++) to.integers[i] = 0;
    for (int block = 0; block < tl_blocks(step); block++) {
        int32_t total = 0;
        for (int i = 0; i < step->block; i++) total += to.integers[block * step->block + i];
        to.totals[block] = total;
    }
}

/* Writes a strip's products with one token, for those of its rows that the table has. */
typedef void tl_strip_product(const tl_table_step *step, int strip, tl_token token, float *y);

static inline tl_status tl_run_table(const tl_table_step *step, const tl_pass *pass, int first, int end, void *scratch,
                                     tl_strip_product *multiply) {
    if (step->looks_up) return tl_look_up_rows(step, pass, first, end);
    for (int unit = first; unit < end; unit++) {
        const int strip = unit % tl_strips(step);
        const size_t before = (size_t)(unit / tl_strips(step)) * (size_t)step->tokens;
        const float *x = (const float *)tl_address(pass, &step->source) + before * (size_t)step->width;
        float *y = (float *)tl_address(pass, &step->result) + before * (size_t)step->rows + strip * TL_STRIP_ROWS;
        for (int token = 0; token < step->tokens; token++, x += step->width, y += step->rows) {
            if (unit == first || strip == 0) tl_round_token(step, x, tl_token_at(step, scratch, token));
            multiply(step, strip, tl_token_at(step, scratch, token), y);
        }
    }
    return TL_OK;
}

#endif
