/* Attention in plain loops, a query at a time. */
#include "heads.h"

static inline float nearest(float x) { return tl_opaque(tl_add(x, TL_ROUNDER) - TL_ROUNDER); }

/* The low bits of a sum with TL_ROUNDER are the integer. A conversion would be undefined for NaN. */
static inline int16_t as_integer(float x) {
    return (int16_t)((int32_t)(((uint32_t)tl_bits(tl_add(x, TL_ROUNDER)) + 0x8000) & 0xFFFF) - 0x8000);
}

/* Writes a token as integers of up to `top`, and returns its peak. */
static float make_whole(const float *x, int width, float top, int16_t *whole) {
    const float peak = tl_peak(x, width), factor = tl_opaque(top / peak);
    for (int i = 0; i < width; i++) {
        const float scaled = tl_opaque(x[i] * factor);
        whole[i] = as_integer(-top < scaled ? scaled : -top);
    }
    return peak;
}

static float two_to_the(float t) {
    const float n = nearest(t), r = tl_opaque(t - n);
    float sum = tl_exp2_terms[3];
    for (int k = 2; k >= 0; k--) sum = tl_add(tl_opaque(sum * r), tl_exp2_terms[k]);
    return tl_opaque(sum * tl_power(n));
}

/* A token's key, and then its value. */
typedef struct {
    float key_peak, value_peak;
    int16_t integers[];
} entry;

/* One head's work. The arrays lie in scratch memory, in this order. */
typedef struct {
    const tl_attention_step *step;
    const tl_pass *pass;
    int head; /* of keys and values */
    float *scores;
    uint32_t *sums;
    int16_t *query;
    uint8_t *entries; /* unless they are cached */
} room;

static entry *entry_of(const room *r, int token) {
    const size_t bytes = sizeof(entry) + 2 * (size_t)tl_round_up(r->step->width + r->step->value_width, 2);
    if (!tl_caching_of(r->step)) return (entry *)(r->entries + (size_t)token * bytes);
    return (entry *)(tl_cached(r->step, r->pass, r->head, token) + (size_t)(token % TL_PAGE_TOKENS) * bytes);
}

static void remember(const room *r, tl_head head, int past) {
    const tl_attention_step *step = r->step;
    for (int j = 0; j < step->keys; j++) {
        entry *to = entry_of(r, past + j);
        to->key_peak = make_whole(head.k + (ptrdiff_t)j * step->k.token, step->width, step->key_peak, to->integers);
        to->value_peak = make_whole(head.v + (ptrdiff_t)j * step->v.token, step->value_width, TL_VALUE_PEAK,
                                    to->integers + step->width);
    }
}

/* Returns the largest score. */
static float score(const room *r, const float *q, const float *mask, int seen) {
    const tl_attention_step *step = r->step;
    const float factor = tl_opaque(make_whole(q, step->width, step->key_peak, r->query) * step->scale);
    float top = -FLT_MAX;
    for (int j = 0; j < seen; j++) {
        const entry *key = entry_of(r, j);
        int32_t sum = 0;
        for (int i = 0; i < step->width; i++) sum += r->query[i] * key->integers[i];
        r->scores[j] = tl_opaque(tl_opaque((float)sum * key->key_peak) * factor);
        if (mask) r->scores[j] = tl_add(r->scores[j], mask[j]);
        if (top < r->scores[j]) top = r->scores[j];
    }
    return top;
}

/* Turns the scores into weights. */
static tl_factors weigh(const room *r, float top, int seen) {
    float totals[TL_SUM_LANES] = {0}, weights[TL_SUM_LANES] = {0};
    for (int j = 0; j < seen; j++) {
        const float t = tl_opaque(tl_opaque(r->scores[j] - top) * TL_LOG2_E);
        const float power = t < TL_CUTOFF ? 0 : two_to_the(t);
        r->scores[j] = t < TL_CUTOFF ? 0 : tl_opaque(power * entry_of(r, j)->value_peak);
        totals[j % TL_SUM_LANES] = tl_add(totals[j % TL_SUM_LANES], power);
        weights[j % TL_SUM_LANES] = tl_add(weights[j % TL_SUM_LANES], r->scores[j]);
    }
    return tl_factors_of(tl_lanes_total(totals), tl_lanes_total(weights));
}

static void mix(const room *r, tl_factors factors, int seen, float *y) {
    const int width = r->step->value_width;
    memset(r->sums, 0, (size_t)width * sizeof *r->sums);
    for (int j = 0; j < seen; j++) {
        const int16_t share = as_integer(tl_opaque(r->scores[j] * factors.weights));
        const int16_t *values = entry_of(r, j)->integers + r->step->width;
        for (int i = 0; i < width; i++) r->sums[i] += (uint32_t)(share * values[i]);
    }
    for (int i = 0; i < width; i++) y[i] = (float)(int32_t)r->sums[i] * factors.sums;
}

tl_status tl_attention_scalar(const void *body, const tl_pass *pass, int first, int end, void *scratch) {
    const tl_attention_step *step = body;
    const int past = tl_past(step, pass), caching = tl_caching_of(step);
    room r = {.step = step, .pass = pass, .scores = scratch};
    r.sums = (uint32_t *)(r.scores + past + step->keys);
    r.query = (int16_t *)(r.sums + step->value_width);
    r.entries = (uint8_t *)(r.query + tl_round_up(step->width, 2));
    for (int unit = first; unit < end; unit++) {
        const tl_head head = tl_head_of(step, pass, unit);
        r.head = unit / step->sharing;
        if (caching != TL_READS_CACHE) remember(&r, head, past);
        for (ptrdiff_t i = 0; caching != TL_WRITES_CACHE && i < step->queries; i++) {
            const int seen = tl_keys_seen(step, past, (int)i);
            const float *mask = head.mask ? head.mask + i * step->mask.token : NULL;
            const float top = score(&r, head.q + i * step->q.token, mask, seen);
            mix(&r, weigh(&r, top, seen), seen, head.y + i * step->heads * step->value_width);
        }
    }
    return TL_OK;
}
