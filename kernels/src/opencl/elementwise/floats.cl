// The functions of real floats. A value's inputs are a, b, c and d. In a gradient, a is the
// upstream gradient, and b, c and d are what `Function::derivative` lists.

#if IS_FLOAT && !CONVERTS

#define ONE ((Lanes)1)
// Some compilers refuse a double literal beside a vector of floats, so each literal has a type.
#define TWO_OVER_ROOT_PI ((Real)1.1283791670955126)
#define ROOT_HALF ((Real)0.7071067811865476)
// The approximate GELU is x sigmoid(x (GELU_LINEAR + GELU_CUBIC x^2)).
#define GELU_LINEAR ((Real)1.5957691216057308)
#define GELU_CUBIC (GELU_LINEAR * ((Real)0.044715))
#define SIGNS_DIFFER(a, b) (((a) < 0 && (b) > 0) || ((a) > 0 && (b) < 0))
// Whether a is below b, where one is a bound. An infinite bound is none, and holds nothing back.
#define INSIDE(a, b) ((a) < (b) || ((a) == (b) && isinf(a)))

INLINE Lanes smaller(Lanes a, Lanes b) { return a <= b || a != a ? a : b; }
INLINE Lanes larger(Lanes a, Lanes b) { return a >= b || a != a ? a : b; }
INLINE Lanes signum(Lanes x) { return x > 0 ? ONE : x < 0 ? -ONE : ZERO; }
INLINE Lanes one_minus_square(Lanes x) { return (1 - x) * (1 + x); }

// The part of g that goes to `mine` when the larger value wins. A tie splits it.
INLINE Lanes share(Lanes g, Lanes mine, Lanes other) { return mine == other ? g * 0.5f : mine < other ? ZERO : g; }

#if IS_DOUBLE
#define FRACTION_BITS 52
#define TO_BITS(x) as_ulong(x)
#define FROM_BITS(bits) as_double(bits)
#else
#define FRACTION_BITS 23
#define TO_BITS(x) (ulong)as_uint(x)
#define FROM_BITS(bits) as_float((uint)(bits))
#endif

// C's fmod, by long division of the significands. Some drivers get their own wrong.
static __attribute__((noinline)) Real exact_remainder(Real a, Real b) {
    const ulong sign_bit = 1UL << (8 * sizeof(Real) - 1), infinity = TO_BITS((Real)INFINITY);
    const ulong x = TO_BITS(a) & ~sign_bit, y = TO_BITS(b) & ~sign_bit;
    if (y == 0 || x >= infinity || y > infinity) return NAN;
    if (x < y) return a;
    // Each size is a whole number times the least subnormal, doubled this many times.
    const long x_power = max((long)(x >> FRACTION_BITS) - 1, 0L), y_power = max((long)(y >> FRACTION_BITS) - 1, 0L);
    const ulong divisor = y - (y_power << FRACTION_BITS);
    const long room = 63 - FRACTION_BITS;
    ulong rest = x - (x_power << FRACTION_BITS);
    long gap = x_power - y_power;
    do {
        rest = (rest << min(gap, room)) % divisor;
        gap -= room;
    } while (gap > 0);
    // The leading bit, once it is in place, adds 1 to the exponent.
    const long shift = min((long)clz(rest) - room, y_power);
    const ulong size = rest == 0 ? 0 : (rest << shift) + ((y_power - shift) << FRACTION_BITS);
    return FROM_BITS(size | (TO_BITS(a) & sign_bit));
}

INLINE Lanes truncated_remainder(Lanes a, Lanes b) {
#if WIDTH > 1
    Real rests[WIDTH], divisors[WIDTH];
    vstore16(a, 0, rests);
    vstore16(b, 0, divisors);
    for (int lane = 0; lane < WIDTH; lane++) rests[lane] = exact_remainder(rests[lane], divisors[lane]);
    return vload16(0, rests);
#else
    return exact_remainder(a, b);
#endif
}

INLINE Lanes floored_remainder(Lanes a, Lanes b) {
    const Lanes rest = truncated_remainder(a, b);
    return SIGNS_DIFFER(rest, b) ? rest + b : rest;
}

INLINE Lanes floored_quotient(Lanes a, Lanes b) {
    const Lanes rest = truncated_remainder(a, b), whole = rint((a - rest) / b);
    return b == 0 ? a / b : SIGNS_DIFFER(rest, b) ? whole - 1 : whole;
}

