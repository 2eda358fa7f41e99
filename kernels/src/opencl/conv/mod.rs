//! Convolutions on an OpenCL device. [`Method::choose`] says which way each one goes.

mod depthwise;
mod direct;
mod im2col;
mod implicit;

use smallvec::SmallVec;

use super::OpenCl;
use super::launch::{Argument, Longs, Source};
use super::memory::Dense;
use crate::traits::blocks::Block;
use crate::traits::{
    ConvDirection, ConvExtras, ConvKernel, Convolution, Epilogue, MemoryKernel, SliceKernel,
};
use crate::{Buffer, DType, Layout, Result, Scalar, View, ViewMut};

static CONV: Source = source!("window.cl", "im2col.cl", "depthwise.cl");

/// The elements that make a work-item's share on a CPU driver.
const SHARE: usize = 2048;

impl ConvKernel for OpenCl {
    fn convolve(
        &self,
        convolution: &Convolution,
        direction: ConvDirection,
        images: View<'_>,
        weight: View<'_>,
        extras: &ConvExtras<'_>,
        epilogue: Option<Epilogue<'_, '_>>,
    ) -> Result<Buffer> {
        let layout = self.convolution_layout(convolution, direction, images, weight, extras)?;
        if layout.is_empty() {
            return self.allocate(images.dtype(), 0);
        }
        let job = Job::new(self, convolution, images.dtype())?;
        let out = job.convolve(direction, images, weight, extras.bias, &layout)?;
        match epilogue {
            Some(epilogue) => epilogue.after(self, out),
            None => Ok(out),
        }
    }

    fn convolution_weight_gradient(
        &self,
        convolution: &Convolution,
        input: View<'_>,
        upstream: View<'_>,
        _bias: bool,
    ) -> Result<(Buffer, Option<Buffer>)> {
        convolution.check_gradient(input, upstream)?;
        let layout = Layout::dense(&convolution.weight_sizes())?;
        if input.layout().is_empty() || upstream.layout().is_empty() {
            let mut out = self.allocate(input.dtype(), layout.len())?;
            return self
                .fill_region(ViewMut::new(&mut out, &layout)?, Scalar::ZERO)
                .map(|()| (out, None));
        }
        let job = Job::new(self, convolution, input.dtype())?;
        let gradient = match Method::choose(&job, ConvDirection::Forward) {
            Method::Depthwise => depthwise::weight_gradient(&job, input, upstream),
            Method::Direct(plan) => plan.weight_gradient(input, upstream),
            Method::Implicit => implicit::weight_gradient(&job, input, upstream),
            Method::Im2col => im2col::weight_gradient(&job, input, upstream),
        };
        Ok((gradient?, None))
    }
}

enum Method<'a> {
    /// Each channel by itself.
    Depthwise,
    /// On a GPU, a matrix product that gathers its patches into local memory.
    Implicit,
    /// Sums straight from a padded copy of the input.
    Direct(direct::Plan<'a>),
    /// The patches of a bounded block of results are written out, and go through the matrix product.
    Im2col,
}

impl<'a> Method<'a> {
    fn choose(job: &'a Job<'a>, direction: ConvDirection) -> Self {
        let Convolution { inputs, outputs, axes: [_, width], .. } = *job.convolution;
        let (channels, columns) = match direction {
            ConvDirection::Forward => (outputs, width.output),
            ConvDirection::Transposed => (inputs, width.input),
        };
        // A CPU driver takes longer to write a patch than to multiply it, unless many channels use it.
        let prefers_direct = channels <= 128 && columns >= 8;
        if job.convolution.is_depthwise() {
            Self::Depthwise
        } else if job.device.is_gpu_style() {
            Self::Implicit
        } else if prefers_direct && let Some(plan) = direct::Plan::new(job, direction) {
            Self::Direct(plan)
        } else {
            Self::Im2col
        }
    }
}

/// A convolution on a device.
#[derive(Clone, Copy)]
struct Job<'a> {
    device: &'a OpenCl,
    convolution: &'a Convolution,
    dtype: DType,
}

impl<'a> Job<'a> {
    fn new(device: &'a OpenCl, convolution: &'a Convolution, dtype: DType) -> Result<Self> {
        for axis in convolution.axes {
            let extent = axis.extent();
            ensure!(
                extent <= i32::MAX as usize,
                Argument,
                "an OpenCL device cannot convolve across {extent} positions of one axis"
            );
        }
        Ok(Self { device, convolution, dtype })
    }

