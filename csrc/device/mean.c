/* An average that never holds its map, in the order of kernels/scalar/average.c: along each row, and then down. */
#include "floats.h"
#include "words.h"

void tl_add_to_mean(const tl_mean *mean, int pixel, const void *floats, void *sums, void *means) {
    const int y = pixel / mean->width, x = pixel % mean->width, channels = mean->channels;
    if (y < mean->top || y >= mean->bottom || x < mean->left || x >= mean->right) return;
    tl_float *row = sums, *total = row + channels;
    const tl_float *values = floats;
    if (x == mean->left) tl_fill(sums, y == mean->top ? 2 * channels : channels, 0);
    for (tl_float *sum = row; sum < total; sum++) *sum = tl_opaque(tl_opaque(*sum) + *values++);
    if (x + 1 < mean->right) return;
    for (int c = 0; c < channels; c++) total[c] = tl_opaque(tl_opaque(total[c]) + row[c]);
    for (int c = 0; y + 1 == mean->bottom && c < channels; c++)
        ((tl_float *)means)[c] = total[c] / tl_opaque(mean->divisor);
}
