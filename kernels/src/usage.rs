//! Counting the memory that a thread takes from the pools.

use std::cell::Cell;

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { taken: 0, held: 0, peak: 0 }) };
}

/// One thread's dealings with the pools of all devices, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// All that it has taken.
    pub taken: u64,
    /// What it has taken less what it has given back, which other threads may have taken.
    pub held: i64,
    /// The greatest `held` since [`set_peak`](Self::set_peak).
    pub peak: i64,
}

impl Usage {
    /// The calling thread's counts.
    pub fn of_this_thread() -> Self {
        USAGE.get()
    }

    /// Restarts the calling thread's peak from a value.
    pub fn set_peak(peak: i64) {
        USAGE.set(Self { peak, ..USAGE.get() });
    }

    /// Runs `body`, and leaves what it takes and gives back out of the counts.
    #[cfg(feature = "opencl")]
    pub(crate) fn uncounted<T>(body: impl FnOnce() -> T) -> T {
        let (before, value) = (USAGE.get(), body());
        USAGE.set(before);
        value
    }

    pub(crate) fn note_taken(bytes: usize) {
        let Self { taken, held, peak } = USAGE.get();
        let held = held.wrapping_add(bytes as i64);
        USAGE.set(Self { taken: taken.wrapping_add(bytes as u64), held, peak: peak.max(held) });
    }

    pub(crate) fn note_given(bytes: usize) {
        let usage = USAGE.get();
        USAGE.set(Self { held: usage.held.wrapping_sub(bytes as i64), ..usage });
    }
}
