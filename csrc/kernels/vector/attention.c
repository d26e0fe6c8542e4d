/* Attention, a head at a time. Its keys and values are packed once as 16-bit integers, and six queries at a time then
 * go through both products and the softmax between them, in the first cache.
 *
 * Both products have the same form. A *word* is two neighbouring integers of a row, and meets a strip of two vectors
 * whose lanes hold the matching two of each column. The columns are keys in the first product, and channels in the
 * second. Loads may run past a token's end, by less than a vector.
 *
 * Packed tokens lie in *pages*: those of a decoder's cache, or else a single one in scratch memory. Whatever a page
 * holds after its last token is masked, or meets a weight of 0. */
#include "heads.h"
#include "lanes.h"
#include "shares.h"

#define STRIP (2 * FLOATS)
#define UNIT (STRIP > TL_SUM_LANES ? STRIP : TL_SUM_LANES) /* keys are padded to a multiple of this */
#define TALL 6

/* `attention_scratch` in tritlab/plan/bodies.py has room for all of this. */
typedef struct {
    const tl_attention_step *step;
    const tl_pass *pass;
    int keys, words, width, value_width; /* padded, but for a key's words */
    int past, capacity;                  /* tokens: before this pass's, and of a page */
    int head;                            /* of keys and values */
    uint8_t *own_page;
    float *key_peaks, *value_peaks, *scores; /* of all pages */
    int16_t *queries, *shares;
    int32_t *sums;
} job;

typedef struct {
    float *key_peaks, *value_peaks;
    u32v *keys, *values;
} page;

TL_INLINE page page_of(const job *work, int token) {
    const size_t capacity = (size_t)work->capacity;
    uint8_t *at = work->step->caching ? tl_cached(work->step, work->pass, work->head, token) : work->own_page;
    return (page){(float *)at, (float *)at + capacity, (u32v *)(at + 8 * capacity),
                  (u32v *)(at + (8 + 2 * (size_t)work->width) * capacity)};
}

