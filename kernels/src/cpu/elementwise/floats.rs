//! The functions of real floats, each with the gradients of its inputs.
//!
//! A gradient's arguments are those that [`Function::derivative`] lists: `g` is the upstream
//! gradient and `y` the result. At kinks, ties and NaN they follow PyTorch.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10, SQRT_2};

use super::doubles;
use super::lanes::{Elementary, Lanes, Vector};
use super::run::{Loop, Run};
use super::special::{digamma, erfinv, lgamma, trigamma};
use super::tape::Traced;
use crate::DType;
use crate::cpu::math::double::fma;
use crate::traits::{Function, Map};

/// A function of `N` arguments. It is a trait because a closure cannot be generic.
trait Formula<const N: usize> {
    fn at<L: Lanes>(arguments: [L; N]) -> L;
}

fn single<F: Formula<N>, const N: usize>(run: Run<'_>) {
    dispatch!(simd => vectors::<_, F, N>(simd, &run));
}

#[inline(always)]
fn vectors<S: fearless_simd::Simd, F: Formula<N>, const N: usize>(simd: S, run: &Run<'_>) {
    run.vectors(
        simd,
        #[inline(always)]
        |arguments: [S::f32s; N]| F::at(arguments.map(Vector::<S>)).0,
    );
}

/// Defines `find` from rows of a value and of gradients, numbered by their input.
macro_rules! formulas {
    (@loops $map:expr, |$first:ident $(, $rest:ident)*| $body:expr) => {{
        const N: usize = [stringify!($first) $(, stringify!($rest))*].len();
        struct This;
        impl Formula<N> for This {
            #[inline(always)]
            fn at<L: Lanes>([$first $(, $rest)*]: [L; N]) -> L {
                $body
            }
        }
        [
            single::<This, N>,
            |run| {
                if const { doubles::calls($map) } {
                    if let Some(simd) = fma() {
                        return doubles::each::<{ N - 1 }>(simd, run, #[inline(always)] |$first, [$($rest),*]| This::at([$first $(, $rest)*]));
                    }
                }
                run.each(|$first: f64, [$($rest),*]: [f64; N - 1]| This::at([$first $(, $rest)*]))
            },
        ]
    }};
    (@traced $map:expr, |$($x:ident),+| $body:expr) => {
        if const { is_arithmetic($map) } {
            Some(|arguments| {
                let &[$($x),+, ..] = arguments else { unreachable!("a map has its operands") };
                $body
            })
        } else {
            None
        }
    };
    ($($function:ident: |$($x:ident),+| $value:expr $(, $input:literal: |$($g:ident),+| $gradient:expr)*;)*) => {
        /// The loop of a function from floats to floats, if `dtype` is `f32` or `f64`.
        #[inline]
        pub(super) fn find(map: Map, dtype: DType) -> Option<Loop> {
            let [single, double]: [Loop; 2] = match map {
                $(Map::Value(Function::$function) => formulas!(@loops Map::Value(Function::$function), |$($x),+| $value),
                $(Map::Gradient(Function::$function, $input) => formulas!(@loops Map::Gradient(Function::$function, $input), |$($g),+| $gradient),)*)*
                _ => return None,
            };
            match dtype {
                DType::F32 => Some(single),
                DType::F64 => Some(double),
                _ => None,
            }
        }

        /// A function from floats to floats for a compiled loop, if it is only arithmetic.
        pub(super) fn traced(map: Map) -> Option<for<'a> fn(&[Traced<'a>]) -> Traced<'a>> {
            match map {
                $(Map::Value(Function::$function) => formulas!(@traced Map::Value(Function::$function), |$($x),+| $value),
                $(Map::Gradient(Function::$function, $input) => formulas!(@traced Map::Gradient(Function::$function, $input), |$($g),+| $gradient),)*)*
                _ => None,
            }
        }
    };
}

/// Whether a formula calls no function that [`Traced`] lacks.
const fn is_arithmetic(map: Map) -> bool {
    use Function::{Digamma, Erfinv, Rem};
    !doubles::calls(map)
        && !matches!(map, Map::Value(Rem) | Map::Gradient(Rem | Erfinv | Digamma, _))
}

