//! Reductions and other operations along axes.

use crate::sealed::Sealed;

/// Reduces axes.
pub trait ReduceKernel: Sealed {}
