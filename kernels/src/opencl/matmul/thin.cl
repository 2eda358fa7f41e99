// Products with few rows, whose speed is that of reading the right operand once, in memory's order.

#if FOR_GPU

// A group to each result. Its items take turns along k.
kernel void matmul_dots_grouped(PRODUCT_PARAMETERS(Value), local Value *sums) {
    const int item = get_local_id(0), items = get_local_size(0);
    long index = get_group_id(0);
    const long row = peel(&index, product.m), column = peel(&index, product.n);
    const Job job = JOB(index);
    const long a = job.left + row * product.left_row, b = job.right + column * product.right_column;
    Value sum = 0;
#pragma unroll 4
    for (long p = item; p < job.k; p += items) {
        sum = plus(sum, times(load_left(left, a + p * product.left_column), load_right(right, b + p * product.right_row)));
    }
    sums[item] = sum;
    for (int reach = items / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < reach) sums[item] = plus(sums[item], sums[item + reach]);
    }
    if (item == 0) write_result(product, job, bias, target, row, column, sums[0]);
}

// An item to each result. Neighbouring items read neighbouring columns.
kernel void matmul_elements(PRODUCT_PARAMETERS(Value), long len) {
    ITEM(i, len);
    long index = i;
    const long column = peel(&index, product.n), row = peel(&index, product.m);
    const Job job = JOB(index);
    const long a = job.left + row * product.left_row, b = job.right + column * product.right_column;
    Value sum = 0;
#pragma unroll 4
    for (long p = 0; p < job.k; p++) {
        sum = plus(sum, times(load_left(left, a + p * product.left_column), load_right(right, b + p * product.right_row)));
    }
    write_result(product, job, bias, target, row, column, sum);
}

#else

// Declares the row and the columns that this item computes, and its job.
#define TAKE_COLUMNS                                                      \
    long index = get_global_id(0);                                        \
    const long row = peel(&index, product.m);                             \
    const long first = peel(&index, blocks_of(product.n, width)) * width; \
    const long columns = least(product.n - first, width);                 \
    const Job job = JOB(index);                                           \
    const long a = job.left + row * product.left_row, b = job.right + first * product.right_column

// Four dot products at a time, which share the loads of the row.
kernel void matmul_dots(PRODUCT_PARAMETERS(Value), long width) {
    TAKE_COLUMNS;
    const long whole = product.left_column == 1 && product.right_row == 1 ? job.k / 16 * 16 : 0;
    for (long j = 0; j < columns; j += 4) {
        Value16 sums[4] = {0, 0, 0, 0};
        for (long p = 0; p < whole; p += 16) {
            const Value16 factors = load_left16(left, a + p);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                sums[i] += factors * load_right16(right, b + least(j + i, columns - 1) * product.right_column + p);
            }
        }
        Value4 folded[4];
#pragma unroll
        for (int i = 0; i < 4; i++) folded[i] = (sums[i].lo + sums[i].hi).lo + (sums[i].lo + sums[i].hi).hi;
#pragma unroll 1
        for (int i = 0; i < least(columns - j, 4); i++) {
            Value sum = plus(plus(folded[i].x, folded[i].y), plus(folded[i].z, folded[i].w));
            const long start = b + (j + i) * product.right_column;
            for (long p = whole; p < job.k; p++) {
                const Value factor = load_left(left, a + p * product.left_column);
                sum = plus(sum, times(factor, load_right(right, start + p * product.right_row)));
            }
            write_result(product, job, bias, target, row, first + j + i, sum);
        }
    }
}

// Adds up multiples of the right operand's rows, four at a time.
kernel void matmul_rows(PRODUCT_PARAMETERS(Value), long width, local Value8 *eights) {
    TAKE_COLUMNS;
    local Value *sums = (local Value *)eights;
    for (long j = 0; j < columns; j++) sums[j] = 0;
    for (long p = 0; p < job.k; p += 4) {
        const long count = least(job.k - p, 4), start = b + p * product.right_row;
        const long whole = count == 4 && product.right_column == 1 ? columns / 8 : 0;
        Value factors[4];
#pragma unroll
        for (int i = 0; i < 4; i++) factors[i] = load_left(left, a + (p + least(i, count - 1)) * product.left_column);
        for (long j = 0; j < whole; j++) {
            Value8 sum = eights[j];
#pragma unroll
            for (int i = 0; i < 4; i++) sum += (Value8)factors[i] * load_right8(right, start + i * product.right_row + 8 * j);
            eights[j] = sum;
        }
#pragma unroll 1
        for (long j = 8 * whole; j < columns; j++) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const long at = start + i * product.right_row + j * product.right_column;
                if (i < count) sums[j] = plus(sums[j], times(factors[i], load_right(right, at)));
            }
        }
    }
#pragma unroll 1
    for (long j = 0; j < columns; j++) write_result(product, job, bias, target, row, first + j, sums[j]);
}

#endif
