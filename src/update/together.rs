//! Fused updates that wait, so that a device steps many weights in one launch.

use std::mem::take;
use std::sync::{Mutex, PoisonError};

use smallvec::SmallVec;
use tensure_kernels::traits::{self, Update};

use super::scratch::Scratch;
use super::state::States;
use crate::error::Result;
use crate::module::NamedParam;
use crate::raw::RawTensor;

/// A step of which only the fused update that ends it is left.
pub struct Waiting {
    pub(super) update: Update,
    pub(super) gradient: RawTensor,
    pub(super) scratch: Scratch,
}

/// What a fused update reads and writes for one parameter.
pub(super) struct Operands<'a> {
    pub parameter: &'a NamedParam,
    /// One run of memory, and a whole buffer unless the device updates weights together.
    pub gradient: &'a RawTensor,
    pub scratch: &'a mut Scratch,
    pub states: &'a mut [RawTensor],
}

/// Takes the steps. Those with one update on one device go together.
pub(super) fn finish_all(
    mut waiting: Vec<(&NamedParam, Waiting)>,
    states: &mut States,
) -> Result<()> {
    while !waiting.is_empty() {
        let mut alike = vec![waiting.remove(0)];
        let (update, device) = (alike[0].1.update, alike[0].1.gradient.device().clone());
        alike.extend(waiting.extract_if(.., |(_, step)| {
            step.update == update && step.gradient.device().shares_memory_with(&device)
        }));
        let lend = |(parameter, _): &(&NamedParam, _)| take(&mut states.of(parameter).tensors);
        let mut lent = Vec::from_iter(alike.iter().map(lend));
        let operands = alike.iter_mut().zip(&mut lent).map(|((parameter, step), states)| {
            Operands { parameter, gradient: &step.gradient, scratch: &mut step.scratch, states }
        });
        let outcome = run(update, &mut Vec::from_iter(operands));
        for ((parameter, _), tensors) in alike.iter().zip(lent) {
            states.of(parameter).tensors = tensors;
        }
        outcome?;
        for (parameter, step) in alike {
            step.scratch.finish(parameter, states.of(parameter))?;
        }
    }
    Ok(())
}

/// Runs an update on parameters of one device.
pub(super) fn run(update: Update, steps: &mut [Operands<'_>]) -> Result<()> {
    // Only one thread at a time holds the locks of several parameters, so their order does not matter.
    static SEVERAL: Mutex<()> = Mutex::new(());
    let _alone = (steps.len() > 1).then(|| SEVERAL.lock().unwrap_or_else(PoisonError::into_inner));
    let device = steps[0].gradient.device();
    // Each has the parameter's own tensor, and the old weight and room for the new if that is held elsewhere.
    let mut weights = SmallVec::<[_; 1]>::with_capacity(steps.len());
    for Operands { parameter, gradient, scratch, .. } in &mut *steps {
        // Computing a gradient that waits may let go of the weight.
        gradient.buffer()?;
        let mut own = parameter.slot.write();
        let weight = scratch.weight.as_mut().unwrap_or(&mut own);
        let moved = if weight.is_compact() && !weight.is_shared() {
            None
        } else {
            let room = || weight.device().allocate(gradient.dtype(), parameter.numel());
            Some((weight.compact()?, scratch.spare.take().map_or_else(room, Ok)?))
        };
        weights.push((own, moved));
    }

    let mut kernels = SmallVec::<[_; 1]>::with_capacity(steps.len());
    for (Operands { gradient, scratch, states, .. }, (own, moved)) in
        steps.iter_mut().zip(&mut weights)
    {
        let (weight, previous) = match moved {
            Some((old, next)) => (next, Some(old.buffer()?)),
            None => (scratch.weight.as_mut().unwrap_or(own).compact_mut()?, None),
        };
        let states = states[..update.states()].iter_mut().map(RawTensor::compact_mut);
        let (start, gradient) = (gradient.layout().offset(), gradient.buffer()?);
        let states = states.collect::<Result<_>>()?;
        kernels.push((traits::Step { weight, previous, gradient, states }, start));
    }
    match device.updates_together() {
        true => device.update_weights(&update, &mut kernels)?,
        false => kernels.drain(..).try_for_each(|(step, _)| device.update_weight(&update, step))?,
    }
    drop(kernels);

    for (step, (mut own, moved)) in steps.iter_mut().zip(weights) {
        if let Some((old, next)) = moved {
            *step.scratch.weight.as_mut().unwrap_or(&mut own) =
                RawTensor::dense(next, old.sizes())?;
        }
    }
    Ok(())
}
