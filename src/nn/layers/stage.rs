//! How a member of a tuple takes over the work of those that follow it.
//!
//! Each member describes itself as a [`Stage`]. A layer that can do the next stages in its own
//! kernel absorbs them, and they then hand on their input as it is. So the types of a chain stay as
//! they are. The types here are `pub` only to appear in [`Forward`](crate::nn::Forward)'s hidden
//! methods; no other crate can name them.

use std::marker::PhantomData;

use super::Activation;

/// What a member does, as far as the one before it cares.
#[derive(Clone, Copy)]
pub struct Stage<'a>(pub(crate) Kind<'a>);

#[derive(Clone, Copy)]
pub(crate) enum Kind<'a> {
    Other(PhantomData<&'a ()>),
    Activation(Activation),
}

impl Stage<'_> {
    /// A member that nothing absorbs.
    pub(crate) const OTHER: Self = Self(Kind::Other(PhantomData));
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
}

impl<'a> Chain<'a> {
    pub(crate) fn new(stages: &'a [Stage<'a>]) -> Self {
        Self { stages, begun: 0, covered: 0, absorbed: false }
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

    /// Absorbs an activation, if one comes next.
    pub(crate) fn take_activation(&mut self) -> Option<Activation> {
        self.absorb(|kind| if let Kind::Activation(next) = kind { Some(next) } else { None })
    }
}
