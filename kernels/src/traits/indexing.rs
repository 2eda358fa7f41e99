//! Reading and writing elements at run-time indices.

use crate::sealed::Sealed;

/// Reading and writing elements at run-time indices.
pub trait IndexKernel: Sealed {}
