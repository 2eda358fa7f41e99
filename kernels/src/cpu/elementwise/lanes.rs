//! What a formula may use, so that one statement of it serves vectors and single `f64`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use fearless_simd::prelude::*;

use crate::cpu::math::{self, double};

/// A vector of `f32`.
#[derive(Clone, Copy)]
pub(super) struct Vector<S: Simd>(pub S::f32s);

/// A vector of `f64`.
#[derive(Clone, Copy)]
pub(super) struct Double(pub double::Doubles);

/// Declares [`Lanes`] with these methods, each a function of `x` and more values of its type, and
/// implements them for [`Vector`], for [`Double`] and for `f64`.
macro_rules! lanes {
    (
        values { $($name:ident($x:ident $(, $y:ident)?): $vector:expr, $doubles:expr, $double:expr;)* }
        tests { $($test:ident($a:ident $(, $b:ident)?): $mask:expr, $truth:expr;)* }
    ) => {
        /// The elementary functions and comparisons of [`Lanes`].
        pub(super) trait Elementary: Copy {
            type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask> + Not<Output = Self::Mask>;
            $(fn $name(self $(, $y: Self)?) -> Self {
                $(let _ = $y;)?
                unreachable!("only a tape lacks a function, and no formula with it is traced")
            })*
            $(fn $test(self $(, $b: Self)?) -> Self::Mask;)*
        }

        impl<S: Simd> Elementary for Vector<S> {
            type Mask = S::mask32s;
            $(#[inline(always)]
            fn $name(self $(, Self($y): Self)?) -> Self {
                let $x = self.0;
                Self($vector)
            })*
            $(#[inline(always)]
            fn $test(self $(, Self($b): Self)?) -> S::mask32s {
                let $a = self.0;
                $mask
            })*
        }

        impl Elementary for Double {
            type Mask = double::Mask;
            $(#[inline(always)]
            fn $name(self $(, Self($y): Self)?) -> Self {
                let $x = self.0;
                Self($doubles)
            })*
            $(#[inline(always)]
            fn $test(self $(, Self($b): Self)?) -> double::Mask {
                let $a = self.0;
                $mask
            })*
        }

        impl Elementary for f64 {
            type Mask = bool;
            $(#[inline(always)]
            fn $name(self $(, $y: Self)?) -> Self {
                let $x = self;
                $double
            })*
            $(#[inline(always)]
            fn $test(self $(, $b: Self)?) -> bool {
                let $a = self;
                $truth
            })*
        }
    };
}

lanes! {
    values {
        abs(x): x.abs(), x.abs(), x.abs();
        floor(x): x.floor(), x.floor(), x.floor();
        ceil(x): x.ceil(), x.ceil(), x.ceil();
        round(x): x.round_ties_even(), x.round_ties_even(), x.round_ties_even();
        trunc(x): x.trunc(), x.trunc(), x.trunc();
        recip(x): x.recip(), x.recip(), x.recip();
        sqrt(x): x.sqrt(), x.sqrt(), x.sqrt();
        exp(x): math::exp::<S>(x), double::exp(x), x.exp();
        expm1(x): math::expm1::<S>(x), double::expm1(x), x.exp_m1();
        ln(x): math::ln::<S>(x), double::ln(x), x.ln();
        log1p(x): math::log1p::<S>(x), double::log1p(x), x.ln_1p();
        log2(x): math::log2::<S>(x), double::log2(x), x.log2();
        log10(x): math::log10::<S>(x), double::log10(x), x.log10();
        sin(x): math::sin::<S>(x), double::sin(x), x.sin();
        cos(x): math::cos::<S>(x), double::cos(x), x.cos();
        tan(x): math::tan::<S>(x), double::tan(x), x.tan();
        asin(x): math::asin::<S>(x), double::asin(x), x.asin();
        acos(x): math::acos::<S>(x), double::acos(x), x.acos();
        atan(x): math::atan::<S>(x), double::atan2(x, Double(x).constant(1.0).0), x.atan();
        sinh(x): math::sinh::<S>(x), double::sinh(x), x.sinh();
        cosh(x): math::cosh::<S>(x), double::cosh(x), x.cosh();
        tanh(x): math::tanh::<S>(x), double::tanh(x), x.tanh();
        erf(x): math::erf::<S>(x), double::erf(x), libm::erf(x);
        gelu(x): math::gelu::<S>(x), x * double::normal(x).0, x * normal(x).0;
        gelu_slope(x): {
            let (below, density) = math::normal::<S>(x);
            x.mul_add(density, below)
        }, {
            let (below, density) = double::normal(x);
            x.mul_add(density, below)
        }, {
            let (below, density) = normal(x);
            x * density + below
        };
        pow(x, y): math::pow::<S>(x, y), double::pow(x, y), x.powf(y);
        atan2(y, x): math::atan2::<S>(y, x), double::atan2(y, x), y.atan2(x);
        fmod(x, y): math::fmod::<S>(x, y), double::patch(x, !x.simd_lt(x), [x, y], |x, y| x % y), x % y;
    }
    tests {
        below(a, b): a.simd_lt(b), a < b;
        at_most(a, b): a.simd_le(b), a <= b;
        equals(a, b): a.simd_eq(b), a == b;
        positive(x): x.simd_gt(0.0), x > 0.0;
        negative(x): x.simd_lt(0.0), x < 0.0;
        zero(x): x.simd_eq(0.0), x == 0.0;
        nan(x): x.is_nan(), x.is_nan();
        finite(x): x.is_finite(), x.is_finite();
    }
}

