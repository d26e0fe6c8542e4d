/* Defines RUN, which takes the elements `first` to `end` of a piece through a chain, VECTORS at a time. An operand that
 * a link lacks is a float.
 *
 * Each link jumps to the next from its own place, which processors predict far better than one switch. Such a function
 * cannot be inlined, so pointwise.c includes this file for each size. */
static void RUN(const int32_t *links, uint8_t *const *slots, int sum_type, size_t first, size_t end) {
    static const void *const labels[] = {PLAIN_LINKS(LABEL) OTHER_LINKS(LABEL)};
    enum { vectors = VECTORS };
    f32v x[vectors];
    EACH x[i] = all(0);
    place p = {slots, first, vectors == 1 && end - first < FLOATS ? end - first : FLOATS};
    const int32_t *link = links;
    goto *labels[*link];

    PLAIN_LINKS(PLAIN)
TL_SCALE_0:
    EACH x[i] = apply(TL_SCALE, x[i] * operand(p, link[3], false, i), operand(p, link[1], false, i),
                      operand(p, link[2], false, i));
    NEXT;
TL_GELU_3:
    EACH x[i] = gelu(x[i], link + 4);
    link += 16;
    NEXT;
TL_SUM_2:
    if (sum_type == TL_INT16) {
        SUMS(TL_INT16);
    } else if (sum_type == TL_INT8) {
        SUMS(TL_INT8);
    } else if (sum_type == TL_INT32) {
        SUMS(TL_INT32);
    } else if (sum_type == TL_FLOAT32) {
        SUMS(TL_FLOAT32);
    }
    NEXT;
TL_STORE_2:;
    uint8_t *const to = slots[link[1]] + 4 * p.at;
    EACH store_up_to(to + i * TL_VECTOR, (u8v)x[i], vectors == 1 ? 4 * p.count : TL_VECTOR);
    NEXT;
TL_QUANTIZE_2:
    if (link[4]) quantize(vectors, true, p, x, repeated(link[2]), link + 4, slots[link[1]] + p.at);
    if (!link[4]) quantize(vectors, false, p, x, repeated(link[2]), link + 4, slots[link[1]] + p.at);
    link += 4;
    NEXT;
TL_COUNT_2:
    count_reached(vectors, p, x, repeated(link[2]), repeated(link[3]), slots[link[1]] + p.at);
    NEXT;
TL_END_3:
    p.at += vectors * FLOATS;
    if (p.at >= end) return;
    p.count = vectors == 1 && end - p.at < FLOATS ? end - p.at : FLOATS;
    link = links;
    goto *labels[*link];
}

#undef RUN
#undef VECTORS
