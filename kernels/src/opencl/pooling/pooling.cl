// Windows over the last two axes of (batch, channels, height, width).
//
// A work-item writes one element of a dense target on a GPU, and one row of it on a CPU.

// The elements of the source that one row or column of the target reads. The weights are the bits
// of a Real: one for the first element, and one for each other.
typedef struct {
    long start, len, first_weight, other_weight;
} Span;

// `spans` has an entry for each row of the target, then for each column.
#define WINDOW_PARAMETERS                                                              \
    long items, global const Span *restrict spans, global const Stored *restrict source, \
        Layout from, global Stored *restrict target, long height, long width

// Runs the next statement with `plane`, `y` and `x` set, and with `at` as their place in the
// target. `origin` is where the plane starts in the source.
#define EACH_TARGETS(step)                                                           \
    ITEM(item, items);                                                               \
    long plane = item;                                                               \
    const long first = FOR_GPU ? peel(&plane, width) : 0, y = peel(&plane, height);  \
    const long origin = plane_origin(from, plane), end = FOR_GPU ? first + 1 : width; \
    const Span rows = spans[y];                                                      \
    for (long x = first, at = FOR_GPU ? item : item * width; x < end; x += step, at += step)
#define EACH_TARGET EACH_TARGETS(1)

INLINE long plane_origin(const Layout layout, long plane) {
    const long channel = peel(&plane, layout.size[1]);
    return layout.offset + plane * layout.stride[0] + channel * layout.stride[1];
}

#define SOURCE(row, column) load(source, origin + (row) * from.stride[2] + (column) * from.stride[3])

INLINE Real weight(const Span span, long input) {
    const long bits = input == span.start ? span.first_weight : span.other_weight;
#if IS_F64
    return as_double(bits);
#else
    return as_float((uint)bits);
#endif
}

// A CPU takes eight windows of a row at once. A lane whose window or row is shorter than the others
// repeats its last element, which changes nothing.
#if FOR_GPU
#define LANES 1
typedef int Ints;
typedef Value Values;
#define EACH_LANE(of) (of(0))
#define AS_INTS(mask) (mask)
#else
#define LANES 8
typedef int8 Ints;
typedef Value8 Values;
#define EACH_LANE(of) (of(0), of(1), of(2), of(3), of(4), of(5), of(6), of(7))
#define AS_INTS(mask) convert_int8(mask)
#endif

#define LANE(type, vector, lane) ((const type *)&(vector))[lane]
#define LANE_SPAN(lane) spans[height + min(x + lane, width - 1)]
#define LANE_PAIR(lane) (int)(2 * (x + lane))
#define LANE_START(lane) (int)LANE_SPAN(lane).start
#define LANE_LAST(lane) (int)LANE_SPAN(lane).len - 1
#define LANE_VALUE(lane) SOURCE(row, LANE(int, columns, lane))

