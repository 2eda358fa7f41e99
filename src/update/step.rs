//! One parameter's step, as an update rule sees it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use tensure_kernels::cpu::Cpu;
use tensure_kernels::traits::Update;
use tensure_kernels::{Device, Float};
use tensure_shapes::DynShape;

use super::scratch::Scratch;
use super::state::State;
use super::together::{self, Operands, Waiting};
use crate::error::{Error, Result};
use crate::module::NamedParam;
use crate::raw::RawTensor;
use crate::tensor::{Tensor, Types};

/// One parameter's weight, gradient and state, for an [`UpdateRule`](super::UpdateRule) to change.
///
/// Its tensors are untracked. A rule computes new ones with any operations and sets them, or calls
/// one of the fused updates. Those make one pass over memory, write in place where nothing else
/// holds the weight, and use the first of the rule's states. On OpenCL, the fused updates that end the
/// steps of many parameters share a launch.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::optim::{Engine, Step, UpdateRule};
///
/// /// AdamW on gradients of unit length.
/// #[derive(Debug)]
/// struct Normalised;
///
/// impl UpdateRule for Normalised {
///     fn state_names(&self) -> Vec<&'static str> {
///         vec!["exp_avg", "exp_avg_sq"]
///     }
///
///     fn update<E: Float, D: Device>(&self, step: &mut Step<E, D>) -> tensure::Result<()> {
///         step.set_gradient(step.gradient() / step.gradient().norm())?;
///         step.adam_w([0.9, 0.999], 1.0)
///     }
/// }
///
/// let mut weight = Param::new(&Cpu::default().tensor(2f32));
/// let gradients = (weight.tensor() * 1000.0).backward();
/// Engine::new(Normalised, 1.0).step(&mut weight, &gradients)?;
/// assert!((weight.tensor().item() - 1.5).abs() < 1e-6);
/// # Ok::<(), tensure::Error>(())
/// ```
pub struct Step<'a, E = f32, D = Cpu> {
    parameter: &'a NamedParam,
    /// Locked, because reading a tensor first runs any update that waits.
    raw: Mutex<RawStep<'a>>,
    /// Why such an update failed.
    failure: OnceLock<Error>,
    types: Types<DynShape, E, D>,
}

/// A step with its types erased. Its tensors have the widened type.
pub struct RawStep<'a> {
    pub(super) parameter: &'a NamedParam,
    pub(super) gradient: RawTensor,
    pub(super) scratch: Scratch,
    pub(super) names: &'a [&'static str],
    pub(super) state: &'a mut State,
    pub(super) rate: f64,
    pub(super) decay: f64,
    /// Whether the last fused update may be left to run with those of other parameters.
    pub(super) may_wait: bool,
    pub(super) waiting: Option<Update>,
}

