/* Any integer weights on one patch at a time, two filters side by side. It needs no second pixel, and so suits dense
 * layers.
 *
 * A word of weights, shifted and masked, leaves a digit in each half. The patch is staged to match, so that one SMLAD
 * does two multiply-adds. Without that instruction the patch's halves are swapped: the upper half of a plain product is
 * then the same sum. Two-bit digits on up to three levels do that with four bytes, whose sum lands in the top one.
 *
 * Weights: digits of 2, 4 or 8 bits with a spacing of 1, each filter in whole words.
 * Scratch: the sums of 32 channels at most, a room, 4 bytes, and the patch rounded up to 32 elements of 2 bytes, or of
 * 1 in the last case. */
#include "each_patch.h"

#if !TL_HELIUM
typedef struct {
    int32_t start; /* of each sum: the lowest weight times the patch's total */
    uint8_t elements[];
} TL_ANY_TYPE staged_patch;

static TL_MERGED bool is_in_bytes(const tl_device_layer *layer) {
    return layer->bits == 2 && layer->input.levels.high - layer->input.levels.low <= 2;
}

/* Stages the elements of one word of weights, and returns their total. */
static TL_MERGED uint32_t stage_word(const int bits, const bool in_bytes, const uint8_t *x, tl_word *to) {
    const int words = in_bytes ? 4 : 16 / bits;
    uint32_t total = 0;
    for (const uint8_t *end = x + words; x < end; x++) {
        if (in_bytes) {
            total += *to++ = (uint32_t)x[0] << 24 | (uint32_t)x[4] << 16 | (uint32_t)x[8] << 8 | x[12];
        } else {
            total += *to++ = TL_DSP ? x[0] | (uint32_t)x[words] << 16 : (uint32_t)x[0] << 16 | x[words];
        }
    }
    return in_bytes ? total * 0x01010101u >> 24 : total * 0x00010001u >> 16;
}

/* Returns the staged patch's end. It is filled up with zeros to two words of weights. */
static TL_APART const tl_word *stage(const tl_work *work, staged_patch *staged) {
    const tl_device_layer *layer = work->layer;
    const bool in_bytes = is_in_bytes(layer);
    const int bits = layer->bits, elements = 32 / bits, words = in_bytes ? 4 : elements / 2;
    const int count = (layer->filter_bytes / 4 + 1) & ~1;
    tl_word *to = (tl_word *)staged->elements;
    if (work->is_new) {
        const uint8_t *patch;
        tl_gather_patches(work, 1, &patch);
        uint32_t total = 0;
        int left = layer->depth, i = 0;
        for (; in_bytes && left >= 16; i++, left -= 16, patch += 16) total += stage_word(2, true, patch, to + 4 * i);
        for (; left >= elements; i++, left -= elements, patch += elements)
            total += stage_word(bits, false, patch, to + i * words);
        for (; i < count; i++, left = 0) {
            uint8_t last[16];
            for (int k = 0; k < elements; k++) last[k] = k < left ? patch[k] : 0;
            total += stage_word(bits, in_bytes, last, to + i * words);
        }
        staged->start = (int32_t)(total * (uint32_t)layer->weight_levels.low);
    }
    return to + count * words;
}

static TL_MERGED uint32_t add_products(const int bits, const bool in_bytes, uint32_t sum, uint32_t w, uint32_t x) {
    if (in_bytes || (!TL_DSP && bits < 8)) {
        sum += w * x;
        TL_HOLD(sum);
        return sum;
    }
#if TL_DSP
    __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(w), "r"(x));
    return sum;
#else
    return sum + (w & 0xFFFF) * (x >> 16) + (w >> 16) * (x & 0xFFFF);
#endif
}

/* These two load and move on, in one instruction of Thumb-2's. */
#if defined(__GNUC__) && defined(__thumb2__)
#define NEXT_TWO(first, second, words) \
    __asm__ volatile("ldrd %0, %1, [%2], #8" : "=&r"(first), "=&r"(second), "+r"(words) : : "memory")
#else
#define NEXT_TWO(first, second, words) (first = words[0], second = words[1], words += 2)
#endif

static TL_MERGED uint32_t next_word(const uint32_t **words) {
#if defined(__GNUC__) && defined(__thumb2__)
    uint32_t word;
    __asm__ volatile("ldr %0, [%1], #4" : "=&r"(word), "+r"(*words));
    return word;
#else
    return *(*words)++;
#endif
}

