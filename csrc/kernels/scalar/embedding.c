/* Looking rows up in a table, which stays packed as it is in the file. */
#include "shared.h"

#define BLOCK (TL_IS_HOSTED ? 256 : 32) /* values that are unpacked at a time */
#define MAX_DIGITS 8

static void unpack(const tl_embedding_step *step, size_t first, size_t count, float *restrict y) {
    const size_t digits = (size_t)step->digits, skipped = first % digits;
    const uint8_t *bytes = (const uint8_t *)step->weights + first / digits;
    int8_t values[BLOCK + 2 * MAX_DIGITS];
    for (size_t done = 0; done < skipped + count; done += digits) {
        memcpy(values + done, step->digit_table + *bytes++ * MAX_DIGITS, MAX_DIGITS);
    }
    for (size_t i = 0; i < count; i++) y[i] = values[skipped + i];
}

tl_status TL_NAME(tl_embedding)(const void *body, const tl_pass *pass, int first, int end, void *scratch) {
    const tl_embedding_step *step = body;
    const size_t width = (size_t)step->width;
    for (int at = first; at < end; at++) {
        int32_t row;
        memcpy(&row, tl_address(pass, &step->source) + (size_t)at * sizeof row, sizeof row);
        if (row < 0 || row >= step->rows) return TL_OUT_OF_RANGE;
        float *y = (float *)tl_address(pass, &step->result) + (size_t)at * width;
        if (!step->digit_table) {
            memcpy(y, (const float *)step->weights + (size_t)row * width, width * sizeof(float));
            continue;
        }
        for (size_t c = 0; c < width; c += BLOCK) {
            unpack(step, (size_t)row * width + c, width - c < BLOCK ? width - c : BLOCK, y + c);
        }
    }
    (void)scratch;
    return TL_OK;
}
