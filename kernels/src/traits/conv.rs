//! Convolutions.

use crate::sealed::Sealed;

/// Convolutions.
pub trait ConvKernel: Sealed {}