// a / (a^2 + b^2), but zero at the origin. Scaling keeps the squares in range.
INLINE Lanes over_square_norm(Lanes a, Lanes b) {
    const Lanes size = larger(fabs(a), fabs(b)), scale = isfinite(size) ? size : ONE;
    const Lanes x = a / scale, y = b / scale;
    return size == 0 ? ZERO : x / (x * x + y * y) / scale;
}

INLINE Lanes logistic(Lanes x) {
    const Lanes small = exp(-fabs(x));
    return (x < 0 ? small : ONE) / (small + 1);
}

INLINE Lanes bell(Lanes x) { return exp(x * x * -0.5f); }

// The standard normal distribution function. In single precision it is the CPU backend's fit, which
// shares its exponential with the density and is cheaper than erfc.
INLINE Lanes normal_below(Lanes x) {
#if IS_DOUBLE
    return 0.5f * erfc(x * -ROOT_HALF);
#else
    const Lanes t = 1 / (fabs(x) * 0.3125f + 1);
    const Lanes high = ((0.031449914f * t - 0.11892107f) * t + 0.109906055f) * t + 0.02485238f;
    const Lanes tail = ((((high * t + 0.08912059f) * t + 0.11482577f) * t + 0.12404684f) * t + 0.12471957f) * t * bell(x);
    return x < 0 ? tail : 1 - tail;
#endif
}

INLINE Lanes fast_gelu_gate(Lanes x) { return logistic(x * (x * x * GELU_CUBIC + GELU_LINEAR)); }

// The derivative of x gate, where the gate is the sigmoid of something with this slope.
INLINE Lanes gated_slope(Lanes x, Lanes gate, Lanes slope) { return gate * (x * (1 - gate) * slope + 1); }

// tanh(softplus(x)).
INLINE Lanes mish_gate(Lanes x) {
    const Lanes e = exp(x > 20 ? (Lanes)20 : x), n = e * (e + 2);
    return n / (n + 2);
}

INLINE Lanes mish_slope(Lanes x) {
    const Lanes gate = mish_gate(x);
    return gate + x * logistic(x) * one_minus_square(gate);
}

