// Layer norm and its relatives, forward and backward.

kernel void norm_forward(ROWS, int scaling, Real eps, VIEW(source), VIEW(weight), VIEW(bias), global Stored *out) {
    TEAM;
    const Row x = ROW(source, team.row), w = ROW(weight, 0), b = ROW(bias, 0);
    const Moments moments = find_moments(team, x, len, scaling, eps);
    EACH(i) PUT(out, i, NORMALISED(i) * take(w, i, 1) + take(b, i, -0.0f));
}

// Also writes the first four of each row's moments to `saved`, unless that is null.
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
    EACH(i) PUT(out, i, (take(g, i, 0) * take(w, i, 1) - drift - NORMALISED(i) * stretch) * moments.inverse);
    if (saved && LEADS) vstore4((Value4)(moments.unit, moments.mean, moments.residual, moments.scale), team.row, saved);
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
        const Value4 four = vload4(row, saved);
        const Moments moments = {four.x, four.y, four.z, four.w, 0, 0};
        const Chunk g = take(ROW(upstream, row), i, 0);
        of_weight += g * NORMALISED(i);
        of_bias += g;
    }
    put_real(out, 2 * p, len, i, of_weight);
    put_real(out, 2 * p + 1, len, i, of_bias);
}
