// The tile of a product or a convolution on a GPU.
//
// A group of SIDE x SIDE items computes a TILE x TILE block of the result, DEPTH steps of k at a
// time, from a stage of each operand in local memory. Each item keeps BLOCKS x BLOCKS blocks of 4 x 4
// sums. They lie half a tile apart, so that neighbouring items read neighbouring banks.

#define TILE (4 * BLOCKS * SIDE)
#define ITEMS (SIDE * SIDE)
// A row of a stage in fours. The spare one spreads transposing writes over the banks.
#define PITCH (TILE / 4 + 1)

// Where `sums[down][across]` of an item starts in the tile.
#define TILE_ROW(item, down) (((down) / 4 * SIDE + (item) / SIDE) * 4 + (down) % 4)
#define TILE_COLUMN(item, across) (((across) * SIDE + (item) % SIDE) * 4)

INLINE void multiply_stage(local const Value4 *left, local const Value4 *right, int item,
                           Value4 sums[4 * BLOCKS][BLOCKS]) {
#pragma unroll 4
    for (int p = 0; p < DEPTH; p++) {
#pragma unroll
        for (int i = 0; i < BLOCKS * BLOCKS; i++) {
            const int down = i / BLOCKS, across = i % BLOCKS;
            const Value4 a = left[p * PITCH + down * SIDE + item / SIDE];
            const Value4 b = right[p * PITCH + across * SIDE + item % SIDE];
            sums[4 * down + 0][across] += a.s0000 * b;
            sums[4 * down + 1][across] += a.s1111 * b;
            sums[4 * down + 2][across] += a.s2222 * b;
            sums[4 * down + 3][across] += a.s3333 * b;
        }
    }
}
