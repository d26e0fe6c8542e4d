/* Any integer weights on Helium: dot products of 16 bytes, for two filters by four patches, or by a lone one.
 *
 * A *block* is 16 bytes of a filter. Shifted and masked, it gives a vector for each digit of a byte, which holds every
 * fourth weight, every second or all. The patches are staged to match. After its whole blocks, a filter of two-bit
 * digits goes on by the word: four copies of it, each with its own shift, are one vector.
 *
 * The loops are assembly, since the products can only be added to the even registers, and they take all eight.
 *
 * Weights: those of the pairs, halves and dots kernels.
 * Scratch: for each patch, its sums, a room, and its elements rounded up to 32; and 32 bytes. Sums are of 64 channels
 * at most, or of 32 for a lone patch. */
#include "each_patch.h"

#if TL_HELIUM
#define PATCHES 4

typedef struct {
    uint32_t starts[2 * PATCHES]; /* of each patch's two sums: the lowest weight times the patch's total */
    uint8_t vectors[];            /* by vector, and then by patch */
} TL_ANY_TYPE staged_patches;

#define PUT(q) "vstrb.8 " #q ", [%[to]]\n add %[to], %[pitch]\n vaddva.u8 r4, " #q "\n"
#define LOAD_FOUR(i) "vld4" #i ".8 {q0, q1, q2, q3}, [%[x]]"
#define STAGE(code, blocks, pointer)                                             \
    __asm__ volatile(code                                                        \
                     : [x] "+&r"(x), [to] "+&r"(to), "+&r"(total)                \
                     : [pitch] "r"(pitch), [n] "r"(blocks), [extra] "r"(pointer) \
                     : "lr", "q0", "q1", "q2", "q3", "memory")

/* Stages a patch and returns its total. After the whole blocks, elements are picked by `offsets`, of which each row of
 * 16 makes a vector, and zeros stand for those past the patch's end. */
static TL_MERGED uint32_t stage(const uint8_t *x, int depth, int bits, uint8_t *to, int pitch) {
    static const uint8_t offsets[3][16] = {{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15},
                                           {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30},
                                           {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31}};
    register uint32_t total __asm__("r4") = 0;
#define PICK(row, count)                                                                                              \
    STAGE("vldrb.8 q1, [%[extra]]\n vdup.8 q2, %[n]\n vpt.u8 hi, q2, q1\n vldrbt.u8 q0, [%[x], q1]\n" PUT(q0), count, \
          offsets[row])
    if (bits == 2) {
        STAGE("wls lr, %[n], 2f\n 1:" LOAD_FOUR(0) "\n" LOAD_FOUR(1) "\n" LOAD_FOUR(2) "\n" LOAD_FOUR(3) "!\n" PUT(q0)
                  PUT(q1) PUT(q2) PUT(q3) "le lr, 1b\n 2:",
              depth >> 6, pitch);
        for (int left = depth & 63; left > 0; left -= 16, x += 16) PICK(0, left);
    } else if (bits == 4) {
        STAGE("wls lr, %[n], 2f\n 1: vld20.8 {q0, q1}, [%[x]]\n vld21.8 {q0, q1}, [%[x]]!\n" PUT(q0)
                  PUT(q1) "le lr, 1b\n 2:",
              depth >> 5, pitch);
        if (depth & 31) {
            PICK(1, depth & 31);
            PICK(2, depth & 31);
        }
    } else {
        for (; depth > 0; depth -= 16) STAGE("vctp.8 %[n]\n vpst\n vldrbt.8 q0, [%[x]], #16\n" PUT(q0), depth, pitch);
    }
    return total;
}

/* What `add_up` needs, at the offsets that it names. */
typedef struct {
    const staged_patches *staged;
    const uint8_t *filter;
    tl_int32 *sums;
    const uint8_t *blocks_end, *end; /* in the staged vectors */
    int filter_bytes, pitch_bytes;
    const tl_int32 *sums_end;
    uint32_t mask;
    int32_t shifts[4];
} job;

/* r1 walks the vectors, and r3 and r5 the two filters, whose digits are q2 and q3. */
#define PRODUCTS(first, second) "vldrb.8 q4, [r1], #16\n vmlava.u8 " #first ", q2, q4\n vmlava.u8 " #second ", q3, q4\n"
#define BY_ONE PRODUCTS(r0, r2)
#define BY_FOUR PRODUCTS(r0, r2) PRODUCTS(r4, r6) PRODUCTS(r8, r10) PRODUCTS(r12, lr)
#define STORE_ONE "strd r0, r2, [r7], #8\n"
#define STORE_FOUR                                                                                                   \
    "ldr r1, [r11, #24]\n add r3, r7, r1\n strd r4, r6, [r3]\n add r3, r1\n strd r8, r10, [r3]\n add r3, r1\n strd " \
    "r12, lr, [r3]\n" STORE_ONE
