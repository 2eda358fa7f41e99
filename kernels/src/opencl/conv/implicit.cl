// A convolution on a GPU, as a product whose right side is gathered from the images into local memory.
//
// A *pixel* is an image and a place in it, and a *term* is a channel and a tap. The right side has the
// element that a pixel's window covers at a term. The left side is the weight, k runs over terms, and a
// column is a pixel. With OF_WEIGHT the left side is the output's gradient, and those two change places.
//
// With TRANSPOSED, the results that lie a stride apart make a *phase*. All of them meet the same taps,
// so each phase is a convolution of its own, and no zero is multiplied.

// The taps that meet one phase are `period` apart.
typedef struct {
    long input, output, taps, stride, padding, dilation, phases, period;
} Axis;

// `columns` is the most that a phase has. Each `span` steps of k write `len` partial results of their own.
typedef struct {
    long images, groups, channels, rows, columns, span, len;
    Axis down, across;
} Sizes;

// The distances in a tensor. A `line` is a row of the product, or a channel of the images, and `outer`
// is the first part of a pixel or a term.
typedef struct {
    long offset, group, line, outer, row, column;
} Strides;

// One axis of one phase. Tap t of pixel i reads `origin + i * stride + t * dilation`, if that is below
// `limit`. In their own tensors, the two lie at `first + i * step` and `first_tap + t * tap_step`.
typedef struct {
    int pixels, first, step, taps, first_tap, tap_step, origin, stride, dilation, limit;
} Walk;

INLINE Walk walk_of(const Axis axis, int phase) {
#if TRANSPOSED
    const int stride = axis.stride, period = axis.period, taps = axis.taps, tried = min(period, taps);
    int tap = 0, reach = phase + (int)axis.padding;
    for (; tap < tried && reach % stride != 0; tap++) reach -= (int)axis.dilation;
    const Walk walk = {((int)axis.input - phase - 1) / stride + 1, phase, stride,
                       tap < tried ? (taps - tap - 1) / period + 1 : 0, tap, period,
                       reach / stride, 1, -((int)axis.dilation / (stride / period)), axis.output};
#else
    const Walk walk = {axis.output, 0, 1, axis.taps, 0, 1, -axis.padding, axis.stride, axis.dilation, axis.input};
#endif
    return walk;
}

// A pixel's or a term's share of a place in the images, as an offset and as a row and a column, and
// its offset in the other tensor that has it. One that does not exist lies outside with any partner.
typedef struct {
    long at, own;
    uint y, x;
} Spot;

#define OUTSIDE 0x80000000u

INLINE Spot pixel(long index, bool exists, const Walk down, const Walk across, const Strides images, const Strides own) {
    Spot spot = {0, 0, OUTSIDE, 0};
    if (!exists) return spot;
    const int column = peel(&index, across.pixels), row = peel(&index, down.pixels);
    const int y = down.origin + row * down.stride, x = across.origin + column * across.stride;
    spot.at = index * images.outer + y * images.row + x * images.column;
    spot.own = index * own.outer + (down.first + row * down.step) * own.row + (across.first + column * across.step) * own.column;
    spot.y = y;
    spot.x = x;
    return spot;
}

INLINE Spot term(long index, bool exists, const Walk down, const Walk across, const Strides images, const Strides own) {
    Spot spot = {0, 0, 0, OUTSIDE};
    if (!exists) return spot;
    const int column = peel(&index, across.taps), row = peel(&index, down.taps);
    const int y = row * down.dilation, x = column * across.dilation;
    spot.at = index * images.line + y * images.row + x * images.column;
    spot.own = index * own.outer + (down.first_tap + row * down.tap_step) * own.row
        + (across.first_tap + column * across.tap_step) * own.column;
    spot.y = y;
    spot.x = x;
    return spot;
}

// The elements of each side that an item fetches at once. Neighbouring items take neighbouring
// steps of the left side, and neighbouring pixels of the right.
#define FETCHES 4
#define LEFT_STEP(element) ((element) % DEPTH)
#define LEFT_LINE(element) ((element) / DEPTH)
#if OF_WEIGHT
#define RIGHT_STEP LEFT_STEP
#define RIGHT_LINE LEFT_LINE
#define find_step pixel
#define find_column term
#else
#define RIGHT_STEP(element) ((element) / TILE)
#define RIGHT_LINE(element) ((element) % TILE)
#define find_step term
#define find_column pixel
#endif

