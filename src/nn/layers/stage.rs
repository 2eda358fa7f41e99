//! How a member of a tuple takes over the work of those that follow it.
//!
//! Each member describes itself as a [`Stage`]. A layer that can do the next stages in its own
//! kernel absorbs them, and they then hand on their input as it is. So the types of a chain stay as
//! they are. The types here are `pub` only to appear in [`Forward`](crate::nn::Forward)'s hidden
//! methods; no other crate can name them.

use super::Activation;
use super::batch_norm::AnyBatchNorm;
use crate::autograd::Var;
use crate::error::Result;

/// What a member does, as far as the one before it cares.
#[derive(Clone, Copy)]
pub struct Stage<'a>(pub(crate) Kind<'a>);

#[derive(Clone, Copy)]
pub(crate) enum Kind<'a> {
    Other,
    Activation(Activation),
    BatchNorm(&'a dyn AnyBatchNorm),
    MaxPool,
}

impl Stage<'_> {
    /// A member that nothing absorbs.
    pub(crate) const OTHER: Self = Self(Kind::Other);
}

/// The members of a tuple, while they run.
pub struct Chain<'a> {
    stages: &'a [Stage<'a>],
    /// How many members have begun to run.
    begun: usize,
    /// How many members' work is done or under way.
    covered: usize,
    /// Whether the running member's work was done by an earlier one.
    absorbed: bool,
    /// Whether a ReLU was absorbed and left for the max pool after it to apply.
    owes_relu: bool,
}

impl<'a> Chain<'a> {
    pub(crate) fn new(stages: &'a [Stage<'a>]) -> Self {
        Self { stages, begun: 0, covered: 0, absorbed: false, owes_relu: false }
    }

    /// Moves on to the next member.
    pub(crate) fn advance(&mut self) -> &mut Self {
        self.begun += 1;
        self.absorbed = self.covered >= self.begun;
        self.covered = self.covered.max(self.begun);
        self
    }

    /// Whether the running member must only hand on its input.
    pub(crate) fn is_absorbed(&self) -> bool {
        self.absorbed
    }

    /// Absorbs the first member that is still to be done, if `accept` makes something of it.
    pub(crate) fn absorb<T>(&mut self, accept: impl FnOnce(Kind<'a>) -> Option<T>) -> Option<T> {
        let accepted = accept(self.stages.get(self.covered)?.0)?;
        self.covered += 1;
        Some(accepted)
    }

    /// Absorbs an activation, if one comes next, and applies it in the buffer of `x`.
    ///
    /// A ReLU changes places with a max pool that follows it. The values and the gradients stay the
    /// same, and it has far fewer elements to work on and to keep.
    pub(crate) fn activate(&mut self, x: Var) -> Result<Var> {
        match (self.take_activation(), self.stages.get(self.covered)) {
            (Some(Activation::Relu), Some(Stage(Kind::MaxPool))) => self.owes_relu = true,
            (Some(activation), _) => return activation.apply(x),
            (None, _) => {}
        }
        Ok(x)
    }

    /// Applies to a max pool's result the ReLU that was left for it, if there is one.
    pub(crate) fn catch_up(&mut self, x: Var) -> Result<Var> {
        if std::mem::take(&mut self.owes_relu) { Activation::Relu.apply(x) } else { Ok(x) }
    }

    /// Absorbs an activation, if one comes next.
    pub(crate) fn take_activation(&mut self) -> Option<Activation> {
        self.absorb(|kind| if let Kind::Activation(next) = kind { Some(next) } else { None })
    }
}