#define LOAD(a, b) "vldrb.8 " #a ", [r3], #16\n vldrb.8 " #b ", [r5], #16\n"
#define SHIFT(by) "vshr.u8 q2, q0, #" #by "\n vshr.u8 q3, q1, #" #by "\n"
#define MASK(a, b) "vand q2, " #a ", q5\n vand q3, " #b ", q5\n"
#define BLOCK_2(BY) LOAD(q0, q1) MASK(q0, q1) BY SHIFT(2) MASK(q2, q3) BY SHIFT(4) MASK(q2, q3) BY SHIFT(6) BY
#define BLOCK_4(BY) LOAD(q0, q1) MASK(q0, q1) BY SHIFT(4) BY
#define BLOCK_8(BY) LOAD(q2, q3) BY
#define WORD(q, filter) "ldr r9, [" #filter "], #4\n vdup.32 " #q ", r9\n vshl.u32 " #q ", " #q ", q6\n"
#define WORDS(BY)                                                                             \
    "ldr r9, [r11, #16]\n cmp r1, r9\n beq 5f\n 4:" WORD(q2, r3) WORD(q3, r5) MASK(q2, q3) BY \
        "ldr r9, [r11, #16]\n cmp r1, r9\n bne 4b\n 5:"

/* r11 holds the job, and r7 the next two sums. */
#define ADD_UP(name, BLOCK, TAIL, STORE)                                                                     \
    static __attribute__((naked, noinline)) void name(__attribute__((unused)) job *work) {                   \
        __asm__ volatile(                                                                                    \
            "push {r4-r11, lr}\n vpush {d8-d13}\n mov r11, r0\n ldr r7, [r11, #8]\n"                         \
            "ldr r1, [r11, #32]\n vdup.8 q5, r1\n vldrw.32 q6, [r11, #36]\n"                                 \
            "1: ldrd r1, r3, [r11]\n ldr r9, [r11, #20]\n add r5, r3, r9\n add r9, r5\n str r9, [r11, #4]\n" \
            "ldm r1!, {r0, r2, r4, r6, r8, r10, r12, lr}\n"                                                  \
            "ldr r9, [r11, #12]\n cmp r1, r9\n beq 3f\n"                                                     \
            "2:" BLOCK                                                                                       \
            "cmp r1, r9\n bne 2b\n"                                                                          \
            "3:" TAIL STORE                                                                                  \
            "ldr r9, [r11, #28]\n cmp r7, r9\n bne 1b\n"                                                     \
            "vpop {d8-d13}\n pop {r4-r11, pc}");                                                             \
    }

ADD_UP(two_bits_by_one, BLOCK_2(BY_ONE), WORDS(BY_ONE), STORE_ONE)
ADD_UP(two_bits_by_four, BLOCK_2(BY_FOUR), WORDS(BY_FOUR), STORE_FOUR)
ADD_UP(four_bits_by_one, BLOCK_4(BY_ONE), "", STORE_ONE)
ADD_UP(four_bits_by_four, BLOCK_4(BY_FOUR), "", STORE_FOUR)
ADD_UP(eight_bits_by_one, BLOCK_8(BY_ONE), "", STORE_ONE)
ADD_UP(eight_bits_by_four, BLOCK_8(BY_FOUR), "", STORE_FOUR)

static TL_MERGED bool multiply(const int count, const tl_work *work) {
    const tl_device_layer *layer = work->layer;
    const int depth = layer->depth, bits = layer->bits;
    staged_patches *staged = work->spare;
    if (work->is_new) {
        const uint8_t *patches[PATCHES];
        tl_gather_patches(work, count, patches);
        for (int i = 0; i < count; i++) {
            const uint32_t total = stage(patches[i], depth, bits, staged->vectors + 16 * i, 16 * count);
            staged->starts[2 * i] = staged->starts[2 * i + 1] = total * (uint32_t)layer->weight_levels.low;
        }
    }
    const int in_blocks = bits == 2 ? depth & ~63 : bits == 4 ? (depth + 31) & ~31 : (depth + 15) & ~15;
    job own;
    own.staged = staged;
    own.filter = (const uint8_t *)layer->weights + work->first_channel * layer->filter_bytes;
    own.sums = work->sums;
    own.sums_end = work->sums + (work->channels & ~1);
    own.blocks_end = staged->vectors + in_blocks * count;
    own.end = staged->vectors + ((depth + 15) & ~15) * count;
    own.filter_bytes = layer->filter_bytes;
    own.pitch_bytes = 4 * work->pitch;
    own.mask = (1u << bits) - 1;
    own.shifts[0] = 0, own.shifts[1] = -2, own.shifts[2] = -4, own.shifts[3] = -6;
    void (*add_up)(job *) = count == 1 ? (bits == 2   ? two_bits_by_one
                                          : bits == 4 ? four_bits_by_one
                                                      : eight_bits_by_one)
                                       : (bits == 2   ? two_bits_by_four
                                          : bits == 4 ? four_bits_by_four
                                                      : eight_bits_by_four);
    __asm__ volatile("" : "+r"(add_up) : "r"(&own) : "memory"); /* the compiler cannot see what the assembly touches */
    if (work->channels > 1) add_up(&own);
    if (work->channels % 2) { /* the last filter is its own neighbour */
        own.sums += work->channels - 1;
        own.sums_end += 2;
        own.filter_bytes = 0;
        add_up(&own);
    }
    return true;
}

static bool multiply_one(const tl_work *work) { return multiply(1, work); }
static bool multiply_four(const tl_work *work) { return multiply(PATCHES, work); }

void tl_layer_helium(const tl_device_layer *layer, const uint8_t *input, int first, int end, uint8_t *output,
                     void *scratch) {
    static const tl_method one = {1, 32, multiply_one}, four = {PATCHES, 64, multiply_four};
    tl_each_patch(layer, input, first, end, output, scratch, layer->rows * layer->columns < PATCHES ? &one : &four);
}
#endif
