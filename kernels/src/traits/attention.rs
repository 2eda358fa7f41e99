//! Fused attention.

use crate::sealed::Sealed;

/// Fused attention.
pub trait AttentionKernel: Sealed {}