// `readable` is the size of the buffer if the windows of a row are whole and two elements apart, and
// else 0. A CPU then loads vectors, whose spare lanes hold whatever follows the row.
kernel void window_maxima(WINDOW_PARAMETERS, long row_step, long column_step, long readable,
                          global int *restrict winners) {
    EACH_TARGETS(LANES) {
        int longest = spans[height].len - 1;
        const long far = max(rows.start * from.stride[2], (rows.start + (rows.len - 1) * row_step) * from.stride[2]);
        const bool in_pairs = !FOR_GPU && origin + far + 2 * x + longest * column_step + 2 * LANES <= readable;
        Ints starts = (Ints)EACH_LANE(LANE_PAIR), lasts = longest;
        if (!in_pairs) {
            starts = (Ints)EACH_LANE(LANE_START);
            lasts = (Ints)EACH_LANE(LANE_LAST);
            longest = 0;
            for (int lane = 0; lane < LANES; lane++) longest = max(longest, LANE(int, lasts, lane));
        }
        Values best = -INFINITY;
        Ints winner = (int)(rows.start * from.size[3]) + starts;
        for (int i = 0; i < (int)rows.len; i++) {
            const long row = rows.start + i * row_step;
            for (int j = 0; j <= longest; j++) {
                const Ints columns = starts + min(lasts, (Ints)j) * (int)column_step;
                Values value;
#if !FOR_GPU
                if (in_pairs) value = load16(source, origin + row * from.stride[2] + 2 * x + j * column_step).even;
                else
#endif
                    value = (Values)EACH_LANE(LANE_VALUE);
                winner = AS_INTS((value > best) | (value != value)) ? (int)(row * from.size[3]) + columns : winner;
                best = (value > best) | (value != value) ? value : best;
            }
        }
        int lane = 0;
#if !FOR_GPU
        if (end - x >= 8) {
            store8(target, at, best);
            if (winners) vstore8(winner, 0, winners + at);
            continue;
        }
        if (end - x >= 4) {
            store4(target, at, best.lo);
            if (winners) vstore4(winner.lo, 0, winners + at);
            lane = 4;
        }
#endif
#pragma nounroll
        for (; lane < min(end - x, (long)LANES); lane++) {
            store(target, at + lane, LANE(Value, best, lane));
            if (winners) winners[at + lane] = LANE(int, winner, lane);
        }
    }
}

// The source is the result's gradient, and the spans are the windows that cover each input.
kernel void gather_from_winners(WINDOW_PARAMETERS, global const int *restrict winners) {
    EACH_TARGET {
        const Span columns = spans[height + x];
        Value sum = 0;
        for (long row = rows.start; row < rows.start + rows.len; row++) {
            const long line = (plane * from.size[2] + row) * from.size[3];
            for (long column = columns.start; column < columns.start + columns.len; column++) {
                if (winners[line + column] == y * width + x) sum += SOURCE(row, column);
            }
        }
        store(target, at, sum);
    }
}

// The same for a CPU: an item clears a plane of `area` elements, and adds each window's share.
kernel void scatter_to_winners(long planes, global const Stored *restrict source, Layout from,
                               global const int *restrict winners, global Stored *restrict target,
                               long area) {
    ITEM(plane, planes);
    const long origin = plane_origin(from, plane);
    target += plane * area;
    for (long at = 0; at < area; at++) store(target, at, 0);
    for (long row = 0, next = plane * from.size[2] * from.size[3]; row < from.size[2]; row++) {
        for (long column = 0; column < from.size[3]; column++) {
            const uint winner = winners[next++];
            if (winner < area) store(target, winner, load(target, winner) + SOURCE(row, column));
        }
    }
}

// Longer sums go in pieces, which keeps them accurate.
#define PIECE 512

// Stores the sum over `rows` and `columns`, under weights that are expressions of `row` and `column`.
// Sums start from minus zero, which changes nothing, not even a zero's sign.
#define STORE_SUM(row_weight, column_weight)                                      \
    const Span columns = spans[height + x];                                       \
    const long last = columns.start + columns.len;                                \
    Value total = rows.len > 0 && columns.len > 0 ? -0.0f : 0.0f;                 \
    for (long row = rows.start; row < rows.start + rows.len; row++) {             \
        for (long column = columns.start; column < last;) {                       \
            Value sum = -0.0f;                                                    \
            for (const long stop = min(last, column + PIECE); column < stop; column++) { \
                sum += column_weight * SOURCE(row, column);                       \
            }                                                                     \
            total += row_weight * sum;                                            \
        }                                                                         \
    }                                                                             \
    store(target, at, total)

kernel void window_sums(WINDOW_PARAMETERS) {
    EACH_TARGET {
        STORE_SUM(weight(rows, row), weight(columns, column));
    }
}

// The weights belong to the forward map's spans, which follow the target's.
kernel void window_sums_transposed(WINDOW_PARAMETERS) {
    global const Span *forward = spans + height + width;
    EACH_TARGET {
        STORE_SUM(weight(forward[row], y), weight(forward[from.size[2] + column], x));
    }
}
