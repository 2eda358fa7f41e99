//! Turning scores into weights, and the gradient of that.

use fearless_simd::prelude::*;

use super::BLOCK;
use crate::cpu::working::Working;

/// The softmax of a block of queries over the keys seen so far.
pub struct Running<T> {
    largest: [T; BLOCK],
    sums: [T; BLOCK],
}

impl<T: Working> Running<T> {
    pub fn new() -> Self {
        Self { largest: [T::neg_infinity(); BLOCK], sums: [T::zero(); BLOCK] }
    }

    /// Turns a tile of scores into weights that are not yet divided by their sum. Returns the
    /// factors that bring each query's earlier weights to the same scale.
    pub fn absorb(&mut self, scores: &mut [T]) -> [T; BLOCK] {
        dispatch!(simd => self.absorb_with(simd, scores.as_chunks_mut().0))
    }

    #[inline(always)]
    fn absorb_with<S: Simd>(&mut self, simd: S, scores: &mut [[T; BLOCK]]) -> [T; BLOCK] {
        let (len, mut factors) = (T::Vector::<S>::LEN, [T::zero(); BLOCK]);
        let mut largest = self.largest;
        for row in &*scores {
            for at in (0..BLOCK / len).map(|vector| vector * len) {
                store::<S, T>(load(simd, row, at).max(load(simd, &largest, at)), &mut largest, at);
            }
        }
        for at in (0..BLOCK / len).map(|vector| vector * len) {
            let (shift, mut sum) = (load(simd, &largest, at), T::Vector::splat(simd, T::zero()));
            let shift = shift.simd_eq(T::Vector::splat(simd, T::neg_infinity())).select(sum, shift);
            for row in &mut *scores {
                let weight = T::exp_non_positive::<S>(load(simd, row, at) - shift);
                sum += weight;
                store::<S, T>(weight, row, at);
            }
            let factor = T::exp_non_positive::<S>(load(simd, &self.largest, at) - shift);
            store::<S, T>(load(simd, &self.sums, at) * factor + sum, &mut self.sums, at);
            store::<S, T>(factor, &mut factors, at);
        }
        self.largest = largest;
        factors
    }

    /// What was subtracted from a query's scores, and what its weights are to be multiplied by.
    #[inline]
    pub fn statistics(&self, query: usize) -> [T; 2] {
        let sum = self.sums[query];
        if sum.is_zero() { [sum; 2] } else { [self.largest[query], sum.recip()] }
    }
}

/// What the gradient needs to know of each query of a block.
pub struct Finished<T> {
    pub shifts: [T; BLOCK],
    pub factors: [T; BLOCK],
    /// The mean of the gradients of the query's weights, under those weights.
    pub means: [T; BLOCK],
}

impl<T: Working> Finished<T> {
    /// Turns scores into weights, and the weights' gradients into those of the scores.
    pub fn differentiate(&self, scores: &mut [T], gradients: &mut [T]) {
        dispatch!(simd => {
            self.differentiate_with(simd, scores.as_chunks_mut().0, gradients.as_chunks_mut().0)
        });
    }

    #[inline(always)]
    fn differentiate_with<S: Simd>(
        &self,
        simd: S,
        scores: &mut [[T; BLOCK]],
        gradients: &mut [[T; BLOCK]],
    ) {
        let (len, zero) = (T::Vector::<S>::LEN, T::Vector::<S>::splat(simd, T::zero()));
        for at in (0..BLOCK / len).map(|vector| vector * len) {
            let (shift, factor) = (load(simd, &self.shifts, at), load(simd, &self.factors, at));
            let mean = load(simd, &self.means, at);
            for (scores, gradients) in scores.iter_mut().zip(&mut *gradients) {
                let weight = T::exp_non_positive::<S>(load(simd, scores, at) - shift) * factor;
                let gradient = weight * (load(simd, gradients, at) - mean);
                store::<S, T>(weight, scores, at);
                store::<S, T>(weight.simd_eq(zero).select(zero, gradient), gradients, at);
            }
        }
    }
}

/// Turns one query's scores, in whole vectors, into weights that are not yet divided by their sum.
/// Returns what to multiply them by.
pub fn weigh_row<T: Working>(scores: &mut [T]) -> T {
    let sum = dispatch!(simd => exponentiate(simd, scores));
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

#[inline(always)]
fn load<S: Simd, T: Working>(simd: S, from: &[T], at: usize) -> T::Vector<S> {
    T::Vector::from_slice(simd, &from[at..at + T::Vector::<S>::LEN])
}

#[inline(always)]
fn store<S: Simd, T: Working>(vector: T::Vector<S>, to: &mut [T], at: usize) {
    vector.store_slice(&mut to[at..at + T::Vector::<S>::LEN]);
}
