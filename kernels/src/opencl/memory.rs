//! Buffers on an OpenCL device.

use super::block::Block;
use super::driver::failure;
use super::launch::{Argument, Define, Source, Used, stored};
use super::{DeviceKind, OpenCl};
use crate::cpu::Cpu;
use crate::traits::{ConcatAlongKernel, MemoryKernel, SliceKernel};
use crate::{Activity, Buffer, DType, Device, Elements, Layout, Result, Scalar, View, ViewMut};

static REGION: Source = source!("region.cl");

/// The elements that one work-item moves on a CPU driver.
const SHARE: usize = 16 << 10;

impl MemoryKernel for OpenCl {
    fn allocate(&self, dtype: DType, len: usize) -> Result<Buffer> {
        self.expect_support(dtype)?;
        Ok(Buffer::on_device(self.erase(), dtype, len, Box::new(Block::new(self, dtype, len)?)))
    }

    fn upload(&self, elements: Elements<'_>) -> Result<Buffer> {
        let buffer = self.allocate(elements.dtype(), elements.count())?;
        self.write_bytes(&buffer, elements.bytes()).map(|()| buffer)
    }

    fn download(&self, source: View<'_>) -> Result<Buffer> {
        let (runtime, layout, dtype) = (self.runtime(), source.layout(), source.dtype());
        if !layout.is_contiguous() {
            return self.download(View::new(&self.copy_dense(source)?, &layout.densified())?);
        }
        let mut host = Cpu::try_default()?.allocate(dtype, layout.len())?;
        let block = self.memory_of(source.buffer())?;
        if let Some(memory) = block.allocation.as_ref().filter(|_| !layout.is_empty()) {
            // SAFETY: a buffer of `bool` is put right below, whether or not the read succeeds.
            let bytes = unsafe { host.raw_bytes_mut() }?;
            let outcome = runtime.read(memory, layout.offset() * dtype.size(), bytes);
            Activity::note(|activity| {
                activity.downloaded_bytes += bytes.len() as u64;
                activity.waits += 1;
            });
            if dtype == DType::Bool {
                // Device memory that no kernel wrote holds any bytes.
                bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
            outcome?;
        }
        self.0.faults.check(runtime, Some(&block.provenance))?;
        Ok(host)
    }

    fn fill_region(&self, target: ViewMut<'_>, value: Scalar) -> Result<()> {
        let value = stored(value, target.buffer.dtype());
        self.write_region(Effect::Fill, &value, target.layout, target)
    }

    fn wait_for_queue(&self) {
        // A queue that has failed fails the next read too.
        let _ = self.runtime().queue.finish();
    }

    fn finish_queued(&self) -> Result<()> {
        let runtime = self.runtime();
        let finished = runtime.queue.finish();
        Activity::note(|activity| activity.waits += 1);
        finished.map_err(|error| failure(self.info(), "finish its work", error))?;
        self.0.faults.check(runtime, None)
    }
}

impl SliceKernel for OpenCl {
    fn copy_region(&self, source: View<'_>, target: ViewMut<'_>) -> Result<()> {
        target.expect_like(source)?;
        self.write_region(
            Effect::Copy,
            &Used::through(source.buffer(), source.layout()),
            source.layout(),
            target,
        )
    }

    fn add_region(&self, source: View<'_>, target: ViewMut<'_>) -> Result<()> {
        target.expect_like(source)?;
        let dtype = source.dtype();
        ensure!(dtype.is_differentiable(), DType, "cannot add gradients of {dtype}");
        self.write_region(
            Effect::Add,
            &Used::through(source.buffer(), source.layout()),
            source.layout(),
            target,
        )
    }
}

impl ConcatAlongKernel for OpenCl {}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Fill,
    Copy,
    Add,
}

impl OpenCl {
    /// Queues a copy of as many bytes as a fresh buffer has.
    pub(super) fn write_bytes(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        let Some(memory) = &self.memory_of(buffer)?.allocation else { return Ok(()) };
        Activity::note(|activity| activity.uploaded_bytes += bytes.len() as u64);
        // An integrated GPU has no bus to keep busy. A CPU driver in a GPU's role acts as a card.
        let (info, runtime) = (self.info(), self.runtime());
        if self.is_gpu_style() && !(info.integrated && info.kind == DeviceKind::Gpu) {
            runtime.write_beside(memory, bytes)
        } else {
            runtime.write(memory, bytes)
        }
    }

    fn write_region(
        &self,
        effect: Effect,
        source: &dyn Argument,
        from: &Layout,
        target: ViewMut<'_>,
    ) -> Result<()> {
        let (len, dtype) = (target.layout.len(), target.buffer.dtype());
        if len == 0 {
            return Ok(());
        }
        // Neighbouring items write neighbouring elements.
        let order = target.layout.memory_order();
        let [from, to] =
            Layout::coalesce([&from.permute(&order)?, &target.layout.permute(&order)?]);
        let into = Used(target.buffer, len);
        let types = [if effect == Effect::Add { dtype } else { same_size(dtype) }];
        let defines = [
            Define::Flag("FILL", effect == Effect::Fill),
            Define::Flag("ADD", effect == Effect::Add),
        ];
        if self.is_gpu_style() {
            let kernel = self.kernel(&REGION, "region_elements", &types, &defines)?;
            kernel.run(len, &[&len, source, &from, &into, &to])
        } else {
            let kernel = self.kernel(&REGION, "region_stretches", &types, &defines)?;
            kernel.run_tasks(len.div_ceil(SHARE), &[&len, source, &from, &into, &to, &SHARE])
        }
    }
}

/// One type for each size, so that kernels that only move elements need few programs.
pub(super) fn same_size(dtype: DType) -> DType {
    match dtype.size() {
        1 => DType::U8,
        2 => DType::BF16,
        4 => DType::I32,
        8 => DType::I64,
        _ => dtype,
    }
}

/// A view's elements in order from the start of a buffer, which is a copy only if it must be.
pub(super) struct Dense<'a> {
    original: &'a Buffer,
    copy: Option<Buffer>,
}

impl<'a> Dense<'a> {
    pub fn new(device: &OpenCl, view: View<'a>) -> Result<Self> {
        let in_order = view.layout().offset() == 0 && view.layout().is_contiguous();
        Ok(Self {
            original: view.buffer(),
            copy: (!in_order).then(|| device.copy_dense(view)).transpose()?,
        })
    }

    pub fn buffer(&self) -> &Buffer {
        self.copy.as_ref().unwrap_or(self.original)
    }
}
