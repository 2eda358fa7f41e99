//! The part of an optimizer that is its own.

use std::fmt::Debug;

use tensure_kernels::cpu::Cpu;
use tensure_kernels::{AnyDevice, DType, Device, Float};

use super::rows::ZeroRows;
use super::step::{RawStep, Step};
use super::together::Waiting;
use crate::error::Result;

/// How an optimizer changes one parameter. An [`Engine`](super::Engine) makes an optimizer of it.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::optim::{Engine, Step, UpdateRule};
///
/// #[derive(Debug)]
/// struct SignSgd;
///
/// impl UpdateRule for SignSgd {
///     fn update<E: Float, D: Device>(&self, step: &mut Step<E, D>) -> tensure::Result<()> {
///         step.set_weight(step.weight() - step.gradient().sign() * step.learning_rate())
///     }
/// }
///
/// let mut weight = Param::new(&Cpu::default().tensor([3f32, -5.]));
/// let gradients = weight.tensor().square().sum().backward();
/// Engine::new(SignSgd, 0.5).step(&mut weight, &gradients)?;
/// assert_eq!(weight.tensor().array(), [2.5, -4.5]);
/// # Ok::<(), tensure::Error>(())
/// ```
pub trait UpdateRule: Debug + Send + Sync + 'static {
    /// Takes one parameter's step. `E` is `f64` for a parameter of that type, and else `f32`.
    fn update<E: Float, D: Device>(&self, step: &mut Step<'_, E, D>) -> Result<()>;

    /// The names of the tensors to keep for each parameter, under which a checkpoint holds them.
    /// They start as zeros. A name is made of ASCII letters, digits and `_`.
    fn state_names(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// The sizes of the state of this name for a weight of these sizes. By default, the same.
    fn state_sizes(&self, name: &str, weight: &[usize]) -> Vec<usize> {
        _ = name;
        weight.to_vec()
    }

    /// What a step with this weight decay does to the rows of a matrix whose gradient is zeros. If it
    /// need not update them, a large embedding costs only the rows that were looked up.
    fn zero_rows(&self, weight_decay: f64) -> ZeroRows {
        _ = weight_decay;
        ZeroRows::Updated
    }

    /// Refuses settings that are out of range. It runs before each step changes anything.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// An [`UpdateRule`] that can be `dyn`. Other crates cannot name it.
pub trait AnyRule: Debug + Send + Sync {
    fn update_raw(&self, step: RawStep<'_>) -> Result<Option<Waiting>>;
    fn names(&self) -> Vec<&'static str>;
    fn sizes(&self, name: &str, weight: &[usize]) -> Vec<usize>;
    fn with_zero_rows(&self, decay: f64) -> ZeroRows;
    fn check_settings(&self) -> Result<()>;
}

impl<R: UpdateRule> AnyRule for R {
    fn update_raw(&self, step: RawStep<'_>) -> Result<Option<Waiting>> {
        fn on<D: Device>(rule: &impl UpdateRule, step: RawStep<'_>) -> Result<Option<Waiting>> {
            match step.gradient.dtype() {
                DType::F64 => Step::<f64, D>::run(step, |step| rule.update(step)),
                _ => Step::<f32, D>::run(step, |step| rule.update(step)),
            }
        }
        match step.gradient.device() {
            AnyDevice::Cpu(_) => on::<Cpu>(self, step),
            #[cfg(feature = "opencl")]
            AnyDevice::OpenCl(_) => on::<tensure_kernels::opencl::OpenCl>(self, step),
        }
    }

    fn names(&self) -> Vec<&'static str> {
        self.state_names()
    }

    fn sizes(&self, name: &str, weight: &[usize]) -> Vec<usize> {
        self.state_sizes(name, weight)
    }

    fn with_zero_rows(&self, decay: f64) -> ZeroRows {
        self.zero_rows(decay)
    }

    fn check_settings(&self) -> Result<()> {
        self.check()
    }
}
