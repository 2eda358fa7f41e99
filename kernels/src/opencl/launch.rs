//! Launching kernels.
//!
//! ```text
//! static SCALE: Source = source!("scale.cl");
//!
//! let (len, dtype) = (x.layout().len(), x.dtype());
//! let out = self.allocate(dtype, len)?;
//! self.kernel(&SCALE, "scale", &[dtype], &[])?.run(len, &[&len, &x, &real(factor, dtype), &out])?;
//!
//! kernel void scale(long len, global const Stored *x, Layout layout, Real factor, global Stored *out) {
//!     ITEM(i, len);
//!     store(out, i, load(x, locate(layout, i)) * factor);
//! }
//! ```
//!
//! | Argument | Parameters |
//! |---|---|
//! | `Buffer`, `&Buffer`, [`Used`] | `global T *`, null if it is empty |
//! | `Option<&Buffer>` | `global T *`, null for `None` |
//! | `View`, `ViewMut` | `global T *, Layout`, with axes merged where they can be, for `locate` |
//! | `Layout`, `&Layout` | `Layout`, with its axes as they are |
//! | `usize`, `isize`, `i64`; `u64` | `long`; `ulong` |
//! | `i32`, `bool`; `u32`; `f32` | `int`; `uint`; `float` |
//! | `[A; N]` | those of each element in turn |
//! | [`real`], [`value`], [`stored`] | `Real`, `Value`, `Stored` |
//! | [`Longs`] | a struct of that many `long`s |
//! | [`Local`] | `local T *` |
//! | [`Fault`] | `FAULT_PARAMETERS` |
//!
//! This layer is safe on one condition, which Oclgrind checks in the tests: every kernel of this
//! crate stays inside the buffers that it is given.

use std::hash::Hash;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use opencl3::kernel::set_kernel_arg;
use opencl3::memory::ClMem;
use smallvec::SmallVec;

use super::driver::{Allocation, failure, lock};
pub(super) use super::fault::Fault;
use super::fault::{PendingChecks, Provenance};
use super::program::Function;
pub(super) use super::program::{Define, Source};
use super::{KernelFamily, OpenCl};
use crate::{Activity, Buffer, DType, Launch, Layout, MAX_RANK, Result, Scalar, View, ViewMut};

impl OpenCl {
    /// The kernel `name` of `source`, built for up to three element types (see `element.cl`).
    pub(super) fn kernel(
        &self,
        source: &'static Source,
        name: &'static str,
        types: &[DType],
        defines: &[Define],
    ) -> Result<Kernel<'_>> {
        Ok(Kernel { device: self, function: self.function(source, name, types, defines)? })
    }

    /// Whether to use kernels for GPUs, not those for CPU drivers. In OpenCL C it is `FOR_GPU`.
    pub(super) fn is_gpu_style(&self) -> bool {
        self.family() == KernelFamily::Gpu
    }

    /// The largest power of two, up to `wanted`, that the device allows as a work-group. A kernel
    /// may allow less: see [`Kernel::group_size`].
    pub(super) fn group_size(&self, wanted: usize) -> usize {
        1 << wanted.clamp(1, self.0.settings.max_work_group).ilog2()
    }
}

/// A kernel that is ready to launch. A launch of no items does nothing.
#[derive(Clone, Copy)]
pub(super) struct Kernel<'a> {
    device: &'a OpenCl,
    function: &'static Function,
}