/* An even number of filters, of which each pair's second lies `apart` words after its first. */
typedef struct {
    const tl_word *x, *x_end;
    const uint32_t *filter;
    int apart;
    tl_int32 *sums;
    const tl_int32 *sums_end;
} job;

/* Defines a function that does a job. Plain products are taken out of their word before it can overflow. */
#define DEFINE(name, BITS, IN_BYTES, ADD_WORD)                                                                      \
    static void name(job *own) {                                                                                    \
        const int bits = BITS, shift = IN_BYTES ? 24 : !TL_DSP && BITS < 8 ? 16 : 0;                                \
        const bool in_bytes = IN_BYTES;                                                                             \
        uint32_t mask = ((1u << BITS) - 1) * (IN_BYTES ? 0x01010101u : 0x00010001u);                                \
        TL_HOLD(mask);                                                                                              \
        do {                                                                                                        \
            const tl_word *x = own->x, *end = own->x_end;                                                           \
            const uint32_t *first = own->filter, *second = first + own->apart;                                      \
            uint32_t one = x[-1], other = one;                                                                      \
            own->filter = second + own->apart;                                                                      \
            do {                                                                                                    \
                uint32_t s = shift ? 0 : one, t = shift ? 0 : other, a = next_word(&first), b = next_word(&second); \
                ADD_WORD;                                                                                           \
                a = next_word(&first), b = next_word(&second);                                                      \
                ADD_WORD;                                                                                           \
                one = shift ? one + (s >> shift) : s, other = shift ? other + (t >> shift) : t;                     \
            } while (x < end);                                                                                      \
            tl_store_two((tl_word *)own->sums, one, other);                                                         \
        } while ((own->sums += 2) < own->sums_end);                                                                 \
    }

/* The digits `field` and `field + 1` of both filters. */
#define ADD_TWO(field)                                                            \
    do {                                                                          \
        uint32_t p, q;                                                            \
        NEXT_TWO(p, q, x);                                                        \
        s = add_products(bits, in_bytes, s, a >> bits * (field) & mask, p);       \
        t = add_products(bits, in_bytes, t, b >> bits * (field) & mask, p);       \
        s = add_products(bits, in_bytes, s, a >> bits * ((field) + 1) & mask, q); \
        t = add_products(bits, in_bytes, t, b >> bits * ((field) + 1) & mask, q); \
    } while (0)
#define TWO_FIELDS ADD_TWO(0)
#define FOUR_FIELDS \
    ADD_TWO(0);     \
    ADD_TWO(2)
#define EIGHT_FIELDS \
    FOUR_FIELDS;     \
    ADD_TWO(4);      \
    ADD_TWO(6)

DEFINE(two_bits_in_bytes, 2, true, FOUR_FIELDS)
DEFINE(two_bits, 2, false, EIGHT_FIELDS)
DEFINE(four_bits, 4, false, FOUR_FIELDS)
DEFINE(eight_bits, 8, false, TWO_FIELDS)

static bool multiply(const tl_work *work) {
    const tl_device_layer *layer = work->layer;
    staged_patch *staged = work->spare;
    const int words = layer->filter_bytes / 4;
    job own = {(const tl_word *)staged->elements,
               stage(work, staged),
               (const uint32_t *)layer->weights + work->first_channel * words,
               words,
               work->sums,
               work->sums + (work->channels & ~1)};
    void (*const add_up)(job *) = is_in_bytes(layer) ? two_bits_in_bytes
                                  : layer->bits == 2 ? two_bits
                                  : layer->bits == 4 ? four_bits
                                                     : eight_bits;
    if (work->channels > 1) add_up(&own);
    own.apart = 0; /* a last odd filter is its own neighbour */
    if (work->channels % 2) add_up(&own);
    return true;
}
#endif

void tl_layer_dots(const tl_device_layer *layer, const uint8_t *input, int first, int end, uint8_t *output,
                   void *scratch) {
#if TL_HELIUM
    tl_layer_helium(layer, input, first, end, output, scratch);
#else
    static const tl_method method = {1, 32, multiply};
    tl_each_patch(layer, input, first, end, output, scratch, &method);
#endif
}
