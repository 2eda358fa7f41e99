//! Reducing runs of floats, in the order of the plain kernel's sums.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use crate::cpu::lanes::{self, LONGEST_LINE};
use crate::traits::Reduction;
use crate::{Element, Scalar};

/// A float whose lines can be folded.
pub trait Fold: Element + num_traits::Float {
    #[inline(always)]
    fn of(value: f64) -> Self {
        Self::from_scalar(Scalar::Float(value))
    }

    /// Writes the sum, product or extreme of each line of `width`, which is at most [`LONGEST_LINE`].
    fn lines(op: Reduction, terms: &[Self], width: usize, out: &mut [Self]);
}

/// Joins two parts of a result.
#[inline(always)]
pub fn join<T: Fold>(op: Reduction, a: T, b: T) -> T {
    match op {
        Reduction::Max => std::hint::select_unpredictable((a > b) | a.is_nan(), a, b),
        Reduction::Min => std::hint::select_unpredictable((a < b) | a.is_nan(), a, b),
        Reduction::Prod => a * b,
        _ => a + b,
    }
}

/// What [`join`] leaves anything as it is with.
#[inline(always)]
pub fn identity<T: Fold>(op: Reduction) -> T {
    match op {
        Reduction::Max => T::neg_infinity(),
        Reduction::Min => T::infinity(),
        Reduction::Prod => T::one(),
        _ => T::zero(),
    }
}

/// Evaluates `$body` with `$op` as a constant.
macro_rules! with_join {
    ($op:ident => $body:expr) => {
        with_join!($op => $body; Max, Min, Prod)
    };
    ($op:ident => $body:expr; $($name:ident),*) => {
        match $op {
            $(Reduction::$name => {
                let $op = Reduction::$name;
                $body
            })*
            _ => {
                let $op = Reduction::Sum;
                $body
            }
        }
    };
}

pub(super) use with_join;

/// The result of a line of any length. A mean divides its sum by `count`.
pub fn whole<T: Fold>(op: Reduction, terms: &[T], count: usize) -> f64 {
    let (wide, mut total) = (|x: T| x.to_f64().unwrap_or(f64::NAN), identity(op));
    for part in terms.chunks(LONGEST_LINE) {
        let mut out = [T::zero()];
        T::lines(op, part, part.len(), &mut out);
        total = join(op, total, wide(out[0]));
    }
    match op {
        Reduction::Mean if total.is_finite() => total / count as f64,
        // The sum may have overflowed where the mean fits.
        Reduction::Mean => terms.iter().map(|&term| wide(term) / count as f64).sum(),
        _ => total,
    }
}

impl Fold for f64 {
    fn lines(op: Reduction, terms: &[f64], width: usize, out: &mut [f64]) {
        with_join!(op => for (line, out) in terms.chunks_exact(width).zip(out) {
            *out = lanes::fold(line, identity(op), |x| x, |a, b| join(op, a, b));
        })
    }
}

impl Fold for f32 {
    fn lines(op: Reduction, terms: &[f32], width: usize, out: &mut [f32]) {
        dispatch!(simd => with_join!(op => match width {
            2 => short_lines::<2>(op, terms, out),
            3 => short_lines::<3>(op, terms, out),
            _ => for (terms, out) in terms.chunks_exact(width).zip(out) {
                *out = line(simd, op, terms);
            },
        }))
    }
}

/// The compiler vectorises these across the lines.
#[inline(always)]
fn short_lines<const N: usize>(op: Reduction, terms: &[f32], out: &mut [f32]) {
    for (line, out) in terms.as_chunks::<N>().0.iter().zip(out) {
        let mut total = identity(op);
        for &term in line {
            total = join(op, total, term);
        }
        *out = total;
    }
}

/// [`lanes::fold`] with no trip through memory, which would be much of a short line's time.
#[inline(always)]
fn line<S: Simd>(simd: S, op: Reduction, terms: &[f32]) -> f32 {
    let (vectors, rest) = terms.as_chunks::<8>();
    let (fours, ones) = vectors.as_chunks::<4>();
    let (mut lanes, mut total) = (f32x8::splat(simd, identity(op)), identity(op));
    if !fours.is_empty() {
        let mut wide = [lanes; 4];
        for four in fours {
            for at in 0..4 {
                wide[at] = join_lanes(op, wide[at], f32x8::from_slice(simd, &four[at]));
            }
        }
        lanes = join_lanes(op, join_lanes(op, wide[0], wide[2]), join_lanes(op, wide[1], wide[3]));
    }
    for one in ones {
        lanes = join_lanes(op, lanes, f32x8::from_slice(simd, one));
    }
    if !vectors.is_empty() {
        let [a, b, c, d, e, f, g, h] = lanes.to_array();
        total = join(
            op,
            join(op, join(op, a, e), join(op, c, g)),
            join(op, join(op, b, f), join(op, d, h)),
        );
    }
    for &term in rest {
        total = join(op, total, term);
    }
    total
}

#[inline(always)]
fn join_lanes<S: Simd>(op: Reduction, a: f32x8<S>, b: f32x8<S>) -> f32x8<S> {
    match op {
        Reduction::Max => (a.simd_gt(b) | a.is_nan()).select(a, b),
        Reduction::Min => (a.simd_lt(b) | a.is_nan()).select(a, b),
        Reduction::Prod => a * b,
        _ => a + b,
    }
}
