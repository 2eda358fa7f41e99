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
use super::matmul::Accumulator;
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
        let channels_last = has_channels_last(images.layout());
        let mut layout = Layout::dense(&sizes)?;
        let mut out = self.allocate(images.dtype(), layout.len())?;
        if out.is_empty() {
            return Ok((out, layout));
        }
        if channels_last {
            layout =
                Layout::dense(&[0, 2, 3, 1].map(|axis| sizes[axis]))?.permute(&[0, 3, 1, 2])?;
        }
        let bias = bias.map(|bias| self.copy_dense(bias)).transpose()?;
        let operands = Operands { convolution, direction, images, weight, bias: bias.as_ref() };
        if images.dtype() == DType::F64 {
            operands.convolve::<f64>(
                &Target::new(out.host_mut()?, sizes, channels_last),
                direct::convolve,
            )?;
        } else {
            operands.convolve(&Target::new(out.host_mut()?, sizes, channels_last), |pass| {
                if winograd::suits(&pass.geometry) {
                    winograd::convolve(pass)
                } else {
                    direct::convolve(pass)
                }
            })?;
        }
        Ok((out, layout))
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
    /// Runs each pass of the convolution, with `method` unless it is depthwise.
    fn convolve<T: Accumulator>(
        &self,
        target: &Target<'_, T>,
        method: fn(&Pass<'_, T>) -> Result<()>,
    ) -> Result<()> {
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
