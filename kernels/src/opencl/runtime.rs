//! What all of the handles on one physical device share.

use std::ops::Deref;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use opencl3::context::Context;
use opencl3::error_codes::ClError;
use opencl3::memory::CL_MEM_READ_WRITE;

use super::DeviceInfo;
use super::driver::{Allocation, failure, lock, may_be_shortage, shortage};
use super::program::Programs;
use super::queue::Queue;
use super::tuning::Choices;
use crate::Result;
use crate::pool::Pool;

/// A device's context. It lasts as long as the process, so that no program is built twice.
pub(super) struct Runtime {
    pub info: &'static DeviceInfo,
    pub context: Context,
    pub queue: Queue,
    pub pool: Pool<Allocation>,
    pub programs: Programs,
    pub choices: Choices,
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
        let queue = Queue::new(&context, info.memory)?;
        let pool = Pool::new(usize::try_from(info.memory / 2).unwrap_or(usize::MAX));
        let (programs, choices, leases) = Default::default();
        Ok(Self { info, context, queue, pool, programs, choices, leases })
    }

    /// Makes a call that needs device memory, and that has done nothing if it fails. Most drivers find
    /// a buffer's memory only when it is first used, so any such call may be the one that runs out.
    pub fn attempt<T>(
        &self,
        action: &str,
        mut call: impl FnMut() -> opencl3::Result<T>,
    ) -> Result<T> {
        call().or_else(|error| {
            self.recover(action, error)?;
            call().map_err(|error| match may_be_shortage(&error) {
                true => shortage(self.info, action, error),
                false => failure(self.info, action, error),
            })
        })
    }

    /// After an error that may be a shortage, frees the spare memory and finishes the queued work.
    pub fn recover(&self, action: &str, error: ClError) -> Result<()> {
        let outcome = if may_be_shortage(&error) {
            self.pool.clear();
            self.queue.finish().inspect(|()| self.queue.free_spare_memory())
        } else {
            Err(error)
        };
        outcome.map_err(|error| failure(self.info, action, error))
    }

    /// Reads a buffer. A failure may be that of the kernels which were to write it, so there is no
    /// second try.
    pub fn read(&self, source: &Allocation, start: usize, bytes: &mut [u8]) -> Result<()> {
        self.queue
            .read(source, start, bytes)
            .map_err(|error| failure(self.info, "read a result", error))
    }

    pub fn write(&self, target: &Allocation, bytes: &[u8]) -> Result<()> {
        self.attempt("write a buffer", || self.queue.write(target, bytes))
    }

    /// A write that may overlap with kernels.
    pub fn write_beside(&self, target: &Allocation, bytes: &[u8]) -> Result<()> {
        self.attempt("write a buffer", || self.queue.write_beside(&self.context, target, bytes))
    }

    pub fn free_spare_memory(&self) {
        self.pool.clear();
        self.queue.free_spare_memory();
    }

    pub fn allocate(&self, bytes: usize) -> Result<Allocation> {
        self.attempt("allocate a buffer", || {
            // SAFETY: with these flags the driver reads no host pointer.
            unsafe { Allocation::create(&self.context, CL_MEM_READ_WRITE, bytes, ptr::null_mut()) }
        })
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
            self.free_spare_memory();
        }
    }
}
