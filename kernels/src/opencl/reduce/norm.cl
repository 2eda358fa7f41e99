// Layer norm and its relatives, forward and backward.

enum { STANDARD, ROOT_MEAN_SQUARE, LENGTH };

// A row is normalised to (x - mean) * scale. `slope` is the derivative of scale^-2 by the sum of squares.
typedef struct {
    Real mean, scale, slope;
} Moments;

INLINE Moments find_moments(Team team, Row x, long len, int scaling, Real eps) {
    Moments moments = {0, 0, 1 / (Real)len};
    if (scaling == STANDARD) {
        SUM(total, i, take(x, i, 0));
        moments.mean = total / len;
    }
    SUM(squares, i, (take(x, i, 0) - moments.mean) * (take(x, i, 0) - moments.mean));
    if (scaling == LENGTH) {
        const bool too_short = sqrt(squares) < eps;
        moments.scale = 1 / (too_short ? eps : sqrt(squares));
        moments.slope = too_short ? 0 : 1;
    } else {
        moments.scale = 1 / sqrt(squares / len + eps);
    }
    return moments;
}

#define NORMALISED(i) ((take(x, i, 0) - moments.mean) * moments.scale)

kernel void norm_forward(ROWS, int scaling, Real eps, VIEW(source), VIEW(weight), VIEW(bias), global Stored *out) {
    TEAM;
    const Row x = ROW(source, team.row), w = ROW(weight, 0), b = ROW(bias, 0);
    const Moments moments = find_moments(team, x, len, scaling, eps);
    EACH(i) PUT(out, i, NORMALISED(i) * take(w, i, 1) + take(b, i, -0.0f));
}

// Also writes each row's mean and scale to `saved`, unless that is null.
kernel void norm_backward(ROWS, int scaling, Real eps, VIEW(source), VIEW(weight), VIEW(upstream),
                          global Stored *out, global Real *saved) {
    TEAM;
    const Row x = ROW(source, team.row), w = ROW(weight, 0), g = ROW(upstream, team.row);
    const Moments moments = find_moments(team, x, len, scaling, eps);
    Real drift = 0;
    if (scaling == STANDARD) {
        SUM(total, i, take(g, i, 0) * take(w, i, 1));
        drift = total * moments.slope;
    }
    SUM(along, i, take(g, i, 0) * take(w, i, 1) * NORMALISED(i));
    const Real stretch = along * moments.slope;
    EACH(i) PUT(out, i, (take(g, i, 0) * take(w, i, 1) - drift - NORMALISED(i) * stretch) * moments.scale);
    if (saved && LEADS) {
        saved[2 * team.row] = moments.mean;
        saved[2 * team.row + 1] = moments.scale;
    }
}

// Sums the gradients of the weight and the bias over each `part` rows, into two rows of `out`.
kernel void norm_affine_parts(long rows, long len, long part, VIEW(source), VIEW(upstream),
                              global const Real *saved, global Real *out) {
    long p = get_global_id(0);
    const long i = peel(&p, (len + WIDTH - 1) / WIDTH) * WIDTH;
    if (p * part >= rows) return;
    Chunk of_weight = 0, of_bias = 0;
    for (long row = p * part; row < min((p + 1) * part, rows); row++) {
        const Row x = ROW(source, row);
        const Moments moments = {saved[2 * row], saved[2 * row + 1], 0};
        const Chunk g = take(ROW(upstream, row), i, 0);
        of_weight += g * NORMALISED(i);
        of_bias += g;
    }
    put_real(out, 2 * p, len, i, of_weight);
    put_real(out, 2 * p + 1, len, i, of_bias);
}
