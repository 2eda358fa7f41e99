//! A bound on the memory that a process spends on keeping something, such as packed weights.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The bytes that are still free.
pub(super) struct Budget(AtomicUsize);

/// A part of a budget, which returns to it when this is dropped.
pub(super) struct Spending(&'static Budget, usize);

impl Budget {
    pub const fn new(bytes: usize) -> Self {
        Self(AtomicUsize::new(bytes))
    }

    /// `None` if there is not so much left.
    pub fn spend(&'static self, bytes: usize) -> Option<Spending> {
        let taken = self.0.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes));
        taken.ok().map(|_| Spending(self, bytes))
    }
}

impl Drop for Spending {
    fn drop(&mut self) {
        self.0.0.fetch_add(self.1, Relaxed);
    }
}
