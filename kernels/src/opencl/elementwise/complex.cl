// The functions of complex numbers, with arguments as in floats.cl. A real operand or result is in
// `.x`. A gradient is the upstream one times the conjugate of the derivative, as in PyTorch.

#if IS_COMPLEX && !CONVERTS

INLINE Value conjugate(Value z) { return (Value)(z.x, -z.y); }

// a / b by Smith's method, which squares nothing and so does not overflow early.
INLINE Value over(Value a, Value b) {
    if (b.x == 0 && b.y == 0) return a / ZERO;
    if (!(fabs(b.x) >= fabs(b.y))) {
        a = conjugate(a.yx);
        b = conjugate(b.yx);
    }
    const Real ratio = b.y / b.x;
    return (Value)(a.x + a.y * ratio, a.y - a.x * ratio) / (b.x + b.y * ratio);
}

// value / |z|, but zero where z is.
INLINE Value over_norm(Value value, Value z) {
    const Real norm = hypot(z.x, z.y);
    return norm == 0 ? ZERO : value / norm;
}

INLINE Value exponential(Value z) {
    const Real size = exp(z.x);
    if (z.y == 0) return (Value)(size, z.y);
    return z.x == -INFINITY ? ZERO : size * (Value)(cos(z.y), sin(z.y));
}

INLINE Value evaluate(int formula, Value a, Value b, Value c, Value d) {
    switch (formula) {
        VALUE(Add, a + b);
        VALUE(Sub, a - b);
        VALUE(Neg, -a);
        VALUE(Mul, times(a, b));
        GRADIENT(Mul, 0, times(a, conjugate(b)));
        GRADIENT(Mul, 1, times(a, conjugate(b)));
        VALUE(Div, over(a, b));
        GRADIENT(Div, 0, over(a, conjugate(b)));
        GRADIENT(Div, 1, times(-a, conjugate(over(over(b, c), c))));
        VALUE(Recip, over(FROM_REAL(1), a));       GRADIENT(Recip, 0, times(-a, conjugate(times(b, b))));
        VALUE(Square, times(a, a));                GRADIENT(Square, 0, times(a, conjugate(b + b)));
        VALUE(Exp, exponential(a));                GRADIENT(Exp, 0, times(a, conjugate(b)));
        VALUE(Abs, FROM_REAL(hypot(a.x, a.y)));    GRADIENT(Abs, 0, over_norm(b, b) * a.x);
        VALUE(Angle, FROM_REAL(atan2(a.y, a.x)));
        GRADIENT(Angle, 0, over_norm(over_norm((Value)(-b.y, b.x), b), b) * a.x);
        VALUE(Conj, conjugate(a));
        VALUE(Imag, a.yx);
        VALUE(Complex, (Value)(a.x, b.x));
        VALUE(Eq, FROM_REAL(a.x == b.x && a.y == b.y));
        VALUE(Ne, FROM_REAL(a.x != b.x || a.y != b.y));
        VALUE(IsNan, FROM_REAL(isnan(a.x) || isnan(a.y)));
        VALUE(IsFinite, FROM_REAL(isfinite(a.x) && isfinite(a.y)));
        VALUE(Choose, a.x != 0 ? b : c);
    }
    return a;
}

#endif
