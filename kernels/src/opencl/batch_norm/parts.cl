// The moments of each channel on a GPU: those of its parts, and then of the whole.
//
// Elements are measured from their channel's first, which is exact where they lie close together. A sum
// is also taken of terms that are divided first, and that serves if the plain one has left the range.

// The mean over `count` of an expression that is `a * b`.
#define MEAN(name, i, a, b, count)                 \
    SUM(name##_plain, i, (a) * (b));               \
    SUM(name##_divided, i, (a) * share * (b));     \
    const Real name = isfinite(name##_plain) ? name##_plain / (count) : name##_divided / ((count) * share)

// A team has `len` of a channel's `count` elements, which `places` finds. It writes their mean, and what
// their distances from that add to the channel's variance. `share` is a power of two below 1 / count.
kernel void channel_part_moments(ROWS, long parts, long count, Real share, global const Value *restrict x,
                                 long channel_step, Layout places, global Value *restrict partial) {
    Team team = find_team(rows, len, lanes, shared);
    long channel = team.row;
    const long first = peel(&channel, parts) * len, own = min(len, count - first), start = channel * channel_step;
    team.len = min(team.len, own);
    const Value pivot = x[start + places.offset];
#define DISTANCE(i) (x[start + locate(places, first + i)] - pivot)
    MEAN(mean, i, DISTANCE(i), 1, own);
    MEAN(spread, i, DISTANCE(i) - mean, DISTANCE(i) - mean, count);
    if (LEADS) vstore2((PASTE(VALUE_NAME, 2))(mean, spread), team.row, partial);
}

// A team has the `len` parts of a channel, each of `span` elements but the last. It writes the rows of `channel_moments`.
kernel void channel_whole_moments(ROWS, long span, long count, global const Value *restrict x, long first,
                                  long channel_step, global const Value *restrict partial, global Value *restrict out) {
    TEAM;
    global const Value *own = partial + 2 * team.row * len;
#define WEIGHT(i) ((Real)min(span, count - i * span) / count)
    SUM(offset, i, own[2 * i] * WEIGHT(i));
    SUM(variance, i, own[2 * i + 1] + (own[2 * i] - offset) * WEIGHT(i) * (own[2 * i] - offset));
    if (LEADS) {
        const Value pivot = x[first + team.row * channel_step], mean = pivot + offset;
        out[team.row] = mean;
        out[rows + team.row] = variance;
        out[2 * rows + team.row] = pivot - mean + offset;
    }
}
