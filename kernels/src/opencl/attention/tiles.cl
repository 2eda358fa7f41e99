// Attention for GPUs. A group of SIDE x SIDE items owns TILE rows and TILE columns of a result, and
// walks over tiles of scores. Each item holds 4 x 4 of a tile in registers, SIDE apart, and the
// operands pass through local memory DEPTH at a time, so any width fits.
//
// The rows are queries for the result and for their gradient, and keys for the gradients of keys
// and values. So each sum has one owner and one order.
//
// Every loop with a barrier runs at least once, and the unrolled code has no branches. Otherwise
// PoCL takes minutes to build these kernels.

#define TILE (4 * SIDE)
#define DEPTH 16
// An odd distance between rows keeps a column's elements in different banks.
#define PITCH (TILE + 1)

#define ROW(i) ((int)get_local_id(0) / SIDE + SIDE * (i))
#define COLUMN(j) ((int)get_local_id(0) % SIDE + SIDE * (j))
#define EACH(i) _Pragma("unroll") for (int i = 0; i < 4; i++)
#define SHARED(t, count) for (int t = get_local_id(0); t < (count); t += SIDE * SIDE)

// Declares the group's local memory and its place: `first` row, `first_column`, `head` and `batch`.
#define OWN_TILE(rows, heads)                                                           \
    local Real stage[2 * DEPTH * PITCH], shared[TILE * PITCH];                          \
    long batch = get_group_id(0);                                                       \
    const long first_column = peel(&batch, chunks) * TILE;                              \
    const long first = peel(&batch, (rows + TILE - 1) / TILE) * TILE, own_head = peel(&batch, heads)

