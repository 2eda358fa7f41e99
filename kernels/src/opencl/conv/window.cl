// What the convolution kernels share. The host has checked that positions along an axis fit an int.

// One axis of a convolution, and the `count` outputs from `first` on that a launch covers.
typedef struct {
    long input, taps, stride, padding, dilation, first, count;
} Axis;

typedef struct {
    long first_image, images;
    Axis down, across;
} Window;

// The input that a tap of one of the launch's outputs reads. Outside [0, input) it is padding.
INLINE int source_of(const Axis axis, int output, int tap) {
    return ((int)axis.first + output) * (int)axis.stride + tap * (int)axis.dilation - (int)axis.padding;
}

INLINE bool is_inside(const Axis axis, int source) {
    return (uint)source < (uint)axis.input;
}

// How many of the launch's outputs read an input before `end` with this tap.
INLINE int outputs_before(const Axis axis, int tap, int end) {
    const int distance = max(end - source_of(axis, 0, tap), 0), stride = axis.stride;
    return min(stride == 1 ? distance : (int)(((uint)distance + stride - 1) / stride), (int)axis.count);
}

// Where a row starts in (images, channels, rows, columns).
INLINE long row_start(const Layout layout, long image, long channel, long row) {
    return layout.offset + image * layout.stride[0] + channel * layout.stride[1] + row * layout.stride[2];
}

// A GPU has an item for each element, so that neighbours read and write neighbours. A CPU driver has
// one for many rows, whose plain inner loops it vectorises. `ROW` begins the work on each row and
// declares its index as four digits, of which the last three count to `b`, `c` and `d`.
// `share` is the items to a row on a GPU, and else the rows to an item.
#define ROW_PARAMETERS long rows, long share

#if FOR_GPU
#define ROW(i, j, k, l, b, c, d)                                                                   \
    ITEM(item, rows * share);                                                                      \
    long i = item;                                                                                 \
    const long lane = peel(&i, share), l = peel(&i, d), k = peel(&i, c), j = peel(&i, b);
#else
#define ROW(i, j, k, l, b, c, d)                                                                   \
    long i = get_global_id(0) * share, rows_left = min(rows - i, share);                           \
    long l = peel(&i, d), k = peel(&i, c), j = peel(&i, b);                                        \
    for (; rows_left > 0; rows_left--, ++l == (d) && (l = 0, ++k == (c)) && (k = 0, ++j == (b)) && (j = 0, ++i))

// Adds `factor` times a run with one stride to a run with another.
INLINE void add_scaled(global Value *restrict to, long to_step, global const Value *restrict from, long step,
                       Value factor, int count) {
    int at = 0;
    if (to_step == 1 && step == 1) {
        for (; at + 8 <= count; at += 8) store8(to, at, load8(to, at) + factor * load8(from, at));
        for (; at + 4 <= count; at += 4) store4(to, at, load4(to, at) + factor * load4(from, at));
    }
#pragma nounroll
    for (; at < count; at++) to[at * to_step] += factor * from[at * step];
}
#endif
