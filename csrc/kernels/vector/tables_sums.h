/* The arithmetic of tables.c: building tables, and adding their rows up in planes.
 *
 * A 16-bit lane holds `share` pixels: one, two as bytes, or four as nibbles. Pixel q * HALVES + i lies in lane i, in
 * its low byte if q is even, and in that byte's high nibble if q is 2 or 3. A plane is one vector of 16-bit sums, and
 * each channel has `share` of them.
 *
 * A round adds as many rows as the pixels' fields can hold. Where fields share a lane, its sum t then goes to two
 * accumulators, `both` += t and `high` += t >> the field's width, from which each field's sum follows. Nibbles
 * may leave those two as a channel's only planes, while their sums fit a byte: it has `kept` planes, 2 or `share`. */
#ifndef TL_TABLES_SUMS_H
#define TL_TABLES_SUMS_H

#include "lanes.h"

#define HALVES (TL_VECTOR / 2) /* 16-bit lanes */
#define ROWS 27
#define TABLES (TL_VECTOR == 64 ? 12 : 24)     /* of a pass: 20 kB */
#define BYTE_PASSES (UINT8_MAX / (6 * TABLES)) /* after which a sum of nibbles still fits a byte */
#define TABLE_BYTES (TABLES * ROWS * TL_VECTOR)

/* Where a pixel's pointer lies among a tile's, so that those of one vector's parts are neighbours. */
TL_INLINE int place_of(int row) { return row / HALVES * HALVES + row % 8 * TL_PARTS + row % HALVES / 8; }

/* Three weights' choice of a row is its offset in units of 8 bytes, which x86 addressing scales for free. */
TL_INLINE uint8_t choice_of(const int8_t *w) { return (uint8_t)((9 * w[0] + 3 * w[1] + w[2] + 13) * (TL_VECTOR / 8)); }

/* Takes the two lowest bytes of a word. These few instructions bound the kernel's speed, and compilers take more. */
TL_INLINE void take_two(uint64_t *word, size_t choices[2]) {
#ifdef __x86_64__
    __asm__("movzbl %h2, %k1\n\tmovzbl %b2, %k0" : "=r"(choices[0]), "=&Q"(choices[1]), "+Q"(*word));
#else
    choices[0] = *word & 0xFF;
    choices[1] = *word >> 8 & 0xFF;
#endif
    *word >>= 16;
}

/* A weight of -1 takes `spans` - x in place of -x, so no entry is negative, and none borrows from its neighbour's
 * field. The tables past the `used` ones only round the count up, and are asked only for their row of zero weights. */
static void build_tables(const u16v *restrict x, uint16_t spans, int used, int count, u16v *restrict tables) {
    for (int t = 0; t < used; t++, x += 3, tables += ROWS) {
        const u16v a[] = {spans - x[0], {0}, x[0]}, b[] = {spans - x[1], {0}, x[1]}, c[] = {spans - x[2], {0}, x[2]};
        TL_UNROLL
        for (int i = 0; i < 9; i++) {
            const u16v two = a[i / 3] + b[i % 3];
            TL_UNROLL
            for (int j = 0; j < 3; j++) tables[3 * i + j] = two + c[j];
        }
    }
    for (int t = used; t < count; t++, tables += ROWS) tables[ROWS / 2] = (u16v){0};
}

/* Turns the two accumulators of nibbles into four planes. */
TL_INLINE void spread_nibbles(u16v both, u16v high, u16v *sums) {
    u8v lows, highs;
    tl_split_nibbles((u8v)both, (u8v)high, &lows, &highs);
    sums[0] = (u16v)lows;
    sums[2] = (u16v)highs;
    sums[1] = sums[0] >> 8;
    sums[3] = sums[2] >> 8;
}

