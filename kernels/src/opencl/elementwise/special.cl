// The derivatives of lgamma, and the inverse error function, by the CPU backend's methods.

#if IS_FLOAT && !CONVERTS

#define HALF_TURN ((Real)3.141592653589793)
#define HALF_ROOT_PI ((Real)0.886226925452758)
// The asymptotic series start this far up.
#define GAMMA_SHIFT 10

// The sum of B(2k) square^(k - 1), with each term divided by 2k if `integrated`.
INLINE Lanes bernoulli_series(Lanes square, bool integrated) {
    const Real above[] = {1, -1, 1, -1, 5, -691, 7}, below[] = {6, 30, 42, 30, 66, 2730, 6};
    Lanes sum = 0;
#pragma unroll
    for (int k = 6; k >= 0; k--) sum = sum * square + above[k] / (below[k] * (integrated ? 2 * k + 2 : 1));
    return sum;
}

INLINE Lanes digamma(Lanes x) {
    const Lanes z = x < 0 ? 1 - x : x, angle = (x - rint(x)) * HALF_TURN, r = 1 / (z + GAMMA_SHIFT);
    Lanes steps = 0;
    for (int shift = GAMMA_SHIFT - 1; shift >= 0; shift--) steps += 1 / (z + (Real)shift);
    const Lanes value = log(z + GAMMA_SHIFT) - r * (r * bernoulli_series(r * r, true) + 0.5f) - steps;
    return x == 0 ? -1 / x : x < 0 ? (angle == 0 ? (Lanes)NAN : value - HALF_TURN / tangent(angle)) : value;
}

INLINE Lanes trigamma(Lanes x) {
    const Lanes z = x < 0 ? 1 - x : x, r = 1 / (z + GAMMA_SHIFT), pole = HALF_TURN / sine((x - rint(x)) * HALF_TURN);
    Lanes value = r * (r * (r * bernoulli_series(r * r, false) + 0.5f) + 1);
    for (int shift = GAMMA_SHIFT - 1; shift >= 0; shift--) value += 1 / ((z + (Real)shift) * (z + (Real)shift));
    return x < 0 ? pole * pole - value : value;
}

INLINE Lanes inverse_erf(Lanes x) {
    const Real guess[] = {2.833041f,  3.004029f,  0.079011f,  -0.16974f, 0.545738f, -1.271623f, 0.718877f,
                          1.721101f, -1.878136f, -1.049312f, 1.507879f, 0.252427f, -0.433349f};
    const Lanes size = fabs(x), place = sqrt(fabs(log((1 - size) * (1 + size)))) / 3 - 1;
    Lanes y = 0;
#pragma unroll
    for (int k = 12; k >= 0; k--) y = y * place + guess[k];
    y *= size;
    const Lanes miss = size < 0.85f ? size - erf(y) : erfc(y) - (1 - size), square = y * y;
    const Lanes u = miss * exp(square) * HALF_ROOT_PI, high = u * y * (12 * square + 7) / 6 + (4 * square + 1) / 3;
    return copysign(size == 1 ? (Lanes)INFINITY : y + u * (u * (u * high + y) + 1), x);
}

#endif
