//! Uploads that travel while kernels run.
//!
//! A buffer from the pool may still be in use by queued kernels, so nothing can write it early. The
//! bytes therefore go through a queue of their own to a spare buffer on the device, and the main
//! queue copies them from there in its turn, which is far faster than the bus.

use std::ptr;

use opencl3::Result;
use opencl3::command_queue::{CommandQueue, enqueue_copy_buffer, enqueue_write_buffer};
use opencl3::context::Context;
use opencl3::event::Event;
use opencl3::memory::{CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_mem};

use super::driver::{Allocation, is_over};

/// Fewer bytes cross the bus in less time than the two commands take.
const LEAST: usize = 64 << 10;
/// The most bytes of all slots, on the host and again on the device.
const ROOM: usize = 256 << 20;

pub(super) struct Transfers {
    commands: CommandQueue,
    slots: Vec<Slot>,
    room: usize,
}

/// The way of one upload at a time.
struct Slot {
    capacity: usize,
    /// Host memory of the driver's own. A GPU reads other memory only with the host's help.
    pinned: Allocation,
    /// Where `pinned` is mapped, for as long as the slot lasts.
    address: usize,
    on_device: Allocation,
    /// The latest command that uses it.
    busy_until: Option<Event>,
}

impl Transfers {
    pub fn new(context: &Context, device_memory: u64) -> Result<Self> {
        let room = (ROOM as u64).min(device_memory / 32) as usize;
        Ok(Self { commands: CommandQueue::create_default(context, 0)?, slots: Vec::new(), room })
    }

    /// Starts to send `bytes`, and has `main` copy them to the start of `target`. It returns `false`,
    /// having done nothing, if they are too few or there is no room for them.
    pub fn send(
        &mut self,
        context: &Context,
        main: &CommandQueue,
        target: &Allocation,
        bytes: &[u8],
    ) -> Result<bool> {
        let len = bytes.len();
        let Some(place) = self.free_slot(context, len) else { return Ok(false) };
        let slot = &mut self.slots[place];
        let (host, spare) = (ptr::with_exposed_provenance_mut(slot.address), slot.on_device.get());
        // SAFETY: the mapping has at least `len` bytes, and no command is using it. It is not written
        // or unmapped again until `busy_until` is over.
        let sent = unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), host, len);
            let (queue, host) = (self.commands.get(), host.cast());
            enqueue_write_buffer(queue, spare, CL_NON_BLOCKING, 0, len, host, 0, ptr::null())
        }?;
        slot.busy_until = Some(Event::new(sent));
        // A command may wait for another queue's only once that queue has been flushed.
        self.commands.flush()?;
        // SAFETY: the list is one live event, and the driver checks the ranges.
        let copied =
            unsafe { enqueue_copy_buffer(main.get(), spare, target.get(), 0, 0, len, 1, &sent) }?;
        slot.busy_until = Some(Event::new(copied));
        Ok(true)
    }

    fn free_slot(&mut self, context: &Context, len: usize) -> Option<usize> {
        let capacity = len.checked_next_power_of_two().filter(|_| len >= LEAST)?;
        let fits = |slot: &Slot| slot.capacity == capacity && slot.is_free();
        self.slots.iter().position(fits).or_else(|| {
            if !self.has_room(capacity) {
                self.trim();
            }
            let slot = self.has_room(capacity).then(|| self.new_slot(context, capacity))?.ok()?;
            self.slots.push(slot);
            Some(self.slots.len() - 1)
        })
    }

    fn has_room(&self, capacity: usize) -> bool {
        capacity <= self.room - self.slots.iter().map(|slot| slot.capacity).sum::<usize>()
    }

    fn new_slot(&self, context: &Context, capacity: usize) -> Result<Slot> {
        // SAFETY: with these flags the driver reads no host pointer.
        let create =
            |flags| unsafe { Allocation::create(context, flags, capacity, ptr::null_mut()) };
        let on_device = create(CL_MEM_READ_WRITE)?;
        let pinned = create(CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR)?;
        let mut host: cl_mem = ptr::null_mut();
        // SAFETY: the range is the whole of a new buffer. The call blocks only for other uploads.
        unsafe {
            let queue = &self.commands;
            queue.enqueue_map_buffer(
                &pinned,
                CL_BLOCKING,
                CL_MAP_WRITE,
                0,
                capacity,
                &mut host,
                &[],
            )
        }?;
        Ok(Slot {
            capacity,
            pinned,
            address: host.expose_provenance(),
            on_device,
            busy_until: None,
        })
    }

    /// Frees the slots that are not in use.
    pub fn trim(&mut self) {
        for slot in self.slots.extract_if(.., |slot| slot.is_free()) {
            let host = ptr::with_exposed_provenance_mut(slot.address);
            // SAFETY: this is the buffer's one mapping, and its address goes with the slot.
            let unmapped =
                unsafe { self.commands.enqueue_unmap_mem_object(slot.pinned.get(), host, &[]) };
            // A failure here loses no data, and the buffer is released all the same.
            _ = unmapped.and_then(|event| event.wait());
        }
    }
}

impl Slot {
    fn is_free(&self) -> bool {
        self.busy_until.as_ref().is_none_or(is_over)
    }
}
