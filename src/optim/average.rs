//! A running average of a model's weights.

use tensure_macros::operation;

use crate::error::Result;
use crate::nn::{Module, NamedParam, Role, named_slots};
use crate::ops::elementwise::{Function, raw};
use crate::raw::RawTensor;

/// A copy of a model whose weights are an average over training, as PyTorch's
/// `AveragedModel`. Buffers are not averaged: they follow the model's.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let mut weight = Param::new(&dev.tensor(0f32));
/// let mut average = WeightAverage::exponential(&weight, 0.75);
/// for value in [4., 8.] {
///     weight.set(&dev.tensor(value));
///     average.update(&weight);
/// }
/// assert_eq!(average.model().tensor().item(), 5.);
/// ```
#[derive(Clone, Debug)]
pub struct WeightAverage<M> {
    pub(crate) model: M,
    pub(crate) updates: u64,
    decay: Option<f64>,
}

impl<M: Module + Clone> WeightAverage<M> {
    /// An average in which each update keeps `decay` of what was there.
    pub fn exponential(model: &M, decay: f64) -> Self {
        Self { decay: Some(decay), ..Self::uniform(model) }
    }

    /// An average in which all updates count alike.
    pub fn uniform(model: &M) -> Self {
        Self { model: model.clone(), updates: 0, decay: None }
    }

    /// Takes in the model's current weights. The first update copies them.
    #[operation]
    pub fn try_update(&mut self, model: &M) -> Result<()> {
        let decay = self.decay.unwrap_or(1.0 - 1.0 / (self.updates + 1) as f64);
        ensure!(
            (0.0..=1.0).contains(&decay),
            Argument,
            "the decay must be between 0 and 1, not {decay}"
        );
        blend(
            &named_slots(&self.model),
            &named_slots(model),
            if self.updates == 0 { 1.0 } else { 1.0 - decay },
        )?;
        self.updates += 1;
        Ok(())
    }

    /// The averaged model.
    pub fn model(&self) -> &M {
        &self.model
    }

    /// The averaged model, as for putting it in eval mode.
    pub fn model_mut(&mut self) -> &mut M {
        &mut self.model
    }

    /// The averaged model, with the averaging ended.
    pub fn into_model(self) -> M {
        self.model
    }
}

/// Moves each of `averages` a `share` of the way to its source.
fn blend(averages: &[NamedParam], sources: &[NamedParam], share: f64) -> Result<()> {
    let same = |(a, b): (&NamedParam, &NamedParam)| a.name() == b.name() && a.sizes() == b.sizes();
    ensure!(
        averages.len() == sources.len() && averages.iter().zip(sources).all(same),
        Shape,
        "the model's tensors differ from those of the average"
    );
    for (average, source) in averages.iter().zip(sources) {
        ensure!(
            average.slot.id != source.slot.id,
            Argument,
            "`{}` is shared with the model, as through an `Arc`, and so cannot be averaged",
            average.name()
        );
    }
    let next = |(average, source): (&NamedParam, &NamedParam)| -> Result<RawTensor> {
        let (old, new) = (average.slot.values(), source.slot.values());
        if share == 1.0 || average.slot.role == Role::Buffer {
            return Ok(new);
        }
        raw::binary(
            Function::Add,
            raw::binary(Function::Mul, raw::binary(Function::Sub, new, &old)?, share)?,
            &old,
        )
    };
    averages.iter().zip(sources).try_for_each(|pair| pair.0.slot.replace(&next(pair)?))
}
