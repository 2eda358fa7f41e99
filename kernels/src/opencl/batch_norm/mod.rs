//! Batch norm on an OpenCL device. The kernels take dense tensors, so any other view is copied.

use super::OpenCl;
use super::launch::{Argument, Binder, Local, Source, real};
use super::memory::Dense;
use crate::traits::{
    BatchNormKernel, BatchSums, ChannelNorm, ChannelOrder, MemoryKernel, ReduceKernel, ReducePlan,
    Reduction,
};
use crate::{Buffer, Layout, Result, View};

static BATCH_NORM: Source = source!("batch_norm.cl");
static PARTS: Source = source!("../reduce/team.cl", "parts.cl");

/// The elements that make a work-item's share on a CPU driver, and a group's on a GPU.
const SHARE: usize = 4096;

impl BatchNormKernel for OpenCl {
    fn find_channel_moments(&self, source: View<'_>) -> Result<Buffer> {
        if self.is_gpu_style() && source.layout().rank() > 2 {
            return self.moments_by_parts(source);
        }
        let (channels, dtype) = (source.layout().sizes()[1], source.dtype());
        let (found, out) = (
            super::reduce::moments(self, &ReducePlan::variance_by_channel(source)?)?,
            self.allocate(dtype, 3 * channels)?,
        );
        self.kernel(&BATCH_NORM, "channel_moments", &[dtype], &[])?
            .run(channels, &[&channels, &found, &out])?;
        Ok(out)
    }

    fn find_channel_factors(
        &self,
        norm: &ChannelNorm<'_>,
        batch: Option<BatchSums<'_>>,
    ) -> Result<Buffer> {
        let [mean, variance, weight, bias] = norm.vectors;
        let (channels, dtype) = (mean.layout().len(), mean.dtype());
        let out = self.allocate(dtype, 3 * channels)?;
        let arguments: [&dyn Argument; 6] = [
            &channels,
            &[Some(variance), Some(weight), Some(bias), norm.residual].map(|view| Vector(view, 0)),
            &real(norm.eps, dtype),
            &[0, 1].map(|row| Vector(batch.map(|batch| batch.sums), row)),
            &real(batch.map_or(0.0, |batch| batch.count as f64), dtype),
            &out,
        ];
        self.kernel(&BATCH_NORM, "channel_factors", &[dtype], &[])?.run(channels, &arguments)?;
        Ok(out)
    }

    fn sum_channel_gradients(
        &self,
        norm: &ChannelNorm<'_>,
        source: View<'_>,
        upstream: View<'_>,
    ) -> Result<Buffer> {
        let [images, channels, inner] =
            ChannelOrder::First.around_channels(source.layout().sizes());
        let (count, dtype) = (images * inner, source.dtype());
        let (lanes, parts) =
            (if self.is_gpu_style() { count.clamp(1, 64) } else { 1 }, count.div_ceil(SHARE));
        let layout = Layout::dense(&[2, channels, parts, lanes])?;
        let (sums, items) = (self.allocate(dtype, layout.len())?, layout.len() / 2);
        let (x, upstream) = (Dense::new(self, source)?, Dense::new(self, upstream)?);
        let moments = [Some(norm.vectors[0]), Some(norm.vectors[1]), norm.residual]
            .map(|view| Vector(view, 0));
        self.kernel(&BATCH_NORM, "channel_gradients", &[dtype], &[])?.run_tasks(
            items,
            &[
                &[items, lanes, parts, SHARE, count, channels, inner],
                &moments,
                &real(norm.eps, dtype),
                x.buffer(),
                upstream.buffer(),
                &sums,
            ],
        )?;
        self.reduce_axes(Reduction::Sum, View::new(&sums, &layout)?, &[2, 3])
    }
}

impl OpenCl {
    /// The moments of images in two launches, where a general variance takes ten.
    fn moments_by_parts(&self, source: View<'_>) -> Result<Buffer> {
        let (layout, dtype) = (source.layout(), source.dtype());
        let (channels, step) = (layout.sizes()[1], layout.strides()[1]);
        let [places] = Layout::coalesce([&layout.select(1, 0)?]);
        let (count, span) = (places.len(), places.len().min(SHARE));
        let parts = count.div_ceil(span);
        let run = |name, [rows, len]: [usize; 2], rest: &[&dyn Argument]| {
            let kernel = self.kernel(&PARTS, name, &[dtype], &[])?;
            let group = kernel.group_size(256);
            let lanes = len.div_ceil(4).next_power_of_two().min(group);
            let teams: &[&dyn Argument] =
                &[&[rows, len], &(lanes as i32), &Local(group * dtype.size())];
            kernel.run_groups(rows.div_ceil(group / lanes), group, &[teams, rest].concat())
        };
        let (x, partial) = (source.buffer(), self.allocate(dtype, 2 * channels * parts)?);
        let share = real((count.next_power_of_two() as f64).recip(), dtype);
        let rest: [&dyn Argument; _] = [&[parts, count], &share, x, &step, &places, &partial];
        run("channel_part_moments", [channels * parts, span], &rest)?;
        let out = self.allocate(dtype, 3 * channels)?;
        let rest: [&dyn Argument; _] = [&[span, count], x, &places.offset(), &step, &partial, &out];
        run("channel_whole_moments", [channels, parts], &rest).map(|()| out)
    }
}

/// `VECTOR` in the kernels: one of those along a view's last axis.
struct Vector<'a>(Option<View<'a>>, usize);

impl Argument for Vector<'_> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        self.0.map(View::buffer).bind(binder)?;
        let place = |view: View<'_>| {
            let (layout, strides) = (view.layout(), view.layout().strides());
            [layout.offset() as isize + self.1 as isize * strides[0], strides[strides.len() - 1]]
        };
        self.0.map_or([0; 2], place).bind(binder)
    }
}
