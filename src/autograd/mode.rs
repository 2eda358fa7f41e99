//! Whether this thread records operations.

use std::cell::Cell;

thread_local! {
    static RECORDING: Cell<bool> = const { Cell::new(true) };
}

/// Runs `body` without recording: its results are untracked, and keep nothing alive for a gradient.
///
/// It holds for the calling thread only. A rayon worker that waits runs other jobs meanwhile, so
/// put `no_grad` inside the closures of your own parallel loops, not around them.
///
/// ```
/// # use tensure::prelude::*;
/// let x = Cpu::default().tensor([1f32, 2.]).trace();
/// assert!(x.square().is_tracked());
/// assert!(!no_grad(|| x.square()).is_tracked());
/// ```
pub fn no_grad<T>(body: impl FnOnce() -> T) -> T {
    with_recording(false, body)
}

#[inline]
pub(crate) fn is_recording() -> bool {
    RECORDING.get()
}

/// Sets the flag for the length of `body`, even if that panics.
pub(crate) fn with_recording<T>(recording: bool, body: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            RECORDING.set(self.0);
        }
    }
    let _restore = Restore(RECORDING.replace(recording));
    body()
}
