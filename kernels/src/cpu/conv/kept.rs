//! Packed forms of frozen weights, kept with their buffers until those are written.
//!
//! A packed form is a second copy, so together they stay within a budget. The weights that come
//! after it is spent are packed at each use, which gives the same bits.

use std::sync::{Arc, OnceLock};

use super::tasks;
use crate::cpu::budget::{Budget, Spending};
use crate::cpu::matmul::{Accumulator, Packed};
use crate::traits::{ConvDirection, Convolution};
use crate::{Result, View};

static BUDGET: Budget = Budget::new(64 << 20);

/// The most passes whose weights are kept.
pub const PASSES: usize = 16;

/// The ways in which methods pack a weight.
#[derive(Clone, Copy)]
pub enum Form {
    Direct,
    Winograd,
}

/// The packed weights of each chunk of each group's targets, in the pieces that a method wants.
pub type Weights<T> = Arc<Vec<Vec<Packed<T>>>>;

/// What a weight's buffer keeps: each [`Form`] of each pass, once it has been needed.
pub struct Kept<T>(Vec<[OnceLock<(Weights<T>, Option<Spending>)>; 2]>);

impl<T: Accumulator> Kept<T> {
    /// `passes` counts the lines down and across.
    pub fn of(
        weight: View<'_>,
        convolution: &Convolution,
        direction: ConvDirection,
        passes: [usize; 2],
    ) -> Result<Arc<Self>> {
        let axes = convolution.axes.map(|axis| [axis.stride, axis.padding, axis.dilation]);
        // The settings decide which taps a pass has, unless it has them all.
        let settings = (direction == ConvDirection::Transposed).then_some((axes, passes));
        let empty = || Ok(Self((0..passes[0] * passes[1]).map(|_| Default::default()).collect()));
        weight.buffer().derived((*weight.layout(), convolution.groups, settings), empty)
    }
}

/// How a method packs its weights. The chunks and their pieces follow from the weight's sizes alone.
pub struct Packing<'a, T> {
    pub form: Form,
    /// The groups, and the chunks of each.
    pub counts: [usize; 2],
    /// The elements of a packed chunk.
    pub len: usize,
    pub pack: &'a (dyn Fn([usize; 2]) -> Result<Vec<Packed<T>>> + Sync),
}

impl<T: Accumulator> Packing<'_, T> {
    pub fn fresh(&self) -> Result<Weights<T>> {
        tasks::collect(self.counts, self.len.saturating_mul(16), self.pack).map(Arc::new)
    }

    /// The weights that are kept for a pass, if there is a place for them, and they fit the budget
    /// or are `exempt` from it.
    pub fn kept(
        &self,
        place: &Option<(Arc<Kept<T>>, usize)>,
        exempt: bool,
    ) -> Result<Option<Weights<T>>> {
        let Some((kept, pass)) = place else { return Ok(None) };
        let slot = &kept.0[*pass][self.form as usize];
        if slot.get().is_none() {
            let bytes = tasks::product([self.counts[0], self.counts[1], self.len, size_of::<T>()]);
            let spending = if exempt { None } else { BUDGET.spend(bytes) };
            if exempt || spending.is_some() {
                // Another thread may have come first. Waiting for it could stall a rayon worker.
                _ = slot.set((self.fresh()?, spending));
            }
        }
        Ok(slot.get().map(|(weights, _)| weights.clone()))
    }
}
