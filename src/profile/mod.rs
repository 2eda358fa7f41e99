//! Finding where a program's time and memory go.

mod table;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tensure_kernels::{Activity, Device, Launch};

use crate::context::{OperationCost, Profiler, scope};
use crate::sorting::sort_by_key;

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
    let profiler = Rc::new(RefCell::new(Profiler::start(device.erase())));
    let value = scope(|context| context.profiler = Some(profiler.clone()), body);
    (value, Profile::of(&mut profiler.borrow_mut()))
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
    activity: Activity,
}

impl Profile {
    fn of(profiler: &mut Profiler) -> Self {
        let (mut costs, elapsed, peak_bytes, activity) = profiler.finish();
        sort_by_key(&mut costs, |cost| [u64::MAX - cost.time.as_nanos() as u64, 0]);
        Self { costs, elapsed, peak_bytes, activity }
    }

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

    /// Each kernel that was launched on an OpenCL device, in order. The CPU has no launches.
    ///
    /// These and the counts below do not depend on the machine's speed, so a test can hold them.
    pub fn launches(&self) -> &[Launch] {
        &self.activity.launches
    }

    /// The bytes that were copied from the host to an OpenCL device.
    pub fn uploaded_bytes(&self) -> u64 {
        self.activity.uploaded_bytes
    }

    /// The bytes that were copied from an OpenCL device to the host.
    pub fn downloaded_bytes(&self) -> u64 {
        self.activity.downloaded_bytes
    }

    /// How often the body waited for an OpenCL device to empty its queue, as a read or
    /// `synchronize` does. The profile's own waits are left out.
    pub fn waits(&self) -> u64 {
        self.activity.waits
    }
}
