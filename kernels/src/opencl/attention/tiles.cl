// Attention for GPUs. A group of SIDE x SIDE items owns TILE rows and TILE columns of a result, and
// walks over tiles of scores. Each item holds 4 x 4 of a tile in registers, SIDE apart, and the
// operands pass through local memory DEPTH at a time, so any width fits.
//
// The rows are queries for the result and for their gradient, and keys for the gradients of keys
// and values. So each sum has one owner and one order.
//
// Every loop with a barrier runs at least once, and the unrolled code has no branches. Otherwise
// PoCL takes minutes to build these kernels.
//
// Each kernel fits 128 registers. For that, what describes the masks lies in local memory, where a
// compiler cannot work out its addresses ahead of the loop, and the loops that stage operands have a
// step that it does not know.

#define TILE (4 * SIDE)
#define DEPTH 16
// An odd distance between rows keeps a column's elements in different banks.
#define PITCH (TILE + 1)

#define ROW(i) ((int)((uint)get_local_id(0) / SIDE) + SIDE * (i))
#define COLUMN(j) ((int)((uint)get_local_id(0) % SIDE) + SIDE * (j))
// An item's element (i, j) of a tile in local memory. Written so, all sixteen share one address register.
#define OWN(tile, i, j) ((tile) + ROW(0) * PITCH + COLUMN(0))[SIDE * ((i) * PITCH + (j))]
#define EACH(i) _Pragma("unroll") for (int i = 0; i < 4; i++)
#define SHARED(t, count) _Pragma("unroll 1") for (uint t = get_local_id(0); t < (count); t += (uint)get_local_size(0))

// Declares the group's local memory and its place: `first` row, `first_column`, `head` and `batch`.
#define OWN_TILE(rows, heads)                                                           \
    local Real stage[2 * DEPTH * PITCH], shared[TILE * PITCH];                          \
    local Masks hiding;                                                                 \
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
#pragma unroll 2
        for (int d = 0; d < depth; d++) {
            Real left[4], right[4];
            EACH(i) left[i] = (stage + d * PITCH + ROW(0))[SIDE * i];
            EACH(j) right[j] = (stage + d * PITCH + COLUMN(0))[DEPTH * PITCH + SIDE * j];
            EACH(i) EACH(j) out[i][j] += left[i] * right[j];
        }
    } while ((start += DEPTH) < a.columns);
}

INLINE void share_tile(Real tile[4][4], local Real *shared) {
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(i) EACH(j) OWN(shared, i, j) = tile[i][j];
}

// Leaves in `shared` the bias of each pair of a tile, or minus infinity. The rows are keys if `by_key`.
INLINE void share_masks(const Masks masks, long first_query, long first_key, bool by_key, local Real *shared) {
    SHARED(t, TILE * TILE) {
        const int query = t / TILE, key = t % TILE;
        shared[by_key ? key * PITCH + query : query * PITCH + key] = masked(masks, 0, first_query + query, first_key + key);
    }
}

// Turns a tile of dot products into scores, with the masks in `shared`.
INLINE void to_scores(Real tile[4][4], Real scale, local const Real *shared) {
    EACH(i) EACH(j) {
        const Real bias = OWN(shared, i, j), sum = scale * tile[i][j] + bias;
        tile[i][j] = bias == -INFINITY ? bias : sum;
    }
}

