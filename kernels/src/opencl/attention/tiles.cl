// Attention for GPUs. A group of SIDE x SIDE items owns TILE rows and TILE columns of a result, and
// walks over tiles of scores. Each item holds 4 x 4 of a tile in registers, SIDE apart, and the
// operands pass through local memory DEPTH at a time, so any width fits.
//
// The rows are queries for the result and for their gradient, and keys for the gradients of keys
// and values. So each sum has one owner and one order.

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
    for (long start = 0; start < a.columns; start += DEPTH) {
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
    }
}

// Adds a tile of weights times the rows of `m` from `first`. A weight of zero hides its row.
INLINE void weigh(Real weights[4][4], const Matrix m, long first, long first_column,
                  local Real *stage, local Real *shared, Real sums[4][4]) {
    const int count = min(m.rows - first, (long)TILE);
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(i) EACH(j) shared[ROW(i) * PITCH + COLUMN(j)] = weights[i][j];
    for (int start = 0; start < count; start += 2 * DEPTH) {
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
                if (weight != 0) EACH(j) sums[i][j] += weight * right[j];
            }
        }
    }
}

// Lets each item read what the others in its rows hold, at ROW(i) * SIDE onwards.
INLINE void share_rows(const Real mine[4], local Real *stage) {
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(i) stage[ROW(i) * SIDE + COLUMN(0)] = mine[i];
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Stores the group's part of an OUTPUT of `rows` by `columns`.
#define STORE_TILE(output, rows, columns, value)                                           \
    EACH(i) EACH(j) if (first + ROW(i) < rows && first_column + COLUMN(j) < columns)       \
        store(output, offset_in(place_of(output##_at, batch, own_head), first + ROW(i),    \
                                first_column + COLUMN(j)), value)

kernel void attend_tiles(PROBLEM_PARAMETERS, OUTPUT(result), global Real *restrict statistics,
                         long chunks) {
    OWN_TILE(n.queries, n.heads);
    const long head = own_head;
    HEAD_OPERANDS;
    Real out[4][4] = {{0}}, sums[4] = {0}, largest[4], tile[4][4], mine[4];
    EACH(i) largest[i] = -INFINITY;
    for (long key = 0; key < keys_before(n, first + TILE); key += TILE) {
        dots(q, first, k, key, stage, tile);
        EACH(i) {
            mine[i] = largest[i];
            EACH(j) {
                tile[i][j] = masked(masks, scale * tile[i][j], first + ROW(i), key + COLUMN(j));
                mine[i] = fmax(mine[i], tile[i][j]);
            }
        }
        share_rows(mine, stage);
        EACH(i) {
            for (int other = 0; other < SIDE; other++) mine[i] = fmax(mine[i], stage[ROW(i) * SIDE + other]);
            const Real shift = SHIFT(mine[i]), factor = exp(largest[i] - shift);
            largest[i] = mine[i];
            sums[i] *= factor;
            EACH(j) {
                sums[i] += tile[i][j] = exp(tile[i][j] - shift);
                out[i][j] = factor == 0 ? 0 : out[i][j] * factor;
            }
        }
        weigh(tile, v, key, first_column, stage, shared, out);
    }
    share_rows(sums, stage);
    EACH(i) {
        Real sum = 0;
        for (int other = 0; other < SIDE; other++) sum += stage[ROW(i) * SIDE + other];
        sums[i] = RECIPROCAL(sum);
        if (statistics && first_column + COLUMN(0) == 0 && first + ROW(i) < n.queries) {
            statistics[2 * (first_row + first + ROW(i))] = SHIFT(largest[i]);
            statistics[2 * (first_row + first + ROW(i)) + 1] = sums[i];
        }
    }
    STORE_TILE(result, n.queries, n.value_width, out[i][j] * sums[i]);
}

// Turns a pair's dot product into its weight, and the weight's gradient into the score's.
#define DIFFERENTIATE(query, key, weight, slope)                                        \
    const long row = first_row + min(query, n.queries - 1);                             \
    const Real score = masked(masks, scale * weight, query, key);                       \
    weight = score == -INFINITY ? 0 : exp(score - statistics[2 * row]) * statistics[2 * row + 1]; \
    slope = SLOPE(weight, slope, means[row])

// `of_scores` is dense and holds zeros, or is null.
kernel void query_gradient_tiles(GRADIENT_PARAMETERS, OUTPUT(of_queries),
                                 global Stored *restrict of_scores, long chunks) {
    OWN_TILE(n.queries, n.heads);
    const long head = own_head;
    HEAD_OPERANDS;
    MATRIX(g, upstream, head, n.queries, n.value_width);
    Real sums[4][4] = {{0}}, weights[4][4], slopes[4][4];
    for (long start = 0; start < keys_before(n, first + TILE); start += TILE) {
        dots(q, first, k, start, stage, weights);
        dots(g, first, v, start, stage, slopes);
        EACH(i) EACH(j) {
            const long query = first + ROW(i), key = start + COLUMN(j);
            DIFFERENTIATE(query, key, weights[i][j], slopes[i][j]);
            if (of_scores && first_column == 0 && query < n.queries && key < n.keys) {
                store(of_scores, row * n.keys + key, slopes[i][j]);
            }
        }
        weigh(slopes, k, start, first_column, stage, shared, sums);
    }
    STORE_TILE(of_queries, n.queries, n.width, sums[i][j] * scale);
}

kernel void key_gradient_tiles(GRADIENT_PARAMETERS, OUTPUT(of_keys), OUTPUT(of_values), long chunks) {
    OWN_TILE(n.keys, n.heads / n.group);
    Real key_sums[4][4] = {{0}}, value_sums[4][4] = {{0}}, weights[4][4], slopes[4][4];
    for (long head = own_head * n.group; head < (own_head + 1) * n.group; head++) {
        HEAD_OPERANDS;
        MATRIX(g, upstream, head, n.queries, n.value_width);
        for (long start = first_query_of(n, first); start < n.queries; start += TILE) {
            dots(k, first, q, start, stage, weights);
            dots(v, first, g, start, stage, slopes);
            EACH(i) EACH(j) {
                DIFFERENTIATE(start + COLUMN(j), first + ROW(i), weights[i][j], slopes[i][j]);
            }
            weigh(weights, g, start, first_column, stage, shared, value_sums);
            weigh(slopes, q, start, first_column, stage, shared, key_sums);
        }
    }
    STORE_TILE(of_keys, n.keys, n.width, key_sums[i][j] * scale);
    STORE_TILE(of_values, n.keys, n.value_width, value_sums[i][j]);
}