/* Where bytes share a lane, the planes are left as pairs of `both` and `high`. */
TL_INLINE void add_channel(const int share, const int kept, const int round, const int count, const uint8_t *tables,
                           const uint8_t *w, const bool is_first, u16v *planes) {
    u16v t = {0}, both = {0}, high = {0};
    uint64_t word = 0;
    size_t choices[2] = {0};
    if (kept < share && !is_first) {
        both = planes[0];
        high = planes[1];
    }
    TL_UNROLL
    for (int i = 0; i < count; i++) {
        if (i % 8 == 0) memcpy(&word, w + i, sizeof word);
        if (i % 2 == 0) take_two(&word, choices);
        const u16v row = *(const u16v *)(tables + i * ROWS * TL_VECTOR + 8 * choices[i % 2]);
        t = tl_settled(i % round ? t + row : row);
        if ((i + 1) % round && i + 1 < count) continue;
        both = tl_settled(share == 4 ? (u16v)((u8v)both + (u8v)t) : both + t);
        if (share > 1) high = tl_settled(share == 4 ? (u16v)((u8v)high + high_nibbles((u8v)t)) : high + (t >> 8));
    }
    u16v sums[4] = {both, high};
    if (kept == 4) spread_nibbles(both, high, sums);
    TL_UNROLL
    for (int q = 0; q < kept; q++) planes[q] = is_first || kept < share ? sums[q] : sums[q] + planes[q];
}

/* One pass of `count` tables for `width` channels. It reads up to seven bytes past their choices. */
typedef void adder(const uint8_t *tables, const uint8_t *w, int width, bool is_first, u16v *planes);

TL_COPIED void add_rows(const int share, const int kept, const int round, const int count, const uint8_t *tables,
                        const uint8_t *w, int width, const bool is_first, u16v *planes) {
    const int at_once = count <= 8 ? 2 : 1;
    for (const uint8_t *end = w + width * count; w < end; w += at_once * count, planes += at_once * kept) {
        TL_UNROLL
        for (int c = 0; c < at_once; c++)
            add_channel(share, kept, round, count, tables, w + c * count, is_first, planes + c * kept);
    }
}

#define ADDER(name, count, ...)                                                                                   \
    static void name##_##count(const uint8_t *tables, const uint8_t *w, int width, bool is_first, u16v *planes) { \
        if (count > TABLES) return;                                                                               \
        if (is_first && !TL_SMALL_CODE)                                                                           \
            add_rows(__VA_ARGS__, count, tables, w, width, true, planes);                                         \
        else                                                                                                      \
            add_rows(__VA_ARGS__, count, tables, w, width, is_first &&TL_SMALL_CODE, planes);                     \
    }
#define LISTED(name, count, ...) [count] = name##_##count,
/* clang-format off */
#if TL_SMALL_CODE
#define COUNTS(DO, name, ...) \
    DO(name, 7, __VA_ARGS__) DO(name, 12, __VA_ARGS__) DO(name, 16, __VA_ARGS__) DO(name, 22, __VA_ARGS__) \
    DO(name, 24, __VA_ARGS__)
#else
#define COUNTS(DO, name, ...) \
    DO(name, 4, __VA_ARGS__) DO(name, 6, __VA_ARGS__) DO(name, 7, __VA_ARGS__) DO(name, 9, __VA_ARGS__) \
    DO(name, 10, __VA_ARGS__) \
    DO(name, 12, __VA_ARGS__) DO(name, 14, __VA_ARGS__) DO(name, 16, __VA_ARGS__) DO(name, 19, __VA_ARGS__) \
    DO(name, 22, __VA_ARGS__) DO(name, 24, __VA_ARGS__)
#endif
/* clang-format on */
#define ADDERS(name, share, kept, round)    \
    COUNTS(ADDER, name, share, kept, round) \
    static adder *const name[25] = {COUNTS(LISTED, name, )};

/* By the number of tables. Not every number has one. */
ADDERS(add_nibbles_to_bytes, 4, 2, 2)
ADDERS(add_nibbles, 4, 4, 2)
ADDERS(add_small_bytes, 2, 2, 12)
ADDERS(add_bytes, 2, 2, 5)
ADDERS(add_halves, 1, 1, 24)

/* Returns NULL if a round's sum of inputs from 0 to `span` could overflow a byte. Nibbles are for a span of 2. */
static adder *const *adders_for(int share, int kept, int span) {
    if (share == 1) return add_halves;
    if (share == 4) return kept == 2 || BYTE_PASSES > 1 ? add_nibbles_to_bytes : add_nibbles;
    return 12 * 3 * span <= UINT8_MAX ? add_small_bytes : 5 * 3 * span <= UINT8_MAX ? add_bytes : NULL;
}

#endif
