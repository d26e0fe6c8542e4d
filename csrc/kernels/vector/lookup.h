/* The table-lookup product that the ternary and binary kernels share.
 *
 * Output channels lie in the lanes. A few weights of a channel make a 4-bit index. The matching activations pick a
 * constant 16-byte table, which holds their dot product with every such set of weights, offset to lie in 0..4. So one
 * byte shuffle does those products for a whole vector of channels.
 *
 * Each table serves two pixels, one in the low nibble of its entries and one in the high. Three entries add up to at
 * most 12 in each, so a round of three lookups is summed as plain bytes. The round's sum t = a + 16b then goes into two
 * accumulators, `both` += t and `high` += t >> 4, from which sum(a) and sum(b) follow modulo 256. A chunk of up to 60
 * lookups keeps them at or below 240, so that is exact. A round thus costs eight instructions for 3 * 2 pixels. */
#ifndef TL_LOOKUP_H
#define TL_LOOKUP_H

#include "lanes.h"
#include "lookup_stage.h"

#define COUNTERS (TL_VECTOR == 64 ? 8 : 4) /* two accumulators each; AVX-512 has twice the registers */

/* For each lane of a lookup, in the units of `mac_cost`. On AVX-512 it follows where the tables overtake it. */
#ifdef TL_DOT_PRODUCTS
#define LOOKUP_COST (TL_VECTOR == 64 ? 0.0021f : 0.005f)
#else
#define LOOKUP_COST (TL_VECTOR == 64 ? 0.0032f : 0.005f)
#endif

/* Adds a vector of byte sums, each counted `1 << shift` times, to 16-bit ones. Those wrap, and end up true. */
TL_INLINE void widen(u8v sums, int shift, const int16_t *before, int16_t *after) {
    u16v even = ((u16v)sums & 0xFF) << shift, odd = ((u16v)sums >> 8) << shift;
    store(after, (u8v)((u16v)load(before) + even));
    store(after + TL_VECTOR / 2, (u8v)((u16v)load(before + TL_VECTOR / 2) + odd));
}

/* A round's three slots, and one more, with the first in the low bits. */
TL_INLINE uint64_t round_slots(const uint16_t *slots) {
    uint64_t word;
    memcpy(&word, slots, sizeof word);
    return word;
}

/* One chunk, for `pairs` pairs of pixels by `vectors` vectors of channels. Rows of `before` lie `pitch` apart. */
TL_INLINE void multiply_chunk(const int pairs, const int vectors, const int shift, const uint8_t *tables,
                              const uint16_t *slots, const size_t *starts, const size_t *offsets, int count,
                              const uint8_t *indices, const int16_t *before, int pitch, int16_t *after) {
    u8v both[COUNTERS] = {{0}}, high[COUNTERS] = {{0}};
    /* A table is three dependent loads away: offset, slot, table. Each round makes the first two for the next, or only
     * the first where so many pairs leave no registers for their slots. */
    const bool roomy = pairs <= 2;
    const uint16_t *patches[VECTORS];
    uint64_t ahead[VECTORS];
    size_t next = *offsets;
    TL_UNROLL
    for (int p = 0; p < pairs; p++) {
        patches[p] = slots + starts[p];
        ahead[p] = round_slots(patches[p] + next);
    }
    for (const size_t *end = offsets + count / 3; offsets < end; indices += 3 * vectors * TL_VECTOR) {
        const size_t now = next;
        next = *++offsets;
        TL_UNROLL
        for (int p = 0; p < pairs; p++) {
            u8v table[3];
            TL_UNROLL
            for (size_t i = 0; i < 3; i++)
                table[i] = load_table(tables + 8 * (roomy ? ahead[p] >> 16 * i & 0xFFFF : patches[p][now + i]));
            ahead[p] = round_slots(patches[p] + next);
            TL_UNROLL
            for (int v = 0; v < vectors; v++) {
                u8v round = look_up(table[0], load(indices + v * TL_VECTOR)) +
                            look_up(table[1], load(indices + (vectors + v) * TL_VECTOR)) +
                            look_up(table[2], load(indices + (2 * vectors + v) * TL_VECTOR));
                both[p * vectors + v] += round;
                high[p * vectors + v] += high_nibbles(round);
            }
        }
    }
    TL_UNROLL
    for (int i = 0; i < pairs * vectors; i++) {
        u8v first, second;
        tl_split_nibbles(both[i], high[i], &first, &second);
        int row = i / vectors * 2, channel = i % vectors * TL_VECTOR;
        widen(first, shift, before + row * pitch + channel, after + row * NR + channel);
        widen(second, shift, before + (row + 1) * pitch + channel, after + (row + 1) * NR + channel);
    }
}