formulas! {
    Add: |a, b| a + b;
    Sub: |a, b| a - b;
    Mul: |a, b| a * b, 0: |g, b| g * b, 1: |g, a| g * a;
    Div: |a, b| a / b, 0: |g, b| g / b, 1: |g, a, b| -g * (a / b / b);
    Rem: |a, b| {
        let rest = a.fmod(b);
        (rest + b).when(signs_differ(rest, b), rest)
    }, 1: |g, a, b| -g * floored_quotient(a, b);
    Pow: |a, b| a.pow(b),
        0: |g, a, b| (g * (b * a.pow(b - 1.0))).unless(b.zero()),
        1: |g, a, b| g * (a.pow(b) * a.ln()).unless(a.zero() & (b.positive() | b.zero()));
    Atan2: |a, b| a.atan2(b),
        0: |g, a, b| g * over_square_norm(b, a),
        1: |g, a, b| -g * over_square_norm(a, b);
    Minimum: |a, b| minimum(a, b), 0: |g, a, b| share(g, b, a), 1: |g, a, b| share(g, a, b);
    Maximum: |a, b| maximum(a, b), 0: |g, a, b| share(g, a, b), 1: |g, a, b| share(g, b, a);
    Clamp: |x, low, high| minimum(maximum(x, low), high),
        0: |g, x, low, high| g.only(inside(low, x) & inside(x, high));
    ClampBetween: |x, low, high| minimum(maximum(x, low), high),
        0: |g, x, low, high| (g * 0.5).when(splits(x, low, low, high) | splits(x, high, low, high), g.unless(x.below(low) | high.below(x))),
        1: |g, x, low, high| (g * 0.5).when(splits(x, low, low, high), g.only(x.below(low) & low.at_most(high))),
        2: |g, x, low, high| (g * 0.5).when(splits(x, high, low, high), g.only(high.below(x) | high.below(low)));
    NanToNum: |x, nan, high, low| x.when(x.finite(), nan.when(x.nan(), high.when(x.positive(), low)));
    Normalize: |x, mean, scale, shift| (x - mean) * scale + shift;

    Neg: |x| -x;
    Abs: |x| x.abs(), 0: |g, x| g * sign(x);
    Sign: |x| sign(x);
    Floor: |x| x.floor();
    Ceil: |x| x.ceil();
    Round: |x| x.round();
    Trunc: |x| x.trunc();
    Recip: |x| x.recip(), 0: |g, y| -g * y * y;
    Sqrt: |x| x.sqrt(), 0: |g, y| g / (y + y);
    Rsqrt: |x| x.sqrt().recip(), 0: |g, y| g * -0.5 * y * y * y;
    Square: |x| x * x, 0: |g, x| g * (x + x);
    Cube: |x| x * x * x, 0: |g, x| g * (x * x * 3.0);
    Exp: |x| x.exp(), 0: |g, y| g * y;
    Expm1: |x| x.expm1(), 0: |g, y| g * (y + 1.0);
    Ln: |x| x.ln(), 0: |g, x| g / x;
    Log1p: |x| x.log1p(), 0: |g, x| g / (x + 1.0);
    Log2: |x| x.log2(), 0: |g, x| g / (x * LN_2);
    Log10: |x| x.log10(), 0: |g, x| g / (x * LN_10);
    Sin: |x| x.sin(), 0: |g, x| g * x.cos();
    Cos: |x| x.cos(), 0: |g, x| -g * x.sin();
    Tan: |x| x.tan(), 0: |g, y| g * (y * y + 1.0);
    Asin: |x| x.asin(), 0: |g, x| g / one_minus_square(x).sqrt();
    Acos: |x| x.acos(), 0: |g, x| -g / one_minus_square(x).sqrt();
    Atan: |x| x.atan(), 0: |g, x| g / (x * x + 1.0);
    Sinh: |x| x.sinh(), 0: |g, x| g * x.cosh();
    Cosh: |x| x.cosh(), 0: |g, x| g * x.sinh();
    Tanh: |x| x.tanh(), 0: |g, y| g * one_minus_square(y);
    Erf: |x| x.erf(), 0: |g, x| g * FRAC_2_SQRT_PI * (-x * x).exp();
    Erfinv: |x| erfinv(x), 0: |g, y| g * FRAC_2_SQRT_PI.recip() * (y * y).exp();
    Lgamma: |x| lgamma(x);
    Digamma: |x| digamma(x), 0: |g, x| g * trigamma(x);

    Relu: |x| x.unless(x.negative()), 0: |g, y| g.unless(y.at_most(y.constant(0.0)));
    Prelu: |x, slope| x.when(x.positive(), x * slope),
        0: |g, x, slope| g.when(x.positive(), g * slope),
        1: |g, x| (g * x).unless(x.positive());
    Elu: |x, scale| x.when(x.positive(), x.expm1() * scale),
        0: |g, x, scale| g.when(x.positive(), g * scale * x.exp());
    Gelu: |x| x.gelu(), 0: |g, x| g * x.gelu_slope();
    FastGelu: |x| x * sigmoid(x * (x * x * GELU[1] + GELU[0])), 0: |g, x| {
        let gate = sigmoid(x * (x * x * GELU[1] + GELU[0]));
        // Further out the gate is 0 or 1, and the square could overflow.
        let near = minimum(x.abs(), x.constant(100.0));
        g * gate * (x * (-gate + 1.0) * (near * near * (3.0 * GELU[1]) + GELU[0]) + 1.0)
    };
    Silu: |x| x * sigmoid(x), 0: |g, x| {
        let gate = sigmoid(x);
        g * gate * (x * (-gate + 1.0) + 1.0)
    };
    Sigmoid: |x| sigmoid(x), 0: |g, y| g * (-y + 1.0) * y;
    Softplus: |x| x.when(is_linear(x), x.exp().log1p()), 0: |g, x| g.when(is_linear(x), g * sigmoid(x));
    Mish: |x| x * mish_gates(x).0, 0: |g, x| {
        let (gate, sigmoid) = mish_gates(x);
        g * (gate + x * sigmoid * one_minus_square(gate))
    };
}