#define SHARED(t, count) for (uint t = item; t < (count); t += ITEMS)
#define FIND_STEPS(first) \
    SHARED(t, DEPTH) steps[t] = find_step(first_step + (first) + t, (first) + t < k, down, across, images_at, left_at)

// `bias` is null, or has an element for each row of each group.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void conv_tiled(const Sizes n, global const Value *restrict left, const Strides left_at,
                global const Value *restrict images, const Strides images_at, global Value *restrict out,
                const Strides out_at, global const Value *restrict bias, long bias_start, long bias_step) {
    local Value4 left_stage[DEPTH * PITCH], right_stage[DEPTH * PITCH];
    local Spot columns[TILE], steps[DEPTH];
    const uint item = get_local_id(0);
    long split = get_group_id(0);
    const long first_column = peel(&split, blocks_of(n.columns, TILE)) * TILE;
    const long first_row = peel(&split, blocks_of(n.rows, TILE)) * TILE;
    const Walk across = walk_of(n.across, peel(&split, n.across.phases));
    const Walk down = walk_of(n.down, peel(&split, n.down.phases));
    const long group = peel(&split, n.groups), first_step = split * n.span;
    const long pixels = n.images * down.pixels * across.pixels, terms = n.channels * down.taps * across.taps;
    const long k = clamp((OF_WEIGHT ? pixels : terms) - first_step, 0L, n.span);
    const int rows = least(n.rows - first_row, TILE);
    const int width = clamp((OF_WEIGHT ? terms : pixels) - first_column, 0L, (long)TILE);
    const long left_start = left_at.offset + group * left_at.group + first_row * left_at.line;
    const long images_start = images_at.offset + group * images_at.group;

    SHARED(t, TILE) columns[t] = find_column(first_column + t, t < width, down, across, images_at, out_at);
    FIND_STEPS(0);
    barrier(CLK_LOCAL_MEM_FENCE);

    Value4 sums[4 * BLOCKS][BLOCKS];
#pragma unroll
    for (int i = 0; i < 4 * BLOCKS * BLOCKS; i++) sums[i / BLOCKS][i % BLOCKS] = 0;

    long first = 0;
    do {
        const int depth = least(k - first, DEPTH);
        // A step that the compiler does not know keeps it from holding every element's addresses in registers.
#pragma unroll 1
        for (uint batch = item; batch < TILE * DEPTH; batch += FETCHES * (uint)get_local_size(0)) {
            Value lefts[FETCHES], rights[FETCHES];
#pragma unroll
            for (uint i = 0; i < FETCHES; i++) {
                const uint element = batch + i * ITEMS;
                const int line = LEFT_LINE(element), p = LEFT_STEP(element);
                lefts[i] = line < rows && p < depth ? left[left_start + line * left_at.line + steps[p].own] : 0;
                local const Spot *a = columns + RIGHT_LINE(element), *b = steps + RIGHT_STEP(element);
                const bool is_inside = a->y + b->y < (uint)down.limit && a->x + b->x < (uint)across.limit;
                rights[i] = is_inside ? images[images_start + a->at + b->at] : 0;
            }
#pragma unroll
            for (uint i = 0; i < FETCHES; i++) {
                const uint element = batch + i * ITEMS;
                ((local Value *)left_stage)[LEFT_STEP(element) * 4 * PITCH + LEFT_LINE(element)] = lefts[i];
                ((local Value *)right_stage)[RIGHT_STEP(element) * 4 * PITCH + RIGHT_LINE(element)] = rights[i];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        FIND_STEPS(first + DEPTH);
        multiply_stage(left_stage, right_stage, item, sums);
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((first += DEPTH) < k);

#pragma unroll
    for (int i = 0; i < 4 * BLOCKS * BLOCKS; i++) {
        const int row = TILE_ROW(item, i / BLOCKS), column = TILE_COLUMN(item, i % BLOCKS);
        const int count = row < rows ? width - column : 0;
        const long start = split * n.len + group * out_at.group + (first_row + row) * out_at.line;
        Value4 four = sums[i / BLOCKS][i % BLOCKS];
        if (bias && split == 0 && count > 0) four += bias[bias_start + (group * n.rows + first_row + row) * bias_step];
#pragma unroll 1
        for (int j = 0; j < count && j < 4; j++, four = four.s1230) out[start + columns[column + j].own] = four.s0;
    }
}
