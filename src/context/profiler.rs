//! Charging a thread's time and memory to the innermost operation that it is running.

use std::time::{Duration, Instant};

use tensure_kernels::{Activity, AnyDevice, Usage, interned};

use super::current;

/// The cost of all calls of one operation or kind of layer, in one direction.
///
/// It leaves out the operations that this one calls and that have a cost of their own.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperationCost {
    /// The name that its errors bear, such as `"matmul"` or `"Linear"`. The gradient rules of
    /// operations that ran before the profile began are under `"earlier"`. A kernel that did the
    /// work of several inside [`fused`](crate::fused) lists them, as in `"fused(Linear, Relu)"`.
    pub operation: &'static str,
    /// Whether this is the cost of its gradient rules.
    pub is_backward: bool,
    /// How often it ran. One layer may leave several gradient rules.
    pub calls: u64,
    /// The time of all calls.
    pub time: Duration,
    /// The memory that all calls took, whether or not they gave it back.
    pub bytes: u64,
}

pub(crate) struct Profiler {
    device: AnyDevice,
    costs: Vec<OperationCost>,
    /// The running operations, outermost first, as places in `costs`.
    running: Vec<usize>,
    /// Whether the innermost of those takes the cost of the operations that it calls.
    is_opaque: bool,
    /// The clock and the bytes taken when the last charge was made.
    charged: (Instant, u64),
    started: (Instant, Usage),
    /// How many of the thread's launches have been charged.
    launches: usize,
    /// The record of a profile around this one, which goes on afterwards.
    outer: Option<Activity>,
}

impl Profiler {
    pub fn start(device: AnyDevice) -> Self {
        device.wait_for_queue();
        let started @ (now, usage) = (Instant::now(), Usage::of_this_thread());
        Usage::set_peak(usage.held);
        let charged = (now, usage.taken);
        let (costs, running, is_opaque, launches) = Default::default();
        let outer = Activity::replace(Some(Activity::default()));
        Self { device, costs, running, is_opaque, charged, started, launches, outer }
    }

    /// The costs, the time since the start, the most memory in use above the start's, and the
    /// commands to devices.
    pub fn finish(&mut self) -> (Vec<OperationCost>, Duration, u64, Activity) {
        self.charge();
        let peak = Usage::of_this_thread().peak.abs_diff(self.started.1.held);
        let activity = Activity::replace(None).unwrap_or_default();
        (std::mem::take(&mut self.costs), self.started.0.elapsed(), peak, activity)
    }

    /// Charges all that happened since the last charge to the innermost operation.
    fn charge(&mut self) {
        self.device.wait_for_queue();
        let now = (Instant::now(), Usage::of_this_thread().taken);
        if let Some(&innermost) = self.running.last() {
            self.costs[innermost].time += now.0 - self.charged.0;
            self.costs[innermost].bytes += now.1 - self.charged.1;
        }
        self.charged = now;
        Activity::note(|activity| {
            if let Some(cost) = self.running.last().map(|&innermost| &self.costs[innermost]) {
                for launch in activity.launches.iter_mut().skip(self.launches) {
                    (launch.operation, launch.is_backward) = (cost.operation, cost.is_backward);
                }
            }
            self.launches = activity.launches.len();
        });
    }

    fn enter(&mut self, operation: &'static str, is_backward: bool) -> usize {
        if self.is_opaque {
            return 0;
        }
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

/// A profile around this one keeps its own peak and launches.
impl Drop for Profiler {
    fn drop(&mut self) {
        Activity::replace(self.outer.take());
        Usage::set_peak(self.started.1.peak.max(Usage::of_this_thread().peak));
    }
}

#[inline]
fn with_profiler<T>(action: impl FnOnce(&mut Profiler) -> T) -> Option<T> {
    #[cold]
    fn run<T>(action: impl FnOnce(&mut Profiler) -> T) -> Option<T> {
        Some(action(&mut current(|context| context.profiler.clone())?.borrow_mut()))
    }
    if current(|context| context.profiler.is_some()) { run(action) } else { None }
}

/// A running operation: its depth, or zero outside a profile.
///
/// It has no `Drop`, which would add code for unwinding to each use of each operation. One that a
/// panic leaves open ends with the operation around it.
#[derive(Clone, Copy)]
pub(crate) struct Span(usize);

impl Span {
    pub fn forward(operation: &'static str) -> Self {
        Self(with_profiler(|profiler| profiler.enter(operation, false)).unwrap_or(0))
    }

    /// An operation that counts those inside it as its own work.
    pub fn opaque(operation: &'static str) -> Self {
        let span = Self::forward(operation);
        with_profiler(|profiler| profiler.is_opaque = true);
        span
    }

    /// The gradient rule of an operation that [`current_operation`] named.
    #[inline]
    pub fn backward(operation: Option<&'static str>) -> Self {
        let operation = operation.unwrap_or("earlier");
        Self(with_profiler(|profiler| profiler.enter(operation, true)).unwrap_or(0))
    }

    #[inline]
    pub fn end(self) {
        if let Some(outer) = self.0.checked_sub(1) {
            with_profiler(|profiler| {
                profiler.charge();
                profiler.running.truncate(outer);
                profiler.is_opaque = false;
            });
        }
    }
}

/// The innermost operation that this thread is running, if it is in a profile.
#[inline]
pub(crate) fn current_operation() -> Option<&'static str> {
    with_profiler(|profiler| Some(profiler.costs[*profiler.running.last()?].operation))?
}

/// An operation's name, and whether it is its gradient rule that runs.
pub(crate) type Label = (&'static str, bool);

/// [`current_operation`], with its direction.
pub(crate) fn current_label() -> Option<Label> {
    let cost = |profiler: &mut Profiler| Some(profiler.costs[*profiler.running.last()?].clone());
    with_profiler(cost)?.map(|cost| (cost.operation, cost.is_backward))
}

/// Runs a kernel that operations left for later. Its cost is theirs, whichever one is running now.
pub(crate) fn charged_to<T>(labels: &[Label], kernel: impl FnOnce() -> T) -> T {
    let entered =
        labels.first().and_then(|_| with_profiler(|profiler| profiler.enter_deferred(labels)));
    let value = kernel();
    if let Some((depth, was_opaque)) = entered {
        Span(depth).end();
        with_profiler(|profiler| profiler.is_opaque = was_opaque);
    }
    value
}

impl Profiler {
    /// Returns the depth, and whether the running operation is opaque.
    fn enter_deferred(&mut self, labels: &[Label]) -> (usize, bool) {
        let is_backward = labels.iter().all(|label| label.1);
        let mut names = Vec::new();
        for &(name, is_rule) in labels {
            let name =
                if is_rule && !is_backward { format!("{name} backward") } else { name.to_owned() };
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let was_opaque = std::mem::take(&mut self.is_opaque);
        if names.len() > 1 {
            return (
                self.enter(interned(format!("fused({})", names.join(", "))), is_backward),
                was_opaque,
            );
        }
        // One operation's call has been counted.
        let calls = Vec::from_iter(self.costs.iter().map(|cost| cost.calls));
        let depth = self.enter(labels[0].0, is_backward);
        self.costs.iter_mut().zip(calls).for_each(|(cost, calls)| cost.calls = calls);
        (depth, was_opaque)
    }
}
