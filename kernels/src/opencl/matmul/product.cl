// What every kernel of a matrix product shares. The first element type is that of the operands.
// If only one side holds halves it is theirs, and WIDE_LEFT or WIDE_RIGHT says which side holds floats.

#define wide(p, i) (p)[i]
#define wide8(p, i) vload8(0, (p) + (i))
#define wide16(p, i) vload16(0, (p) + (i))

#if WIDE_LEFT
typedef Value Left;
#define load_left wide
#else
typedef Stored Left;
#define load_left load
#endif
#define load_left8 PASTE(load_left, 8)
#define load_left16 PASTE(load_left, 16)

#if WIDE_RIGHT
typedef Value Right;
#define load_right wide
#else
typedef Stored Right;
#define load_right load
#endif
#define load_right8 PASTE(load_right, 8)
#define load_right16 PASTE(load_right, 16)

#if WIDE_LEFT || WIDE_RIGHT
typedef Value Bias;
#define load_bias wide
#else
typedef Stored Bias;
#define load_bias load
#endif

// Each `_row` and `_column` is the distance between neighbouring rows or columns.
typedef struct {
    long m, k, n, batches, span;
    long left_row, left_column, right_row, right_column, target_row, target_column;
    long bias_row, bias_column, bias_offset, has_bias, accumulate, negate;
} Product;

#define PRODUCT_PARAMETERS(Target)                                 \
    const Product product,                                         \
    global const Left *restrict left, const Layout left_starts,     \
    global const Right *restrict right, const Layout right_starts,  \
    global Target *restrict target, const Layout target_starts,     \
    global const Bias *restrict bias

// One product of the batch, over one stretch of k: where its matrices start, and that stretch's length.
typedef struct {
    long left, right, target, k;
} Job;

INLINE Job find_job(const Product product, const Layout left, const Layout right, const Layout target,
                    long index) {
    const long batch = peel(&index, product.batches), first = index * product.span;
    Job job;
    job.left = locate(left, batch) + first * product.left_column;
    job.right = locate(right, batch) + first * product.right_row;
    job.target = locate(target, batch) + index * product.batches * product.m * product.n;
    job.k = product.k - first < product.span ? product.k - first : product.span;
    return job;
}

#define JOB(index) find_job(product, left_starts, right_starts, target_starts, index)

INLINE long target_of(const Product product, const Job job, long row, long column) {
    return job.target + row * product.target_row + column * product.target_column;
}

INLINE long bias_of(const Product product, long row, long column) {
    return product.bias_offset + row * product.bias_row + column * product.bias_column;
}

// A sum with its sign and bias.
INLINE Value adjusted(const Product product, global const Bias *bias, long row, long column, Value sum) {
    if (product.negate) sum = -sum;
    return product.has_bias ? plus(sum, load_bias(bias, bias_of(product, row, column))) : sum;
}

INLINE void write_result(const Product product, const Job job, global const Bias *bias,
                         global Value *target, long row, long column, Value sum) {
    const long at = target_of(product, job, row, column);
    sum = adjusted(product, bias, row, column, sum);
    target[at] = product.accumulate ? plus(target[at], sum) : sum;
}
