/* A run of pointwise operations, taken over pieces small enough to stay in the first-level cache. */
#include <string.h>

#include "task.h"

#define PIECE 768 /* floats */

static const float *repeat(const float *values, size_t channels, size_t span, tl_memory *kept) {
    if (!values) return NULL;
    float *repeated = tl_take(kept, span * channels * sizeof(float));
    for (size_t p = 0; repeated && p < span; p++) memcpy(repeated + p * channels, values, channels * sizeof(float));
    return repeated;
}

size_t tl_prepare_chain(tl_task *task, const tl_step *step, int max_images, tl_memory *kept) {
    tl_chain *chain = &task->as.chain;
    int channels = step->input.channels, pixels = tl_pixels(&step->input);
    *chain = (tl_chain){.input = step->input, .output = step->output, .link_count = step->link_count};
    chain->span = tl_max(1, tl_min(PIECE / channels, pixels * max_images));
    for (int i = 0; i < step->link_count; i++) {
        chain->links[i].kind = step->links[i].kind;
        chain->links[i].a = repeat(step->links[i].a, (size_t)channels, (size_t)chain->span, kept);
        chain->links[i].b = repeat(step->links[i].b, (size_t)channels, (size_t)chain->span, kept);
    }
    task->cost = 0.15 * (step->link_count + 2) * pixels * channels;
    return (size_t)chain->span * (size_t)channels * sizeof(float);
}

static bool import(const tl_task *task, const tl_pass *pass, int first_pixel, int count, float *x) {
    int channels = task->as.chain.input.channels, pixels = tl_pixels(&task->as.chain.input);
    if (channels == 1 || pixels == 1) { /* both layouts are one, and it runs on from image to image */
        first_pixel *= channels;
        count *= channels;
        pixels = first_pixel + count;
        channels = 1;
    }
    bool finite = true;
    for (int done = 0, run; done < count; done += run) {
        int image = (first_pixel + done) / pixels, pixel = (first_pixel + done) % pixels;
        size_t start = (size_t)image * (size_t)channels * (size_t)pixels + (size_t)pixel;
        const uint8_t *planes = (const uint8_t *)pass->input + start * tl_input_bytes(pass->input_type);
        run = tl_min(count - done, pixels - pixel);
        finite &= task->backend->pointwise->import(planes, pass->input_type, (size_t)pixels, channels, run,
                                                   x + done * channels);
    }
    return finite;
}

bool tl_run_chain(const tl_task *task, const tl_pass *pass, int part, int parts, void *scratch) {
    const tl_chain *chain = &task->as.chain;
    const tl_pointwise *pointwise = task->backend->pointwise;
    int pixels = pass->images * tl_pixels(&chain->input), end = tl_share(pixels, part + 1, parts);
    uint8_t *result = tl_tensor(pass, task->result);
    bool finite = true, to_floats = tl_is_float(chain->output.levels);

    for (int pixel = tl_share(pixels, part, parts); pixel < end; pixel += chain->span) {
        int span = tl_min(chain->span, end - pixel);
        size_t start = (size_t)pixel * (size_t)chain->input.channels,
               count = (size_t)span * (size_t)chain->input.channels;
        float *x = to_floats ? (float *)result + start : scratch;
        if (task->source == TL_INPUT) {
            finite &= import(task, pass, pixel, span, x);
        } else if (tl_is_float(chain->input.levels)) {
            memcpy(x, (const float *)tl_tensor(pass, task->source) + start, count * sizeof(float));
        } else {
            pointwise->cast(tl_tensor(pass, task->source) + start, chain->input.levels, count, x);
        }
        for (const tl_link *link = chain->links; link < chain->links + chain->link_count; link++) {
            const float *other = link->kind == TL_ADD ? (const float *)tl_tensor(pass, task->other) + start : NULL;
            pointwise->link(link, other, count, x);
        }
        if (!to_floats) pointwise->round(x, chain->output.levels, count, result + start);
    }
    return finite;
}
