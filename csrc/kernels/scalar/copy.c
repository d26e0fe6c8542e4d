/* Moving elements between any two layouts: transposing, padding, picking and concatenating. */
#include "shared.h"

/* Columns that are moved for many lines while their cache lines are at hand. A microcontroller has none. */
#define BLOCK 16
#define BLOCK_LINES 256

#ifdef __GNUC__
#define TL_MOVE static inline __attribute__((always_inline))
#else
#define TL_MOVE static inline
#endif

/* Some lines along the last axis, which follow each other along the last axis but one. Offsets count elements. */
typedef struct {
    ptrdiff_t from, to;
    int count;
    bool is_fill;
} lines;

static lines locate(const tl_copy_step *step, int first, int most) {
    lines found = {step->source_start, step->result_start, most, false};
    for (int k = step->axes_count - 2; k >= 0; k--) {
        const tl_copy_axis *axis = &step->axes[k];
        const int place = k ? first % axis->side : first;
        const int index = k == step->indexed ? step->indices[place] : place;
        if (k && k == step->axes_count - 2) found.count = k == step->indexed ? 1 : tl_min(most, axis->side - place);
        found.from += (ptrdiff_t)index * axis->from;
        found.to += (ptrdiff_t)place * axis->to;
        found.is_fill |= index < 0;
        first /= axis->side;
    }
    return found;
}

/* Moves the columns `first` to `end` of one line, from the fill if `from` is NULL. A constant size costs no call. */
TL_MOVE void move(const tl_copy_step *step, const size_t bytes, const uint8_t *from, uint8_t *to, int first, int end) {
    const tl_copy_axis *last = &step->axes[step->axes_count - 1];
    const ptrdiff_t from_step = last->from * (ptrdiff_t)bytes, to_step = last->to * (ptrdiff_t)bytes;
    const int32_t *indices = step->indices;
    if (from && step->indexed != step->axes_count - 1) {
        for (ptrdiff_t c = first; c < end; c++) memcpy(to + c * to_step, from + c * from_step, bytes);
        return;
    }
    for (ptrdiff_t c = first; c < end; c++) {
        const bool is_fill = !from || indices[c] < 0;
        memcpy(to + c * to_step, is_fill ? (const uint8_t *)&step->fill : from + indices[c] * from_step, bytes);
    }
}

tl_status TL_NAME(tl_copy)(const void *body, const tl_pass *pass, int first, int end, void *scratch) {
    const tl_copy_step *step = body;
    const tl_copy_axis down = step->axes[step->axes_count - 2], last = step->axes[step->axes_count - 1];
    const ptrdiff_t bytes = (ptrdiff_t)tl_type_bytes(step->source.type);
    const uint8_t *source = tl_address(pass, &step->source);
    uint8_t *result = tl_address(pass, &step->result);
    const bool is_run = last.from == 1 && last.to == 1 && step->indexed != step->axes_count - 1;
    const int block = TL_IS_HOSTED && last.from > BLOCK && down.from == 1 ? BLOCK : last.side;
    for (lines some; first < end; first += some.count) {
        some = locate(step, first, tl_min(BLOCK_LINES, end - first));
        for (int column = 0; column < last.side; column += block) {
            for (ptrdiff_t line = 0; line < some.count; line++) {
                const uint8_t *from = some.is_fill ? NULL : source + (some.from + line * down.from) * bytes;
                uint8_t *to = result + (some.to + line * down.to) * bytes;
                if (is_run && from) {
                    memcpy(to, from, (size_t)(last.side * bytes));
                } else if (bytes == 1) {
                    move(step, 1, from, to, column, tl_min(column + block, last.side));
                } else {
                    move(step, 4, from, to, column, tl_min(column + block, last.side));
                }
            }
        }
    }
    (void)scratch;
    return TL_OK;
}
