/* What the attention kernels share. `Attention` in tritlab/ir/compounds.py defines the arithmetic and its numbers. */
#ifndef TL_HEADS_H
#define TL_HEADS_H

#include <float.h>

#include "peaks.h"
#include "sums.h"

#define TL_VALUE_PEAK 511.0f
#define TL_WEIGHT_TOTAL 16384.0f
#define TL_CUTOFF (-30.0f)
#define TL_LOG2_E 1.44269504f

static const float tl_exp2_terms[] = {0.99992803f, 0.69326097f, 0.24261137f, 0.055171775f};

/* The first token of one head in each tensor. `mask` is NULL if there is none. */
typedef struct {
    const float *q, *k, *v, *mask;
    float *y;
} tl_head;

static inline tl_head tl_head_of(const tl_attention_step *step, const tl_pass *pass, int unit) {
    const int row = unit / step->heads, head = unit % step->heads, shared = head / step->sharing;
    const size_t before = (size_t)row * (size_t)step->queries * (size_t)step->heads + (size_t)head;
    return (tl_head){
        tl_matrix(pass, &step->q, step->rows, row, head),
        tl_matrix(pass, &step->k, step->rows, row, shared),
        tl_matrix(pass, &step->v, step->rows, row, shared),
        step->masked ? tl_matrix(pass, &step->mask, step->rows, row, head) : NULL,
        (float *)tl_address(pass, &step->result) + before * (size_t)step->value_width,
    };
}

/* Microcontrollers keep no cache. */
static inline int tl_caching_of(const tl_attention_step *step) { return TL_IS_HOSTED ? step->caching : TL_UNCACHED; }

static inline int tl_past(const tl_attention_step *step, const tl_pass *pass) {
    return tl_caching_of(step) ? pass->past : 0;
}

static inline int tl_keys_seen(const tl_attention_step *step, int past, int query) {
    return past + (step->causal ? tl_min(step->keys, query + 1) : step->keys);
}

/* What one head of keys and values has of the page that holds a token. Each backend lays that out in its own way. */
static inline uint8_t *tl_cached(const tl_attention_step *step, const tl_pass *pass, int head, int token) {
    return pass->pages[token / TL_PAGE_TOKENS] + step->place + (ptrdiff_t)head * step->head_bytes;
}

/* What a query's weights are multiplied by to become integers, and its sums to become its result. */
typedef struct {
    float weights, sums;
} tl_factors;

static inline tl_factors tl_factors_of(float total, float weight) {
    total = tl_opaque(total) < 0.5f ? 0.5f : total;
    weight = tl_opaque(weight) < TL_LEAST_PEAK / 2 ? TL_LEAST_PEAK / 2 : weight;
    return (tl_factors){tl_opaque(TL_WEIGHT_TOTAL / tl_opaque(weight)),
                        tl_opaque(weight / tl_opaque(total * (TL_WEIGHT_TOTAL * TL_VALUE_PEAK)))};
}

#endif
