//! Convolutions on a GPU as implicit matrix products. They read every operand where it lies, and write no patches.

use super::Job;
use crate::opencl::elementwise::common_divisor;
use crate::opencl::launch::{Argument, Define, Longs, Source};
use crate::opencl::matmul::tiled::{DEPTH, Tiling};
use crate::traits::{ConvAxis, ConvDirection, MemoryKernel, ReduceKernel, Reduction};
use crate::{Buffer, Layout, Result, View};

static IMPLICIT: Source = source!("../matmul/blocks.cl", "../matmul/tile.cl", "implicit.cl");

/// A sum is split until there are this many tiles of 64 by 64, but into no fewer steps than the second.
/// Neither depends on the device, so the bits do not.
const WANTED_TILES: usize = 256;
const LEAST_SPAN: usize = 256;

/// The size of a `Spot`.
const SPOT_BYTES: usize = 24;

/// The `Strides` of a tensor of four axes. The product's rows run along the axis `line`, and a group has
/// `grouped.1` entries of the axis `grouped.0`.
fn strides(layout: &Layout, line: usize, grouped: (usize, usize)) -> Longs<6> {
    let step = |axis: usize| layout.strides()[axis] as i64;
    let group = step(grouped.0).wrapping_mul(grouped.1 as i64);
    Longs([layout.offset() as i64, group, step(line), step(1 - line), step(2), step(3)])
}

/// One pass of a convolution, as `implicit.cl` sees it.
struct Product<'a> {
    is_transposed: bool,
    is_of_weight: bool,
    /// The channels of a group: those of the images, and those that are the product's rows.
    channels: usize,
    rows: usize,
    left: (View<'a>, Longs<6>),
    images: View<'a>,
    out: (Layout, Longs<6>),
    bias: Option<View<'a>>,
}

pub fn convolve(
    job: &Job<'_>,
    direction: ConvDirection,
    images: View<'_>,
    weight: View<'_>,
    bias: Option<View<'_>>,
    layout: &Layout,
) -> Result<Buffer> {
    let (inputs, outputs) = (job.convolution.inputs, job.convolution.outputs);
    let is_transposed = direction == ConvDirection::Transposed;
    let (channels, rows) = if is_transposed { (outputs, inputs) } else { (inputs, outputs) };
    let left = (weight, strides(weight.layout(), is_transposed.into(), (0, outputs)));
    let out = (*layout, strides(layout, 1, (1, rows)));
    Product { is_transposed, is_of_weight: false, channels, rows, left, images, out, bias }.run(job)
}

pub fn weight_gradient(job: &Job<'_>, images: View<'_>, upstream: View<'_>) -> Result<Buffer> {
    let (channels, rows) = (job.convolution.inputs, job.convolution.outputs);
    let layout = Layout::dense(&job.convolution.weight_sizes())?;
    let left = (upstream, strides(upstream.layout(), 1, (1, rows)));
    let (out, bias) = ((layout, strides(&layout, 0, (0, rows))), None);
    Product { is_transposed: false, is_of_weight: true, channels, rows, left, images, out, bias }
        .run(job)
}

impl Product<'_> {
    /// The phases of an axis, the distance between the taps of one, and the most pixels and taps of any.
    fn phases(&self, axis: ConvAxis) -> [usize; 4] {
        if !self.is_transposed {
            return [1, 1, axis.output, axis.kernel];
        }
        let period = axis.stride / common_divisor(axis.stride, axis.dilation);
        let (pixels, taps) = (axis.input.div_ceil(axis.stride), axis.kernel.div_ceil(period));
        [axis.stride.min(axis.input), period, pixels, taps]
    }

    fn run(&self, job: &Job<'_>) -> Result<Buffer> {
        let (Job { device, convolution, dtype }, rows) = (*job, self.rows);
        let [down, across] = convolution.axes.map(|axis| self.phases(axis));
        let pixels = convolution.batch * down[2] * across[2];
        let terms = self.channels * down[3] * across[3];
        let (k, columns) = if self.is_of_weight { (pixels, terms) } else { (terms, pixels) };
        let products = convolution.groups * down[0] * across[0];
        let tiles = products * rows.div_ceil(64) * columns.div_ceil(64);
        let splits = (WANTED_TILES / tiles).min(k / LEAST_SPAN).max(1);
        let span = k.div_ceil(splits).max(1).next_multiple_of(DEPTH);
        let parts = Layout::dense(&[k.div_ceil(span).max(1), self.out.0.len()])?;
        let out = device.allocate(dtype, parts.len())?;

        let len = self.out.0.len();
        let sizes =
            [convolution.batch, convolution.groups, self.channels, rows, columns, span, len];
        let axes = convolution.axes.iter().zip([down, across]).flat_map(|(axis, phases)| {
            let ConvAxis { input, output, kernel, stride, padding, dilation } = *axis;
            [input, output, kernel, stride, padding, dilation, phases[0], phases[1]]
        });
        let mut fields = sizes.into_iter().chain(axes);
        let bias = self.bias.map(View::layout);
        let arguments: [&dyn Argument; _] = [
            &Longs::<23>(std::array::from_fn(|_| fields.next().unwrap_or(0) as i64)),
            self.left.0.buffer(),
            &self.left.1,
            self.images.buffer(),
            &strides(self.images.layout(), 1, (1, self.channels)),
            &out,
            &self.out.1,
            &self.bias.map(View::buffer),
            &bias.map_or([0; 2], |bias| [bias.offset() as isize, bias.inner_stride()]),
        ];
        let pass = [
            Define::Flag("TRANSPOSED", self.is_transposed),
            Define::Flag("OF_WEIGHT", self.is_of_weight),
        ];
        let build = |tile: &[Define]| {
            device.kernel(&IMPLICIT, "conv_tiled", &[dtype], &[tile, &pass].concat())
        };
        let jobs = products * parts.sizes()[0];
        let (along_k, is_repeatable) = ([false; 2], true);
        let tiling = Tiling {
            dtype,
            jobs,
            m: rows,
            n: columns,
            k: span,
            along_k,
            is_repeatable,
            table_bytes: SPOT_BYTES,
        };
        let (fits, name) = (device.run_tiled(&tiling, &build, &arguments)?, &device.info().name);
        ensure!(fits, Device, "{name} has too little local memory for a convolution");
        match parts.sizes()[0] {
            1 => Ok(out),
            _ => device.reduce_axes(Reduction::Sum, View::new(&out, &parts)?, &[0]),
        }
    }
}