static const int32_t places[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

TL_INLINE i32v first_lanes(int count) { return (i32v)load(places) < count; }

/* Rounds to integers, which lie in the low bits. */
TL_INLINE i32v rounded(f32v x) { return (i32v)((u32v)(x + all(TL_ROUNDER)) - (u32v)all(TL_ROUNDER)); }

/* A vector of a token's integers from `at` on, and zeros past its width. */
TL_INLINE i32v whole(const float *x, int at, int width, f32v factor, float top) {
    if (at >= width) return (i32v){0};
    const i32v integers = rounded(at_least(all(-top), (f32v)load(x + at) * factor));
    return at + FLOATS <= width ? integers : integers & first_lanes(width - at);
}

/* Writes whole strips of a query's or a key's integers, and returns its peak. */
TL_INLINE float make_whole(const tl_attention_step *step, const float *x, int16_t *to) {
    const int width = step->width;
    const float top = step->key_peak, peak = tl_peak(x, width);
    const f32v factor = all(top / peak);
    for (int at = 0; at < width; at += STRIP)
        store(to + at, (u8v)narrow_32(whole(x, at, width, factor, top), whole(x, at + FLOATS, width, factor, top)));
    return peak;
}

/* Packs `count` keys into a page, from its place `first` on. */
static void pack_keys(const job *work, page to, int first, int count, const float *k) {
    const tl_attention_step *step = work->step;
    const size_t words = (size_t)work->words;
    for (int j = first; j < first + count; j += TALL) {
        const int some = tl_min(TALL, first + count - j);
        for (int i = 0; i < some; i++, k += step->k.token)
            to.key_peaks[j + i] = make_whole(step, k, work->queries + i * work->width);
        for (int i = 0; i < some; i++) {
            const int16_t *from = work->queries + i * work->width;
            uint8_t *column = (uint8_t *)(to.keys + (size_t)((j + i) / STRIP) * 2 * words) + (j + i) % STRIP * 4;
            for (size_t word = 0; word < words; word++) memcpy(column + word * 2 * TL_VECTOR, from + 2 * word, 4);
        }
    }
}

/* An even token has the low halves of its pair's lanes, and an odd one the high halves. */
static void pack_values(const job *work, page to, int first, int count, const float *v) {
    const ptrdiff_t stride = work->step->v.token;
    const int width = work->step->value_width;
    for (int j = 0; j < count; j++) to.value_peaks[first + j] = tl_peak(v + j * stride, width);
    for (int j = first; j < first + count; j++, v += stride) {
        const f32v factor = all(TL_VALUE_PEAK / to.value_peaks[j]);
        for (int at = 0; at < work->value_width; at += FLOATS) {
            u32v *pair = to.values + at / STRIP * work->capacity + j / 2 * 2 + at / FLOATS % 2;
            const u32v integers = (u32v)whole(v, at, width, factor, TL_VALUE_PEAK);
            *pair = j % 2 ? (*pair & 0xFFFF) | integers << 16 : integers;
        }
    }
}

static void remember(const job *work, tl_head head) {
    const tl_attention_step *step = work->step;
    for (int j = 0, count; j < step->keys; j += count) {
        const page to = page_of(work, work->past + j);
        const int first = (work->past + j) % work->capacity;
        count = tl_min(step->keys - j, work->capacity - first);
        pack_keys(work, to, first, count, head.k + (ptrdiff_t)j * step->k.token);
        pack_values(work, to, first, count, head.v + (ptrdiff_t)j * step->v.token);
    }
}

/* The peaks past the last token are zeros: a denormal number that was left there would be slow. */
static void gather_peaks(const job *work) {
    const int tokens = work->past + work->step->keys;
    for (int j = 0; j < tokens; j += work->capacity) {
        const page from = page_of(work, j);
        const size_t bytes = 4 * (size_t)tl_min(work->capacity, tokens - j);
        memcpy(work->key_peaks + j, from.key_peaks, bytes);
        memcpy(work->value_peaks + j, from.value_peaks, bytes);
    }
    for (int j = tokens; j < work->keys; j++) work->key_peaks[j] = work->value_peaks[j] = 0;
}

/* Rows of integers, `pitch` apart, by some strips, whose vectors begin `stride` apart. */
typedef struct {
    const int16_t *rows;
    ptrdiff_t pitch;
    int words;
    const u32v *strips;
    ptrdiff_t stride;
    int columns;
    int32_t *sums;
    ptrdiff_t sum_pitch;
    bool adds; /* to the sums that are there */
} product;

TL_INLINE void multiply_rows(const int rows, product p) {
    for (int c = 0; c < p.columns; c += STRIP, p.strips += p.stride) {
        u32v total[2 * TALL] = {{0}};
        const u32v *w = p.strips, *end = p.strips + 2 * p.words;
        const int16_t *x = p.rows;
        do {
            TL_UNROLL
            for (int i = 0; i < 2 * rows; i++)
                total[i] = add_wide_products(total[i], (const uint8_t *)(x + i / 2 * p.pitch), (i16v)w[i % 2]);
            if (rows < TALL) tl_fetch_ahead(w, 2 * TL_VECTOR); /* so few rows wait for memory */
            x += 2;
        } while ((w += 2) != end);
        TL_UNROLL
        for (int i = 0; i < 2 * rows; i++) {
            int32_t *to = p.sums + i / 2 * p.sum_pitch + c + i % 2 * FLOATS;
            store(to, (u8v)(p.adds ? total[i] + (u32v)load(to) : total[i]));
        }
    }
}

static __attribute__((noinline)) void multiply_six(const product *p) { multiply_rows(TALL, *p); }
static __attribute__((noinline)) void multiply_four(const product *p) { multiply_rows(4, *p); }
static __attribute__((noinline)) void multiply_two(const product *p) { multiply_rows(2, *p); }

TL_INLINE void multiply(int rows, product p) {
    if (rows > 4) {
        multiply_six(&p);
    } else if (rows > 2) {
        multiply_four(&p);
    } else {
        multiply_two(&p);
    }
}

TL_INLINE f32v score_at(const job *work, const float *sums, const float *mask, f32v factor, int at) {
    const f32v score = __builtin_convertvector((i32v)load(sums + at), f32v) * (f32v)load(work->key_peaks + at) * factor;
    return mask ? score + (f32v)load(mask + at) : score;
}

/* Turns a query's sums into `count` scores, of which it has `seen` the first, and returns the largest. */
TL_INLINE float score(const job *work, float *scores, const float *mask, f32v factor, int seen, int count) {
    const f32v nothing = all(-__builtin_inff());
    f32v top = all(-FLT_MAX);
    int at = 0;
    for (; at + FLOATS <= seen; at += FLOATS) {
        const f32v own = score_at(work, scores, mask, factor, at);
        store(scores + at, (u8v)own);
        top = at_least(top, own);
    }
    for (; at < count; at += FLOATS) {
        const f32v own =
            at < seen ? choose(first_lanes(seen - at), score_at(work, scores, mask, factor, at), nothing) : nothing;
        store(scores + at, (u8v)own);
        top = at_least(top, own);
    }
    return tl_largest_lane(top);
}

/* Turns a query's scores into weights. */
TL_INLINE tl_factors weigh(const job *work, float *scores, float top, int count) {
    f32v totals[SUM_VECTORS] = {{0}}, weights[SUM_VECTORS] = {{0}};
    for (int first = 0; first < count; first += TL_SUM_LANES) {
        TL_UNROLL
        for (int i = 0; i < SUM_VECTORS; i++) {
            const int at = first + i * FLOATS;
            const f32v t = ((f32v)load(scores + at) - all(top)) * all(TL_LOG2_E), raised = t + all(TL_ROUNDER);
            const f32v r = t - (raised - all(TL_ROUNDER));
            const f32v fraction =
                ((r * tl_exp2_terms[3] + tl_exp2_terms[2]) * r + tl_exp2_terms[1]) * r + tl_exp2_terms[0];
            const i32v counts = ~(t < all(TL_CUTOFF));
            const f32v power = (f32v)(counts & (i32v)(fraction * (f32v)(((u32v)raised + 127) << 23)));
            const f32v weight = (f32v)(counts & (i32v)(power * (f32v)load(work->value_peaks + at)));
            store(scores + at, (u8v)weight);
            totals[i] += power;
            weights[i] += weight;
        }
    }
    return tl_factors_of(tl_total_of(totals), tl_total_of(weights));
}

/* Works out up to six rows from `first` on, of some heads that share their keys and values. Rows run over those heads,
 * and then over the queries. Any further ones hold what earlier rows left, and are dropped. */
static void attend(const job *work, tl_head head, int heads, int first) {
    const tl_attention_step *step = work->step;
    const int rows = tl_min(TALL, step->queries * heads - first);
    const int seen = tl_keys_seen(step, work->past, (first + rows - 1) / heads), count = tl_round_up(seen, UNIT);
    const ptrdiff_t keys = work->keys, width = work->width, value_width = work->value_width;
    ptrdiff_t queries[TALL], members[TALL];
    float scales[TALL], tops[TALL];
    tl_factors factors[TALL];
    for (int r = 0; r < rows; r++) {
        queries[r] = (first + r) / heads;
        members[r] = (first + r) % heads;
        const float *q = head.q + queries[r] * step->q.token + members[r] * step->q.head;
        scales[r] = make_whole(step, q, work->queries + r * width) * step->scale;
    }
    for (int j = 0; j < seen; j += work->capacity) {
        multiply(rows, (product){work->queries, width, work->words, page_of(work, j).keys, 2 * work->words,
                                 tl_min(work->capacity, seen - j), (int32_t *)work->scores + j, keys, false});
    }
    for (int r = 0; r < rows; r++) {
        const float *mask = head.mask ? head.mask + queries[r] * step->mask.token + members[r] * step->mask.head : NULL;
        const int own = tl_keys_seen(step, work->past, (int)queries[r]);
        tops[r] = score(work, work->scores + r * keys, mask, all(scales[r]), own, count);
    }
    for (int r = 0; r < rows; r++) factors[r] = weigh(work, work->scores + r * keys, tops[r], count);
    for (int r = 0; r < rows; r++) {
        const float *weights = work->scores + r * keys;
        const f32v factor = all(factors[r].weights);
        for (int at = 0; at < count; at += STRIP) {
            const i32v low = rounded((f32v)load(weights + at) * factor),
                       high = rounded((f32v)load(weights + at + FLOATS) * factor);
            store(work->shares + r * keys + at, (u8v)narrow_32(low, high));
        }
    }
    for (int j = 0; j < seen; j += work->capacity) {
        multiply(rows,
                 (product){work->shares + j, keys, tl_divide_up(tl_min(work->capacity, seen - j), 2),
                           page_of(work, j).values, work->capacity, step->value_width, work->sums, value_width, j > 0});
    }
    for (int r = 0; r < rows; r++) {
        float *y = head.y + (queries[r] * step->heads + members[r]) * step->value_width;
        for (int at = 0; at < step->value_width; at += FLOATS) {
            const f32v sums = __builtin_convertvector((i32v)load(work->sums + r * value_width + at), f32v);
            store_up_to((uint8_t *)(y + at), (u8v)(sums * all(factors[r].sums)), 4 * (size_t)(step->value_width - at));
        }
    }
}

tl_status TL_NAME(tl_attention)(const void *body, const tl_pass *pass, int first, int end, void *scratch) {
    const tl_attention_step *step = body;
    const int past = tl_past(step, pass);
    job work = {.step = step,
                .pass = pass,
                .past = past,
                .keys = tl_round_up(past + step->keys, UNIT),
                .words = tl_divide_up(step->width, 2),
                .width = tl_round_up(step->width, STRIP),
                .value_width = tl_round_up(step->value_width, STRIP)};
    work.capacity = step->caching ? TL_PAGE_TOKENS : work.keys;
    const size_t keys = (size_t)work.keys, width = (size_t)work.width, value_width = (size_t)work.value_width;
    tl_memory memory = {scratch, 0};
    work.queries = tl_take(&memory, 2 * TALL * width);
    work.shares = tl_take(&memory, 2 * TALL * keys);
    memset(scratch, 0, memory.used);
    work.key_peaks = tl_take(&memory, 4 * keys);
    work.value_peaks = tl_take(&memory, 4 * keys);
    work.scores = tl_take(&memory, 4 * TALL * keys);
    work.sums = tl_take(&memory, 4 * TALL * value_width);
    work.own_page = tl_take(&memory, 0);
    for (int unit = first, heads; unit < end; unit += heads) {
        const tl_head head = tl_head_of(step, pass, unit);
        heads = tl_min(end - unit, step->sharing - unit % step->sharing);
        work.head = unit / step->sharing;
        if (step->caching != TL_READS_CACHE) remember(&work, head);
        if (step->caching == TL_WRITES_CACHE) continue;
        gather_peaks(&work);
        for (int row = 0; row < step->queries * heads; row += TALL) attend(&work, head, heads, row);
    }
    return TL_OK;
}
