// The elementwise kernels. An input may be the target itself, so no pointer is `restrict`.

#define PARAMETERS                                                                                 \
    Job job, global const void *data_a, global const void *data_b, global const void *data_c,      \
        global const void *data_d, Input a, Input b, Input c, Input d, Value scalar_a,             \
        Value scalar_b, Value scalar_c, Value scalar_d, global void *target

// Where the four inputs have the element at this position of the target.
INLINE long4 locate_all(const Job job, const Input a, const Input b, const Input c, const Input d, long position) {
    long4 at = (long4)(a.offset, b.offset, c.offset, d.offset);
#pragma unroll
    for (int axis = 0; axis < MAX_RANK; axis++) {
        if (axis < job.rank) {
            const long index = axis + 1 < job.rank ? peel(&position, job.size[axis]) : position;
            at += index * (long4)(a.stride[axis], b.stride[axis], c.stride[axis], d.stride[axis]);
        }
    }
    return at;
}

#define READ(input, i, count) \
    (input.type == SCALAR ? (Lanes)scalar_##input : read_lanes(data_##input, input.type, i, input.stride[0], count))

// Computes `count` elements of the target from `position`, whose inputs are `at`.
#define COMPUTE(position, at, count)                                                               \
    write_lanes(target, job.type, job.offset + (position), count,                                  \
                evaluate(job.formula, READ(a, at.s0, count), READ(b, at.s1, count),                \
                         READ(c, at.s2, count), READ(d, at.s3, count)))

#if FOR_GPU

// Neighbouring items write neighbouring elements.
kernel void map_each(PARAMETERS) {
    ITEM(position, job.len);
    const long4 at = locate_all(job, a, b, c, d, position);
    COMPUTE(position, at, 1);
}

#else

// An item takes `portion` elements, a run along the last axis at a time.
kernel void map_stretches(PARAMETERS, long portion) {
    const long start = get_global_id(0) * portion, end = min(start + portion, job.len);
    const long4 step = WIDTH * (long4)(a.stride[0], b.stride[0], c.stride[0], d.stride[0]);
    for (long position = start, run_end; position < end; position = run_end) {
        run_end = min(end, (quotient(position, job.size[0]) + 1) * job.size[0]);
        long4 at = locate_all(job, a, b, c, d, position);
        for (; position < run_end; position += WIDTH, at += step) {
            const int count = min(run_end - position, (long)WIDTH);
            COMPUTE(position, at, count);
        }
    }
}

#endif