INLINE Lanes evaluate(int formula, Lanes a, Lanes b, Lanes c, Lanes d) {
    switch (formula) {
        VALUE(Add, a + b);
        VALUE(Sub, a - b);
        VALUE(Mul, a * b);                 GRADIENT(Mul, 0, a * b); GRADIENT(Mul, 1, a * b);
        VALUE(Div, a / b);                 GRADIENT(Div, 0, a / b); GRADIENT(Div, 1, -a * (b / c / c));
        VALUE(Minimum, smaller(a, b));     GRADIENT(Minimum, 0, share(a, c, b)); GRADIENT(Minimum, 1, share(a, b, c));
        VALUE(Maximum, larger(a, b));      GRADIENT(Maximum, 0, share(a, b, c)); GRADIENT(Maximum, 1, share(a, c, b));
        VALUE(Clamp, smaller(larger(a, b), c));
        GRADIENT(Clamp, 0, INSIDE(c, b) && INSIDE(b, d) ? a : ZERO);
        VALUE(ClampBetween, smaller(larger(a, b), c));
        GRADIENT(ClampBetween, 0, (b == c || b == d) && c < d ? a * 0.5f : b < c || d < b ? ZERO : a);
        GRADIENT(ClampBetween, 1, b == c && c < d ? a * 0.5f : b < c && c <= d ? a : ZERO);
        GRADIENT(ClampBetween, 2, b == d && c < d ? a * 0.5f : d < b || d < c ? a : ZERO);
        VALUE(NanToNum, isfinite(a) ? a : a != a ? b : a > 0 ? c : d);
        VALUE(Normalize, (a - b) * c + d);

        VALUE(Neg, -a);
        VALUE(Abs, fabs(a));               GRADIENT(Abs, 0, a * signum(b));
        VALUE(Sign, signum(a));
        VALUE(Floor, floor(a));
        VALUE(Ceil, ceil(a));
        VALUE(Round, rint(a));
        VALUE(Trunc, trunc(a));
        VALUE(Recip, 1 / a);               GRADIENT(Recip, 0, -a * b * b);
        VALUE(Sqrt, sqrt(a));              GRADIENT(Sqrt, 0, a / (b + b));
        VALUE(Rsqrt, 1 / sqrt(a));         GRADIENT(Rsqrt, 0, a * -0.5f * b * b * b);
        VALUE(Square, a * a);              GRADIENT(Square, 0, a * (b + b));
        VALUE(Cube, a * a * a);            GRADIENT(Cube, 0, a * (b * b * 3));
        VALUE(Relu, a < 0 ? ZERO : a);     GRADIENT(Relu, 0, b <= 0 ? ZERO : a);
        VALUE(Prelu, a > 0 ? a : a * b);   GRADIENT(Prelu, 0, b > 0 ? a : a * c); GRADIENT(Prelu, 1, b > 0 ? ZERO : a * b);

        VALUE(Eq, a == b ? ONE : ZERO);
        VALUE(Ne, a != b ? ONE : ZERO);
        VALUE(Lt, a < b ? ONE : ZERO);
        VALUE(Le, a <= b ? ONE : ZERO);
        VALUE(IsNan, a != a ? ONE : ZERO);
        VALUE(IsFinite, isfinite(a) ? ONE : ZERO);
        VALUE(Choose, a != 0 ? b : c);

        VALUE(Rem, floored_remainder(a, b));
        GRADIENT(Rem, 1, -a * floored_quotient(b, c));
        VALUE(Pow, power(a, b));
        GRADIENT(Pow, 0, c == 0 ? ZERO : a * (c * power(b, c - 1)));
        GRADIENT(Pow, 1, a * (b == 0 && c >= 0 ? ZERO : power(b, c) * log(b)));
        VALUE(Exp, exp(a));                GRADIENT(Exp, 0, a * b);
        VALUE(Expm1, expm1(a));            GRADIENT(Expm1, 0, a * (b + 1));
        VALUE(Ln, log(a));                 GRADIENT(Ln, 0, a / b);
        VALUE(Log1p, log1p(a));            GRADIENT(Log1p, 0, a / (b + 1));
        VALUE(Log2, log2(a));              GRADIENT(Log2, 0, a / (b * (Real)0.6931471805599453));
        VALUE(Log10, log10(a));            GRADIENT(Log10, 0, a / (b * (Real)2.302585092994046));
        VALUE(Sin, sine(a));               GRADIENT(Sin, 0, a * cosine(b));
        VALUE(Cos, cosine(a));             GRADIENT(Cos, 0, -a * sine(b));
        VALUE(Tan, tangent(a));            GRADIENT(Tan, 0, a * (b * b + 1));
        VALUE(Asin, asin(a));              GRADIENT(Asin, 0, a / sqrt(one_minus_square(b)));
        VALUE(Acos, acos(a));              GRADIENT(Acos, 0, -a / sqrt(one_minus_square(b)));
        VALUE(Atan, atan(a));              GRADIENT(Atan, 0, a / (b * b + 1));
        VALUE(Atan2, atan2(a, b));
        GRADIENT(Atan2, 0, a * over_square_norm(c, b));
        GRADIENT(Atan2, 1, -a * over_square_norm(b, c));
        VALUE(Sinh, sinh(a));              GRADIENT(Sinh, 0, a * cosh(b));
        VALUE(Cosh, cosh(a));              GRADIENT(Cosh, 0, a * sinh(b));
        VALUE(Tanh, tanh(a));              GRADIENT(Tanh, 0, a * one_minus_square(b));
        VALUE(Erf, erf(a));                GRADIENT(Erf, 0, a * TWO_OVER_ROOT_PI * exp(-b * b));
        VALUE(Erfinv, inverse_erf(a));     GRADIENT(Erfinv, 0, a * HALF_ROOT_PI * exp(b * b));
        VALUE(Lgamma, lgamma(a));
        VALUE(Digamma, digamma(a));        GRADIENT(Digamma, 0, a * trigamma(b));

        VALUE(Elu, a > 0 ? a : expm1(a) * b);
        GRADIENT(Elu, 0, b > 0 ? a : a * c * exp(b));
        VALUE(Gelu, a * normal_below(a));
        GRADIENT(Gelu, 0, a * (normal_below(b) + b * bell(b) * (0.5f * TWO_OVER_ROOT_PI * ROOT_HALF)));
        VALUE(FastGelu, a * fast_gelu_gate(a));
        GRADIENT(FastGelu, 0, a * gated_slope(b, fast_gelu_gate(b), smaller(b * b, (Lanes)10000) * (3 * GELU_CUBIC) + GELU_LINEAR));
        VALUE(Silu, a * logistic(a));      GRADIENT(Silu, 0, a * gated_slope(b, logistic(b), ONE));
        VALUE(Sigmoid, logistic(a));       GRADIENT(Sigmoid, 0, a * (1 - b) * b);
        VALUE(Softplus, a > 20 ? a : log1p(exp(a)));
        GRADIENT(Softplus, 0, b > 20 ? a : a * logistic(b));
        VALUE(Mish, a * mish_gate(a));     GRADIENT(Mish, 0, a * mish_slope(b));
    }
    return a;
}

#endif
