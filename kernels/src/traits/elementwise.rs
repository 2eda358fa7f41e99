//! Operations on each element alone.

use crate::sealed::Sealed;

/// Maps elements to elements.
pub trait ElementwiseKernel: Sealed {}