impl Kernel<'_> {
    /// The largest power of two, up to `wanted`, that this kernel can have as a work-group.
    ///
    /// PoCL compiles a kernel again for each size that it is launched with, so use few.
    pub fn group_size(self, wanted: usize) -> usize {
        self.device.group_size(wanted.min(self.function.max_work_group))
    }

    /// What tells it from every other kernel, in any process.
    pub fn identity(self) -> impl Hash + use<> {
        let Function { name, types, defines, .. } = self.function;
        (name, types, defines)
    }

    /// The bytes left for [`Local`] arguments.
    pub fn local_memory(self) -> usize {
        self.device.info().local_memory.saturating_sub(self.function.local_memory)
    }

    /// Launches at least `items` light work-items, such as one to an element. Guard with `ITEM`.
    pub fn run(self, items: usize, arguments: &[&dyn Argument]) -> Result<()> {
        let group = self.group_size(if self.device.is_gpu_style() { 256 } else { 512 });
        self.run_grid([items], [group], arguments)
    }

    /// Launches at least `items` work-items that each loop for long, such as one to a row, in
    /// groups so small that a few items still reach every core. Guard with `ITEM`.
    pub fn run_tasks(self, items: usize, arguments: &[&dyn Argument]) -> Result<()> {
        let group = self.group_size(if self.device.is_gpu_style() { 64 } else { 1 });
        self.run_grid([items], [group], arguments)
    }

    /// Launches exactly `groups` work-groups of a `size` that came from [`Self::group_size`].
    pub fn run_groups(self, groups: usize, size: usize, arguments: &[&dyn Argument]) -> Result<()> {
        self.run_grid([groups.saturating_mul(size)], [size], arguments)
    }

    /// Launches `items` on each of up to three axes, rounded up to whole groups of `group`. Some
    /// GPUs allow only 65,535 groups on the later axes, so a count with no bound goes on the first.
    pub fn run_grid<const AXES: usize>(
        self,
        items: [usize; AXES],
        group: [usize; AXES],
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let round = |axis: usize| items[axis].div_ceil(group[axis]).saturating_mul(group[axis]);
        self.launch(&std::array::from_fn::<_, AXES, _>(round), &group, arguments)
    }

    fn launch(self, global: &[usize], group: &[usize], arguments: &[&dyn Argument]) -> Result<()> {
        if global.contains(&0) {
            return Ok(());
        }
        self.check_grid(global, group)?;
        let Self { device, function } = self;
        let (runtime, name) = (device.runtime(), function.name);
        let kernel = lock(&function.kernel);
        let (checks, written, bytes, local) = Default::default();
        let mut binder =
            Binder { launch: self, kernel: &kernel, count: 0, checks, written, bytes, local };
        arguments.iter().try_for_each(|argument| argument.bind(&mut binder))?;
        let (count, wanted) = (binder.count, function.parameters);
        ensure!(count == wanted, Device, "the kernel {name} takes {wanted} arguments, not {count}");
        // SAFETY: every argument has just been set under the lock, and this crate's kernels stay
        // inside the buffers that their callers give them.
        let launch = || unsafe { runtime.queue.launch(&kernel, global, group) };
        let paced = runtime.attempt("launch it", launch).map_err(|error| {
            crate::Error::new(error.kind(), format_args!("kernel {name}: {error}"))
        })?;
        Activity::note(|activity| {
            let groups = global.iter().zip(group).map(|(items, size)| (items / size) as u64);
            let (work_groups, bytes) = (groups.product(), binder.bytes);
            let (operation, is_backward) = ("", false);
            let launch = Launch { kernel: name, operation, is_backward, work_groups, bytes };
            activity.launches.push(launch);
        });
        if !binder.checks.is_empty() {
            device.0.faults.watch(&binder.checks);
            binder.written.iter().for_each(|provenance| provenance.take_on(&binder.checks));
        }
        let settings = &device.0.settings;
        if (settings.log || settings.sources.is_some())
            && !function.logged.swap(true, Ordering::Relaxed)
        {
            device.log(format_args!("launched {name} of {}", function.source));
            if let Some(folder) = &settings.sources
                && let Err(error) = device.list(folder, function, group, binder.local)
            {
                eprintln!("tensure: cannot write {name} to {}: {error}", folder.display());
            }
        }
        paced.or_else(|error| runtime.recover("run its queue", error))
    }

    fn check_grid(self, global: &[usize], group: &[usize]) -> Result<()> {
        let (info, name) = (self.device.info(), self.function.name);
        let limit = self.device.0.settings.max_work_group.min(self.function.max_work_group);
        ensure!(
            group.iter().product::<usize>() <= limit
                && group.iter().zip(info.max_work_items).all(|(&size, limit)| size <= limit),
            Device,
            "the kernel {name} needs work-groups of {group:?}, and {} allows it {limit} items",
            info.name
        );
        let countable = u64::MAX >> (64 - info.address_bits.clamp(32, 63));
        ensure!(
            global.iter().all(|&items| items as u64 <= countable),
            Memory,
            "{} cannot count {global:?} work-items; split the tensor",
            info.name
        );
        Ok(())
    }
}

/// Something that sets one or more of a kernel's parameters. The module's header lists them.
pub(super) trait Argument {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()>;
}

/// Sets a kernel's parameters in turn.
pub(super) struct Binder<'a> {
    launch: Kernel<'a>,
    kernel: &'a opencl3::kernel::Kernel,
    count: usize,
    /// Those of the launch itself and of its buffers.
    checks: PendingChecks,
    written: SmallVec<[Arc<Provenance>; 4]>,
    /// The size of the buffers, for a profile.
    bytes: u64,
    /// The bytes of the [`Local`] arguments.
    local: usize,
}

impl Binder<'_> {
    /// Sets a value, or else asks for `local` bytes of local memory.
    fn set<T: ?Sized>(&mut self, value: Option<&T>, local: usize) -> Result<()> {
        let (index, name) = (self.count, self.launch.function.name);
        let size = value.map_or(local, size_of_val);
        let value = value.map_or(ptr::null(), |value| ptr::from_ref(value).cast());
        self.count += 1;
        // SAFETY: the driver copies `size` bytes of `value`, which has that many, and the kernel is locked.
        unsafe { set_kernel_arg(self.kernel.get(), index as u32, size, value) }.map_err(|code| {
            let action = format!("take {size} bytes as argument {index} of the kernel {name}");
            failure(self.launch.device.info(), &action, code.into())
        })
    }

    fn plain<T: ?Sized>(&mut self, value: &T) -> Result<()> {
        self.set(Some(value), 0)
    }

    fn memory(&mut self, memory: Option<&Allocation>) -> Result<()> {
        self.plain(&memory.map_or(ptr::null_mut(), Allocation::get))
    }
}