/// The approximate GELU is x (1 + tanh u) / 2 = x sigmoid(2u). These multiply x and x³ in 2u.
const GELU: [f64; 2] = [FRAC_2_SQRT_PI * SQRT_2, FRAC_2_SQRT_PI * SQRT_2 * 0.044715];

#[inline(always)]
fn sign<L: Lanes>(x: L) -> L {
    x.constant(1.0).when(x.positive(), x.constant(-1.0).only(x.negative()))
}

#[inline(always)]
fn signs_differ<L: Lanes>(a: L, b: L) -> L::Mask {
    (a.negative() & b.positive()) | (a.positive() & b.negative())
}

/// ⌊a / b⌋ of the exact quotient, which rounding first could take past an integer.
#[inline(always)]
fn floored_quotient<L: Lanes>(a: L, b: L) -> L {
    let rest = a.fmod(b);
    let whole = ((a - rest) / b).round();
    (a / b).when(b.zero(), (whole - 1.0).when(signs_differ(rest, b), whole))
}

/// a / (a² + b²), but zero at the origin. Scaling keeps the squares in range.
#[inline(always)]
fn over_square_norm<L: Lanes>(a: L, b: L) -> L {
    let size = maximum(a.abs(), b.abs());
    let scale = size.when(size.finite(), size.constant(1.0));
    let (a, b) = (a / scale, b / scale);
    (a / (a * a + b * b) / scale).unless(size.zero())
}

#[inline(always)]
fn minimum<L: Lanes>(a: L, b: L) -> L {
    b.when(b.nan(), b.lesser(a))
}

#[inline(always)]
fn maximum<L: Lanes>(a: L, b: L) -> L {
    b.when(b.nan(), b.greater(a))
}

/// Whether `a` is below `b`, where one is a bound. An infinite bound is none, and holds nothing back.
#[inline(always)]
fn inside<L: Lanes>(a: L, b: L) -> L::Mask {
    a.below(b) | (a.equals(b) & !a.finite())
}

/// Whether `x` is on one bound of a range that has room in it, and so shares its gradient with that.
#[inline(always)]
fn splits<L: Lanes>(x: L, bound: L, low: L, high: L) -> L::Mask {
    x.equals(bound) & low.below(high)
}

/// The part of `g` that goes to `mine` when the larger value wins. A tie splits it.
#[inline(always)]
fn share<L: Lanes>(g: L, mine: L, other: L) -> L {
    (g * 0.5).when(mine.equals(other), g.unless(mine.below(other)))
}

/// 1 - x², without cancellation near 1.
#[inline(always)]
fn one_minus_square<L: Lanes>(x: L) -> L {
    (-x + 1.0) * (x + 1.0)
}

#[inline(always)]
fn sigmoid<L: Lanes>(x: L) -> L {
    let small = (-x.abs()).exp();
    small.when(x.negative(), x.constant(1.0)) / (small + 1.0)
}

/// Where softplus is taken to be the identity.
#[inline(always)]
fn is_linear<L: Lanes>(x: L) -> L::Mask {
    x.constant(20.0).below(x)
}

/// tanh(softplus(x)) and sigmoid(x), from one exponential.
#[inline(always)]
fn mish_gates<L: Lanes>(x: L) -> (L, L) {
    let e = x.constant(20.0).when(is_linear(x), x).exp();
    let n = e * (e + 2.0);
    (n / (n + 2.0), e / (e + 1.0))
}
