// Writes a strided region: from one value if FILL, by adding another region if ADD, else by copying.

#if FILL
#define SOURCE Stored value
#define APPLY(to, from) target[to] = value
#elif ADD
#define SOURCE global const Stored *restrict source
#define APPLY(to, from) store(target, to, load(target, to) + load(source, from))
#else
#define SOURCE global const Stored *restrict source
#define APPLY(to, from) target[to] = source[from]
#endif

#if FOR_GPU

kernel void region_elements(long len, SOURCE, Layout from, global Stored *restrict target, Layout to) {
    ITEM(i, len);
    APPLY(locate(to, i), locate(from, i));
}

#else

// Each item takes `share` elements, a stretch of the last axis at a time.
kernel void region_stretches(long len, SOURCE, Layout from, global Stored *restrict target, Layout to,
                             long share) {
    const long width = to.size[to.rank - 1];
    const long from_step = from.stride[to.rank - 1], to_step = to.stride[to.rank - 1];
    long position = get_global_id(0) * share;
    const long end = min(position + share, len);
    for (long column = position % width; position < end; column = 0) {
        const long count = min(width - column, end - position);
        const long f = locate(from, position), t = locate(to, position);
        if (to_step == 1 && (FILL || from_step == 1)) {
            for (long i = 0; i < count; i++) APPLY(t + i, f + i);
        } else {
            for (long i = 0; i < count; i++) APPLY(t + i * to_step, f + i * from_step);
        }
        position += count;
    }
}

#endif
