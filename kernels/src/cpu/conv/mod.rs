//! Convolutions on the CPU.
//!
//! A task copies the sources of a block of results so that their channels lie last, computes with
//! vectors across the channels, and copies the results out. The copies stay in the cache, and make
//! every method independent of strides and padding. No matrix of patches is ever built.

mod depthwise;
mod direct;
mod gradient;
mod images;
mod line;
mod pass;
mod tasks;
mod transform;
mod winograd;

use self::gradient::Gradient;
use self::images::{Images, Target};
use self::line::Line;
use self::pass::{Geometry, Pass};
use super::Cpu;
use super::block::Scratch;
use super::matmul::Accumulator;
use crate::traits::blocks::Blocks;
use crate::traits::{ConvDirection, ConvKernel, Convolution, MemoryKernel, SliceKernel};
use crate::{Buffer, DType, Layout, Result, View};

impl ConvKernel for Cpu {
    /// The result has its channels last if `images` has.
    fn convolve(
        &self,
        convolution: &Convolution,
        direction: ConvDirection,
        images: View<'_>,
        weight: View<'_>,
        bias: Option<View<'_>>,
    ) -> Result<(Buffer, Layout)> {
        let sizes = convolution.check(direction, images, weight, bias)?;
        let dense = Layout::dense(&sizes)?;
        let mut out = self.allocate(images.dtype(), dense.len())?;
        if out.is_empty() {
            return Ok((out, dense));
        }
        let channels_last = has_channels_last(images.layout());
        let bias = bias.map(|bias| self.copy_dense(bias)).transpose()?;
        let operands = Operands { convolution, direction, images, weight, bias: bias.as_ref() };
        if images.dtype() == DType::F64 {
            operands.convolve::<f64>(out.host_mut()?, sizes, channels_last, direct::convolve)?;
        } else {
            operands.convolve(out.host_mut()?, sizes, channels_last, convolve_f32)?;
        }
        if !channels_last {
            return Ok((out, dense));
        }
        let layout = Layout::dense(&[0, 2, 3, 1].map(|axis| sizes[axis]))?;
        Ok((out, layout.permute(&[0, 3, 1, 2])?))
    }

    fn convolution_weight_gradient(
        &self,
        convolution: &Convolution,
        input: View<'_>,
        upstream: View<'_>,
    ) -> Result<Buffer> {
        convolution.check_gradient(input, upstream)?;
        let mut out =
            self.allocate(input.dtype(), Layout::dense(&convolution.weight_sizes())?.len())?;
        if out.is_empty() || upstream.layout().is_empty() {
            out.host_bytes_mut()?.fill(0);
        } else if input.dtype() == DType::F64 {
            weight_gradient::<f64>(
                convolution,
                [input, upstream],
                out.host_mut()?,
                direct::weight_gradient,
            )?;
        } else {
            let method = if winograd::suits(&forward(convolution)) {
                winograd::weight_gradient
            } else {
                direct::weight_gradient
            };
            weight_gradient(convolution, [input, upstream], out.host_mut()?, method)?;
        }
        Ok(out)
    }
}

/// A way to run a pass.
type Method<T> = fn(&Pass<'_, T>) -> Result<()>;

fn convolve_f32(pass: &Pass<'_, f32>) -> Result<()> {
    if winograd::suits(&pass.geometry) { winograd::convolve(pass) } else { direct::convolve(pass) }
}

fn has_channels_last(images: &Layout) -> bool {
    !images.is_contiguous() && images.sizes()[1] > 1 && images.strides()[1] == 1
}

fn forward(convolution: &Convolution) -> Geometry {
    let Convolution { batch, groups, inputs, outputs, axes } = *convolution;
    Geometry {
        batch,
        groups,
        sources: inputs,
        targets: outputs,
        lines: axes.each_ref().map(Line::forward),
    }
}

struct Operands<'a> {
    convolution: &'a Convolution,
    direction: ConvDirection,
    images: View<'a>,
    weight: View<'a>,
    bias: Option<&'a Buffer>,
}

impl Operands<'_> {
    fn convolve<T: Accumulator>(
        &self,
        out: &mut [T],
        sizes: [usize; 4],
        channels_last: bool,
        method: Method<T>,
    ) -> Result<()> {
        let ([images, channels, rows, columns], target) =
            (sizes, Target::new(out, sizes, channels_last));
        let interleaves =
            self.direction == ConvDirection::Transposed && self.convolution.axes[1].stride > 1;
        if channels_last || !interleaves || channels < 8 {
            return self.run_passes(&target, method);
        }
        // Passes that write every other column can use vectors only with the channels last.
        let mut results = Scratch::new(tasks::product(sizes))?;
        self.run_passes(&Target::new(&mut results, sizes, true), method)?;
        let (blocks, lines) =
            (Blocks::new([images, rows, columns], 256), [rows, columns].map(Line::identity));
        tasks::for_each([blocks.count()], 8 * channels * blocks.pixels(), &|[block]| {
            let block = blocks.block(block);
            let results = &results[block.first_pixel(rows, columns) * channels..];
            // SAFETY: each task has its own block.
            unsafe { target.write(&lines, &block, 0..channels, results, block.strides(channels)) };
            Ok(())
        })
    }

    /// Runs each pass of the convolution, with `method` unless it is depthwise.
    fn run_passes<T: Accumulator>(&self, target: &Target<'_, T>, method: Method<T>) -> Result<()> {
        let (convolution, whole) = (self.convolution, forward(self.convolution));
        let method = if convolution.is_depthwise() { depthwise::convolve } else { method };
        let (images, weight) = (Images::new(self.images)?, self.weight.buffer().host()?);
        let bias = self.bias.map(Buffer::host).transpose()?;
        let run = |geometry: Geometry| {
            let weight_layout = self.weight_layout(&geometry)?;
            method(&Pass { geometry, images, weight, weight_layout, bias, target })
        };
        if self.direction == ConvDirection::Forward {
            return run(whole);
        }
        for down in Line::transposed(&convolution.axes[0]) {
            for across in Line::transposed(&convolution.axes[1]) {
                run(Geometry {
                    sources: whole.targets,
                    targets: whole.sources,
                    lines: [down, across],
                    ..whole
                })?;
            }
        }
        Ok(())
    }

    /// The part of the weight that a pass uses, as [`Pass::weight_layout`] orders it.
    fn weight_layout(&self, geometry: &Geometry) -> Result<Layout> {
        let (layout, [down, across]) = (self.weight.layout(), geometry.lines);
        let &[output, input, row, column] = layout.strides() else {
            unreachable!("the weight was checked")
        };
        let [source, target] = if self.direction == ConvDirection::Forward {
            [input, output]
        } else {
            [output, input]
        };
        let first = row * down.first_weight as isize + column * across.first_weight as isize;
        Layout::strided(
            &[geometry.groups, geometry.sources, geometry.targets, down.taps, across.taps],
            &[
                output.wrapping_mul(self.convolution.outputs as isize),
                source,
                target,
                row * down.weight_step,
                column * across.weight_step,
            ],
            layout.offset().wrapping_add_signed(first),
        )
    }
}

fn weight_gradient<T: Accumulator>(
    convolution: &Convolution,
    [input, upstream]: [View<'_>; 2],
    out: &mut [T],
    method: fn(&Gradient<'_, T>, &mut [T]) -> Result<()>,
) -> Result<()> {
    let method = if convolution.is_depthwise() { depthwise::weight_gradient } else { method };
    method(
        &Gradient {
            geometry: forward(convolution),
            input: Images::new(input)?,
            upstream: Images::new(upstream)?,
        },
        out,
    )
}
