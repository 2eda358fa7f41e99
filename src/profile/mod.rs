//! Finding where a program's time and memory go.

mod recorder;
mod table;

use std::time::Duration;

use tensure_kernels::Device;

pub(crate) use recorder::{Span, current_operation};

/// Runs `body`, and measures the time and memory of each operation in it, forward and backward.
///
/// It sees the operations that the calling thread starts. It waits for `device` after each one, so
/// that queued work counts for the operation that queued it; on OpenCL, `body` then runs slower
/// than it otherwise would. Run a step or two first, since the first fills caches.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let x: Tensor<Rank2<64, 64>> = dev.sample_normal().trace();
/// let (_gradients, report) = tensure::profile(&dev, || x.matmul(&x).tanh().sum().backward());
/// println!("{report}");
///
/// let matmul = report.costs().iter().find(|cost| cost.operation == "matmul" && !cost.is_backward);
/// assert!(matmul.is_some_and(|cost| cost.calls == 1 && cost.bytes >= 64 * 64 * 4));
/// ```
pub fn profile<T>(device: &impl Device, body: impl FnOnce() -> T) -> (T, Profile) {
    let recording = recorder::Recording::start(device.erase());
    let value = body();
    (value, recording.finish())
}

/// What [`profile`] measured. It prints as a table.
///
/// Memory is what the calling thread took from the host's and the device's pools. That leaves out
/// the working memory of other threads, and CPU tensors of 80 bytes or less.
#[derive(Clone, Debug)]
pub struct Profile {
    costs: Vec<OperationCost>,
    elapsed: Duration,
    peak_bytes: u64,
}

impl Profile {
    /// The cost of each operation, the slowest first.
    pub fn costs(&self) -> &[OperationCost] {
        &self.costs
    }

    /// The time of the whole body, the program's own code included.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The most memory in use at once, above what was in use at the start.
    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }
}

/// The cost of all calls of one operation or kind of layer, in one direction.
///
/// It leaves out the operations that this one calls and that have a cost of their own.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperationCost {
    /// The name that its errors bear, such as `"matmul"` or `"Linear"`. The gradient rules of
    /// operations that ran before the profile began are under `"earlier"`.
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