/// The standard normal distribution function and density.
fn normal(x: f64) -> (f64, f64) {
    let scale = 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    (0.5 * libm::erfc(-x * FRAC_1_SQRT_2), scale * (-0.5 * x * x).exp())
}

/// One or more floats that are computed on together.
pub(super) trait Lanes:
    Elementary
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Add<f64, Output = Self>
    + Sub<f64, Output = Self>
    + Mul<f64, Output = Self>
{
    /// Whether the lanes are `f32`, for which a shorter formula may do.
    const IS_SINGLE: bool = false;

    /// `value` in every lane.
    fn constant(self, value: f64) -> Self;

    /// `self` where `mask` holds, else `other`.
    fn when(self, mask: Self::Mask, other: Self) -> Self;

    /// `self` where it is below `other`, else `other`.
    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        self.when(self.below(other), other)
    }

    /// `self` where it is above `other`, else `other`.
    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        self.when(other.below(self), other)
    }

    /// `self` where `mask` holds, else zero.
    #[inline(always)]
    fn only(self, mask: Self::Mask) -> Self {
        self.when(mask, self.constant(0.0))
    }

    /// Zero where `mask` holds, else `self`.
    #[inline(always)]
    fn unless(self, mask: Self::Mask) -> Self {
        self.constant(0.0).when(mask, self)
    }
}

impl<S: Simd> Lanes for Vector<S> {
    const IS_SINGLE: bool = true;

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self(S::f32s::splat(self.0.token(), value as f32))
    }

    #[inline(always)]
    fn when(self, mask: S::mask32s, other: Self) -> Self {
        Self(mask.select(self.0, other.0))
    }
}

impl Lanes for Double {
    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self(double::Doubles::splat(self.0.token(), value))
    }

    #[inline(always)]
    fn when(self, mask: double::Mask, other: Self) -> Self {
        Self(mask.select(self.0, other.0))
    }
}

impl Lanes for f64 {
    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn when(self, mask: bool, other: Self) -> Self {
        if mask { self } else { other }
    }
}

/// Gives a vector its operators, with itself and with a constant.
macro_rules! arithmetic {
    ([$($generics:tt)*] $vector:ty) => {
        impl<$($generics)*> Neg for $vector {
            type Output = Self;

            #[inline(always)]
            fn neg(self) -> Self {
                Self(-self.0)
            }
        }

        arithmetic!([$($generics)*] $vector, Add add);
        arithmetic!([$($generics)*] $vector, Sub sub);
        arithmetic!([$($generics)*] $vector, Mul mul);
        arithmetic!([$($generics)*] $vector, Div div);
    };
    ([$($generics:tt)*] $vector:ty, $trait:ident $method:ident) => {
        impl<$($generics)*> $trait for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }

        impl<$($generics)*> $trait<f64> for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f64) -> Self {
                self.$method(self.constant(other))
            }
        }
    };
}

arithmetic!([S: Simd] Vector<S>);
arithmetic!([] Double);
