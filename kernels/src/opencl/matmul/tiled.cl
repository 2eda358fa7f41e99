// The matrix product for GPUs.
//
// A group of SIDE x SIDE items computes a TILE x TILE block of the result, DEPTH steps of k at a
// time. It stages both operands in local memory, and fetches the next stage into registers while it
// multiplies. Each item keeps BLOCKS x BLOCKS blocks of 4 x 4 sums. They lie half a tile apart, so
// that neighbouring items read neighbouring banks.

#define TILE (4 * BLOCKS * SIDE)
#define ITEMS (SIDE * SIDE)
// A row of a stage in fours. The spare one spreads transposing writes over the banks.
#define PITCH (TILE / 4 + 1)
// The fours of each operand that an item fetches for one stage.
#define FETCHES (TILE * DEPTH / 4 / ITEMS)

// The rows of the left operand or the columns of the right, from the tile's first.
typedef struct {
    long start, line_step, k_step;
    int lines;
    // Whether memory runs along k. Fours, and neighbouring items, go the way that memory does.
    bool along_k;
} Operand;

INLINE Operand operand(long start, long first, long lines, long line_step, long k_step) {
    const Operand made = {start + first * line_step, line_step, k_step, least(lines - first, TILE),
                          abs(k_step) <= abs(line_step)};
    return made;
}

// The line and the step of k where a four starts.
INLINE int2 place_of(const Operand side, int four) {
    return side.along_k ? (int2)(four / (DEPTH / 4), four % (DEPTH / 4) * 4)
                        : (int2)(four % (TILE / 4) * 4, four / (TILE / 4));
}

// One four of the stage at `first`, with zeros beyond the operand's edges.
INLINE Value4 fetch(global const Stored *source, const Operand side, long first, int depth, int four) {
    const int2 place = place_of(side, four);
    if (place.x >= side.lines || place.y >= depth) return 0;
    const long at = side.start + place.x * side.line_step + (first + place.y) * side.k_step;
    const long step = side.along_k ? side.k_step : side.line_step;
    const int room = side.along_k ? depth - place.y : side.lines - place.x;
    if (step == 1 && room >= 4) {
#if !IS_HALF
        // Only a load that is known to be aligned becomes one instruction on every GPU.
        if ((at & 3) == 0) return *(global const Value4 *)(source + at);
#endif
        return load4(source, at);
    }
    Value4 values = 0;
    values.s0 = load(source, at);
    if (room > 1) values.s1 = load(source, at + step);
    if (room > 2) values.s2 = load(source, at + 2 * step);
    if (room > 3) values.s3 = load(source, at + 3 * step);
    return values;
}

INLINE void stash(local Value4 *stage, const Operand side, int four, Value4 values) {
    const int2 place = place_of(side, four);
    if (side.along_k) {
        local Value *column = (local Value *)(stage + place.y * PITCH) + place.x;
        column[0] = values.s0;
        column[4 * PITCH] = values.s1;
        column[8 * PITCH] = values.s2;
        column[12 * PITCH] = values.s3;
    } else {
        stage[place.y * PITCH + place.x / 4] = values;
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void matmul_tiled(PRODUCT_PARAMETERS(Value)) {
    local Value4 left_stage[DEPTH * PITCH], right_stage[DEPTH * PITCH];
    const int item = get_local_id(0), x = item % SIDE, y = item / SIDE;
    long index = get_group_id(0);
    const long first_column = peel(&index, blocks_of(product.n, TILE)) * TILE;
    const long first_row = peel(&index, blocks_of(product.m, TILE)) * TILE;
    const Job job = JOB(index);
    const Operand rows = operand(job.left, first_row, product.m, product.left_row, product.left_column);
    const Operand columns =
        operand(job.right, first_column, product.n, product.right_column, product.right_row);

    Value4 sums[4 * BLOCKS][BLOCKS], next_left[FETCHES], next_right[FETCHES];
#pragma unroll
    for (int i = 0; i < 4 * BLOCKS * BLOCKS; i++) sums[i / BLOCKS][i % BLOCKS] = 0;

    // Each round fetches the stage at `first` and multiplies the one before it.
    for (long first = 0; first < job.k + DEPTH; first += DEPTH) {
        const int depth = least(job.k - first, DEPTH);
#pragma unroll
        for (int i = 0; i < FETCHES; i++) {
            next_left[i] = fetch(left, rows, first, depth, i * ITEMS + item);
            next_right[i] = fetch(right, columns, first, depth, i * ITEMS + item);
        }
        if (first > 0) {
#pragma unroll 4
            for (int p = 0; p < DEPTH; p++) {
#pragma unroll
                for (int i = 0; i < BLOCKS * BLOCKS; i++) {
                    const int down = i / BLOCKS, across = i % BLOCKS;
                    const Value4 a = left_stage[p * PITCH + down * SIDE + y];
                    const Value4 b = right_stage[p * PITCH + across * SIDE + x];
                    sums[4 * down + 0][across] += a.s0000 * b;
                    sums[4 * down + 1][across] += a.s1111 * b;
                    sums[4 * down + 2][across] += a.s2222 * b;
                    sums[4 * down + 3][across] += a.s3333 * b;
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
        for (int i = 0; i < FETCHES; i++) {
            stash(left_stage, rows, i * ITEMS + item, next_left[i]);
            stash(right_stage, columns, i * ITEMS + item, next_right[i]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

#pragma unroll
    for (int i = 0; i < 4 * BLOCKS * BLOCKS; i++) {
        const int down = i / BLOCKS, across = i % BLOCKS;
        const int row = (down / 4 * SIDE + y) * 4 + down % 4, column = (across * SIDE + x) * 4;
        const int count = row < rows.lines ? columns.lines - column : 0;
        Value4 four = sums[down][across];
#pragma unroll 1
        for (int j = 0; j < count && j < 4; j++, four = four.s1230) {
            write_result(product, job, bias, target, first_row + row, first_column + column + j, four.s0);
        }
    }
}
