//! Memory on a device, and checked views of it.

use crate::element::{cast, cast_mut};
use crate::{AnyDevice, DType, Element, Layout, Result, cpu};

/// Elements of one type on one device. Dropping it returns the memory to the device's pool.
pub struct Buffer {
    device: AnyDevice,
    dtype: DType,
    len: usize,
    pub(crate) memory: Memory,
}

pub(crate) enum Memory {
    Host(cpu::Block),
    #[cfg(feature = "opencl")]
    OpenCl(crate::opencl::Block),
}

impl Buffer {
    /// `memory` has room for `len` elements.
    #[inline]
    pub(crate) fn new(device: AnyDevice, dtype: DType, len: usize, memory: Memory) -> Self {
        Self { device, dtype, len, memory }
    }

    /// The device that holds it.
    #[inline]
    pub fn device(&self) -> &AnyDevice {
        &self.device
    }

    /// The type of its elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements of a buffer on the CPU.
    #[inline]
    pub fn host<E: Element>(&self) -> Result<&[E]> {
        self.expect_dtype(E::DTYPE)?;
        self.host_bytes().map(cast)
    }

    /// The elements of a buffer on the CPU, for writing.
    #[inline]
    pub fn host_mut<E: Element>(&mut self) -> Result<&mut [E]> {
        self.expect_dtype(E::DTYPE)?;
        self.host_bytes_mut().map(cast_mut)
    }

    /// The bytes of a buffer on the CPU.
    #[inline]
    pub fn host_bytes(&self) -> Result<&[u8]> {
        match &self.memory {
            Memory::Host(block) => Ok(&block[..self.len * self.dtype.size()]),
            #[cfg(feature = "opencl")]
            Memory::OpenCl(_) => Err(not_on_host()),
        }
    }

    /// Whoever writes the bytes of a `bool` buffer writes only 0 and 1.
    #[inline]
    pub(crate) fn host_bytes_mut(&mut self) -> Result<&mut [u8]> {
        match &mut self.memory {
            Memory::Host(block) => Ok(&mut block[..self.len * self.dtype.size()]),
            #[cfg(feature = "opencl")]
            Memory::OpenCl(_) => Err(not_on_host()),
        }
    }

    #[inline]
    pub(crate) fn expect_dtype(&self, dtype: DType) -> Result<()> {
        ensure!(self.dtype == dtype, DType, "expected elements of {dtype}, found {}", self.dtype);
        Ok(())
    }

    #[inline]
    fn check(&self, layout: &Layout) -> Result<()> {
        ensure!(
            layout.fits(self.len),
            Index,
            "{layout:?} reaches outside a buffer of {} elements",
            self.len
        );
        Ok(())
    }
}

#[cfg(feature = "opencl")]
fn not_on_host() -> crate::Error {
    error!(Device, "the tensor is not on the CPU; move it with `to_device`")
}

/// A buffer read through a layout that is known to stay inside it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    buffer: &'a Buffer,
    layout: &'a Layout,
}

impl<'a> View<'a> {
    /// Checks the layout against the buffer.
    #[inline]
    pub fn new(buffer: &'a Buffer, layout: &'a Layout) -> Result<Self> {
        buffer.check(layout)?;
        Ok(Self { buffer, layout })
    }

    /// The buffer.
    #[inline]
    pub fn buffer(self) -> &'a Buffer {
        self.buffer
    }

    /// The layout.
    #[inline]
    pub fn layout(self) -> &'a Layout {
        self.layout
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(self) -> DType {
        self.buffer.dtype
    }
}

/// A buffer written through a layout that is known to stay inside it and to reach no element twice.
pub struct ViewMut<'a> {
    pub(crate) buffer: &'a mut Buffer,
    pub(crate) layout: &'a Layout,
}

impl<'a> ViewMut<'a> {
    /// Checks the layout against the buffer, and that its elements are distinct.
    #[inline]
    pub fn new(buffer: &'a mut Buffer, layout: &'a Layout) -> Result<Self> {
        buffer.check(layout)?;
        ensure!(
            !layout.overlaps(),
            Argument,
            "cannot write through {layout:?}, whose elements overlap"
        );
        Ok(Self { buffer, layout })
    }

    /// Checks that `source` has this view's sizes and element type.
    #[inline]
    pub(crate) fn expect_like(&self, source: View<'_>) -> Result<()> {
        let (from, to) = (source.layout.sizes(), self.layout.sizes());
        ensure!(from == to, Shape, "cannot write shape {from} into a region of shape {to}");
        source.buffer.expect_dtype(self.buffer.dtype)
    }
}
