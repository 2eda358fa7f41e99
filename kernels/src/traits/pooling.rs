//! Pooling and resizing.

use crate::sealed::Sealed;

/// Pooling and resizing.
pub trait PoolKernel: Sealed {}
