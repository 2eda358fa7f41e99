//! Packed forms of frozen weights, kept with their buffers.
//!
//! Packing is a large part of a product with few rows. A packed form is a second copy, though, so
//! all of them together stay within a budget: a small model gets the gain, and a large one, whose
//! products wait on memory anyway, does not double in size.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::matrix::Matrix;
use super::packed::Packed;
use crate::cpu::budget::{Budget, Spending};
use crate::{Result, View};

/// The most rows of a product whose packing is worth the memory to save.
pub(super) const MOST_ROWS: usize = 128;
/// The bytes that the process may keep.
static BUDGET: Budget = Budget::new(64 << 20);

/// What is kept for one view of a buffer.
#[derive(Default)]
pub(super) struct Kept {
    was_used: AtomicBool,
    packed: OnceLock<(Packed<f32>, Spending)>,
}

impl Kept {
    /// Notes a use of `view`, which is `matrix`. It is packed at its second, since a weight that is
    /// used only once would not repay the fresh memory.
    pub fn for_use(view: View<'_>, matrix: Matrix<'_, f32>) -> Result<Arc<Self>> {
        let kept = view.buffer().derived(*view.layout(), || Ok(Self::default()))?;
        if kept.packed.get().is_none()
            && kept.was_used.swap(true, Relaxed)
            && let Some(spending) = BUDGET.spend(Packed::bytes(matrix.rows, matrix.columns))
        {
            // Another thread may have come first. Waiting for it could stall a rayon worker.
            _ = kept.packed.set((Packed::new(matrix)?, spending));
        }
        Ok(kept)
    }

    pub fn packed(&self) -> Option<&Packed<f32>> {
        self.packed.get().map(|(packed, _)| packed)
    }
}
