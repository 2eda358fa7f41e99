//! The ends of a transformer block's parts: a projection, a dropout and a residual sum.
//!
//! Where no dropout comes between them, they are one operation.

use tensure_kernels::{Device, Float};
use tensure_shapes::Dim;

use super::{Activation, Dropout, LinearOf};
use crate::autograd::Var;
use crate::error::{Result, named};
use crate::ops::elementwise::{Function, binary};

impl<In: Dim, Out: Dim, E: Float, D: Device> LinearOf<In, Out, E, D> {
    /// `residual + dropout(self(x))`.
    pub(crate) fn add_to(&self, residual: &Var, x: &Var, dropout: Option<&Dropout>) -> Result<Var> {
        match active(dropout) {
            None => named("Linear", || self.apply_with(x, None, Some(residual))),
            Some(dropout) => add_dropped(residual, named("Linear", || self.apply(x))?, dropout),
        }
    }

    /// `residual + outer(second(inner(activation(self(x)))))`, given the two dropouts.
    pub(crate) fn add_network_to(
        &self,
        residual: &Var,
        x: &Var,
        activation: Activation,
        second: &LinearOf<Out, In, E, D>,
        [inner, outer]: [Option<&Dropout>; 2],
    ) -> Result<Var> {
        let both = |sum| named("Linear", || self.feed_forward(x, activation, second, sum));
        match (active(inner), active(outer)) {
            (None, None) => both(Some(residual)),
            (None, Some(outer)) => add_dropped(residual, both(None)?, outer),
            (Some(inner), _) => {
                let hidden = named("Linear", || self.apply_with(x, Some(activation), None))?;
                second.add_to(residual, &named("Dropout", || inner.apply(hidden))?, outer)
            }
        }
    }
}

fn active(dropout: Option<&Dropout>) -> Option<&Dropout> {
    dropout.filter(|dropout| dropout.is_active())
}

fn add_dropped(residual: &Var, change: Var, dropout: &Dropout) -> Result<Var> {
    binary(Function::Add, named("Dropout", || dropout.apply(change))?, residual)
}
