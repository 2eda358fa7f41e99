// Adds up the partial sums of a product, and writes them in the second element type.

kernel void matmul_gather(PRODUCT_PARAMETERS(StoredB), global const Value *restrict partial, long splits) {
    const long len = product.batches * product.m * product.n;
    ITEM(i, len);
    Value sum = partial[i];
    for (long split = 1; split < splits; split++) sum = plus(sum, partial[split * len + i]);
    long index = i;
    const long column = peel(&index, product.n), row = peel(&index, product.m);
    const long at = target_of(product, JOB(index), row, column);
    sum = adjusted(product, bias, row, column, sum);
    store_b(target, at, product.accumulate ? plus(load_b(target, at), sum) : sum);
}
