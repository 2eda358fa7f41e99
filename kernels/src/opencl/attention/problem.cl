// What every attention kernel shares: the operands, the masks, and a head's view of them.

// Of (batch, heads, length, width), or of the scores.
typedef struct {
    long offset, batch, head, row, column;
} Strides;

// `group` query heads share a key head. Query i sees key j only if j <= i + diagonal.
typedef struct {
    long heads, group, queries, keys, width, value_width, diagonal;
} Sizes;

#define INPUT(name) global const Stored *restrict name, Strides name##_at
#define OUTPUT(name) global Stored *restrict name, Strides name##_at

// An absent mask is null.
#define PROBLEM_PARAMETERS                                                     \
    Sizes n, Real scale, INPUT(queries), INPUT(keys), INPUT(values),           \
        global const uchar *restrict key_mask, Strides key_mask_at,            \
        global const uchar *restrict mask, Strides mask_at, INPUT(bias)

// `statistics` has two numbers for each query and `means` one: see attention_means.
#define GRADIENT_PARAMETERS                                                    \
    PROBLEM_PARAMETERS, INPUT(upstream), global const Real *restrict statistics, \
        global const Real *restrict means

// Where one head's elements lie.
typedef struct {
    long start, row, column;
} Place;

INLINE Place place_of(const Strides at, long batch, long head) {
    const Place place = {at.offset + batch * at.batch + head * at.head, at.row, at.column};
    return place;
}

INLINE long offset_in(const Place place, long row, long column) {
    return place.start + row * place.row + column * place.column;
}

typedef struct {
    global const Stored *data;
    Place place;
    long rows, columns;
} Matrix;

// Declares `name` as a head of an INPUT.
#define MATRIX(name, input, head, rows, columns) \
    const Matrix name = {input, place_of(input##_at, batch, head), rows, columns}

// Zero outside the matrix.
INLINE Real element(const Matrix m, long row, long column) {
    return row < m.rows && column < m.columns ? load(m.data, offset_in(m.place, row, column)) : 0;
}

typedef struct {
    global const uchar *keys, *pairs;
    global const Stored *bias;
    Place keys_at, pairs_at, bias_at;
    long query_count, key_count, diagonal;
} Masks;

// Declares q, k, v and masks for the query head `head` of `batch`, and `first_row` as the number
// of its first query among those of all heads.
#define HEAD_OPERANDS                                                                     \
    MATRIX(q, queries, head, n.queries, n.width);                                         \
    MATRIX(k, keys, quotient(head, n.group), n.keys, n.width);                            \
    MATRIX(v, values, quotient(head, n.group), n.keys, n.value_width);                    \
    const long first_row = (batch * n.heads + head) * n.queries;                          \
    const Masks masks = {key_mask, mask, bias, place_of(key_mask_at, batch, head),        \
                         place_of(mask_at, batch, head), place_of(bias_at, batch, head),  \
                         n.queries, n.keys, n.diagonal}

INLINE bool has_key(const Masks masks, long key) {
    return key < masks.key_count && (!masks.keys || masks.keys[offset_in(masks.keys_at, 0, key)]);
}

// A score with its bias, or minus infinity if the pair is hidden or does not exist.
INLINE Real masked(const Masks masks, Real score, long query, long key) {
    if (query >= masks.query_count || key - query > masks.diagonal || !has_key(masks, key)) return -INFINITY;
    if (masks.pairs && !masks.pairs[offset_in(masks.pairs_at, query, key)]) return -INFINITY;
    if (!masks.bias) return score;
    const Real bias = load(masks.bias, offset_in(masks.bias_at, query, key));
    return bias == -INFINITY ? bias : score + bias;
}

// How many keys the queries before `end` may see, and the first query that may see `key`.
INLINE long keys_before(const Sizes n, long end) {
    return max(min(min(end, n.queries) + n.diagonal, n.keys), 0L);
}

INLINE long first_query_of(const Sizes n, long key) {
    return max(key - n.diagonal, 0L);
}

// What to subtract from scores, so that a query with only hidden keys gets weights of zero.
#define SHIFT(largest) ((largest) == -INFINITY ? 0 : (largest))
#define RECIPROCAL(sum) ((sum) == 0 ? 0 : 1 / (sum))

// The gradient of a score. A weight of zero hides whatever its value holds.
#define SLOPE(weight, gradient, mean) ((weight) == 0 ? 0 : (weight) * ((gradient) - (mean)))
