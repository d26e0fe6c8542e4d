/* A table's product with tokens, in plain loops. */
#include "strips.h"

static void multiply(const tl_table_step *step, int strip, tl_token token, float *y) {
    for (int row = strip * TL_STRIP_ROWS; row < tl_min((strip + 1) * TL_STRIP_ROWS, step->rows); row++) {
        float total = 0;
        for (int block = 0; block < tl_blocks(step); block++) {
            const size_t place = tl_block_place(step, row, block);
            int32_t sum = 0;
            for (int i = block * step->block; i < (block + 1) * step->block; i++)
                sum += tl_table_value(step, row, i) * token.integers[i];
            total = tl_add(total, tl_opaque(tl_opaque((float)sum) * step->scales[place]));
            if (step->offsets)
                total = tl_add(total, tl_opaque((float)(TL_OFFSET_UNIT * token.totals[block]) * step->offsets[place]));
        }
        *y++ = tl_opaque(total * step->factors[row]) * *token.unit;
    }
}

tl_status tl_table_scalar(const void *body, const tl_pass *pass, int first, int end, void *scratch) {
    return tl_run_table(body, pass, first, end, scratch, multiply);
}
