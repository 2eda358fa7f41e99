// The matrix product for GPUs. It fetches the next stage of tile.cl into registers while it multiplies.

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

// An element of a side that holds values, if `is_wide`, and else the first type.
INLINE Value element_of(global const void *source, bool is_wide, long at) {
    return is_wide ? ((global const Value *)source)[at] : load(source, at);
}

// One four of the stage at `first`, with zeros beyond the operand's edges.
INLINE Value4 fetch(global const void *source, bool is_wide, const Operand side, long first, int depth, int four) {
    const int2 place = place_of(side, four);
    if (place.x >= side.lines || place.y >= depth) return 0;
    const long at = side.start + place.x * side.line_step + (first + place.y) * side.k_step;
    const long step = side.along_k ? side.k_step : side.line_step;
    const int room = side.along_k ? depth - place.y : side.lines - place.x;
    if (step == 1 && room >= 4) {
        if (IS_HALF && !is_wide) return load4(source, at);
        // Only a load that is known to be aligned becomes one instruction on every GPU.
        global const Value *start = (global const Value *)source + at;
        return (at & 3) == 0 ? *(global const Value4 *)start : vload4(0, start);
    }
    Value4 values = 0;
    values.s0 = element_of(source, is_wide, at);
    if (room > 1) values.s1 = element_of(source, is_wide, at + step);
    if (room > 2) values.s2 = element_of(source, is_wide, at + 2 * step);
    if (room > 3) values.s3 = element_of(source, is_wide, at + 3 * step);
    return values;
}

INLINE void stash(local Staged4 *stage, const Operand side, int four, Value4 fetched) {
    const Staged4 values = STAGED4(fetched);
    const int2 place = place_of(side, four);
    if (side.along_k) {
        local Staged *column = (local Staged *)(stage + place.y * PITCH) + place.x;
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
    local Staged4 left_stage[DEPTH * PITCH], right_stage[DEPTH * PITCH];
    const int item = get_local_id(0);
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
            next_left[i] = fetch(left, sizeof(Left) > sizeof(Stored), rows, first, depth, i * ITEMS + item);
            next_right[i] = fetch(right, sizeof(Right) > sizeof(Stored), columns, first, depth, i * ITEMS + item);
        }
        if (first > 0) multiply_stage(left_stage, right_stage, item, sums);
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
        const int row = TILE_ROW(item, down), column = TILE_COLUMN(item, across);
        const int count = row < rows.lines ? columns.lines - column : 0;
        Value4 four = sums[down][across];
#pragma unroll 1
        for (int j = 0; j < count && j < 4; j++, four = four.s1230) {
            write_result(product, job, bias, target, first_row + row, first_column + column + j, four.s0);
        }
    }
}
