// Kernels that take one query at a time. The second type is that of the keys and values.

// For each query, the mean of the gradients of its weights, under those weights.
kernel void attention_means(long rows, Sizes n, INPUT(result), INPUT(upstream),
                            global Real *restrict means) {
    ITEM(row, rows);
    long batch = row;
    const long query = peel(&batch, n.queries), head = peel(&batch, n.heads);
    const Place a = place_of(result_at, batch, head), b = place_of(upstream_at, batch, head);
    Real sum = 0;
    for (long c = 0; c < n.value_width; c++) {
        sum += load(result, offset_in(a, query, c)) * load(upstream, offset_in(b, query, c));
    }
    means[row] = sum;
}

// A piece is the elements of a row that an item takes at once. Sixteen would not fit a GPU's registers.
#if FOR_GPU
#define PIECE 4
#define FOURS(piece) (piece)
#else
#define PIECE 16
#define FOURS(piece) (((piece).lo + (piece).hi).lo + ((piece).lo + (piece).hi).hi)
#endif
typedef PASTE(Value, PIECE) Piece;

// A piece of a row, with zeros past its end.
INLINE Piece piece(const Matrix m, long row, long column) {
    if (m.place.column == 1 && column + PIECE <= m.columns) {
        return PASTE(load, PIECE)(m.data, offset_in(m.place, row, column));
    }
    Real lanes[PIECE];
    for (int i = 0; i < PIECE; i++) lanes[i] = element(m, row, column + i);
    return PASTE(vload, PIECE)(0, lanes);
}

// The same for keys or values, which beside f32 queries may be halves.
INLINE Piece cached_piece(const Matrix m, long row, long column) {
#if IS_F32 && IS_HALF_B
    global const StoredB *data = (global const StoredB *)m.data;
    const long first = offset_in(m.place, row, column);
#if IS_F16_B
    if (m.place.column == 1 && column + PIECE <= m.columns) {
        return PASTE(vload_half, PIECE)(0, (global const half *)(data + first));
    }
#endif
    Real lanes[PIECE];
    for (int i = 0; i < PIECE; i++) lanes[i] = column + i < m.columns ? load_b(data, first + i * m.place.column) : 0;
    return PASTE(vload, PIECE)(0, lanes);
#else
    return piece(m, row, column);
#endif
}

// Leaves in each of the first `count` places the combination of every `count`th from there.
#define COMBINE(places, count, combined)                                       \
    for (int half_way = GROUP / 2; half_way >= (count); half_way /= 2) {       \
        barrier(CLK_LOCAL_MEM_FENCE);                                          \
        if (id < half_way) places[id] = combined(places[id], places[id + half_way]); \
    }                                                                          \
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define SUM(a, b) ((a) + (b))

// The items that lie side by side along a value.
#define ACROSS (GROUP < 64 / PIECE ? GROUP : 64 / PIECE)

// Decoding from a cache: a group of GROUP items shares out `span` of one query's keys. `scores` has
// room for all of each query's. With several `splits`, a group leaves a row of `partial` for
// attend_merge: its weighted values, its largest score and the sum of its weights.
kernel void attend_one_query(PROBLEM_PARAMETERS, OUTPUT(result), global Real *restrict scores, long splits,
                             long span, global Real *restrict partial) {
    local Real maxima[GROUP], sums[GROUP];
    local Piece parts[GROUP];
    const int id = get_local_id(0);
    long batch = get_group_id(0);
    const long first_key = peel(&batch, splits) * span, own = get_group_id(0) * (n.value_width + 2);
    const long query = peel(&batch, n.queries), head = peel(&batch, n.heads);
    HEAD_OPERANDS;
    const long seen = min(keys_before(n, query + 1), first_key + span), mine = (first_row + query) * n.keys;

    Real largest = -INFINITY, sum = 0;
    for (long key = first_key + id; key < seen; key += GROUP) {
        Piece terms = 0;
        for (long c = 0; c < n.width; c += PIECE) terms += piece(q, query, c) * cached_piece(k, key, c);
        const Value4 four = FOURS(terms);
        const Real score = masked(masks, scale * (four.x + four.z + (four.y + four.w)), query, key);
        scores[mine + key] = score;
        largest = fmax(largest, score);
    }
    maxima[id] = largest;
    COMBINE(maxima, 1, fmax);
    for (long key = first_key + id; key < seen; key += GROUP) {
        sum += scores[mine + key] = exp(scores[mine + key] - SHIFT(maxima[0]));
    }
    sums[id] = sum;
    COMBINE(sums, 1, SUM);
    if (splits > 1 && id == 0) {
        partial[own + n.value_width] = maxima[0];
        partial[own + n.value_width + 1] = sums[0];
    }

    const Place out = place_of(result_at, batch, head);
    for (long first = 0; first < n.value_width; first += PIECE * ACROSS) {
        const long column = first + PIECE * (id % ACROSS);
        Piece part = 0;
        for (long key = first_key + id / ACROSS; key < seen && column < n.value_width; key += GROUP / ACROSS) {
            const Real weight = scores[mine + key];
            if (weight != 0) part += weight * cached_piece(v, key, column);
        }
        parts[id] = part;
        COMBINE(parts, ACROSS, SUM);
        for (int c = id; c < PIECE * ACROSS && first + c < n.value_width; c += GROUP) {
            const Real weighted = ((local Real *)parts)[c];
            if (splits > 1) partial[own + first + c] = weighted;
            else store(result, offset_in(out, query, first + c), weighted * RECIPROCAL(sums[0]));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

// Joins the splits of attend_one_query in their order. An item has one element of the result.
kernel void attend_merge(long len, Sizes n, OUTPUT(result), long splits, global const Real *restrict partial) {
    ITEM(item, len);
    long batch = item;
    const long column = peel(&batch, n.value_width), pitch = n.value_width + 2;
    partial += batch * splits * pitch;
    const long query = peel(&batch, n.queries), head = peel(&batch, n.heads);
    Real largest = -INFINITY, sum = 0, weighted = 0;
    for (long split = 0; split < splits; split++) largest = fmax(largest, partial[split * pitch + n.value_width]);
    for (long split = 0; split < splits; split++, partial += pitch) {
        const Real factor = exp(partial[n.value_width] - SHIFT(largest));
        sum += factor * partial[n.value_width + 1];
        if (factor != 0) weighted += factor * partial[column];
    }
    store(result, offset_in(place_of(result_at, batch, head), query, column), weighted * RECIPROCAL(sum));
}
