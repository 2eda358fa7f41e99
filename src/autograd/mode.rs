//! Whether this thread records operations.

use std::cell::Cell;
use std::thread::LocalKey;

thread_local! {
    static RECORDING: Cell<bool> = const { Cell::new(true) };
    static REPLAYING: Cell<bool> = const { Cell::new(false) };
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

pub(crate) fn with_recording<T>(recording: bool, body: impl FnOnce() -> T) -> T {
    with_flag(&RECORDING, recording, body)
}

/// Whether a forward pass is running for the second time, and so must update no statistics.
pub(crate) fn is_replaying() -> bool {
    REPLAYING.get()
}

/// Runs a forward pass again, recording it.
pub(crate) fn replay<T>(body: impl FnOnce() -> T) -> T {
    with_flag(&REPLAYING, true, || with_recording(true, body))
}

/// Runs a parallel region with this thread's flags as a new thread has them. A rayon worker that
/// waits for the region runs other people's jobs, which must not see our `no_grad`.
pub(crate) fn isolated<T>(body: impl FnOnce() -> T) -> T {
    with_flag(&REPLAYING, false, || with_recording(true, body))
}

/// Sets a flag for the length of `body`, even if that panics.
pub(crate) fn with_flag<T>(
    flag: &'static LocalKey<Cell<bool>>,
    value: bool,
    body: impl FnOnce() -> T,
) -> T {
    struct Restore(&'static LocalKey<Cell<bool>>, bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _restore = Restore(flag, flag.replace(value));
    body()
}