// The dot products of TILE rows of `a` with TILE rows of `b`.
INLINE void dots(const Matrix a, long a_first, const Matrix b, long b_first, local Real *stage,
                 Real out[4][4]) {
    EACH(i) EACH(j) out[i][j] = 0;
    long start = 0;
    do {
        const int depth = min(a.columns - start, (long)DEPTH);
        barrier(CLK_LOCAL_MEM_FENCE);
        SHARED(t, TILE * DEPTH) {
            const int row = t / DEPTH, d = t % DEPTH;
            if (d < depth) {
                stage[d * PITCH + row] = element(a, a_first + row, start + d);
                stage[(DEPTH + d) * PITCH + row] = element(b, b_first + row, start + d);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int d = 0; d < depth; d++) {
            Real left[4], right[4];
            EACH(i) left[i] = stage[d * PITCH + ROW(i)];
            EACH(j) right[j] = stage[(DEPTH + d) * PITCH + COLUMN(j)];
            EACH(i) EACH(j) out[i][j] += left[i] * right[j];
        }
    } while ((start += DEPTH) < a.columns);
}

INLINE void share_tile(Real tile[4][4], local Real *shared) {
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(i) EACH(j) shared[ROW(i) * PITCH + COLUMN(j)] = tile[i][j];
}

// The masked scores of the rows of `a` against those of `b`. One side is the keys: `a` if `by_key`.
INLINE void score(const Matrix a, long a_first, const Matrix b, long b_first, const Masks masks,
                  bool by_key, Real scale, local Real *stage, local Real *shared, Real out[4][4]) {
    barrier(CLK_LOCAL_MEM_FENCE);
    SHARED(t, TILE * TILE) {
        const int query = t / TILE, key = t % TILE;
        shared[by_key ? key * PITCH + query : query * PITCH + key] =
            masked(masks, 0, query + (by_key ? b_first : a_first), key + (by_key ? a_first : b_first));
    }
    dots(a, a_first, b, b_first, stage, out);
    EACH(i) EACH(j) {
        const Real bias = shared[ROW(i) * PITCH + COLUMN(j)], sum = scale * out[i][j] + bias;
        out[i][j] = bias == -INFINITY ? bias : sum;
    }
}

// Adds a tile of weights times the rows of `m` from `first`. A weight of zero hides its row. The
// weights are left in `shared`.
INLINE void weigh(Real weights[4][4], const Matrix m, long first, long first_column,
                  local Real *stage, local Real *shared, Real sums[4][4]) {
    const int count = max(min(m.rows - first, (long)TILE), 0L);
    share_tile(weights, shared);
    int start = 0;
    do {
        const int depth = min(count - start, 2 * DEPTH);
        barrier(CLK_LOCAL_MEM_FENCE);
        SHARED(t, depth * TILE) {
            stage[t / TILE * PITCH + t % TILE] = element(m, first + start + t / TILE, first_column + t % TILE);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int d = 0; d < depth; d++) {
            Real right[4];
            EACH(j) right[j] = stage[d * PITCH + COLUMN(j)];
            EACH(i) {
                const Real weight = shared[ROW(i) * PITCH + start + d];
                EACH(j) sums[i][j] += weight * (weight == 0 ? 0 : right[j]);
            }
        }
    } while ((start += 2 * DEPTH) < count);
}

// Lets each item read what the others in its rows hold, at ROW(i) * SIDE onwards.
INLINE void share_rows(const Real mine[4], local Real *stage) {
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(i) stage[ROW(i) * SIDE + COLUMN(0)] = mine[i];
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Stores the part of `shared` that lies in a matrix of `rows` by `columns`.
INLINE void store_shared(local const Real *shared, Real factor, global Stored *to, const Place place,
                         long first, long first_column, long rows, long columns) {
    SHARED(t, TILE * TILE) {
        const long row = first + t / TILE, column = first_column + t % TILE;
        if (row < rows && column < columns) {
            store(to, offset_in(place, row, column), shared[t / TILE * PITCH + t % TILE] * factor);
        }
    }
}

// Stores the group's part of an OUTPUT.
#define STORE_TILE(tile, factor, output, rows, columns)                                     \
    share_tile(tile, shared);                                                               \
    barrier(CLK_LOCAL_MEM_FENCE);                                                           \
    store_shared(shared, factor, output, place_of(output##_at, batch, own_head), first,     \
                 first_column, rows, columns)

kernel void attend_tiles(PROBLEM_PARAMETERS, OUTPUT(result), global Real *restrict statistics,
                         long chunks) {
    OWN_TILE(n.queries, n.heads);
    const long head = own_head;
    HEAD_OPERANDS;
    Real out[4][4] = {{0}}, sums[4] = {0}, largest[4], tile[4][4], mine[4];
    EACH(i) largest[i] = -INFINITY;
    long start = 0;
    do {
        score(q, first, k, start, masks, false, scale, stage, shared, tile);
        EACH(i) {
            mine[i] = largest[i];
            EACH(j) mine[i] = fmax(mine[i], tile[i][j]);
        }
        share_rows(mine, stage);
        for (int other = 0; other < SIDE; other++) EACH(i) mine[i] = fmax(mine[i], stage[ROW(i) * SIDE + other]);
        EACH(i) {
            const Real shift = SHIFT(mine[i]), factor = exp(largest[i] - shift);
            largest[i] = mine[i];
            sums[i] *= factor;
            EACH(j) {
                sums[i] += tile[i][j] = exp(tile[i][j] - shift);
                out[i][j] = factor == 0 ? 0 : out[i][j] * factor;
            }
        }
        weigh(tile, v, start, first_column, stage, shared, out);
    } while ((start += TILE) < keys_before(n, first + TILE));
    share_rows(sums, stage);
    EACH(i) sums[i] = 0;
    for (int other = 0; other < SIDE; other++) EACH(i) sums[i] += stage[ROW(i) * SIDE + other];
    EACH(i) {
        const Real factor = RECIPROCAL(sums[i]);
        EACH(j) out[i][j] *= factor;
        if (statistics && first_column + COLUMN(0) == 0 && first + ROW(i) < n.queries) {
            statistics[2 * (first_row + first + ROW(i))] = SHIFT(largest[i]);
            statistics[2 * (first_row + first + ROW(i)) + 1] = factor;
        }
    }
    STORE_TILE(out, 1, result, n.queries, n.value_width);
}

// Turns scores into weights, and the weights' gradients into the scores'. A query past the end has
// only hidden scores, and reads the last one's statistics.
#define DIFFERENTIATE(query)                                                                 \
    EACH(i) EACH(j) {                                                                        \
        const long row = first_row + min(query, n.queries - 1);                              \
        const Real weight = exp(weights[i][j] - statistics[2 * row]) * statistics[2 * row + 1]; \
        const Real mean = means[row];                                                        \
        weights[i][j] = weights[i][j] == -INFINITY ? 0 : weight;                             \
        slopes[i][j] = SLOPE(weights[i][j], slopes[i][j], mean);                             \
    }

// `of_scores` is dense and holds zeros, or is null.
kernel void query_gradient_tiles(GRADIENT_PARAMETERS, OUTPUT(of_queries),
                                 global Stored *restrict of_scores, long chunks) {
    OWN_TILE(n.queries, n.heads);
    const long head = own_head;
    HEAD_OPERANDS;
    MATRIX(g, upstream, head, n.queries, n.value_width);
    Real sums[4][4] = {{0}}, weights[4][4], slopes[4][4];
    long start = 0;
    do {
        score(q, first, k, start, masks, false, scale, stage, shared, weights);
        dots(g, first, v, start, stage, slopes);
        DIFFERENTIATE(first + ROW(i))
        weigh(slopes, k, start, first_column, stage, shared, sums);
        if (of_scores && first_column == 0) {
            const Place dense = {first_row * n.keys, n.keys, 1};
            store_shared(shared, 1, of_scores, dense, first, start, n.queries, n.keys);
        }
    } while ((start += TILE) < keys_before(n, first + TILE));
    STORE_TILE(sums, scale, of_queries, n.queries, n.width);
}

kernel void key_gradient_tiles(GRADIENT_PARAMETERS, OUTPUT(of_keys), OUTPUT(of_values), long chunks) {
    OWN_TILE(n.keys, n.heads / n.group);
    Real key_sums[4][4] = {{0}}, value_sums[4][4] = {{0}}, weights[4][4], slopes[4][4];
    // Each step is a tile of the queries of one head of the group.
    const long earliest = first_query_of(n, first);
    const long tiles = max((n.queries - earliest + TILE - 1) / TILE, 1L);
    long step = 0;
    do {
        const long head = own_head * n.group + step / tiles, start = earliest + step % tiles * TILE;
        HEAD_OPERANDS;
        MATRIX(g, upstream, head, n.queries, n.value_width);
        score(k, first, q, start, masks, true, scale, stage, shared, weights);
        dots(v, first, g, start, stage, slopes);
        DIFFERENTIATE(start + COLUMN(j))
        weigh(weights, g, start, first_column, stage, shared, value_sums);
        weigh(slopes, q, start, first_column, stage, shared, key_sums);
    } while (++step < tiles * n.group);
    STORE_TILE(key_sums, scale, of_keys, n.keys, n.width);
    STORE_TILE(value_sums, 1, of_values, n.keys, n.value_width);
}
