//! The exponential and the hyperbolic functions.

use std::f32::consts::LOG2_E;

use fearless_simd::prelude::*;

use super::{at_least, at_most, polynomial, splat};

/// Adding this rounds to an integer, which then lies in the low bits of the sum.
pub(in crate::cpu) const ROUNDER: f32 = (3 << 22) as f32;
/// ln 2 in two parts. The first is short, so its product with an exponent is exact.
pub(in crate::cpu) const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// Below this, e^x rounds to zero.
const UNDERFLOW: f32 = -104.0;
/// Above this, even e^x / 2 is infinite.
const OVERFLOW: f32 = 90.0;
/// Within this of zero, e^x and its power of two are normal numbers.
const MODERATE: f32 = 86.0;
/// Below this, [`exp_non_positive`] gives zero.
pub(in crate::cpu) const FLUSHED: f32 = -87.0;
/// The polynomial for (e^r - 1 - r) / r^2.
pub(in crate::cpu) const EXP_TERMS: [f32; 5] =
    [0.49999994, 0.16666521, 0.041668266, 0.008368676, 0.0013820742];

/// The `k` and `r` of x = k ln 2 + r, with |r| at most ln 2 / 2.
#[inline(always)]
fn reduce<S: Simd>(x: S::f32s) -> (S::i32s, S::f32s) {
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let k = shifted - ROUNDER;
    let r = k.mul_add(-LN_2[1], k.mul_add(-LN_2[0], x));
    (shifted.to_bits().cast_signed() - ROUNDER.to_bits() as i32, r)
}

/// e^r - 1 for a reduced argument, accurate relative to e^r.
#[inline(always)]
fn growth<S: Simd>(r: S::f32s) -> S::f32s {
    polynomial::<S, _>(r, EXP_TERMS).mul_add(r * r, r)
}

/// e^r - 1 for a reduced argument, accurate relative to itself.
#[inline(always)]
fn fine_growth<S: Simd>(r: S::f32s) -> S::f32s {
    let terms = [0.5, 0.16666666, 0.041666493, 0.008333544, 0.0013932327, 0.00019763332];
    polynomial::<S, _>(r, terms).mul_add(r * r, r)
}

/// 2^k for k from -126 to 127.
#[inline(always)]
fn power_of_two<S: Simd>(k: S::i32s) -> S::f32s {
    S::f32s::from_bits(((k + 127) << 23).cast_unsigned())
}

/// x 2^k, in two steps so that it can overflow and underflow gradually.
#[inline(always)]
fn scale<S: Simd>(x: S::f32s, k: S::i32s) -> S::f32s {
    let half = k >> 1;
    x * power_of_two::<S>(half) * power_of_two::<S>(k - half)
}

/// e^x.
#[inline(always)]
pub(in crate::cpu) fn exp<S: Simd>(x: S::f32s) -> S::f32s {
    // Where no result leaves the normal range, fewer steps give the same bits.
    if x.abs().simd_lt(MODERATE).all_true() {
        let (k, r) = reduce::<S>(x);
        let bits = (growth::<S>(r) + 1.0).to_bits().cast_signed() + (k << 23);
        return S::f32s::from_bits(bits.cast_unsigned());
    }
    exp_of_sum::<S>(x, splat::<S>(x, -0.0))
}

/// e^(x + low), where `low` is the rounding error of `x`.
#[inline(always)]
pub(super) fn exp_of_sum<S: Simd>(x: S::f32s, low: S::f32s) -> S::f32s {
    // Lanes that vanish compute e^0, since an underflow is slow on some processors.
    let (vanishes, zero) = (x.simd_lt(UNDERFLOW), splat::<S>(x, 0.0));
    let (k, r) = reduce::<S>(vanishes.select(zero, at_most::<S>(x, OVERFLOW)));
    vanishes.select(zero, scale::<S>(growth::<S>(r + low) + 1.0, k))
}

/// A faster [`exp`] for x at most 0 or NaN, as in a softmax. It gives zero below x = -87, so no
/// result is subnormal.
#[inline(always)]
pub(in crate::cpu) fn exp_non_positive<S: Simd>(x: S::f32s) -> S::f32s {
    let (k, r) = reduce::<S>(x);
    let power = power_of_two::<S>(k);
    let kept = !x.simd_lt(FLUSHED).to_vector().cast_unsigned();
    S::f32s::from_bits(growth::<S>(r).mul_add(power, power).to_bits() & kept)
}

/// e^x - 1 for |x| at most 87.
#[inline(always)]
fn moderate_expm1<S: Simd>(x: S::f32s) -> S::f32s {
    let (k, r) = reduce::<S>(x);
    let power = power_of_two::<S>(k);
    fine_growth::<S>(r).mul_add(power, power - 1.0)
}

/// e^x - 1.
#[inline(always)]
pub(in crate::cpu) fn expm1<S: Simd>(x: S::f32s) -> S::f32s {
    let (k, r) = reduce::<S>(at_least::<S>(at_most::<S>(x, 89.0), -20.0));
    // 2^k itself is out of range for the largest finite results.
    let half = power_of_two::<S>(k - 1);
    let result = fine_growth::<S>(r).mul_add(half, half - 0.5) * 2.0;
    x.abs().simd_lt(1e-8).select(x, result)
}

/// The hyperbolic tangent.
#[inline(always)]
pub(in crate::cpu) fn tanh<S: Simd>(x: S::f32s) -> S::f32s {
    let t = moderate_expm1::<S>(at_most::<S>(x.abs(), 10.0) * 2.0);
    (t / (t + 2.0)).copysign(x)
}

/// e^|x| / 2, which is finite a little further than e^|x|.
#[inline(always)]
fn half_exp<S: Simd>(x: S::f32s) -> S::f32s {
    let (k, r) = reduce::<S>(at_most::<S>(x.abs(), OVERFLOW));
    scale::<S>(fine_growth::<S>(r) + 1.0, k - 1)
}

/// The hyperbolic sine.
#[inline(always)]
pub(in crate::cpu) fn sinh<S: Simd>(x: S::f32s) -> S::f32s {
    let t = moderate_expm1::<S>(at_most::<S>(x.abs(), OVERFLOW));
    x.abs().simd_lt(10.0).select((t + t / (t + 1.0)) * 0.5, half_exp::<S>(x)).copysign(x)
}

/// The hyperbolic cosine.
#[inline(always)]
pub(in crate::cpu) fn cosh<S: Simd>(x: S::f32s) -> S::f32s {
    let half = half_exp::<S>(x);
    half + splat::<S>(x, 0.25) / half
}
