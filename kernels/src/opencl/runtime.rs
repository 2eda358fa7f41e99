//! What all of the handles on one physical device share.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use opencl3::context::Context;
use opencl3::error_codes::{
    CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES, ClError,
};

use super::DeviceInfo;
use super::block::Allocation;
use super::program::Programs;
use super::queue::Queue;
use crate::pool::Pool;
use crate::{Error, Result};

/// A device's context. It lasts as long as the process, so that no program is built twice.
pub(super) struct Runtime {
    pub info: &'static DeviceInfo,
    pub context: Context,
    pub queue: Queue,
    pub pool: Pool<Allocation>,
    pub programs: Programs,
    leases: AtomicUsize,
}

impl Runtime {
    pub fn lease(info: &'static DeviceInfo) -> Result<Lease> {
        static OPEN: Mutex<Vec<&'static Runtime>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        let runtime = match open.iter().find(|runtime| runtime.info.index == info.index) {
            Some(&runtime) => runtime,
            None => {
                let runtime = Self::open(info).map_err(|error| failure(info, "start", error))?;
                let runtime = &*Box::leak(Box::new(runtime));
                open.push(runtime);
                runtime
            }
        };
        runtime.leases.fetch_add(1, Ordering::Relaxed);
        Ok(Lease(runtime))
    }

    fn open(info: &'static DeviceInfo) -> opencl3::Result<Self> {
        let context = Context::from_device(&info.device)?;
        let queue = Queue::new(&context)?;
        let pool = Pool::new(usize::try_from(info.memory / 2).unwrap_or(usize::MAX));
        let (programs, leases) = Default::default();
        Ok(Self { info, context, queue, pool, programs, leases })
    }

    /// Makes a call that needs device memory. Most drivers find a buffer's memory only when it is
    /// first used, so any call may be the one that runs out; the pool then gives up its spares.
    pub fn attempt<T>(
        &self,
        action: &str,
        mut call: impl FnMut() -> opencl3::Result<T>,
    ) -> Result<T> {
        let outcome = call().or_else(|error| {
            if !is_shortage(error.0) {
                return Err(error);
            }
            self.pool.clear();
            self.queue.finish()?;
            call()
        });
        outcome.map_err(|error| failure(self.info, action, error))
    }
}

fn is_shortage(code: i32) -> bool {
    matches!(code, CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_RESOURCES | CL_OUT_OF_HOST_MEMORY)
}

/// The error for a driver's refusal to do `action`.
pub(super) fn failure(info: &DeviceInfo, action: &str, error: ClError) -> Error {
    let name = &info.name;
    if is_shortage(error.0) {
        error!(
            Memory,
            "{name} has too little memory to {action} ({error}); drop tensors or use a smaller batch"
        )
    } else {
        error!(Device, "{name} failed to {action} ({error}); check its driver with `clinfo`")
    }
}

/// A handle's hold on a runtime. The last to go frees the spare memory and waits for the queue,
/// because a driver that is still at work when the process exits may crash it.
pub(super) struct Lease(&'static Runtime);

impl Lease {
    pub fn get(&self) -> &'static Runtime {
        self.0
    }
}

impl Deref for Lease {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.leases.fetch_sub(1, Ordering::AcqRel) == 1 {
            // Nothing is left that could read a result, so a failure has nobody to go to.
            let _ = self.queue.finish();
            self.pool.clear();
        }
    }
}

/// No lock here guards an invariant that a panic could break.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
