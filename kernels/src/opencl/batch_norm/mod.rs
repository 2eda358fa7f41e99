//! Batch norm on an OpenCL device. The kernels take dense tensors, so any other view is copied.

use super::OpenCl;
use super::launch::{Argument, Binder, Source, real};
use crate::traits::{
    BatchNormKernel, ChannelNorm, ChannelOrder, ConvExtras, MemoryKernel, ReduceKernel, Reduction,
    SliceKernel, channel_count, expect_floats,
};
use crate::{Buffer, Layout, Result, View, ViewMut};

static BATCH_NORM: Source = source!("batch_norm.cl");

/// The elements that make a work-item's share on a CPU driver, and a group's on a GPU.
const SHARE: usize = 4096;

impl BatchNormKernel for OpenCl {
    fn channel_moments(&self, source: View<'_>) -> Result<Buffer> {
        let (channels, rank) = (channel_count(source)?, source.layout().rank());
        let (axes, row) =
            (Vec::from_iter((0..rank).filter(|&axis| axis != 1)), Layout::dense(&[channels])?);
        let mut out = self.allocate(source.dtype(), 2 * channels)?;
        let moments = [Reduction::Mean, Reduction::Variance { correction: 0, root: false }];
        for (index, moment) in moments.into_iter().enumerate() {
            let (values, place) = (
                self.reduce_axes(moment, source, &axes)?,
                Layout::strided(&[channels], &[1], index * channels)?,
            );
            self.copy_region(View::new(&values, &row)?, ViewMut::new(&mut out, &place)?)?;
        }
        Ok(out)
    }

    fn norm_channels(&self, norm: &ChannelNorm<'_>, source: View<'_>) -> Result<(Buffer, Layout)> {
        norm.check(source, source)?;
        Map { norm: Some(norm), affine: None, other: None, relu: false }.of(self, source)
    }

    fn norm_channels_affine_gradient(
        &self,
        norm: &ChannelNorm<'_>,
        source: View<'_>,
        upstream: View<'_>,
    ) -> Result<Buffer> {
        norm.check(source, upstream)?;
        let [images, channels, inner] =
            ChannelOrder::First.around_channels(source.layout().sizes());
        let (count, dtype) = (images * inner, source.dtype());
        let (lanes, parts) =
            (if self.is_gpu_style() { count.clamp(1, 64) } else { 1 }, count.div_ceil(SHARE));
        let layout = Layout::dense(&[2, channels, parts, lanes])?;
        let (sums, items) = (self.allocate(dtype, layout.len())?, layout.len() / 2);
        let (x, upstream) = (Dense::new(self, source)?, Dense::new(self, upstream)?);
        let moments = [0, 1].map(|index| Vector(Some(norm.vectors[index]), 0));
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

    fn norm_channels_backward(
        &self,
        norm: &ChannelNorm<'_>,
        source: View<'_>,
        upstream: View<'_>,
        affine: View<'_>,
    ) -> Result<(Buffer, Layout)> {
        norm.check(source, upstream)?;
        expect_floats("sums", affine, &[2, source.layout().sizes()[1]], source.dtype())?;
        Map { norm: Some(norm), affine: Some(affine), other: Some(upstream), relu: false }
            .of(self, source)
    }
}

impl OpenCl {
    /// Applies what follows a convolution's bias to its dense result.
    pub(super) fn finish_channels(
        &self,
        extras: &ConvExtras<'_>,
        out: &mut Buffer,
        layout: &Layout,
    ) -> Result<()> {
        let map = Map {
            norm: extras.norm.as_ref(),
            affine: None,
            other: extras.residual,
            relu: extras.relu,
        };
        map.run(self, out, out, layout)
    }
}

/// The operands of `channel_map`.
struct Map<'a> {
    norm: Option<&'a ChannelNorm<'a>>,
    affine: Option<View<'a>>,
    other: Option<View<'a>>,
    relu: bool,
}

impl Map<'_> {
    fn of(&self, device: &OpenCl, source: View<'_>) -> Result<(Buffer, Layout)> {
        let layout = source.layout().densified();
        let out = device.allocate(source.dtype(), layout.len())?;
        self.run(device, Dense::new(device, source)?.buffer(), &out, &layout)?;
        Ok((out, layout))
    }

    fn run(&self, device: &OpenCl, x: &Buffer, out: &Buffer, layout: &Layout) -> Result<()> {
        if layout.is_empty() {
            return Ok(());
        }
        let [images, channels, inner] = ChannelOrder::First.around_channels(layout.sizes());
        let (planes, each, dtype) = (images * channels, SHARE.div_ceil(inner), x.dtype());
        let other = self.other.map(|other| Dense::new(device, other)).transpose()?;
        let arguments: [&dyn Argument; 8] = [
            &[planes, each, channels, inner],
            &[0, 1, 2, 3].map(|index| Vector(self.norm.map(|norm| norm.vectors[index]), 0)),
            &real(self.norm.map_or(0.0, |norm| norm.eps), dtype),
            &[0, 1].map(|row| Vector(self.affine, row)),
            &real(if self.relu { 0.0 } else { f64::NEG_INFINITY }, dtype),
            x,
            &other.as_ref().map(Dense::buffer),
            out,
        ];
        let kernel = device.kernel(&BATCH_NORM, "channel_map", &[dtype], &[])?;
        if device.is_gpu_style() {
            kernel.run(layout.len(), &arguments)
        } else {
            kernel.run_tasks(planes.div_ceil(each), &arguments)
        }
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
