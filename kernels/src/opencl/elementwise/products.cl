// A fused program of which PRODUCTS inputs are products of one row with weights, whose type is the second.
//
// A team takes a position. It multiplies the row by the line that each weight has there, and its first
// item runs the BODY on the sums. With NORMED, each group finds the row's moments for itself, which costs
// less than a launch. With ALIGNED, every start and length is a multiple of 4.

#if ALIGNED
#define PIECE 4
typedef Value4 Piece;
#define piece_of(p, i) (*(global const Piece *)((p) + (i)))
#define FOLD(piece) ((piece).x + (piece).z + ((piece).y + (piece).w))

INLINE Piece piece_of_weight(global const StoredB *p, long i) {
#if IS_F16_B
    return vloada_half4(0, (global const half *)(p + i));
#elif IS_BF16_B
    return as_float4(convert_uint4(*(global const ushort4 *)(p + i)) << 16);
#else
    return piece_of(p, i);
#endif
}
#else
#define PIECE 1
typedef Value Piece;
#define piece_of(p, i) (p)[i]
#define FOLD(piece) (piece)
#define piece_of_weight load_b
#endif

// generate.rs writes LINES from this. Product p is the input with this number, and needs its `line` here.
#define TAKE_LINE(p, number, line)                                                             \
    lines[p] = (global const StoredB *)data##number + (first##number + line * step##number);   \
    sums[p] = bias##number ? bias##number[bias_first##number + line * bias_step##number] : -0.0f;

#define EACH_PRODUCT(p) _Pragma("unroll") for (int p = 0; p < PRODUCTS; p++)
#define EACH_POSITION for (int count = LEADS && next < positions; count > 0; count--)

// `scale` and `shift` are the norm's weight and bias, or null. A team takes `turns` positions.
kernel void run_on_products(ROWS, long positions, long turns, int scaling, Real eps, global const Real *source,
                            long source_first, global const Real *scale, long scale_first,
                            global const Real *shift, long shift_first PARAMETERS) {
#if NORMED
    const Row x = {source, source_first, 1, len};
    const Team group = find_team(get_num_groups(0), len, get_local_size(0), shared);
    const Moments moments = find_moments(group, x, len, scaling, eps);
#endif
    TEAM;
    long turn = 0;
    do {
        const long next = turn * rows + team.row, at = min(next, positions - 1);
        global const StoredB *lines[PRODUCTS];
        Real sums[PRODUCTS];
        Piece totals[PRODUCTS];
        LINES
        EACH_PRODUCT(p) totals[p] = 0;
#pragma unroll 2
        for (long i = team.lane * PIECE; i < team.len; i += team.lanes * PIECE) {
            Piece factors = piece_of(source, source_first + i);
#if NORMED
            factors = (factors * moments.unit - moments.mean - moments.residual) * moments.scale;
            if (scale) factors *= piece_of(scale, scale_first + i);
            if (shift) factors += piece_of(shift, shift_first + i);
#endif
            EACH_PRODUCT(p) totals[p] += factors * piece_of_weight(lines[p], i);
        }
        EACH_PRODUCT(p) sums[p] += team_sum(team, FOLD(totals[p]));
        BODY
    } while (++turn < turns);
}
