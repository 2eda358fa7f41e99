//! Turning scores into weights, and the gradient of that.

use fearless_simd::prelude::*;

use super::product::{WIDEST_PANEL, panel, stride};
use crate::cpu::working::{Working, load, store};

/// One number for each query of a panel.
type PerQuery<T> = [T; WIDEST_PANEL];

/// The softmax of a panel of queries over the keys seen so far.
pub struct Running<'a, T> {
    /// Each query's largest score, which starts as minus infinity.
    pub largest: &'a mut [T],
    /// The sum of each query's weights, which starts as zero.
    pub totals: &'a mut [T],
}

impl<T: Working> Running<'_, T> {
    /// Turns a tile of scores into weights that are not yet divided by their sum. Returns the
    /// factors that bring each query's earlier weights to the same scale.
    #[inline(never)]
    pub fn absorb(&mut self, scores: &mut [T]) -> PerQuery<T> {
        dispatch!(for T, simd => self.absorb_with(simd, scores))
    }

    #[inline(always)]
    fn absorb_with<S: Simd>(&mut self, simd: S, scores: &mut [T]) -> PerQuery<T> {
        let (len, panel) = (T::Vector::<S>::LEN, self.totals.len());
        let (zero, mut factors) = (T::Vector::<S>::splat(simd, T::zero()), [T::zero(); _]);
        for at in (0..panel / len).map(|vector| vector * len) {
            let before = load::<S, T>(simd, self.largest, at);
            // Two maxima take turns, so that neither waits for its last step.
            let (mut largest, mut other) = (before, before);
            for row in scores.chunks_exact(panel) {
                (largest, other) = (other, load::<S, T>(simd, row, at).max(largest));
            }
            largest = largest.max(other);
            let shift = largest.simd_eq(zero + T::neg_infinity()).select(zero, largest);
            let mut sum = zero;
            for row in scores.chunks_exact_mut(panel) {
                let weight = T::exp_non_positive::<S>(load::<S, T>(simd, row, at) - shift);
                sum += weight;
                store::<S, T>(weight, row, at);
            }
            let factor = T::exp_non_positive::<S>(before - shift);
            store::<S, T>(load::<S, T>(simd, self.totals, at) * factor + sum, self.totals, at);
            store::<S, T>(largest, self.largest, at);
            store::<S, T>(factor, &mut factors, at);
        }
        factors
    }

    /// What was subtracted from a query's scores, and what its weights are to be multiplied by.
    #[inline]
    pub fn statistics(&self, query: usize) -> [T; 2] {
        let sum = self.totals[query];
        if sum.is_zero() { [sum; 2] } else { [self.largest[query], sum.recip()] }
    }
}

/// What the gradient needs to know of each query of a panel.
pub struct Finished<T> {
    shifts: PerQuery<T>,
    factors: PerQuery<T>,
    /// The mean of the gradients of the query's weights, under those weights.
    means: PerQuery<T>,
}

impl<T: Working> Finished<T> {
    /// Takes each query's [statistics](Running::statistics), and padded rows of this `width` of
    /// the result and of its gradient.
    pub fn new(statistics: &[[T; 2]], [result, upstream]: [&[T]; 2], width: usize) -> Self {
        let [mut shifts, mut factors, mut means] = [[T::zero(); WIDEST_PANEL]; 3];
        let (stride, width) = (stride(width), width.next_multiple_of(panel()));
        dispatch!(for T, simd => for (i, &found) in statistics.iter().enumerate() {
            [shifts[i], factors[i]] = found;
            means[i] = dot(simd, &result[i * stride..][..width], &upstream[i * stride..][..width]);
        });
        Self { shifts, factors, means }
    }

    /// Turns scores into weights, and the weights' gradients into those of the scores.
    #[inline(never)]
    pub fn differentiate(&self, scores: &mut [T], gradients: &mut [T]) {
        let panel = panel();
        dispatch!(for T, simd => self.differentiate_with(simd, panel, scores, gradients));
    }

    #[inline(always)]
    fn differentiate_with<S: Simd>(
        &self,
        simd: S,
        panel: usize,
        scores: &mut [T],
        gradients: &mut [T],
    ) {
        let (len, zero) = (T::Vector::<S>::LEN, T::Vector::<S>::splat(simd, T::zero()));
        for at in (0..panel / len).map(|vector| vector * len) {
            let shift = load::<S, T>(simd, &self.shifts, at);
            let factor = load::<S, T>(simd, &self.factors, at);
            let mean = load::<S, T>(simd, &self.means, at);
            let rows = scores.chunks_exact_mut(panel).zip(gradients.chunks_exact_mut(panel));
            for (scores, gradients) in rows {
                let score = load::<S, T>(simd, scores, at);
                let weight = T::exp_non_positive::<S>(score - shift) * factor;
                let gradient = weight * (load::<S, T>(simd, gradients, at) - mean);
                store::<S, T>(weight, scores, at);
                store::<S, T>(weight.simd_eq(zero).select(zero, gradient), gradients, at);
            }
        }
    }
}

#[inline(always)]
fn dot<S: Simd, T: Working>(simd: S, first: &[T], second: &[T]) -> T {
    let (len, mut sum) = (T::Vector::<S>::LEN, T::Vector::<S>::splat(simd, T::zero()));
    for (first, second) in first.chunks_exact(len).zip(second.chunks_exact(len)) {
        sum = load::<S, T>(simd, first, 0).mul_add(load::<S, T>(simd, second, 0), sum);
    }
    sum.reduce_sum()
}

/// Turns one query's scores, in whole vectors, into weights that are not yet divided by their sum.
/// Returns what to multiply them by.
pub fn weigh_row<T: Working>(scores: &mut [T]) -> T {
    let sum = dispatch!(for T, simd => exponentiate(simd, scores));
    if sum.is_zero() { sum } else { sum.recip() }
}

#[inline(always)]
fn exponentiate<S: Simd, T: Working>(simd: S, scores: &mut [T]) -> T {
    let len = T::Vector::<S>::LEN;
    let mut largest = T::Vector::<S>::splat(simd, T::neg_infinity());
    for part in scores.chunks_exact(len) {
        largest = load(simd, part, 0).max(largest);
    }
    let largest = largest.reduce_max();
    let shift =
        T::Vector::splat(simd, if largest == T::neg_infinity() { T::zero() } else { largest });
    let mut sum = T::Vector::<S>::splat(simd, T::zero());
    for part in scores.chunks_exact_mut(len) {
        let weight = T::exp_non_positive::<S>(load(simd, part, 0) - shift);
        sum += weight;
        weight.store_slice(part);
    }
    sum.reduce_sum()
}
