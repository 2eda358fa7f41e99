//! Charging a thread's time and memory to the innermost operation that it is running.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tensure_kernels::{AnyDevice, Usage};

use super::{OperationCost, Profile};
use crate::sorting::sort_by_key;

/// How many recordings there are in the process. While there are none, an operation only reads this.
static RECORDINGS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static RECORDER: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

struct Recorder {
    device: AnyDevice,
    costs: Vec<OperationCost>,
    /// The running operations, outermost first, as places in `costs`.
    running: Vec<usize>,
    /// The clock and the bytes taken when the last charge was made.
    charged: (Instant, u64),
}

impl Recorder {
    /// Charges all that happened since the last charge to the innermost operation.
    fn charge(&mut self) {
        self.device.wait_for_queue();
        let now = (Instant::now(), Usage::of_this_thread().taken);
        if let Some(&innermost) = self.running.last() {
            self.costs[innermost].time += now.0 - self.charged.0;
            self.costs[innermost].bytes += now.1 - self.charged.1;
        }
        self.charged = now;
    }

    fn enter(&mut self, operation: &'static str, is_backward: bool) -> usize {
        self.charge();
        let is_it =
            |cost: &OperationCost| (cost.operation, cost.is_backward) == (operation, is_backward);
        let place = self.costs.iter().position(is_it).unwrap_or_else(|| {
            let time = Duration::ZERO;
            self.costs.push(OperationCost { operation, is_backward, calls: 0, time, bytes: 0 });
            self.costs.len() - 1
        });
        // An operation that is built on another form of itself is one call.
        self.costs[place].calls += u64::from(self.running.last() != Some(&place));
        self.running.push(place);
        self.running.len()
    }
}

/// Does nothing on a thread that is not recording.
#[cold]
fn with_recorder(action: &mut dyn FnMut(&mut Recorder)) {
    // An operation may run in another thread-local's destructor, after this one's.
    let _ = RECORDER.try_with(|recorder| recorder.borrow_mut().as_mut().map(action));
}

/// A running operation: its depth, or zero if nobody is recording.
///
/// It has no `Drop`, which would add code for unwinding to each use of each operation. One that a
/// panic leaves open ends with the operation around it.
#[derive(Clone, Copy)]
pub(crate) struct Span(usize);

impl Span {
    pub fn forward(operation: &'static str) -> Self {
        Self::enter(operation, false)
    }

    /// The gradient rule of an operation that [`current_operation`] named.
    pub fn backward(operation: Option<&'static str>) -> Self {
        Self::enter(operation.unwrap_or("earlier"), true)
    }

    #[inline]
    fn enter(operation: &'static str, is_backward: bool) -> Self {
        let mut depth = 0;
        if RECORDINGS.load(Relaxed) > 0 {
            with_recorder(&mut |recorder| depth = recorder.enter(operation, is_backward));
        }
        Self(depth)
    }

    pub fn end(self) {
        if let Some(outer) = self.0.checked_sub(1) {
            with_recorder(&mut |recorder| {
                recorder.charge();
                recorder.running.truncate(outer);
            });
        }
    }
}

/// The innermost operation that this thread is running, if it is recording.
pub(crate) fn current_operation() -> Option<&'static str> {
    let mut name = None;
    if RECORDINGS.load(Relaxed) > 0 {
        with_recorder(&mut |recorder| {
            name = recorder.running.last().map(|&place| recorder.costs[place].operation);
        });
    }
    name
}

/// Keeps this thread recording until it is finished or dropped. One inside another suspends that.
pub(super) struct Recording {
    outer: Option<Recorder>,
    started: Instant,
    usage: Usage,
}

impl Recording {
    pub fn start(device: AnyDevice) -> Self {
        device.wait_for_queue();
        let (started, usage) = (Instant::now(), Usage::of_this_thread());
        Usage::set_peak(usage.held);
        let charged = (started, usage.taken);
        let recorder = Recorder { device, costs: Vec::new(), running: Vec::new(), charged };
        RECORDINGS.fetch_add(1, Relaxed);
        Self { outer: RECORDER.replace(Some(recorder)), started, usage }
    }

    pub fn finish(self) -> Profile {
        let mut recorder = RECORDER.take().expect("`start` put it there");
        recorder.charge();
        sort_by_key(&mut recorder.costs, |cost| [u64::MAX - cost.time.as_nanos() as u64, 0]);
        Profile {
            costs: recorder.costs,
            elapsed: self.started.elapsed(),
            peak_bytes: Usage::of_this_thread().peak.abs_diff(self.usage.held),
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        RECORDINGS.fetch_sub(1, Relaxed);
        RECORDER.set(self.outer.take());
        Usage::set_peak(self.usage.peak.max(Usage::of_this_thread().peak));
    }
}