// The masked scores of a tile of queries against one of keys.
INLINE void score(const Matrix q, long first_query, const Matrix k, long first_key, local const Masks *masks, Real scale,
                  local Real *stage, local Real *shared, Real out[4][4]) {
    barrier(CLK_LOCAL_MEM_FENCE);
    share_masks(*masks, first_query, first_key, false, shared);
    dots(q, first_query, k, first_key, stage, out);
    to_scores(out, scale, shared);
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
#pragma unroll 2
        for (int d = 0; d < depth; d++) {
            Real right[4];
            EACH(j) right[j] = (stage + d * PITCH + COLUMN(0))[SIDE * j];
            EACH(i) {
                const Real weight = (shared + ROW(0) * PITCH + start + d)[SIDE * i * PITCH];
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
    if (get_local_id(0) == 0) hiding = masks;
    Real out[4][4] = {{0}}, sums[4] = {0}, largest[4], tile[4][4], mine[4];
    EACH(i) largest[i] = -INFINITY;
    long start = 0;
    do {
        score(q, first, k, start, &hiding, scale, stage, shared, tile);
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

// Turns a tile of scores into weights. A query past the end has only hidden scores, and reads the last
// one's statistics.
#define TO_WEIGHTS(query)                                                                    \
    EACH(i) EACH(j) {                                                                        \
        const long row = first_row + min(query, n.queries - 1);                              \
        const Real weight = exp(tile[i][j] - statistics[2 * row]) * statistics[2 * row + 1]; \
        tile[i][j] = tile[i][j] == -INFINITY ? 0 : weight;                                   \
    }

// Turns a tile of the weights' gradients into the scores'. The weights wait in `shared`, not in registers.
#define TO_SLOPES(query)                                                                     \
    EACH(i) EACH(j) {                                                                        \
        const Real mean = means[first_row + min(query, n.queries - 1)];                      \
        tile[i][j] = SLOPE(OWN(shared, i, j), tile[i][j], mean);            \
    }

// `of_scores` is dense and holds zeros, or is null.
kernel void query_gradient_tiles(GRADIENT_PARAMETERS, OUTPUT(of_queries),
                                 global Stored *restrict of_scores, long chunks) {
    OWN_TILE(n.queries, n.heads);
    const long head = own_head;
    HEAD_OPERANDS;
    if (get_local_id(0) == 0) hiding = masks;
    MATRIX(g, upstream, head, n.queries, n.value_width);
    Real sums[4][4] = {{0}}, tile[4][4];
    long start = 0;
    do {
        score(q, first, k, start, &hiding, scale, stage, shared, tile);
        TO_WEIGHTS(first + ROW(i))
        share_tile(tile, shared);
        dots(g, first, v, start, stage, tile);
        TO_SLOPES(first + ROW(i))
        weigh(tile, k, start, first_column, stage, shared, sums);
        if (of_scores && first_column == 0) {
            const Place dense = {first_row * n.keys, n.keys, 1};
            store_shared(shared, 1, of_scores, dense, first, start, n.queries, n.keys);
        }
    } while ((start += TILE) < keys_before(n, first + TILE));
    STORE_TILE(sums, scale, of_queries, n.queries, n.width);
}

// It goes through each tile of the queries of each head of the group twice: for the values' gradient,
// and then for the keys'. Both passes are one piece of code on operands that take turns. Written one
// after the other, each keeps addresses of its own throughout, and the kernel takes far more registers.
kernel void key_gradient_tiles(GRADIENT_PARAMETERS, OUTPUT(of_keys), OUTPUT(of_values), long chunks) {
    OWN_TILE(n.keys, n.heads / n.group);
    Real sums[4][4] = {{0}}, other_sums[4][4] = {{0}}, tile[4][4];
    const long earliest = first_query_of(n, first);
    long head = own_head * n.group, start = earliest;
    // The two sides of each pass's dot products.
    local Matrix keyed[2], queried[2];
    if (get_local_id(0) == 0) {
        HEAD_OPERANDS;
        MATRIX(g, upstream, head, n.queries, n.value_width);
        keyed[0] = k;
        keyed[1] = v;
        queried[0] = q;
        queried[1] = g;
        hiding = masks;
    }
    int is_for_keys = 0;
    do {
        const long first_row = (batch * n.heads + head) * n.queries;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (!is_for_keys) share_masks(hiding, start, first, true, shared);
        dots(keyed[is_for_keys], first, queried[is_for_keys], start, stage, tile);
        if (is_for_keys) {
            TO_SLOPES(start + COLUMN(j))
        } else {
            to_scores(tile, scale, shared);
            TO_WEIGHTS(start + COLUMN(j))
        }
        weigh(tile, queried[!is_for_keys], start, first_column, stage, shared, sums);
        EACH(i) EACH(j) {
            const Real sum = sums[i][j];
            sums[i][j] = other_sums[i][j];
            other_sums[i][j] = sum;
        }
        const bool ends_head = is_for_keys && start + TILE >= n.queries;
        start = ends_head ? earliest : start + is_for_keys * TILE;
        head += ends_head;
        if (ends_head && get_local_id(0) == 0) {
            queried[0].place.start += queries_at.head;
            queried[1].place.start += upstream_at.head;
            hiding.keys_at.start += key_mask_at.head;
            hiding.pairs_at.start += mask_at.head;
            hiding.bias_at.start += bias_at.head;
        }
        is_for_keys = !is_for_keys;
    } while (head < (own_head + 1) * n.group);
    STORE_TILE(other_sums, scale, of_keys, n.keys, n.width);
    STORE_TILE(sums, 1, of_values, n.keys, n.value_width);
}
