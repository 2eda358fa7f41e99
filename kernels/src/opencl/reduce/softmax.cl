// Softmax and cross entropy, forward and backward.
//
// With SPLIT, a team has one of the `pieces` of a row of `whole` elements. A first launch writes what
// each piece adds to its row's sums, and in the second each team joins those for itself, in one order.

#define PIECES ROWS, long whole, long pieces, global Real *partial

// Declares the team, its `row`, and the `first` element of its piece, and makes `len` that piece's.
#if SPLIT
#define PIECE                                        \
    Team team = find_team(rows, len, lanes, shared); \
    long row = team.row;                             \
    const long first = peel(&row, pieces) * len;     \
    len = min(len, whole - first);                   \
    team.len = min(team.len, len)
#else
#define PIECE \
    TEAM;     \
    const long row = team.row, first = 0
#endif

INLINE Row piece_of(Row row, long first, long len) {
    const Row piece = {row.data, row.start + first * row.step, row.step, len};
    return piece;
}

#define PART(name, row) piece_of(find_row(name, name##_layout, row, whole), first, len)
#define PUT_PART(out, i, chunk) put(out + row * whole + first, 0, len, i, chunk)
#define EACH_PIECE(p) for (long p = row * pieces + team.lane; p < (row + 1) * pieces; p += team.lanes)

// The sum of one number from each item.
INLINE Real sum_of_items(Team team, Real own) {
    return team_sum(team, PLACES == 0 ? (Chunk)own : (Chunk)0);
}

// The greatest element of a row, and the sum of exp(x - greatest).
typedef struct {
    Real top, total;
} Scale;

INLINE Scale scale_above(Real least, Team team, Row x, long len) {
    Chunk tops = least;
    EACH(i) {
        const Chunk chunk = take(x, i, -INFINITY);
        tops = GREATER(tops, chunk);
    }
    const Real top = team_max(team, tops);
    SUM(total, i, exp(take(x, i, top) - top));
    const Scale scale = {top, total};
    return scale;
}

#if SPLIT
#if IS_DOUBLE
#define LEAST_FINITE (-DBL_MAX)
#else
#define LEAST_FINITE (-FLT_MAX)
#endif

// A piece that is all -inf gets a finite top, so that it adds 0 to its row and not NaN.
kernel void scale_pieces(PIECES, VIEW(source)) {
    PIECE;
    const Scale scale = scale_above(LEAST_FINITE, team, PART(source, row), len);
    if (!LEADS) return;
    partial[2 * team.row] = scale.top;
    partial[2 * team.row + 1] = scale.total;
}

INLINE Scale joined_scale(Team team, long row, long pieces, global const Real *partial) {
    Real top = -INFINITY, total = 0;
    EACH_PIECE(p) top = GREATER(top, partial[2 * p]);
    top = team_max(team, top);
    EACH_PIECE(p) total += partial[2 * p + 1] * exp(partial[2 * p] - top);
    const Scale scale = {top, sum_of_items(team, total)};
    return scale;
}

#define SCALE(x) joined_scale(team, row, pieces, partial)
#else
#define SCALE(x) scale_above(-INFINITY, team, x, len)
#endif

kernel void softmax_forward(PIECES, VIEW(source), int logarithm, global Stored *out) {
    PIECE;
    const Row x = PART(source, row);
    const Scale scale = SCALE(x);
    const Real shift = log(scale.total), factor = 1 / scale.total;
    EACH(i) {
        const Chunk below = take(x, i, scale.top) - scale.top;
        PUT_PART(out, i, logarithm ? below - shift : exp(below) * factor);
    }
}

#define BACKWARD_TERM(i) (logarithm ? take(g, i, 0) : take(g, i, 0) * take(y, i, 0))

#if SPLIT
kernel void softmax_backward_pieces(PIECES, VIEW(result), VIEW(upstream), int logarithm) {
    PIECE;
    const Row y = PART(result, row), g = PART(upstream, row);
    SUM(total, i, BACKWARD_TERM(i));
    if (LEADS) partial[team.row] = total;
}
#endif

kernel void softmax_backward(PIECES, VIEW(result), VIEW(upstream), int logarithm, global Stored *out) {
    PIECE;
    const Row y = PART(result, row), g = PART(upstream, row);
#if SPLIT
    Real own = 0;
    EACH_PIECE(p) own += partial[p];
    const Real total = sum_of_items(team, own);
#else
    SUM(total, i, BACKWARD_TERM(i));
#endif
    EACH(i) {
        const Chunk ys = take(y, i, 0), gs = take(g, i, 0);
        PUT_PART(out, i, logarithm ? gs - exp(ys) * total : ys * (gs - total));
    }
}

// `kept` is what the label keeps of its probability, and `spread` what each class gets, which is 0
// with SPLIT.
#define LOSS                                                                            \
    VIEW(logits), global const long *labels, Layout labels_layout, VIEW(weights), Real kept, \
    Real spread, int ignores, long ignored

INLINE Real weight_of(Row weights, long label) {
    return weights.data ? load(weights.data, weights.start + label * weights.step) : 1;
}

// Writes each row's loss to `each`, or else its loss and its weight to `pairs`.
kernel void cross_entropy_forward(PIECES, LOSS, global Stored *each, global Real *pairs, FAULT_PARAMETERS) {
    PIECE;
    const Row x = PART(logits, row), w = find_row(weights, weights_layout, 0, whole);
    const Scale scale = SCALE(x);
    const Real shift = log(scale.total);
    Real smoothed = 0;
    if (!SPLIT && spread > 0) {
        SUM(all, i, spread * take(w, i, 1) * (scale.top - take(x, i, 0) + shift));
        smoothed = all;
    }
    if (!LEADS || first > 0) return;
    const long label = labels[locate(labels_layout, row)];
    Real loss = 0, weight = 0;
    if (!(ignores && label == ignored)) {
        loss = NAN;
        if (IN_RANGE(label, whole)) {
            weight = weight_of(w, label);
            loss = kept * weight * (scale.top - load(logits, x.start + label * x.step) + shift) + smoothed;
        }
    }
    if (each) {
        store(each, row, loss);
    } else {
        pairs[2 * row] = loss;
        pairs[2 * row + 1] = weight;
    }
}

kernel void cross_entropy_mean(global const Real *sums, global Stored *mean, global Real *divisor) {
    ITEM(i, 1);
    store(mean, 0, sums[0] / sums[1]);
    *divisor = sums[1];
}

kernel void cross_entropy_backward(PIECES, LOSS, global const Real *divisor, VIEW(upstream), global Stored *out) {
    PIECE;
    const Row x = PART(logits, row), w = find_row(weights, weights_layout, 0, whole);
    const Scale scale = SCALE(x);
    Real all_spread = 0;
    if (!SPLIT && spread > 0) {
        SUM(all, i, take(w, i, 1));
        all_spread = spread * all;
    }
    const long label = labels[locate(labels_layout, row)];
    if ((ignores && label == ignored) || (ulong)label >= (ulong)whole) {
        EACH(i) PUT_PART(out, i, 0);
        return;
    }
    const Real g = load(upstream, locate(upstream_layout, row)) / *divisor;
    const Real own = kept * weight_of(w, label), factor = (own + all_spread) * g / scale.total;
    EACH(i) {
        Chunk gradient = exp(take(x, i, scale.top) - scale.top) * factor;
        if (!SPLIT && spread > 0) gradient -= spread * g * take(w, i, 1);
        PUT_PART(out, i, PLACES == (Real)(label - first - i) ? gradient - own * g : gradient);
    }
}
