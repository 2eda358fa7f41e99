// What a norm measures of a row.

enum { STANDARD, ROOT_MEAN_SQUARE, LENGTH };

// A row is normalised to (x * unit - mean - residual) * scale. `unit` is a power of two that keeps the
// squares in range, and `residual` is what rounding has left out of the mean.
typedef struct {
    Real unit, mean, residual, scale;
    // One over the divisor of x itself, and the derivative of its square by the sum of squares.
    Real inverse, slope;
} Moments;

#define CENTRED(i) (take(x, i, 0) * moments.unit - moments.mean - moments.residual)
#define NORMALISED(i) (CENTRED(i) * moments.scale)

INLINE Moments moments_in(Real unit, Team team, Row x, long len, int scaling, Real eps) {
    Moments moments = {unit, 0, 0, 0, 0, scaling == LENGTH ? 1 : 1 / (Real)len};
    if (scaling == STANDARD) {
        // Distances from the first element are exact where the elements lie close together.
        const Real first = load(x.data, x.start) * unit;
        SUM(total, i, take(x, i, 0) * unit - first);
        moments.mean = first + total / len;
        moments.residual = first - moments.mean + total / len;
    }
    SUM(squares, i, CENTRED(i) * CENTRED(i));
    const Real least = scaling == LENGTH ? eps : sqrt(eps);
    Real divisor;
    if (scaling == LENGTH) {
        const bool too_short = sqrt(squares) < least * unit;
        divisor = too_short ? least * unit : sqrt(squares);
        moments.slope = too_short ? 0 : 1;
    } else {
        divisor = unit == 1 ? sqrt(squares / len + eps) : hypot(sqrt(squares / len), least * unit);
    }
    // With no spread, `least * unit` is all of the divisor, and may have underflowed.
    moments.scale = 1 / (squares == 0 ? least : divisor);
    moments.inverse = squares == 0 ? moments.scale : moments.scale * unit;
    return moments;
}

// A power of two that brings `size` near 1, or at least far from both ends of the range.
INLINE Real unit_for(Real size) {
#if IS_DOUBLE
    return as_double((2046 - clamp(as_long(size) >> 52 & 2047, 123L, 2045L)) << 52);
#else
    return as_float((254 - clamp(as_int(size) >> 23 & 255, 27, 253)) << 23);
#endif
}

INLINE Moments find_moments(Team team, Row x, long len, int scaling, Real eps) {
    // The teams of a GPU's group meet at barriers, so they cannot each decide whether to try again.
#if !FOR_GPU
    const Moments unscaled = moments_in(1, team, x, len, scaling, eps);
    if (unscaled.scale > 0 && unscaled.scale < 0x1p50f) return unscaled;
#endif
    Chunk sizes = 0;
    EACH(i) {
        const Chunk chunk = fabs(take(x, i, 0));
        sizes = GREATER(sizes, chunk);
    }
    return moments_in(unit_for(team_max(team, sizes)), team, x, len, scaling, eps);
}
