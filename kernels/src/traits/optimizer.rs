//! Optimizer steps.

use smallvec::SmallVec;

use crate::sealed::Sealed;
use crate::{Buffer, Result};

/// One step's rule, with `w` the weight and `g` its gradient.
///
/// A state that falls below the least normal number becomes zero, since arithmetic on subnormals
/// is many times slower on some processors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Update {
    /// `g += decay * w`. With momentum, which takes one state `b`: `b = momentum * b + g`, and then
    /// `g += momentum * b` if `nesterov`, else `g = b`. Last, `w -= rate * g`.
    Sgd {
        /// The learning rate.
        rate: f64,
        /// Zero for none, and then there is no state.
        momentum: f64,
        /// Whether the momentum is Nesterov's.
        nesterov: bool,
        /// The L2 penalty.
        decay: f64,
    },
    /// Takes two states, `m` and `v`: `g += decay * w`; `m += (1 - betas[0]) * (g - m)`;
    /// `v = betas[1] * v + (1 - betas[1]) * g²`; `w = shrink * w - rate * m / (sqrt(v) * scale + eps)`.
    Adam {
        /// The learning rate over the first moment's bias correction.
        rate: f64,
        /// How slowly each moment moves.
        betas: [f64; 2],
        /// One over the square root of the second moment's bias correction.
        scale: f64,
        /// Keeps the divisor above zero.
        eps: f64,
        /// The L2 penalty.
        decay: f64,
        /// What decoupled weight decay leaves of the weight.
        shrink: f64,
    },
    /// Takes a state `v`, then `m` if `centered`, then `b` with momentum: `g += decay * w`;
    /// `v = alpha * v + (1 - alpha) * g²`; `m += (1 - alpha) * (g - m)`;
    /// `b = momentum * b + g / (sqrt(v - m²) + eps)`; `w -= rate * b`.
    RmsProp {
        /// The learning rate.
        rate: f64,
        /// How slowly the averages move.
        alpha: f64,
        /// Keeps the divisor above zero.
        eps: f64,
        /// The L2 penalty.
        decay: f64,
        /// Zero for none.
        momentum: f64,
        /// Whether to divide by the gradient's deviation in place of its root mean square.
        centered: bool,
    },
}

impl Update {
    /// How many buffers of state the rule keeps for each weight. They start as zeros.
    pub fn states(&self) -> usize {
        match self {
            Self::Sgd { momentum, .. } => usize::from(*momentum != 0.0),
            Self::Adam { .. } => 2,
            Self::RmsProp { momentum, centered, .. } => {
                1 + usize::from(*centered) + usize::from(*momentum != 0.0)
            }
        }
    }
}

/// The buffers of one step, all dense and of one length and type, `f32` or `f64`.
pub struct Step<'a> {
    /// Gets the new weight. It holds the old one too, unless there is a `previous`.
    pub weight: &'a mut Buffer,
    /// The old weight, when something else still reads its buffer.
    pub previous: Option<&'a Buffer>,
    /// The gradient.
    pub gradient: &'a Buffer,
    /// The rule's state.
    pub states: SmallVec<[&'a mut Buffer; 3]>,
}

impl Step<'_> {
    pub(crate) fn check(&self, update: &Update) -> Result<()> {
        self.expect_len(self.gradient.len())?;
        self.check_from(update, 0)
    }

    /// For a gradient that is a part of its buffer, from `start`.
    pub(crate) fn check_from(&self, update: &Update, start: usize) -> Result<()> {
        let (count, needed) = (self.states.len(), update.states());
        ensure!(count == needed, Argument, "the update keeps {needed} states, not {count}");
        for buffer in self.states.iter().map(|state| &**state).chain(self.previous) {
            self.expect_len(buffer.len())?;
            buffer.expect_dtype(self.weight.dtype())?;
        }
        self.expect_len(self.gradient.len().saturating_sub(start).min(self.weight.len()))?;
        self.gradient.expect_dtype(self.weight.dtype())
    }

    fn expect_len(&self, len: usize) -> Result<()> {
        let expected = self.weight.len();
        ensure!(
            len == expected,
            Shape,
            "a weight of {expected} elements has state or a gradient of {len}"
        );
        Ok(())
    }
}

/// Updates a weight and its optimizer state in one pass over memory.
pub trait OptimizerKernel: Sealed {
    /// Takes one step.
    fn update_weight(&self, update: &Update, step: Step<'_>) -> Result<()>;

    /// Whether it has [`update_weights`](Self::update_weights).
    fn updates_together(&self) -> bool {
        false
    }

    /// Takes a step of each of several weights, in few launches. Beside each is the place in its
    /// gradient's buffer where the gradient starts, and that buffer may be longer.
    fn update_weights(&self, _update: &Update, _steps: &mut [(Step<'_>, usize)]) -> Result<()> {
        bail!(Device, "this device steps one weight at a time")
    }
}
