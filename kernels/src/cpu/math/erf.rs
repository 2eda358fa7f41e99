//! The error function and the normal distribution.

use std::f32::consts::{LOG2_E, SQRT_2};

use fearless_simd::prelude::*;

use super::exp::{LN_2, ROUNDER};
use super::{at_most, exp_non_positive, polynomial, splat};

/// The normal distribution's mass beyond `x`, which is not negative, over e^(-x²/2).
#[inline(always)]
fn scaled_tail<S: Simd>(x: S::f32s) -> S::f32s {
    let t = x.mul_add(0.3125, 1.0).recip();
    let terms = [
        0.12471957,
        0.12404684,
        0.11482577,
        0.08912059,
        0.02485238,
        0.109906055,
        -0.11892107,
        0.031449914,
    ];
    polynomial::<S, _>(t, terms) * t
}

/// The error function.
#[inline(always)]
pub(in crate::cpu) fn erf<S: Simd>(x: S::f32s) -> S::f32s {
    let size = at_most::<S>(x.abs(), 4.0);
    let square = size * size;
    let terms = [
        0.12837917,
        -0.37612626,
        0.11283579,
        -0.026853347,
        0.005187162,
        -0.0007997853,
        7.806903e-5,
    ];
    let near = polynomial::<S, _>(square, terms).mul_add(size, size);
    let far = (scaled_tail::<S>(size * SQRT_2) * exp_non_positive::<S>(-square)).mul_add(-2.0, 1.0);
    size.simd_lt(1.0).select(near, far).copysign(x)
}

/// e^(-x²/2) for `x` from 0 to 13.2, where it is zero.
///
/// It is one of the larger costs of a transformer, so the constants are folded into a polynomial
/// of its own, which is a little less accurate than that of `exp`.
#[inline(always)]
fn bell<S: Simd>(x: S::f32s) -> S::f32s {
    // The low bits of `shifted` are the exponent field of 2^(k - 1), which ends as that of zero.
    const BIASED: f32 = ROUNDER + 126.0;
    let square = x * x;
    let shifted = square.mul_add(-0.5 * LOG2_E, BIASED);
    let k = shifted - BIASED;
    let rest = k.mul_add(2.0 * LN_2[1], k.mul_add(2.0 * LN_2[0], square));
    let terms = [2.0, -0.9999997, 0.24999575, -0.041669093, 0.005237247, -0.00051814417];
    polynomial::<S, _>(rest, terms) * S::f32s::from_bits(shifted.to_bits() << 23)
}

/// The standard normal distribution function and density. Both are zero below x = -13.2. A NaN
/// may give a number, so multiply by `x`.
#[inline(always)]
pub(in crate::cpu) fn normal<S: Simd>(x: S::f32s) -> (S::f32s, S::f32s) {
    let size = x.abs().min(13.2);
    let bell = bell::<S>(size);
    let tail = scaled_tail::<S>(size) * bell;
    (x.is_sign_negative().select(tail, splat::<S>(x, 1.0) - tail), bell * 0.3989423)
}

/// The exact GELU: `x` times the normal distribution function.
#[inline(always)]
pub(in crate::cpu) fn gelu<S: Simd>(x: S::f32s) -> S::f32s {
    x * normal::<S>(x).0
}
