//! Device memory from the pool.

use std::ptr;

use opencl3::memory::CL_MEM_READ_WRITE;

use super::OpenCl;
use super::runtime::Runtime;
use crate::buffer::Memory;
use crate::{AnyDevice, Buffer, DType, Result};

pub(super) type Allocation = opencl3::memory::Buffer<u8>;

/// Bytes on a device. They hold what their last user left.
pub(crate) struct Block {
    /// OpenCL has no empty buffers, so an empty block has none.
    allocation: Option<Allocation>,
    /// The runtime whose pool takes it back, and its capacity.
    home: Option<(&'static Runtime, usize)>,
}

impl Block {
    pub(super) fn new(device: &OpenCl, dtype: DType, len: usize) -> Result<Self> {
        let runtime = device.runtime();
        let limit = usize::try_from(runtime.info.max_allocation).unwrap_or(usize::MAX);
        let Some(bytes) = len.checked_mul(dtype.size()).filter(|&bytes| bytes <= limit) else {
            bail!(
                Memory,
                "cannot allocate {len} elements of {dtype} ({} bytes): {} allows at most {limit} \
                 bytes in one buffer; split the tensor, or use a smaller batch or element type",
                len as u128 * dtype.size() as u128,
                runtime.info.name
            );
        };
        Ok(if bytes == 0 {
            Self { allocation: None, home: None }
        } else if device.0.settings.pool {
            let (allocation, capacity) =
                runtime.pool.take(bytes, limit, |bytes| runtime.allocate(bytes))?;
            Self { allocation: Some(allocation), home: Some((runtime, capacity)) }
        } else {
            Self { allocation: Some(runtime.allocate(bytes)?), home: None }
        })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let (Some(allocation), Some((runtime, capacity))) = (self.allocation.take(), self.home) {
            runtime.pool.give(allocation, capacity);
        }
    }
}

impl Runtime {
    pub(super) fn allocate(&self, bytes: usize) -> Result<Allocation> {
        self.attempt("allocate a buffer", || {
            // SAFETY: with these flags the driver reads no host pointer.
            unsafe { Allocation::create(&self.context, CL_MEM_READ_WRITE, bytes, ptr::null_mut()) }
        })
    }
}

impl OpenCl {
    /// The memory of a buffer that this device is about to use; `None` if it is empty.
    pub(super) fn memory_of<'a>(&self, buffer: &'a Buffer) -> Result<Option<&'a Allocation>> {
        match (buffer.device(), &buffer.memory) {
            (AnyDevice::OpenCl(owner), Memory::OpenCl(block)) if self.shares_memory_with(owner) => {
                self.0.faults.inherit(&owner.0.faults);
                Ok(block.allocation.as_ref())
            }
            (other, _) => bail!(
                Device,
                "{self:?} cannot use a tensor that is on {:?}; move it with `to_device`",
                &**other
            ),
        }
    }
}
