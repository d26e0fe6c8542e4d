/* Between a buffer of any type and a register of floats. */
#ifndef TL_TRANSFERS_H
#define TL_TRANSFERS_H

#include "floats.h"
#include "shared.h"

/* Elements that lie in rows of equal length. */
typedef struct {
    ptrdiff_t at, row_stride, stride;
    int rows, columns;
} tl_rows;

/* Returns the rows that begin with a source's element `first`, and have at most `count` elements. */
static inline tl_rows tl_locate(const tl_source *source, int first, int count) {
    const tl_axis *axes = source->axes, *axis = axes + source->axes_count - 1;
    tl_rows block = {source->start, 0, axis->stride, 1, count};
    for (const tl_axis *last = axis; axis > axes; first /= axis->side, axis--) {
        const int place = first % axis->side;
        block.at += (ptrdiff_t)place * axis->stride;
        if (axis == last) {
            block.columns = tl_min(count, axis->side - place);
            block.row_stride = axis[-1].stride;
            if (place == 0) block.rows = count / block.columns;
        } else if (axis == last - 1) {
            block.rows = tl_min(block.rows, axis->side - place);
        }
    }
    block.at += (ptrdiff_t)first * axes->stride;
    return block;
}

/* Compilers vectorise only constant strides, so runs, repeats and three planes of colour have loops of their own. */
#define READ(type, less)                                                                                              \
    do {                                                                                                              \
        const type *restrict from = (const type *)base + block.at;                                                    \
        const ptrdiff_t rows = block.rows, columns = block.columns, down = block.row_stride, step = block.stride;     \
        if (step == 1) {                                                                                              \
            for (ptrdiff_t r = 0; r < rows; r++) {                                                                    \
                for (ptrdiff_t c = 0; c < columns; c++) x[r * columns + c] = (float)(from[r * down + c] less);        \
            }                                                                                                         \
        } else if (step == 0) {                                                                                       \
            for (ptrdiff_t r = 0; r < rows; r++) {                                                                    \
                for (ptrdiff_t c = 0; c < columns; c++) x[r * columns + c] = (float)(from[r * down] less);            \
            }                                                                                                         \
        } else if (columns == 3 && down == 1) {                                                                       \
            for (ptrdiff_t r = 0; r < rows; r++) {                                                                    \
                for (ptrdiff_t c = 0; c < 3; c++) x[3 * r + c] = (float)(from[r + c * step] less);                    \
            }                                                                                                         \
        } else {                                                                                                      \
            for (ptrdiff_t r = 0; r < rows; r++) {                                                                    \
                for (ptrdiff_t c = 0; c < columns; c++) x[r * columns + c] = (float)(from[r * down + c * step] less); \
            }                                                                                                         \
        }                                                                                                             \
    } while (0)

static void tl_read_rows(const void *base, int type, int low, tl_rows block, float *restrict x) {
    switch (type) {
        case TL_FLOAT32: READ(float, ); break;
        case TL_UINT8: READ(uint8_t, +low); break;
        case TL_INT32: READ(int32_t, ); break;
        case TL_FLOAT64: READ(double, ); break;
        case TL_INT64: READ(int64_t, ); break;
    }
}

static bool tl_all_below(const float *x, size_t count, int32_t limit_bits) {
    int reached = 0;
    for (size_t i = 0; i < count; i++) reached |= tl_magnitude(x[i]) >= limit_bits;
    return !reached;
}

/* Returns false if it read NaN or infinity from the caller. */
static bool tl_load(const tl_source *source, const tl_pass *pass, int first, int count, float *x) {
    const int type = tl_type_of(pass, &source->buffer);
    for (int done = 0; done < count;) {
        tl_rows block = tl_locate(source, first + done, count - done);
        tl_read_rows(tl_address(pass, &source->buffer), type, source->buffer.levels.low, block, x + done);
        done += block.rows * block.columns;
    }
    return source->buffer.port < 0 || type == TL_UINT8 || pass->takes_any ||
           tl_all_below(x, (size_t)count, TL_INFINITE);
}

/* Thresholds are whole or half numbers, so floor(2x), which is exact, decides which of them x reaches. */
static void tl_round_to_levels(const float *restrict x, tl_levels levels, size_t count, uint8_t *restrict codes) {
    const float low = (float)levels.low, high = (float)levels.high;
    for (size_t i = 0; i < count; i++) {
        float raised = x[i] > low ? x[i] : low; /* NaN reaches no threshold */
        float twice = 2 * (raised < high ? raised : high);
        int halves = (int)twice;
        halves -= (float)halves > twice;
        codes[i] = (uint8_t)((halves - 2 * levels.low + levels.spacing) >> 1 & -levels.spacing);
    }
}

/* Returns false if an integer is 2^24 or more in magnitude, where float32 may have rounded it. */
static bool tl_store(const tl_buffer *buffer, const tl_pass *pass, size_t first, size_t count, const float *x) {
    uint8_t *base = tl_address(pass, buffer);
    const int type = tl_type_of(pass, buffer);
    if (type == TL_FLOAT32) {
        memmove((float *)base + first, x, count * sizeof(float));
    } else if (type == TL_UINT8) {
        tl_round_to_levels(x, buffer->levels, count, base + first);
    } else if (!tl_all_below(x, count, TL_INEXACT)) {
        return false;
    } else if (type == TL_INT64) {
        for (size_t i = 0; i < count; i++) ((int64_t *)base)[first + i] = (int32_t)x[i];
    } else {
        for (size_t i = 0; i < count; i++) memcpy(base + 4 * (first + i), &(int32_t){(int32_t)x[i]}, 4);
    }
    return true;
}

#endif
