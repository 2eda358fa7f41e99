//! The circular functions and their inverses.

use std::f32::consts::{FRAC_PI_2, PI};

use fearless_simd::prelude::*;

use super::{patch, polynomial, splat};

/// Beyond this, an argument needs more digits of π than the vector code has.
const LARGE: f32 = (1 << 20) as f32;
/// What π/2 loses when it is rounded to `f32`.
const HALF_PI_LOW: f32 = (std::f64::consts::FRAC_PI_2 - FRAC_PI_2 as f64) as f32;

/// The `k` and `r` of x = k π/2 + r.
#[inline(always)]
fn reduce<S: Simd>(x: S::f64s) -> (S::f64s, S::f64s) {
    // The first part has 33 bits, so its product with `k` is exact.
    const HALF_PI: [f64; 2] = [6_746_518_852.0 / 4_294_967_296.0, 6.077_100_506_506_192e-11];
    let k = (x * std::f64::consts::FRAC_2_PI).round_ties_even();
    (k, k.mul_add(-HALF_PI[1], k.mul_add(-HALF_PI[0], x)))
}

/// The number of quarter turns in |x|, and the sine and cosine of what is left.
#[inline(always)]
fn quarters<S: Simd>(x: S::f32s) -> (S::u32s, S::f32s, S::f32s) {
    let wide = x.abs().widen();
    let (first, second) = (reduce::<S>(wide.0), reduce::<S>(wide.1));
    let (k, r) = (first.0.narrow(second.0), first.1.narrow(second.1));
    let z = r * r;
    let sine = polynomial::<S, _>(z, [-0.16666655, 0.008332188, -0.00019518078]).mul_add(z * r, r);
    let cosine = polynomial::<S, _>(z, [1.0, -0.5, 0.041666646, -0.0013887311, 2.443254e-5]);
    (k.to_int::<S::i32s>().cast_unsigned(), sine, cosine)
}

/// `x`, negated where the top bit of `signs` is set.
#[inline(always)]
fn flip<S: Simd>(x: S::f32s, signs: S::u32s) -> S::f32s {
    S::f32s::from_bits(x.to_bits() ^ (signs & (1 << 31)))
}

/// The sine.
#[inline(always)]
pub(in crate::cpu) fn sin<S: Simd>(x: S::f32s) -> S::f32s {
    let (k, sine, cosine) = quarters::<S>(x);
    let usual = flip::<S>((k & 1).simd_eq(0).select(sine, cosine), (k << 30) ^ x.to_bits());
    patch::<S>(usual, x.abs().simd_gt(LARGE), [x, x], |x, _| libm::sinf(x))
}

/// The cosine.
#[inline(always)]
pub(in crate::cpu) fn cos<S: Simd>(x: S::f32s) -> S::f32s {
    let (k, sine, cosine) = quarters::<S>(x);
    let usual = flip::<S>((k & 1).simd_eq(0).select(cosine, sine), (k + 1) << 30);
    patch::<S>(usual, x.abs().simd_gt(LARGE), [x, x], |x, _| libm::cosf(x))
}

/// The tangent.
#[inline(always)]
pub(in crate::cpu) fn tan<S: Simd>(x: S::f32s) -> S::f32s {
    let (k, sine, cosine) = quarters::<S>(x);
    let even = (k & 1).simd_eq(0);
    let ratio = even.select(sine, cosine) / even.select(cosine, sine);
    let usual = flip::<S>(ratio, (k << 31) ^ x.to_bits());
    patch::<S>(usual, x.abs().simd_gt(LARGE), [x, x], |x, _| libm::tanf(x))
}

/// Where |x| is at most a half; there its arcsine, and elsewhere half its arccosine.
#[inline(always)]
fn folded_asin<S: Simd>(x: S::f32s) -> (S::mask32s, S::f32s) {
    let (size, near) = (x.abs(), x.abs().simd_le(0.5));
    let z = near.select(x * x, size.mul_add(-0.5, 0.5));
    let r = near.select(size, z.sqrt());
    let terms = [0.16666752, 0.07495307, 0.045469638, 0.024181534, 0.042165037];
    (near, polynomial::<S, _>(z, terms).mul_add(z * r, r))
}

/// `quarters` π/2 - `angle`.
#[inline(always)]
fn complement<S: Simd>(quarters: f32, angle: S::f32s) -> S::f32s {
    splat::<S>(angle, quarters * FRAC_PI_2) - (angle - quarters * HALF_PI_LOW)
}

/// The arcsine.
#[inline(always)]
pub(in crate::cpu) fn asin<S: Simd>(x: S::f32s) -> S::f32s {
    let (near, angle) = folded_asin::<S>(x);
    near.select(angle, complement::<S>(1.0, angle * 2.0)).copysign(x)
}

/// The arccosine.
#[inline(always)]
pub(in crate::cpu) fn acos<S: Simd>(x: S::f32s) -> S::f32s {
    let (near, angle) = folded_asin::<S>(x);
    let far = x.simd_lt(0.0).select(complement::<S>(2.0, angle * 2.0), angle * 2.0);
    near.select(complement::<S>(1.0, angle.copysign(x)), far)
}

/// The angle of a point whose coordinates are not negative.
#[inline(always)]
fn first_quadrant<S: Simd>(y: S::f32s, x: S::f32s) -> S::f32s {
    let steep = y.simd_gt(x);
    let r = steep.select(x, y) / steep.select(y, x);
    let terms = [
        -0.33333153,
        0.19993767,
        -0.14211,
        0.106657565,
        -0.075516194,
        0.043204095,
        -0.016362714,
        0.002919283,
    ];
    let angle = polynomial::<S, _>(r * r, terms).mul_add(r * r * r, r);
    steep.select(complement::<S>(1.0, angle), angle)
}

/// The arctangent.
#[inline(always)]
pub(in crate::cpu) fn atan<S: Simd>(x: S::f32s) -> S::f32s {
    first_quadrant::<S>(x.abs(), splat::<S>(x, 1.0)).copysign(x)
}

/// The angle of the point (x, y), with the special cases of C's `atan2`.
#[inline(always)]
pub(in crate::cpu) fn atan2<S: Simd>(y: S::f32s, x: S::f32s) -> S::f32s {
    let tie = y.simd_eq(0.0).select(splat::<S>(x, 0.0), splat::<S>(x, PI / 4.0));
    let angle = y.abs().simd_eq(x.abs()).select(tie, first_quadrant::<S>(y.abs(), x.abs()));
    x.is_sign_negative().select(complement::<S>(2.0, angle), angle).copysign(y)
}
