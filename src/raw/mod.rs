//! The tensor with its shape, element type and device erased, and with no part in any graph.

pub(crate) mod fusion;

use std::sync::Arc;

use tensure_kernels::traits::{Function, Map, Reduction};
use tensure_kernels::{
    AnyDevice, Buffer, DType, Element, Elements, Layout, Scalar, Sizes, View, ViewMut, with_element,
};

use self::fusion::{LARGE, Storage, Term};
use crate::error::Result;

/// A view of a shared buffer. A write never shows through a clone: it copies a shared buffer first.
///
/// It only points to its layout, because with that in it, moving it took half of a small operation's time.
#[derive(Clone)]
pub(crate) struct RawTensor {
    storage: Storage,
    layout: Arc<Layout>,
}

impl RawTensor {
    /// A layout that another tensor has already is cheaper than a new one.
    #[inline]
    pub fn new(buffer: Buffer, layout: impl Into<Arc<Layout>>) -> Self {
        Self { storage: Storage::Ready(Arc::new(buffer)), layout: layout.into() }
    }

    /// A kernel's row-major result.
    pub fn dense(buffer: Buffer, sizes: &[usize]) -> Result<Self> {
        Ok(Self::new(buffer, dense_layout(sizes)?))
    }

    /// A result with a dense layout, which it shares with this tensor if that has the same.
    pub fn alike(&self, buffer: Buffer, dense: &Layout) -> Self {
        let is_same = self.layout.is_dense() && self.sizes() == dense.sizes();
        Self::new(buffer, if is_same { self.layout.clone() } else { Arc::new(*dense) })
    }

    /// A dense tensor with a copy of `elements`.
    pub fn upload(device: &AnyDevice, elements: Elements<'_>, sizes: &[usize]) -> Result<Self> {
        let layout = Layout::dense(sizes)?;
        let (count, needed) = (elements.count(), layout.len());
        ensure!(
            count == needed,
            Shape,
            "shape {} takes {needed} elements, not {count}",
            layout.sizes()
        );
        Ok(Self::new(device.upload(elements)?, layout))
    }

    /// A dense tensor of one value.
    pub fn full(device: &AnyDevice, dtype: DType, sizes: &[usize], value: Scalar) -> Result<Self> {
        Self::filled(device, dtype, dense_layout(sizes)?, value)
    }

    /// [`full`](Self::full), given the dense layout.
    pub fn filled(
        device: &AnyDevice,
        dtype: DType,
        layout: Arc<Layout>,
        value: Scalar,
    ) -> Result<Self> {
        let mut buffer = device.allocate(dtype, layout.len())?;
        device.fill_region(ViewMut::new(&mut buffer, &layout)?, value)?;
        Ok(Self::new(buffer, layout))
    }

    /// Its memory. A deferred tensor is computed first.
    #[inline]
    pub fn buffer(&self) -> Result<&Buffer> {
        self.storage.buffer().map(|buffer| &**buffer)
    }

    /// Whether it comes from an operation that waited, or still does.
    #[inline]
    pub fn was_deferred(&self) -> bool {
        matches!(self.storage, Storage::Deferred(_))
    }

    /// Whether it is still to be computed.
    #[inline]
    pub fn is_pending(&self) -> bool {
        self.storage.pending().is_some()
    }

    /// Whether both are the same view of the same elements.
    pub fn is_same(&self, other: &Self) -> bool {
        self.storage.address() == other.storage.address() && self.layout == other.layout
    }

