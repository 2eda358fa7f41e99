//! Host memory from the pool.

mod checking;

use std::alloc::{self, alloc_zeroed, dealloc};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use crate::element::{cast, cast_mut};
use crate::pool::Pool;
use crate::{DType, Element, Result};

/// A cache line, and the widest vector.
const ALIGN: usize = 64;
/// The size of a large page. Blocks of two or more start on one.
const LARGE_PAGE: usize = 2 << 20;
/// Blocks up to this size live inside their buffer, which saves small tensors a trip to the pool.
/// With more, a buffer would pass the 128 bytes that the compiler moves without a call.
const INLINE: usize = 80;

static POOL: Pool<Allocation> =
    Pool::new(if cfg!(target_pointer_width = "64") { 2 << 30 } else { 256 << 20 });

pub(super) fn release_spare() {
    POOL.clear();
}

/// Initialised bytes, aligned for their element type. They hold what their last user left.
pub(crate) struct Block(Place);

enum Place {
    Inline(Aligned),
    /// `None` only while dropping.
    Pooled(Option<Allocation>),
}

#[repr(align(8))]
struct Aligned([u8; INLINE]);

impl Block {
    /// Room for at least `len` elements. A block for `bool` holds only zeros.
    #[inline]
    pub fn new(dtype: DType, len: usize) -> Result<Self> {
        if len <= INLINE && len * dtype.size() <= INLINE && !checking::is_on() {
            return Ok(Self(Place::Inline(Aligned([0; INLINE]))));
        }
        Self::pooled(dtype, len)
    }

    fn pooled(dtype: DType, len: usize) -> Result<Self> {
        let refused = || {
            let bytes = len as u128 * dtype.size() as u128;
            error!(Memory, "cannot allocate {len} elements of {dtype} ({bytes} bytes) on the CPU")
        };
        let bytes = len.checked_mul(dtype.size()).ok_or_else(refused)?;
        let allocation = if checking::is_on() {
            checking::allocate(bytes).ok_or_else(refused)?
        } else {
            POOL.take(bytes, usize::MAX, |bytes| Allocation::new(bytes).ok_or_else(refused))?.0
        };
        let mut block = Self(Place::Pooled(Some(allocation)));
        if dtype == DType::Bool {
            block[..bytes].fill(0);
        }
        Ok(block)
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Place::Inline(bytes) => &bytes.0,
            // SAFETY: the allocation owns these bytes, which were zeroed when it was made.
            Place::Pooled(Some(allocation)) => unsafe { allocation.bytes.as_ref() },
            Place::Pooled(None) => &[],
        }
    }
}

impl DerefMut for Block {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Place::Inline(bytes) => &mut bytes.0,
            // SAFETY: as in `deref`, and `&mut self` makes this the only reference.
            Place::Pooled(Some(allocation)) => unsafe { allocation.bytes.as_mut() },
            Place::Pooled(None) => &mut [],
        }
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        if let Place::Pooled(slot) = &mut self.0
            && let Some(allocation) = slot.take()
            && !checking::is_on()
        {
            let capacity = allocation.bytes.len();
            POOL.give(allocation, capacity);
        }
    }
}

/// Zeroed memory from the global allocator.
///
/// It is aligned by hand, because the system allocator writes to every page of a zeroed request
/// with a large alignment, where otherwise it leaves fresh pages untouched.
struct Allocation {
    start: NonNull<u8>,
    layout: alloc::Layout,
    bytes: NonNull<[u8]>,
}

// SAFETY: an allocation owns its memory, as a `Box<[u8]>` does.
unsafe impl Send for Allocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocation {}

impl Allocation {
    fn new(len: usize) -> Option<Self> {
        let align = if len >= 2 * LARGE_PAGE { LARGE_PAGE } else { ALIGN };
        let layout = alloc::Layout::from_size_align(len.checked_add(align)?, 1).ok()?;
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc_zeroed(layout) })?;
        // SAFETY: the step is less than the `align` extra bytes.
        let aligned = unsafe { start.add(start.addr().get().wrapping_neg() % align) };
        #[cfg(target_os = "linux")]
        if align == LARGE_PAGE {
            // Large pages cut the faults on first use, and the misses of the address cache after.
            // SAFETY: the range is in the allocation, and the advice changes none of its bytes.
            unsafe {
                libc::madvise(aligned.as_ptr().cast(), len - len % align, libc::MADV_HUGEPAGE)
            };
        }
        Some(Self { start, layout, bytes: NonNull::slice_from_raw_parts(aligned, len) })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if checking::is_on() {
            // SAFETY: the mode never changes, so it made this allocation.
            return unsafe { checking::free(self) };
        }
        // SAFETY: this is the pointer and the layout of `alloc_zeroed`.
        unsafe { dealloc(self.start.as_ptr(), self.layout) }
    }
}

/// Working memory for a kernel, from the pool. It holds what its last user left.
pub(super) struct Scratch<E> {
    block: Block,
    len: usize,
    element: PhantomData<E>,
}

impl<E: Element> Scratch<E> {
    pub fn new(len: usize) -> Result<Self> {
        Ok(Self { block: Block::new(E::DTYPE, len)?, len, element: PhantomData })
    }
}

impl<E: Element> Deref for Scratch<E> {
    type Target = [E];

    #[inline]
    fn deref(&self) -> &[E] {
        cast(&self.block[..self.len * size_of::<E>()])
    }
}

impl<E: Element> DerefMut for Scratch<E> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [E] {
        cast_mut(&mut self.block[..self.len * size_of::<E>()])
    }
}