/* A lone row, as in a dense layer on one input, is bound by memory. It reads the packed indices as they are. */
TL_INLINE void multiply_row(const int vectors, const int shift, const uint8_t *tables, const uint16_t *slots, int count,
                            const uint8_t *packed, const int16_t *before, int16_t *after) {
    u8v sums[VECTORS] = {{0}};
    for (int i = 0; i < count; i += 2, packed += vectors * TL_VECTOR) {
        u8v even = load_table(tables + 8 * (size_t)slots[i]) & 15,
            odd = load_table(tables + 8 * (size_t)slots[i + 1]) & 15;
        TL_UNROLL
        for (int v = 0; v < vectors; v++) {
            u8v indices = load(packed + v * TL_VECTOR);
            if (v * TL_VECTOR % 64 == 0) __builtin_prefetch(packed + v * TL_VECTOR + 2048);
            sums[v] += look_up(even, indices & 15) + look_up(odd, high_nibbles(indices) & 15);
        }
    }
    TL_UNROLL
    for (int v = 0; v < vectors; v++) widen(sums[v], shift, before + v * TL_VECTOR, after + v * TL_VECTOR);
}

TL_INLINE void multiply_block(const int vectors, const int shift, const tl_layer *layer, int lookups, int rows,
                              const lookup_panel *panel, const size_t *offsets, const uint8_t *block, int16_t *sums,
                              uint8_t *indices) {
    const int width = vectors * TL_VECTOR, pairs = tl_divide_up(rows, 2);
    const int chunk = tl_round_up(tl_divide_up(lookups, tl_divide_up(lookups, MAX_CHUNK)), 6);
    const uint8_t *tables = layer->table;
    const uint16_t *slots = panel->slots;
    const bool lone = rows == 1 && !layer->banded;
    /* A narrow block takes several pairs, to keep the accumulators busy. A full one is no faster for it. */
    const int at_once = vectors == VECTORS ? 1 : tl_min(VECTORS, COUNTERS / vectors);
    const int16_t *before = (const int16_t *)block;
    const uint8_t *packed = block + 2 * width;

    for (int done = 0, pitch = 0; done < lookups; done += chunk, offsets += chunk / 3, before = sums, pitch = NR) {
        int count = tl_min(chunk, lookups - done);
        if (lone) {
            multiply_row(vectors, shift, tables, slots + done, count, packed, before, sums);
            packed += count / 2 * width;
            continue;
        }
        for (int i = 0; i < count; i += 2, packed += width) {
            TL_UNROLL
            for (int v = 0; v < width; v += TL_VECTOR) {
                u8v two = load(packed + v);
                store(indices + i * width + v, two & 15);
                store(indices + (i + 1) * width + v, high_nibbles(two) & 15);
            }
        }
        int p = 0, lines = tl_divide_up(chunk / 2 * width / 64, tl_divide_up(pairs, at_once));
        const uint8_t *ahead = packed;
        for (; p + at_once <= pairs; p += at_once) {
            for (int line = 0; line < lines; line++, ahead += 64) __builtin_prefetch(ahead, 0, 2);
            const uint16_t *next = slots + panel->starts[p + at_once < pairs ? p + at_once : 0] + *offsets;
            TL_UNROLL
            for (int i = 0; i < MAX_CHUNK + 32; i += 32) __builtin_prefetch(next + i);
            multiply_chunk(at_once, vectors, shift, tables, slots, panel->starts + p, offsets, count, indices,
                           before + 2 * p * pitch, pitch, sums + 2 * p * NR);
        }
        for (; at_once > 1 && p < pairs; p++) {
            multiply_chunk(1, vectors, shift, tables, slots, panel->starts + p, offsets, count, indices,
                           before + 2 * p * pitch, pitch, sums + 2 * p * NR);
        }
    }
}

/* Leaves start + (sum of entries << shift) in `sums`. */
TL_INLINE void lookup_multiply(const tl_layer *layer, const tl_tile *tile, const void *panel, const uint8_t *block,
                               void *sums, void *spare, int per_lookup, size_t tables, const int shift) {
    const int lookups = lookups_of(layer, per_lookup);
    const size_t *offsets = round_offsets(layer, tables);
    switch (tl_divide_up(tile->channels, TL_VECTOR)) {
        case 1: multiply_block(1, shift, layer, lookups, tile->rows, panel, offsets, block, sums, spare); break;
        case 2: multiply_block(2, shift, layer, lookups, tile->rows, panel, offsets, block, sums, spare); break;
        case 3: multiply_block(3, shift, layer, lookups, tile->rows, panel, offsets, block, sums, spare); break;
        default: multiply_block(4, shift, layer, lookups, tile->rows, panel, offsets, block, sums, spare); break;
    }
}

#endif