    /// Whether the view has as many elements as its buffer.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.layout.len() == self.storage.len()
    }

    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The layout, for another tensor to share.
    #[inline]
    pub fn shared_layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    #[inline]
    pub fn sizes(&self) -> &Sizes {
        self.layout.sizes()
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.storage.dtype()
    }

    /// The device, which derefs to its kernels.
    #[inline]
    pub fn device(&self) -> &AnyDevice {
        self.storage.device()
    }

    /// What a kernel reads.
    #[inline]
    pub fn view(&self) -> Result<View<'_>> {
        View::new(self.buffer()?, self.layout())
    }

    /// Another view of the same buffer.
    #[inline]
    pub fn with_layout(&self, layout: impl Into<Arc<Layout>>) -> Self {
        Self { storage: self.storage.clone(), layout: layout.into() }
    }

    /// [`with_layout`](Self::with_layout), leaving the buffer with as few holders as it had.
    #[inline]
    pub fn into_layout(self, layout: Layout) -> Self {
        Self { storage: self.storage, layout: Arc::new(layout) }
    }

    /// A view repeated to `sizes` by NumPy's rule.
    pub fn expand(&self, sizes: &[usize]) -> Result<Self> {
        Ok(self.with_layout(self.layout.expand(sizes)?))
    }

    /// A view of one entry of the first axis.
    pub fn row(&self, index: usize) -> Result<Self> {
        Ok(self.with_layout(self.layout.select(0, index)?))
    }

    /// A view with the last two axes exchanged.
    #[cfg(test)]
    pub fn transposed(&self) -> Self {
        self.with_layout(self.layout.swap_axes(self.rank() - 2, self.rank() - 1))
    }

    /// The same elements under other sizes: a view where strides allow it, else a copy.
    pub fn reshape(&self, sizes: &[usize]) -> Result<Self> {
        if **self.sizes() == *sizes {
            return Ok(self.clone());
        }
        match self.layout.reshape(sizes)? {
            Some(layout) => Ok(self.with_layout(layout)),
            None => Self::dense(self.copy_buffer()?, sizes),
        }
    }

    /// A row-major copy of the elements.
    pub fn copy_buffer(&self) -> Result<Buffer> {
        self.device().copy_dense(self.view()?)
    }

    /// Whether the view is its whole buffer, in order.
    #[inline]
    pub fn is_compact(&self) -> bool {
        self.layout.offset() == 0 && self.layout.is_contiguous() && self.is_whole()
    }

    /// The elements as a whole buffer in order, copied only if they are not one already.
    pub fn compact(&self) -> Result<Self> {
        if self.is_compact() {
            Ok(self.clone())
        } else {
            Self::dense(self.copy_buffer()?, self.sizes())
        }
    }

    /// Whether something else may hold the buffer. If not, nothing can come to while `self` is
    /// borrowed mutably.
    #[inline]
    pub fn is_shared(&self) -> bool {
        !matches!(&self.storage, Storage::Ready(buffer) if Arc::strong_count(buffer) == 1)
    }

    /// Computes it if need be, and lets go of all but the buffer, which may then not be shared.
    #[inline]
    pub fn settle(&mut self) -> Result<()> {
        self.storage.settle()
    }

    /// The buffer and the layout, if nothing else holds the buffer.
    #[inline]
    pub fn unique_mut(&mut self) -> Option<(&mut Buffer, &Layout)> {
        match &mut self.storage {
            Storage::Ready(buffer) if Arc::strong_count(buffer) == 1 => {
                Some((Arc::get_mut(buffer)?, &self.layout))
            }
            _ => None,
        }
    }

    /// The elements as a whole buffer in order that nothing else holds, copied if need be.
    pub fn compact_mut(&mut self) -> Result<&mut Buffer> {
        if self.is_pending() && !self.is_compact() {
            let (mut buffer, layout) =
                (self.device().allocate(self.dtype(), self.layout.len())?, self.layout.densified());
            fusion::copy_into(self, &mut buffer, &layout, false)?;
            *self = Self::new(buffer, layout);
        }
        self.settle()?;
        if !self.is_compact() || self.is_shared() {
            *self = Self::dense(self.copy_buffer()?, self.sizes())?;
        }
        Ok(self.unique_mut().expect("the buffer has no other holder").0)
    }

    /// Sets a region, which is a view of the dense layout of this tensor's sizes, to one value.
    pub fn fill_region(&mut self, region: &Layout, value: Scalar) -> Result<()> {
        let device = self.device().clone();
        device.fill_region(ViewMut::new(self.compact_mut()?, region)?, value)
    }

    /// Copies `source` into a region, as for [`fill_region`](Self::fill_region).
    pub fn write_region(&mut self, region: &Layout, source: &Self) -> Result<()> {
        let target = self.compact_mut()?;
        if source.is_pending() {
            return fusion::copy_into(source, target, region, false);
        }
        source.device().copy_region(source.view()?, ViewMut::new(target, region)?)
    }

    /// Adds `source` into a region, as for [`fill_region`](Self::fill_region).
    pub fn add_region(&mut self, region: &Layout, source: &Self) -> Result<()> {
        let target = self.compact_mut()?;
        if source.is_pending() {
            return fusion::copy_into(source, target, region, true);
        }
        source.device().add_region(source.view()?, ViewMut::new(target, region)?)
    }

    /// Adds a tensor of the same sizes, in whichever of the two buffers has no other holder.
    pub fn accumulate(&mut self, mut other: Self) -> Result<()> {
        if self.is_pending() || other.is_pending() {
            let order = if self.is_pending() { &self.layout } else { &other.layout };
            let layout = if order.offset() == 0 && order.is_gapless() {
                order.clone()
            } else {
                densified(order)
            };
            let terms = [self.clone(), other.clone()].map(Term::Tensor).into_iter().collect();
            if let Some(sum) = fusion::defer_map(
                Map::Value(Function::Add),
                terms,
                self.device(),
                self.dtype(),
                &layout,
            )? {
                *self = sum;
                return Ok(());
            }
        }
        self.settle()?;
        other.settle()?;
        let writable = |raw: &Self| !raw.is_shared() && !raw.layout().overlaps();
        if !writable(self) && writable(&other) {
            std::mem::swap(self, &mut other);
        }
        match self.unique_mut() {
            Some((buffer, layout)) if !layout.overlaps() => {
                other.device().add_region(other.view()?, ViewMut::new(buffer, layout)?)
            }
            _ => self.add_region(&self.layout.densified(), &other),
        }
    }

    /// Undoes a broadcast from `sizes`, by summing over the axes that it added or stretched.
    pub fn sum_to(self, sizes: &[usize]) -> Result<Self> {
        if **self.sizes() == *sizes {
            return Ok(self);
        }
        // Checks that there is such a broadcast.
        Layout::dense(sizes)?.expand(self.sizes())?;
        let added = self.rank() - sizes.len();
        let mut axes = Sizes::SCALAR;
        for (axis, &size) in self.sizes().iter().enumerate() {
            if size != 1 && (axis < added || sizes[axis - added] == 1) {
                axes.push(axis)?;
            }
        }
        if axes.is_empty() {
            return self.reshape(sizes);
        }
        self.reduce(Reduction::Sum, &axes, sizes)
    }

    /// Reduces distinct axes, and gives the row-major result these sizes.
    #[inline]
    pub fn reduce(&self, op: Reduction, axes: &[usize], sizes: &[usize]) -> Result<Self> {
        if (self.layout.len() >= LARGE || self.is_pending())
            && let Some(deferred) = fusion::defer_reduction(op, self, axes, sizes)?
        {
            return Ok(deferred);
        }
        Self::dense(self.device().reduce_axes(op, self.view()?, axes)?, sizes)
    }

    /// A copy on another device.
    pub fn to_device(&self, device: &AnyDevice) -> Result<Self> {
        let host = self.to_host()?;
        let elements = with_element!(self.dtype(), E => Elements::new(host.as_slice::<E>()?));
        Self::upload(device, elements, self.sizes())
    }

    /// The elements as one run on the CPU, copied only if they are not one already.
    pub fn to_host(&self) -> Result<Self> {
        if self.layout.is_contiguous() && matches!(self.device(), AnyDevice::Cpu(_)) {
            return self.buffer().map(|_| self.clone());
        }
        Self::dense(self.device().download(self.view()?)?, self.sizes())
    }

    /// The elements in row-major order, whatever their type. For printing and checking, not for speed.
    pub fn to_scalars(&self) -> Result<Vec<Scalar>> {
        let host = self.to_host()?;
        Ok(
            with_element!(host.dtype(), E => host.as_slice::<E>()?.iter().map(|value| value.to_scalar()).collect()),
        )
    }

    /// The elements of a tensor from [`to_host`](Self::to_host).
    pub fn as_slice<E: Element>(&self) -> Result<&[E]> {
        debug_assert!(self.layout.is_contiguous());
        let all = self.buffer()?.host::<E>()?;
        Ok(if self.layout.is_empty() {
            &[]
        } else {
            &all[self.layout.offset()..][..self.layout.len()]
        })
    }
}

/// The row-major layout of `sizes`.
fn dense_layout(sizes: &[usize]) -> Result<Arc<Layout>> {
    thread_local! {
        // Each thread has its own, so that they do not contend for its count.
        static SCALAR: Arc<Layout> = Arc::new(Layout::SCALAR.densified());
    }
    if sizes.is_empty()
        && let Ok(layout) = SCALAR.try_with(Arc::clone)
    {
        return Ok(layout);
    }
    Ok(Arc::new(Layout::dense_in_place(sizes)?))
}

/// The row-major layout of `layout`'s sizes, which is often that layout itself.
pub(crate) fn densified(layout: &Arc<Layout>) -> Arc<Layout> {
    if layout.is_dense() { layout.clone() } else { Arc::new(layout.densified()) }
}