impl<'a, E: Float, D: Device> Step<'a, E, D> {
    /// Lets `update` work on a step, and gives the parameter the result or else what is left to do.
    pub(super) fn run(
        raw: RawStep<'a>,
        update: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Option<Waiting>> {
        let (parameter, failure) = (raw.parameter, OnceLock::new());
        let mut step = Self { parameter, raw: Mutex::new(raw), failure, types: PhantomData };
        update(&mut step)?;
        step.failure.into_inner().map_or(Ok(()), Err)?;
        step.raw.into_inner().unwrap_or_else(PoisonError::into_inner).finish()
    }

    fn raw(&self) -> MutexGuard<'_, RawStep<'a>> {
        self.raw.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The step with all of its updates so far.
    fn current(&self) -> MutexGuard<'_, RawStep<'a>> {
        let mut raw = self.raw();
        if let Err(error) = raw.catch_up() {
            self.failure.get_or_init(|| error);
        }
        raw
    }

    /// The parameter's path.
    pub fn name(&self) -> &str {
        self.parameter.name()
    }

    /// Which of this parameter's steps it is, counted from 1.
    pub fn number(&self) -> u64 {
        self.raw().state.steps + 1
    }

    /// The learning rate, with the schedule and the parameter's group applied.
    pub fn learning_rate(&self) -> f64 {
        self.raw().rate
    }

    /// The weight decay of the parameter's group, or else the optimizer's. The rule applies it.
    pub fn weight_decay(&self) -> f64 {
        self.raw().decay
    }

    /// The weight.
    pub fn weight(&self) -> Tensor<DynShape, E, D> {
        Tensor::wrap(self.current().weight())
    }

    /// The gradient.
    pub fn gradient(&self) -> Tensor<DynShape, E, D> {
        Tensor::wrap(self.raw().gradient.clone())
    }

    /// One of the tensors that the rule keeps.
    ///
    /// # Errors
    ///
    /// If the name is not among the rule's [`state_names`](super::UpdateRule::state_names).
    pub fn state(&self, name: &str) -> Result<Tensor<DynShape, E, D>> {
        let raw = self.current();
        Ok(Tensor::wrap(raw.state.tensors[raw.position(name)?].clone()))
    }

    /// Replaces the weight.
    ///
    /// # Errors
    ///
    /// If the new one has other sizes, or is on another device.
    pub fn set_weight(&mut self, weight: Tensor<DynShape, E, D>) -> Result<()> {
        let mut raw = self.current();
        raw.scratch.weight = Some(raw.fitting("weight", &raw.gradient, weight.var.into_raw())?);
        Ok(())
    }

    /// Replaces the gradient for the rest of this step.
    ///
    /// # Errors
    ///
    /// Those of [`set_weight`](Self::set_weight).
    pub fn set_gradient(&mut self, gradient: Tensor<DynShape, E, D>) -> Result<()> {
        let mut raw = self.current();
        raw.gradient = raw.fitting("gradient", &raw.gradient, gradient.var.into_raw())?;
        Ok(())
    }

    /// Replaces one of the tensors that the rule keeps.
    ///
    /// # Errors
    ///
    /// Those of [`state`](Self::state) and [`set_weight`](Self::set_weight).
    pub fn set_state(&mut self, name: &str, state: Tensor<DynShape, E, D>) -> Result<()> {
        let mut raw = self.current();
        let position = raw.position(name)?;
        let state = raw.fitting(name, &raw.state.tensors[position], state.var.into_raw())?;
        raw.state.tensors[position] = state;
        Ok(())
    }

    /// The fused update of [`Sgd`](crate::optim::Sgd). With a momentum it takes one state.
    ///
    /// # Errors
    ///
    /// If the rule keeps too few states, or they are not of the weight's size.
    pub fn sgd(&mut self, momentum: f64, nesterov: bool) -> Result<()> {
        let RawStep { rate, decay, .. } = *self.raw();
        self.current().fused(&Update::Sgd { rate, momentum, nesterov, decay })
    }

    /// The fused update of [`Adam`](crate::optim::Adam). It takes two states: the averages of the
    /// gradient and of its square.
    ///
    /// # Errors
    ///
    /// Those of [`sgd`](Self::sgd).
    pub fn adam(&mut self, betas: [f64; 2], eps: f64) -> Result<()> {
        let decay = self.weight_decay();
        self.current().adam(betas, eps, decay, 1.0)
    }

    /// The fused update of [`AdamW`](crate::optim::AdamW), with the states of [`adam`](Self::adam).
    ///
    /// # Errors
    ///
    /// Those of [`sgd`](Self::sgd).
    pub fn adam_w(&mut self, betas: [f64; 2], eps: f64) -> Result<()> {
        let shrink = 1.0 - self.learning_rate() * self.weight_decay();
        self.current().adam(betas, eps, 0.0, shrink)
    }

    /// The fused update of [`RmsProp`](crate::optim::RmsProp). Its states are the average of the
    /// squared gradient, then that of the gradient if `centered`, then any momentum's.
    ///
    /// # Errors
    ///
    /// Those of [`sgd`](Self::sgd).
    pub fn rms_prop(&mut self, alpha: f64, eps: f64, momentum: f64, centered: bool) -> Result<()> {
        let RawStep { rate, decay, .. } = *self.raw();
        self.current().fused(&Update::RmsProp { rate, alpha, eps, decay, momentum, centered })
    }
}

impl<E, D> fmt::Debug for Step<'_, E, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("parameter", self.parameter).finish_non_exhaustive()
    }
}

impl RawStep<'_> {
    fn weight(&self) -> RawTensor {
        self.scratch.weight.clone().unwrap_or_else(|| self.parameter.slot.held())
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.names.iter().position(|known| *known == name).ok_or_else(|| {
            error!(Argument, "the rule keeps [{}], and no `{name}`", self.names.join(", "))
        })
    }

    /// `new`, if it can take the place of `old`.
    fn fitting(&self, what: &str, old: &RawTensor, new: RawTensor) -> Result<RawTensor> {
        let (name, sizes, device) = (self.parameter.name(), old.sizes(), old.device());
        ensure!(
            sizes == new.sizes(),
            Shape,
            "the {what} of `{name}` has shape {sizes}, not {}",
            new.sizes()
        );
        ensure!(
            device.shares_memory_with(new.device()),
            Device,
            "the {what} of `{name}` is on {device:?}, not {:?}",
            new.device()
        );
        new.compact()
    }

    fn adam(&mut self, betas: [f64; 2], eps: f64, decay: f64, shrink: f64) -> Result<()> {
        let [first, second] = betas.map(|beta| 1.0 - beta.powf((self.state.steps + 1) as f64));
        let (rate, scale) = (self.rate / first, second.sqrt().recip());
        self.fused(&Update::Adam { rate, betas, scale, eps, decay, shrink })
    }

    /// The update waits if it can, in case the rule does nothing more.
    fn fused(&mut self, update: &Update) -> Result<()> {
        let (kept, needed) = (self.state.tensors.len(), update.states());
        ensure!(
            kept >= needed,
            Argument,
            "the update takes {needed} states, and the rule keeps {kept}"
        );
        let fits = |state: &RawTensor| state.layout().len() == self.parameter.numel();
        let waits = self.may_wait && self.state.tensors[..needed].iter().all(fits);
        self.waiting = Some(*update);
        if waits { Ok(()) } else { self.catch_up() }
    }

    /// Runs any update that waits.
    fn catch_up(&mut self) -> Result<()> {
        let Some(update) = self.waiting.take() else { return Ok(()) };
        let Self { parameter, gradient, scratch, state, .. } = self;
        together::run(
            update,
            &mut [Operands { parameter, gradient, scratch, states: &mut state.tensors }],
        )
    }

    fn finish(self) -> Result<Option<Waiting>> {
        let Self { parameter, gradient, scratch, state, waiting, .. } = self;
        match waiting {
            Some(update) => Ok(Some(Waiting { update, gradient, scratch })),
            None => scratch.finish(parameter, state).map(|()| None),
        }
    }
}
