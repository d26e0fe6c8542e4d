/* A table's product with tokens, with its rows in the lanes. A lane holds two neighbouring values of 16 bits. */
#include "lanes.h"
#include "strips.h"

#define VECTORS (TL_STRIP_ROWS / FLOATS) /* of a line */
#define SETS (4 / VECTORS)               /* of sums, which do not wait for one another */

TL_INLINE u16v field(const uint16_t *lines, const int bits, const int pair) {
    return (u16v)load(lines + pair * bits / 16 * TL_LINE) >> pair * bits % 16 & (uint16_t)((1 << bits) - 1);
}

TL_INLINE void add_pair(const int bits, const int pair, const uint16_t *lines, const int16_t *x, u32v *sums) {
    const int low = tl_low_bits(bits);
    TL_UNROLL
    for (int v = 0; v < VECTORS; v++, lines += TL_VECTOR / 2) {
        u16v values = field(lines, low, pair);
        if (bits > low) values |= field(lines + low * TL_LINE, bits - low, pair) << low;
        sums[v] = add_wide_products(sums[v], (const uint8_t *)(x + 2 * pair), (i16v)values);
    }
}

/* Adds a block's sums to the totals, and clears them. */
TL_INLINE void end_block(const tl_table_step *step, size_t place, int32_t inputs, u32v *sums, f32v *totals) {
    TL_UNROLL
    for (int v = 0; v < VECTORS; v++, place += FLOATS) {
        u32v sum = (u32v){0} - (uint32_t)(step->zero * inputs);
        TL_UNROLL
        for (int set = 0; set < SETS; set++) {
            sum += sums[set * VECTORS + v];
            sums[set * VECTORS + v] = (u32v){0};
        }
        totals[v] += __builtin_convertvector((i32v)sum, f32v) *
                     tl_sums_as_floats((const uint8_t *)(step->scales + place), TL_INT16);
        if (step->offsets)
            totals[v] += all((float)(TL_OFFSET_UNIT * inputs)) *
                         tl_sums_as_floats((const uint8_t *)(step->offsets + place), TL_INT16);
    }
}

TL_COPIED void multiply_bits(const int bits, const tl_table_step *step, int strip, tl_token token, float *y) {
    const int first = strip * TL_STRIP_ROWS, block = step->block;
    const uint16_t *lines = tl_strip_codes(step, strip);
    size_t place = tl_block_place(step, first, 0);
    u32v sums[SETS * VECTORS] = {{0}};
    f32v totals[VECTORS] = {{0}};
    for (int rounds = tl_padded_width(step) / (2 * TL_ROUND_PAIRS), left = block; rounds > 0; rounds--) {
        tl_fetch_ahead(lines, bits * 2 * TL_LINE);
        tl_fetch_ahead(step->scales + place, 1);
        TL_UNROLL
        for (int pair = 0; pair < TL_ROUND_PAIRS; pair++) {
            add_pair(bits, pair, lines, token.integers, sums + pair % SETS * VECTORS);
            if (pair % 8 < 7) continue; /* a block is a multiple of 16 inputs */
            left -= 16;
            if (left) continue;
            end_block(step, place, *token.totals++, sums, totals);
            place += TL_STRIP_ROWS;
            left = block;
        }
        lines += bits * TL_LINE;
        token.integers += 2 * TL_ROUND_PAIRS;
    }
    for (int v = 0, row = first; v < VECTORS && row < step->rows; v++, row += FLOATS) {
        const f32v products = totals[v] * (f32v)load(step->factors + row) * all(*token.unit);
        store_up_to((uint8_t *)(y + v * FLOATS), (u8v)products, 4 * (size_t)(step->rows - row));
    }
}

static void multiply(const tl_table_step *step, int strip, tl_token token, float *y) {
    switch (step->bits) {
        case 2: multiply_bits(2, step, strip, token, y); break;
        case 3: multiply_bits(3, step, strip, token, y); break;
        case 4: multiply_bits(4, step, strip, token, y); break;
        case 5: multiply_bits(5, step, strip, token, y); break;
        case 6: multiply_bits(6, step, strip, token, y); break;
        default: multiply_bits(8, step, strip, token, y); break;
    }
}

tl_status TL_NAME(tl_table)(const void *body, const tl_pass *pass, int first, int end, void *scratch) {
    return tl_run_table(body, pass, first, end, scratch, multiply);
}
