/* Widening the planes of tables_sums.h, and transposing them into a row of sums for each pixel. */
#ifndef TL_TABLES_ROWS_H
#define TL_TABLES_ROWS_H

#include "tables_sums.h"

/* The sums of pixels q * HALVES on, among one channel's planes. */
TL_INLINE u16v plane_of(const int share, const u16v *planes, int q) {
    return share == 1 || q % 2 ? planes[q] : planes[q] - (planes[q + 1] << 8);
}

TL_INLINE void widen_nibbles(const u16v *planes, int width, const bool is_first, u16v *restrict wide) {
    for (int c = 0; c < width; c++, planes += 2, wide += 4) {
        u16v sums[4];
        spread_nibbles(planes[0], planes[1], sums);
        TL_UNROLL
        for (int q = 0; q < 4; q++) wide[q] = is_first ? sums[q] : sums[q] + wide[q];
    }
}

TL_INLINE void widen(const int share, const u16v *planes, int width, bool is_first, u32v *wide) {
    if (share == 4) {
        widen_nibbles(planes, width, is_first, (u16v *)wide);
        return;
    }
    for (int c = 0; c < width; c++, planes += share) {
        TL_UNROLL
        for (int q = 0; q < share; q++, wide += 2) {
            const u8v x = (u8v)plane_of(share, planes, q);
            wide[0] = (u32v)zip_low(x, (u8v){0}, 2) + (is_first ? (u32v){0} : wide[0]);
            wide[1] = (u32v)zip_high(x, (u8v){0}, 2) + (is_first ? (u32v){0} : wide[1]);
        }
    }
}

TL_INLINE void write_plane(const int share, const int q, const u16v *planes, const uint8_t *starts, int width,
                           uint8_t *const *restrict rows, size_t at) {
    for (int c = 0; c < width; c += 8) {
        u8v square[8];
        TL_UNROLL
        for (int i = 0; i < 8; i++) square[i] = (u8v)plane_of(share, planes + (c + i) * share, q);
        tl_transpose(square, 2);
        const u16v start = (u16v)load_table(starts + 2 * c);
        TL_UNROLL
        for (int i = 0; i < 8; i++)
            store_parts(rows + q * HALVES + i * TL_PARTS, at + 2 * (size_t)c, (u8v)((u16v)square[i] + start));
    }
}

/* These three write each pixel's sums from byte `at` of its row on. Here each plane is written in all of a block's
 * channels before the next, so that its lines of cache are filled at once. */
TL_INLINE void write_narrow(const int share, const u16v *planes, const uint8_t *starts, int width, int pixels,
                            uint8_t *const *rows, size_t at) {
    write_plane(share, 0, planes, starts, width, rows, at);
    if (share > 1 && pixels > HALVES) write_plane(share, 1, planes, starts, width, rows, at);
    if (share > 2 && pixels > 2 * HALVES) write_plane(share, 2, planes, starts, width, rows, at);
    if (share > 2 && pixels > 3 * HALVES) write_plane(share, 3, planes, starts, width, rows, at);
}

static void write_bytes(const u16v *planes, const uint8_t *starts, int width, int pixels, uint8_t *const *restrict rows,
                        size_t at) {
    for (int c = 0; c < width; c += 16, planes += 32) {
        u8v zipped[4][8]; /* for each plane of pixels, pairs of channels in 16 bits */
        TL_UNROLL
        for (int i = 0; i < 8; i++) {
            u8v even[2], odd[2];
            tl_split_nibbles((u8v)planes[4 * i], (u8v)planes[4 * i + 1], even, even + 1);
            tl_split_nibbles((u8v)planes[4 * i + 2], (u8v)planes[4 * i + 3], odd, odd + 1);
            TL_UNROLL
            for (int half = 0; half < 2; half++) {
                zipped[2 * half][i] = (u8v)(((u16v)even[half] & 0xFF) | (u16v)odd[half] << 8);
                zipped[2 * half + 1][i] = (u8v)((u16v)even[half] >> 8 | ((u16v)odd[half] & 0xFF00));
            }
        }
        const u8v start = load_table(starts + c);
        for (int q = 0; q * HALVES < pixels; q++) {
            u8v square[8];
            TL_UNROLL
            for (int i = 0; i < 8; i++) square[i] = zipped[q][i];
            tl_transpose(square, 2);
            TL_UNROLL
            for (int i = 0; i < 8; i++)
                store_parts(rows + q * HALVES + i * TL_PARTS, at + (size_t)c, square[i] + start);
        }
    }
}

static void write_wide(int share, const u32v *wide, const uint8_t *starts, int width, uint8_t *const *restrict rows,
                       size_t at) {
    for (int half = 0; half < 2 * share; half++, rows += HALVES / 2) {
        for (int c = 0; c < width; c += 4) {
            u8v square[4];
            TL_UNROLL
            for (int i = 0; i < 4; i++) square[i] = (u8v)wide[(c + i) * 2 * share + half];
            tl_transpose(square, 4);
            const u32v start = (u32v)load_table(starts + 4 * c);
            TL_UNROLL
            for (int i = 0; i < 4; i++)
                store_parts(rows + i * TL_PARTS, at + 4 * (size_t)c, (u8v)((u32v)square[i] + start));
        }
    }
}

#endif
