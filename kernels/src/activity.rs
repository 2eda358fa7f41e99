//! Recording what a thread asks of a device that has a queue.

use std::cell::RefCell;

thread_local! {
    static ACTIVITY: RefCell<Option<Activity>> = const { RefCell::new(None) };
}

/// One thread's commands to all devices.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// The launches, in order.
    pub launches: Vec<Launch>,
    /// The bytes copied from the host.
    pub uploaded_bytes: u64,
    /// The bytes copied to the host.
    pub downloaded_bytes: u64,
    /// How often the thread stopped until the device had caught up.
    pub waits: u64,
}

/// One run of a kernel on an OpenCL device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// The kernel's name, as a driver's own tools show it. It may differ in another release.
    pub kernel: &'static str,
    /// The operation that was charged with it, or `""` if none was running.
    pub operation: &'static str,
    /// Whether that operation's gradient rule launched it.
    pub is_backward: bool,
    /// Its work-groups. With fewer than the device has compute units, some of those stay idle.
    pub work_groups: u64,
    /// The size of its operands and results, each counted once: the bytes that it moves if it reads
    /// nothing twice. An operand of which it reads a part, such as a table, may count in full.
    pub bytes: u64,
}

impl Activity {
    /// Has the calling thread add to `next`, or record nothing. Returns what it added to before.
    pub fn replace(next: Option<Self>) -> Option<Self> {
        ACTIVITY.try_with(|activity| activity.replace(next)).ok().flatten()
    }

    /// Changes the calling thread's record, if it keeps one.
    pub fn note(change: impl FnOnce(&mut Self)) {
        _ = ACTIVITY.try_with(|activity| activity.borrow_mut().as_mut().map(change));
    }
}
