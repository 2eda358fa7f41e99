// Attention for CPU drivers. A work-item owns 16 rows, one to a lane, and keeps them transposed in
// `room`. The rows of the other side are read an element at a time, so their strides do not matter.
//
// The lanes are queries for the result and for their gradient, and keys for the gradients of keys
// and values. So each sum has one owner and one order.

// The rows of the other side in one step.
#define STEP 32

#define LANES (Value16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#define EACH(i) _Pragma("unroll") for (int i = 0; i < 4; i++)

// Declares the item's place: its `first` row, `own_head` and `batch`.
#define OWN_ROWS(rows, heads)     \
    long batch = get_global_id(0); \
    const long first = peel(&batch, (rows + 15) / 16) * 16, own_head = peel(&batch, heads)

// Copies 16 rows into a vector for each column.
static void take_rows(const Matrix m, long first, Real factor, local Value16 *to) {
    const int count = min(m.rows - first, 16L);
    if (count < 16) for (long c = 0; c < m.columns; c++) to[c] = 0;
    for (int lane = 0; lane < count; lane++) {
        for (long c = 0; c < m.columns; c++) {
            ((local Real *)to)[c * 16 + lane] = load(m.data, offset_in(m.place, first + lane, c));
        }
    }
    for (long c = 0; c < m.columns; c++) to[c] *= factor;
}

static void put_rows(local Value16 *from, Value16 factor, long count, long columns,
                     global Stored *to, const Place place, long first) {
    for (long c = 0; c < columns; c++) from[c] *= factor;
    for (int lane = 0; lane < min(count, 16L); lane++) {
        const long start = offset_in(place, first + lane, 0);
        for (long c = 0; c < columns; c++) store(to, start + c, ((local Real *)from)[c * 16 + lane]);
    }
}

INLINE void clear(local Value16 *vectors, long count) {
    for (long c = 0; c < count; c++) vectors[c] = 0;
}

// The dot products of the item's rows with `count` rows of `m`.
INLINE void dots(local const Value16 *own, const Matrix m, long first, int count, Value16 *out) {
    for (int row = 0; row < count; row += 4) {
        Value16 sums[4] = {0, 0, 0, 0};
        long starts[4];
        EACH(i) starts[i] = offset_in(m.place, first + min(row + i, count - 1), 0);
        for (long c = 0; c < m.columns; c++) {
            EACH(i) sums[i] += own[c] * load(m.data, starts[i] + c * m.place.column);
        }
        EACH(i) out[row + i] = sums[i];
    }
}

// Adds `count` rows of `m` under these weights. Zero times NaN is NaN, so sums that are not finite
// are taken again without the rows whose weight is zero.
INLINE void weigh(const Value16 *weights, const Matrix m, long first, int count, local Value16 *out) {
    for (long c = 0; c < m.columns; c += 4) {
        Value16 sums[4] = {0, 0, 0, 0};
        long starts[4];
        EACH(i) starts[i] = offset_in(m.place, first, min(c + i, m.columns - 1));
        for (int row = 0; row < count; row++) {
            EACH(i) sums[i] += weights[row] * load(m.data, starts[i] + row * m.place.row);
        }
        const Value16 all = sums[0] + sums[1] + (sums[2] + sums[3]);
        const Value8 eight = all.lo + all.hi;
        const Value4 four = eight.lo + eight.hi;
        const Real total = four.x + four.z + (four.y + four.w);
        if (total - total != 0) {
            EACH(i) sums[i] = 0;
            for (int row = 0; row < count; row++) {
                const Value16 weight = weights[row];
                EACH(i) sums[i] += weight == 0 ? 0 : weight * load(m.data, starts[i] + row * m.place.row);
            }
        }
        EACH(i) if (c + i < m.columns) out[c + i] += sums[i];
    }
}

// `masked` for each lane. The lanes are the keys from `key` if `by_key`, else the queries from `query`.
static void mask_each_lane(const Masks *masks, Value16 *scores, long query, long key, int by_key) {
    Real lanes[16];
    vstore16(*scores, 0, lanes);
    for (int i = 0; i < 16; i++) lanes[i] = masked(*masks, lanes[i], query + i * !by_key, key + i * by_key);
    *scores = vload16(0, lanes);
}

// Masks the scores of the 16 queries from `first` for `count` keys from `start`.
INLINE void mask_keys(const Masks masks, Value16 *scores, long first, long start, int count) {
    for (int j = 0; j < count; j++) {
        if (masks.pairs || masks.bias) {
            mask_each_lane(&masks, scores + j, first, start + j, 0);
        } else {
            const long too_early = has_key(masks, start + j) ? start + j - first - masks.diagonal : 16;
            if (too_early > 0) scores[j] = LANES < (Real)too_early ? -INFINITY : scores[j];
        }
    }
}

