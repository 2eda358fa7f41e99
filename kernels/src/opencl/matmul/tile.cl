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

// What a stage holds, and is multiplied in.
#if IN_HALVES
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half Staged;
typedef half4 Staged4;
#define STAGED4(values) convert_half4(values)
#else
typedef Value Staged;
typedef Value4 Staged4;
#define STAGED4(values) (values)
#endif

INLINE void add_products(local const Staged4 *left, local const Staged4 *right, int item,
                         Staged4 sums[4 * BLOCKS][BLOCKS]) {
#pragma unroll 4
    for (int p = 0; p < DEPTH; p++) {
#pragma unroll
        for (int i = 0; i < BLOCKS * BLOCKS; i++) {
            const int down = i / BLOCKS, across = i % BLOCKS;
            const Staged4 a = left[p * PITCH + down * SIDE + item / SIDE];
            const Staged4 b = right[p * PITCH + across * SIDE + item % SIDE];
            sums[4 * down + 0][across] += a.s0000 * b;
            sums[4 * down + 1][across] += a.s1111 * b;
            sums[4 * down + 2][across] += a.s2222 * b;
            sums[4 * down + 3][across] += a.s3333 * b;
        }
    }
}

INLINE void multiply_stage(local const Staged4 *left, local const Staged4 *right, int item,
                           Value4 sums[4 * BLOCKS][BLOCKS]) {
#if IN_HALVES
    // A long sum would stall in halves, so they hold only this stage's part of it.
    half4 parts[4 * BLOCKS][BLOCKS];
#pragma unroll
    for (int i = 0; i < 4 * BLOCKS * BLOCKS; i++) parts[i / BLOCKS][i % BLOCKS] = 0;
    add_products(left, right, item, parts);
#pragma unroll
    for (int i = 0; i < 4 * BLOCKS * BLOCKS; i++) sums[i / BLOCKS][i % BLOCKS] += convert_float4(parts[i / BLOCKS][i % BLOCKS]);
#else
    add_products(left, right, item, sums);
#endif
}
