//! The one in-order queue of a device's kernels, shared between threads.
//!
//! Commands run in the order of their submission. So a buffer may go back to the pool, and be
//! handed out again, while commands that use it are still waiting.

use std::collections::VecDeque;
use std::ptr;
use std::sync::Mutex;

use opencl3::Result;
use opencl3::command_queue::{CommandQueue, enqueue_write_buffer};
use opencl3::context::Context;
use opencl3::event::Event;
use opencl3::kernel::Kernel;
use opencl3::memory::ClMem;
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};

use super::driver::{Allocation, is_over, lock};
use super::transfer::Transfers;
use crate::{Activity, DType, Usage, cpu};

/// Some drivers start no work until they are told to.
const FLUSH_EVERY: usize = 16;
/// A loop that never reads stays at most twice this many launches ahead of the device.
const LEAD: usize = 4096;
/// The most bytes that wait on the host to be uploaded.
const STAGING: usize = 256 << 20;

pub(super) struct Queue {
    commands: CommandQueue,
    progress: Mutex<Progress>,
    uploads: Mutex<VecDeque<Upload>>,
    transfers: Mutex<Transfers>,
}

#[derive(Default)]
struct Progress {
    launches: usize,
    milestone: Option<Event>,
    /// The latest launch, unless that is the milestone.
    latest: Option<Event>,
}

/// A copy of the caller's bytes, which the driver reads until `done`. The box keeps them in place. Any
/// thread may free it, so it counts in no thread's [`Usage`].
struct Upload {
    done: Event,
    len: usize,
    _bytes: Box<cpu::Block>,
}

impl Queue {
    pub fn new(context: &Context, device_memory: u64) -> Result<Self> {
        let transfers = Mutex::new(Transfers::new(context, device_memory)?);
        let (progress, uploads) = Default::default();
        Ok(Self {
            commands: CommandQueue::create_default(context, 0)?,
            progress,
            uploads,
            transfers,
        })
    }

    /// Queues a kernel over `global` items in groups of `local`. The outer error means that it was not
    /// queued. The inner one came afterwards, so the launch must not be repeated.
    ///
    /// # Safety
    /// The kernel's arguments are set, and with them it stays inside its buffers.
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        global: &[usize],
        local: &[usize],
    ) -> Result<Result<()>> {
        assert_eq!(global.len(), local.len());
        let mut progress = lock(&self.progress);
        // SAFETY: both arrays have the stated length, and the caller answers for the kernel.
        let event = unsafe {
            let (axes, global, local) = (global.len() as u32, global.as_ptr(), local.as_ptr());
            self.commands.enqueue_nd_range_kernel(
                kernel.get(),
                axes,
                ptr::null(),
                global,
                local,
                &[],
            )
        }?;
        Ok(self.pace(&mut progress, event))
    }

    /// Keeps the device busy, and the host from running far ahead of it.
    fn pace(&self, progress: &mut Progress, event: Event) -> Result<()> {
        progress.launches = progress.launches.wrapping_add(1);
        if progress.launches.is_multiple_of(FLUSH_EVERY) {
            self.commands.flush()?;
        }
        if !progress.launches.is_multiple_of(LEAD) {
            progress.latest = Some(event);
        } else if let Some(earlier) = progress.milestone.replace(event) {
            earlier.wait()?;
        }
        Ok(())
    }

    /// [`write`](Self::write), but the bytes travel beside the kernels that are queued, if any are.
    pub fn write_beside(&self, context: &Context, target: &Allocation, bytes: &[u8]) -> Result<()> {
        let is_busy = lock(&self.progress).latest.as_ref().is_some_and(|event| !is_over(event));
        if is_busy && lock(&self.transfers).send(context, &self.commands, target, bytes)? {
            return Ok(());
        }
        self.write(target, bytes)
    }

    /// Frees the buffers that uploads went through.
    pub fn free_spare_memory(&self) {
        lock(&self.transfers).trim();
    }

    /// Queues a copy of `bytes`, which are not empty, to the start of `target`. It waits only if
    /// the host has no room to keep them meanwhile.
    pub fn write(&self, target: &Allocation, bytes: &[u8]) -> Result<()> {
        let len = bytes.len();
        let enqueue = |from: &[u8], blocking| {
            let (queue, from) = (self.commands.get(), from.as_ptr().cast());
            // SAFETY: in both calls below `from` has `len` bytes, which either outlast a blocking call
            // or are kept in `uploads` until the copy is done.
            // The driver checks the range of the target.
            unsafe {
                enqueue_write_buffer(queue, target.get(), blocking, 0, len, from, 0, ptr::null())
            }
        };
        let staging = (self.release_uploads() + len <= STAGING)
            .then(|| Usage::uncounted(|| cpu::Block::new(DType::U8, len)));
        let Some(Ok(block)) = staging else {
            drop(Event::new(enqueue(bytes, CL_BLOCKING)?));
            Activity::note(|activity| activity.waits += 1);
            return Ok(());
        };
        let mut block = Box::new(block);
        block[..len].copy_from_slice(bytes);
        let _order = lock(&self.progress);
        let done = Event::new(enqueue(&block, CL_NON_BLOCKING)?);
        lock(&self.uploads).push_back(Upload { done, len, _bytes: block });
        Ok(())
    }

    /// Waits for the queue, and fills `bytes`, which are not empty, from byte `start` of `source`.
    pub fn read(&self, source: &Allocation, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the call blocks until the driver is done with `bytes`, and checks the range of the source.
        unsafe { self.commands.enqueue_read_buffer(source, CL_BLOCKING, start, bytes, &[]) }?;
        self.release_uploads();
        Ok(())
    }

    pub fn finish(&self) -> Result<()> {
        self.commands.finish()?;
        self.release_uploads();
        Ok(())
    }

    /// Frees the copies that the driver is done with, and counts the bytes of the rest.
    fn release_uploads(&self) -> usize {
        let mut uploads = lock(&self.uploads);
        Usage::uncounted(
            || while uploads.pop_front_if(|upload| is_over(&upload.done)).is_some() {},
        );
        uploads.iter().map(|upload| upload.len).sum()
    }
}