// `room` has a vector for each column of the queries and of the values.
kernel void attend_lanes(PROBLEM_PARAMETERS, OUTPUT(result), global Real *restrict statistics,
                         local Value16 *room) {
    OWN_ROWS(n.queries, n.heads);
    const long head = own_head, seen = keys_before(n, first + 16);
    HEAD_OPERANDS;
    local Value16 *out = room + n.width;
    take_rows(q, first, scale, room);
    clear(out, n.value_width);
    Value16 largest = -INFINITY, sum = 0, scores[STEP];
    for (long start = 0; start < seen; start += STEP) {
        const int count = min(seen - start, (long)STEP);
        dots(room, k, start, count, scores);
        mask_keys(masks, scores, first, start, count);
        const Value16 before = largest;
        for (int j = 0; j < count; j++) largest = scores[j] > largest ? scores[j] : largest;
        const Value16 shift = SHIFT(largest), factor = exp(before - shift);
        sum *= factor;
        for (int j = 0; j < count; j++) sum += scores[j] = exp(scores[j] - shift);
        for (long c = 0; c < n.value_width; c++) out[c] = factor == 0 ? 0 : out[c] * factor;
        weigh(scores, v, start, count, out);
    }
    put_rows(out, RECIPROCAL(sum), n.queries - first, n.value_width, result, place_of(result_at, batch, head), first);
    Real shifts[16], factors[16];
    vstore16(SHIFT(largest), 0, shifts);
    vstore16(RECIPROCAL(sum), 0, factors);
    for (int i = 0; statistics && i < min(n.queries - first, 16L); i++) {
        statistics[2 * (first_row + first + i)] = shifts[i];
        statistics[2 * (first_row + first + i) + 1] = factors[i];
    }
}

// `room` has twice as much as for attend_lanes. `of_scores` is dense and holds zeros, or is null.
kernel void query_gradient_lanes(GRADIENT_PARAMETERS, OUTPUT(of_queries),
                                 global Stored *restrict of_scores, local Value16 *room) {
    OWN_ROWS(n.queries, n.heads);
    const long head = own_head, seen = keys_before(n, first + 16), owned = min(n.queries - first, 16L);
    HEAD_OPERANDS;
    MATRIX(g, upstream, head, n.queries, n.value_width);
    local Value16 *own_upstream = room + n.width, *sums = own_upstream + n.value_width;
    take_rows(q, first, scale, room);
    take_rows(g, first, 1, own_upstream);
    clear(sums, n.width);
    Real lanes[3][16] = {{0}};
    for (int i = 0; i < owned; i++) {
        const long row = first_row + first + i;
        lanes[0][i] = statistics[2 * row], lanes[1][i] = statistics[2 * row + 1], lanes[2][i] = means[row];
    }
    const Value16 shift = vload16(0, lanes[0]), factor = vload16(0, lanes[1]), mean = vload16(0, lanes[2]);
    Value16 scores[STEP], slopes[STEP];
    for (long start = 0; start < seen; start += STEP) {
        const int count = min(seen - start, (long)STEP);
        dots(room, k, start, count, scores);
        dots(own_upstream, v, start, count, slopes);
        mask_keys(masks, scores, first, start, count);
        for (int j = 0; j < count; j++) {
            const Value16 weight = exp(scores[j] - shift) * factor;
            slopes[j] = SLOPE(weight, slopes[j], mean);
        }
        for (int j = 0; of_scores && j < count; j++) {
            vstore16(slopes[j], 0, lanes[0]);
            for (int i = 0; i < owned; i++) store(of_scores, (first_row + first + i) * n.keys + start + j, lanes[0][i]);
        }
        weigh(slopes, k, start, count, sums);
    }
    put_rows(sums, scale, owned, n.width, of_queries, place_of(of_queries_at, batch, head), first);
}

// `room` is as for query_gradient_lanes.
kernel void key_gradient_lanes(GRADIENT_PARAMETERS, OUTPUT(of_keys), OUTPUT(of_values),
                               local Value16 *room) {
    OWN_ROWS(n.keys, n.heads / n.group);
    local Value16 *own_values = room + n.width, *key_sums = own_values + n.value_width;
    local Value16 *value_sums = key_sums + n.width;
    clear(key_sums, n.width + n.value_width);
    Value16 weights[STEP], slopes[STEP];
    for (long head = own_head * n.group; head < (own_head + 1) * n.group; head++) {
        HEAD_OPERANDS;
        MATRIX(g, upstream, head, n.queries, n.value_width);
        if (head == own_head * n.group) {
            take_rows(k, first, scale, room);
            take_rows(v, first, 1, own_values);
        }
        // Each key's lane, or a number that no query reaches if it is hidden from all.
        Real lanes[16];
        for (int i = 0; i < 16; i++) lanes[i] = has_key(masks, first + i) ? i : INFINITY;
        const Value16 ranks = vload16(0, lanes);
        for (long start = first_query_of(n, first); start < n.queries; start += STEP) {
            const int count = min(n.queries - start, (long)STEP);
            dots(room, q, start, count, weights);
            dots(own_values, g, start, count, slopes);
            for (int j = 0; j < count; j++) {
                const long query = start + j, row = first_row + query;
                if (mask || bias) {
                    mask_each_lane(&masks, weights + j, query, first, 1);
                } else {
                    weights[j] = ranks > (Real)(query + n.diagonal - first) ? -INFINITY : weights[j];
                }
                weights[j] = exp(weights[j] - statistics[2 * row]) * statistics[2 * row + 1];
                slopes[j] = SLOPE(weights[j], slopes[j], means[row]);
            }
            weigh(weights, g, start, count, value_sums);
            weigh(slopes, q, start, count, key_sums);
        }
    }
    put_rows(key_sums, scale, n.keys - first, n.width, of_keys, place_of(of_keys_at, batch, own_head), first);
    put_rows(value_sums, 1, n.keys - first, n.value_width, of_values, place_of(of_values_at, batch, own_head), first);
}
