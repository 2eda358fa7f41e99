//! What every caller of the driver needs: its buffers, and what its error codes mean.

use std::sync::{Mutex, MutexGuard, PoisonError};

use opencl3::error_codes::{
    CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, CL_INVALID_COMMAND_QUEUE,
    CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES, ClError,
};
use opencl3::event::{CL_COMPLETE, Event};

use super::DeviceInfo;
use crate::Error;

pub(super) type Allocation = opencl3::memory::Buffer<u8>;

/// Whether freeing memory may help. `CL_OUT_OF_RESOURCES` is also what a device answers after a
/// reset, and only a queue that still works tells the two apart.
pub(super) fn may_be_shortage(error: &ClError) -> bool {
    matches!(
        error.0,
        CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_RESOURCES | CL_OUT_OF_HOST_MEMORY
    )
}

/// The error for a lack of memory.
pub(super) fn shortage(info: &DeviceInfo, action: &str, error: ClError) -> Error {
    let name = &info.name;
    error!(
        Memory,
        "{name} has too little memory to {action} ({error}); drop tensors or use a smaller batch"
    )
}

/// The error for a driver's refusal to do `action`.
pub(super) fn failure(info: &DeviceInfo, action: &str, error: ClError) -> Error {
    let name = &info.name;
    match error.0 {
        CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY => shortage(info, action, error),
        CL_OUT_OF_RESOURCES
        | CL_INVALID_COMMAND_QUEUE
        | CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST => error!(
            Device,
            "{name} failed to {action} ({error}), and its tensors may be lost. Its driver has likely \
             reset it, as a watchdog does when a kernel runs for some seconds on a GPU that drives a \
             display; start the program again with smaller operations or a longer timeout"
        ),
        _ => error!(Device, "{name} failed to {action} ({error}); check its driver with `clinfo`"),
    }
}

/// Whether a command has ended, well or badly.
pub(super) fn is_over(event: &Event) -> bool {
    event.command_execution_status().is_ok_and(|status| status.0 <= CL_COMPLETE)
}

/// No lock here guards an invariant that a panic could break.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
