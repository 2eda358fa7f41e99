//! Evenly spaced numbers.

use crate::sealed::Sealed;
use crate::{Buffer, Result};

/// Counts. Other sequences are elementwise functions of the count.
pub trait SequenceKernel: Sealed {
    /// `len` values of `i64` from `start`, each `step` more than the last, wrapping.
    fn count_up(&self, start: i64, step: i64, len: usize) -> Result<Buffer>;
}
