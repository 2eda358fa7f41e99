//! What every optimizer can do.

use std::fmt::Debug;

use super::engine::Engine;
use super::{ParamGroup, Schedule};
use crate::autograd::Gradients;
use crate::error::{Result, named};
use crate::nn::Module;

/// Changes a module's parameters by their gradients, each in one pass over memory.
///
/// Its state follows each parameter, so one optimizer can step several modules. A module from
/// `clone`, `to_device` or `to_dtype` has new parameters, which start with no state.
pub trait Optimizer: Debug + Send + Sync {
    #[doc(hidden)]
    fn engine(&self) -> &Engine;

    #[doc(hidden)]
    fn engine_mut(&mut self) -> &mut Engine;

    /// Takes one step on every parameter that is not frozen.
    ///
    /// A tensor or a graph that still holds a weight keeps the old values.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or such a parameter has no gradient. Nothing has changed then.
    fn step(&mut self, module: &mut dyn Module, gradients: &Gradients) -> Result<()> {
        named("step", || self.engine_mut().step(module, gradients))
    }

    /// How many steps it has taken. This is the schedule's clock.
    fn steps(&self) -> u64 {
        self.engine().steps
    }

    /// The learning rate of the next step, with the schedule applied.
    fn learning_rate(&self) -> f64 {
        self.engine().rate * self.engine().factor()
    }

    /// Sets the learning rate that the schedule scales. Groups' rates change in proportion.
    fn set_learning_rate(&mut self, rate: f64) {
        self.engine_mut().rate = rate;
    }

    /// Sets the weight decay. [`AdamW`](super::AdamW) shrinks weights directly, and the others add
    /// `decay * weight` to the gradient.
    fn weight_decay(mut self, decay: f64) -> Self
    where
        Self: Sized,
    {
        self.engine_mut().decay = decay;
        self
    }

    /// Scales the learning rate by a schedule, which advances with each step.
    fn schedule(mut self, schedule: Schedule) -> Self
    where
        Self: Sized,
    {
        self.engine_mut().schedule = schedule;
        self
    }

    /// Gives some parameters settings of their own. A parameter takes the first group that has it.
    fn group(mut self, group: ParamGroup) -> Self
    where
        Self: Sized,
    {
        self.engine_mut().groups.push(group);
        self
    }

    /// Leaves a parameter with no gradient as it is, where otherwise that is an error.
    fn allow_unused(mut self) -> Self
    where
        Self: Sized,
    {
        self.engine_mut().allow_unused = true;
        self
    }
}
