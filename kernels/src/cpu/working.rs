//! `f32` and `f64` as the types that a kernel computes in, and views converted to them.

use fearless_simd::prelude::*;

use super::matmul::{Accumulator, prefetch};
use super::{Cpu, math};
use crate::traits::{ElementwiseKernel, Function, Map, MemoryKernel, Operand, SliceKernel};
use crate::{Buffer, DType, Layout, Result, View, ViewMut};

/// The most lanes that a [`Working::Vector`] has on any level.
pub(super) const MOST_LANES: usize = 16;

/// A float that has vectors.
pub(super) trait Working: Accumulator + fearless_simd::SimdFloatElement {
    type Vector<S: Simd>: SimdFloat<S, Element = Self>;

    /// The nearest value.
    fn of(value: f64) -> Self;

    /// The value whose bits are the low bits of an integer. It is only for moving.
    fn holding(integer: usize) -> Self;

    /// Undoes [`holding`](Self::holding).
    fn held(self) -> usize;

    /// e^x, where x is at most about 0, or NaN.
    fn exp_non_positive<S: Simd>(x: Self::Vector<S>) -> Self::Vector<S>;
}

impl Working for f32 {
    type Vector<S: Simd> = S::f32s;

    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn holding(integer: usize) -> Self {
        Self::from_bits(integer as u32)
    }

    #[inline(always)]
    fn held(self) -> usize {
        self.to_bits() as usize
    }

    #[inline(always)]
    fn exp_non_positive<S: Simd>(x: S::f32s) -> S::f32s {
        math::exp_non_positive::<S>(x)
    }
}

impl Working for f64 {
    type Vector<S: Simd> = S::f64s;

    #[inline(always)]
    fn of(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn holding(integer: usize) -> Self {
        Self::from_bits(integer as isize as u64)
    }

    #[inline(always)]
    fn held(self) -> usize {
        self.to_bits() as usize
    }

    #[inline(always)]
    fn exp_non_positive<S: Simd>(mut x: S::f64s) -> S::f64s {
        x.as_mut_slice().iter_mut().for_each(|lane| *lane = lane.exp());
        x
    }
}

/// The vector at `from[at..]`.
#[inline(always)]
pub(super) fn load<S: Simd, T: Working>(simd: S, from: &[T], at: usize) -> T::Vector<S> {
    T::Vector::from_slice(simd, &from[at..at + T::Vector::<S>::LEN])
}

/// Writes a vector to `to[at..]`.
#[inline(always)]
pub(super) fn store<S: Simd, T: Working>(vector: T::Vector<S>, to: &mut [T], at: usize) {
    vector.store_slice(&mut to[at..at + T::Vector::<S>::LEN]);
}

/// The bytes in a cache line.
const LINE: usize = 64;

/// Starts to fetch `len` elements at any address into the cache.
#[inline(always)]
pub(super) fn fetch<T>(start: *const T, len: usize) {
    for line in 0..(len * size_of::<T>()).div_ceil(LINE) {
        prefetch(start.wrapping_byte_add(line * LINE).cast());
    }
}

/// [`fetch`] for elements that are about to be written. A store to a line that another core has
/// read must first take it from that core, which can cost more than a trip to memory.
#[inline(always)]
pub(super) fn fetch_to_write<T>(start: *const T, len: usize) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    if !matches!(super::simd::level(), super::simd::Level::Portable(_)) {
        for line in 0..(len * size_of::<T>()).div_ceil(LINE) {
            let address = start.addr().wrapping_add(line * LINE);
            // SAFETY: every processor with AVX2 runs or ignores this hint, which never faults.
            unsafe {
                std::arch::asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags))
            };
        }
        return;
    }
    fetch(start, len);
}

/// The elements of a view as `T`: where they are, or in a copy.
pub(super) struct Elements<'a, T> {
    original: &'a [T],
    copy: Option<Buffer>,
    pub layout: Layout,
}

impl<'a, T: Working> Elements<'a, T> {
    /// Copies only a view of another type.
    pub fn new(cpu: &Cpu, view: View<'a>) -> Result<Self> {
        if view.dtype() == T::DTYPE {
            return Ok(Self {
                original: view.buffer().host()?,
                copy: None,
                layout: *view.layout(),
            });
        }
        Self::copied(cpu, view, view.layout().densified())
    }

    /// The elements in `layout`, which has no gaps, from the start of [`data`](Self::data).
    pub fn arranged(cpu: &Cpu, view: View<'a>, layout: Layout) -> Result<Self> {
        let mut axes = view.layout().axes().zip(layout.strides());
        if view.dtype() == T::DTYPE
            && !layout.is_empty()
            && axes.all(|((size, stride), &wanted)| size == 1 || stride == wanted)
        {
            let original = &view.buffer().host()?[view.layout().offset()..];
            return Ok(Self { original, copy: None, layout });
        }
        Self::copied(cpu, view, layout)
    }

    fn copied(cpu: &Cpu, view: View<'_>, layout: Layout) -> Result<Self> {
        Ok(Self { original: &[], copy: Some(cpu.converted(view, T::DTYPE, &layout)?), layout })
    }

    pub fn data(&self) -> &[T] {
        self.copy.as_ref().map_or(self.original, |copy| copy.host().expect("the copy holds `T`"))
    }
}

impl Cpu {
    pub(super) fn converted(
        &self,
        view: View<'_>,
        dtype: DType,
        layout: &Layout,
    ) -> Result<Buffer> {
        let mut buffer = self.allocate(dtype, layout.len())?;
        let target = ViewMut::new(&mut buffer, layout)?;
        if view.dtype() == dtype {
            self.copy_region(view, target)?;
        } else {
            self.map_elements(Map::Value(Function::Convert), &[Operand::View(view)], target)?;
        }
        Ok(buffer)
    }

    /// A result that was computed in a [`Working`] type, in the type that it is stored in.
    pub(super) fn rounded(&self, result: Buffer, dtype: DType) -> Result<Buffer> {
        if result.dtype() == dtype {
            return Ok(result);
        }
        let layout = Layout::dense(&[result.len()])?;
        self.converted(View::new(&result, &layout)?, dtype, &layout)
    }
}