macro_rules! numbers {
    ($($from:ty => $to:ty),*) => {$(
        impl Argument for $from {
            fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
                binder.plain(&(*self as $to))
            }
        }
    )*};
}

numbers!(usize => u64, isize => i64, i64 => i64, u64 => u64, i32 => i32, u32 => u32, bool => i32, f32 => f32);

impl<A: Argument + ?Sized> Argument for &A {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        A::bind(self, binder)
    }
}

impl<A: Argument + ?Sized> Argument for &mut A {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        A::bind(self, binder)
    }
}

impl<A: Argument, const N: usize> Argument for [A; N] {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        self.iter().try_for_each(|argument| argument.bind(binder))
    }
}

/// A buffer of which the kernel touches at most so many elements, which a profile counts.
#[derive(Clone, Copy)]
pub(super) struct Used<'a>(pub &'a Buffer, pub usize);

impl<'a> Used<'a> {
    pub fn through(buffer: &'a Buffer, layout: &Layout) -> Self {
        let sizes = layout.axes().filter(|&(_, stride)| stride != 0).map(|(size, _)| size);
        Self(buffer, sizes.fold(1, usize::saturating_mul))
    }
}

impl Argument for Used<'_> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        let Self(buffer, len) = *self;
        let block = binder.launch.device.memory_of(buffer)?;
        block.provenance.pass_on(&mut binder.checks);
        if block.provenance.is_written() {
            binder.written.push(block.provenance.clone());
        }
        binder.bytes += (len.min(buffer.len()) * buffer.dtype().size()) as u64;
        binder.memory(block.allocation.as_ref())
    }
}

impl Argument for Buffer {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        Used(self, self.len()).bind(binder)
    }
}

impl Argument for Option<Used<'_>> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        match self {
            Some(buffer) => buffer.bind(binder),
            None => binder.memory(None),
        }
    }
}

impl Argument for Option<&Buffer> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        self.map(|buffer| Used(buffer, buffer.len())).bind(binder)
    }
}

impl Argument for Layout {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        let mut fields = [0; 2 + 2 * MAX_RANK];
        (fields[0], fields[1]) = (self.offset() as i64, self.rank() as i64);
        fields[2..][..MAX_RANK].fill(1);
        for (axis, (size, stride)) in self.axes().enumerate() {
            (fields[2 + axis], fields[2 + MAX_RANK + axis]) = (size as i64, stride as i64);
        }
        Longs(fields).bind(binder)
    }
}

impl Argument for View<'_> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        Used::through(self.buffer(), self.layout()).bind(binder)?;
        Layout::coalesce([self.layout()]).bind(binder)
    }
}

impl Argument for ViewMut<'_> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        Used::through(self.buffer, self.layout).bind(binder)?;
        Layout::coalesce([self.layout]).bind(binder)
    }
}

impl Argument for Fault {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        let device = binder.launch.device;
        let check = device.0.faults.next_launch(device.runtime())?;
        binder.checks.add(&check);
        binder.memory(Some(check.memory()))?;
        check.launch.bind(binder)?;
        self.code().bind(binder)
    }
}

/// A struct whose fields are all `long`, by value.
pub(super) struct Longs<const N: usize>(pub [i64; N]);

impl<const N: usize> Argument for Longs<N> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        binder.plain(&self.0)
    }
}

/// This many bytes of local memory.
pub(super) struct Local(pub usize);

impl Argument for Local {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        let (bytes, limit) = (self.0, binder.launch.local_memory());
        ensure!(
            bytes <= limit,
            Device,
            "the kernel {} needs {bytes} bytes of local memory, and {} has {limit}",
            binder.launch.function.name,
            binder.launch.device.info().name
        );
        binder.local += bytes;
        binder.set::<u8>(None, bytes.max(1))
    }
}

/// One number, by value, in a type that is known only at run time.
#[derive(Clone, Copy)]
pub(super) struct Typed(Scalar, DType);

impl Argument for Typed {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        binder.plain(&self.0.to_bytes(self.1)[..self.1.size()])
    }
}

/// `scalar` as the `Stored` of `dtype`.
pub(super) fn stored(scalar: Scalar, dtype: DType) -> Typed {
    Typed(scalar, dtype)
}

/// `scalar` as the `Value` of `dtype`.
pub(super) fn value(scalar: Scalar, dtype: DType) -> Typed {
    Typed(scalar, dtype.widened())
}

/// `number` as the `Real` of `dtype`.
pub(super) fn real(number: f64, dtype: DType) -> Typed {
    let wide = matches!(dtype, DType::F64 | DType::Complex64);
    Typed(Scalar::Float(number), if wide { DType::F64 } else { DType::F32 })
}