    fn convolve(
        &self,
        direction: ConvDirection,
        images: View<'_>,
        weight: View<'_>,
        bias: Option<View<'_>>,
        layout: &Layout,
    ) -> Result<Buffer> {
        let method = Method::choose(self, direction);
        if let Method::Implicit = method {
            return implicit::convolve(self, direction, images, weight, bias, layout);
        }
        let mut result = self.device.allocate(self.dtype, layout.len())?;
        let bias = bias.map(|bias| Dense::new(self.device, bias)).transpose()?;
        let (out, bias) = (&mut result, bias.as_ref().map(Dense::buffer));
        if let Method::Direct(plan) = method {
            return plan.convolve(images, weight, bias, out).map(|()| result);
        }
        let dense = Dense::new(self.device, weight)?;
        let has_terms = !images.layout().is_empty() && !weight.layout().is_empty();
        let weight = dense.buffer();
        if direction == ConvDirection::Transposed || !has_terms {
            let target = ViewMut::new(out, layout)?;
            match bias {
                Some(bias) => self.device.copy_region(
                    View::new(bias, &Layout::strided(layout.sizes(), &[0, 1, 0, 0], 0)?)?,
                    target,
                )?,
                None => self.device.fill_region(target, Scalar::ZERO)?,
            }
        }
        match (direction, method) {
            _ if !has_terms => {}
            (ConvDirection::Forward, Method::Depthwise) => {
                depthwise::forward(self, images, weight, bias, out)?
            }
            (ConvDirection::Forward, _) => im2col::forward(self, images, weight, bias, out)?,
            (ConvDirection::Transposed, Method::Depthwise) => {
                depthwise::add_transposed(self, images, weight, out)?
            }
            (ConvDirection::Transposed, _) => im2col::add_transposed(self, images, weight, out)?,
        }
        Ok(result)
    }

    fn taps(&self) -> usize {
        self.convolution.axes[0].kernel * self.convolution.axes[1].kernel
    }

    /// All of the output.
    fn whole(&self) -> Block {
        let [images, _, rows, columns] = self.convolution.output_sizes();
        Block { images: 0..images, rows: 0..rows, columns: 0..columns }
    }

    /// The `Window` of a block of the output, as `window.cl` declares it.
    fn window(&self, block: &Block) -> Longs<16> {
        let axes = self.convolution.axes.iter().zip([&block.rows, &block.columns]);
        let fields = axes.flat_map(|(axis, part)| {
            [
                axis.input,
                axis.kernel,
                axis.stride,
                axis.padding,
                axis.dilation,
                part.start,
                part.len(),
            ]
        });
        let mut fields = [block.images.start, block.images.len()].into_iter().chain(fields);
        Longs(std::array::from_fn(|_| fields.next().unwrap_or(0) as i64))
    }

    /// Launches a kernel that begins with `ROW`, on `rows` of `columns` each.
    fn for_rows(
        &self,
        name: &'static str,
        [rows, columns]: [usize; 2],
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let kernel = self.device.kernel(&CONV, name, &[self.dtype], &[])?;
        let launch = |share: usize, items: usize, group: usize| {
            let all: SmallVec<[&dyn Argument; 12]> = [&rows as &dyn Argument, &share]
                .into_iter()
                .chain(arguments.iter().copied())
                .collect();
            kernel.run_grid([items], [kernel.group_size(group)], &all)
        };
        if self.device.is_gpu_style() {
            return launch(columns, rows.saturating_mul(columns), 256);
        }
        let share = SHARE.div_ceil(columns.max(1));
        launch(share, rows.div_ceil(share), 1)
    }

    /// Adds to the input what the taps of a block of the output give it: `sources` of
    /// `(images, channels, rows, columns, taps)`, each times its weight if there are weights.
    fn spread(
        &self,
        block: &Block,
        sources: View<'_>,
        weights: Option<&Buffer>,
        out: &mut Buffer,
    ) -> Result<()> {
        let reached = [(0, &block.rows), (1, &block.columns)].map(|(axis, part)| {
            let axis = self.convolution.axes[axis];
            let end = (part.end - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
            let [start, end] = [part.start * axis.stride, end]
                .map(|at| at.saturating_sub(axis.padding).min(axis.input));
            [start, end - start]
        });
        let channels = self.convolution.input_sizes()[1];
        let rows = block.images.len() * channels * reached[0][1];
        let arguments: [&dyn Argument; 8] = [
            &self.window(block),
            &channels,
            &reached,
            &sources.buffer(),
            sources.layout(),
            &weights.is_some(),
            &weights,
            &out,
        ];
        self.for_rows("conv_spread", [rows, reached[1][1]], &arguments)
    }
}
