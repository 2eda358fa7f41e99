//! Pooling and resizing with the shapes erased, and their gradients.
//!
//! An input is `(batch, channels, height, width)`, or `(batch, channels, length)`, which is pooled
//! as an image of one row.

use tensure_kernels::View;
use tensure_kernels::traits::{Maxima, PoolAxis, Pooling, Reduction, Slide, Spacing};
use tensure_shapes::WindowSizes;

use super::settings::Values;
use crate::autograd::Var;
use crate::error::Result;
use crate::ops::{reduce, view};
use crate::raw::RawTensor;

/// What becomes of a window.
#[derive(Clone, Copy, PartialEq)]
pub enum Summary {
    Max,
    /// The mean, or for resizing another weighted sum.
    Mean,
}

/// Slides a window over `x`.
pub fn pool(x: &Var, summary: Summary, settings: Values) -> Result<Var> {
    summarise(x, summary, |axis, input| {
        let window @ WindowSizes { kernel, stride, padding, dilation, .. } = settings.windows[axis];
        ensure!(
            kernel.min(stride).min(dilation) > 0,
            Argument,
            "kernel, stride and dilation must be at least 1, not {kernel}, {stride} and {dilation}"
        );
        let Some(output) = window.output(input, settings.ceil).filter(|_| input > 0) else {
            bail!(
                Shape,
                "a window of {kernel} with padding {padding} and dilation {dilation} does not fit \
                 the dimension of {input} in shape {}",
                x.sizes()
            );
        };
        let counts_padding = settings.count_include_pad;
        let slide = Slide { kernel, stride, padding, dilation, counts_padding };
        Ok(PoolAxis { input, output, spacing: Spacing::Sliding(slide) })
    })
}

/// Cuts `x` into a grid of windows of these sizes. A sequence takes the second.
pub fn adaptive(x: &Var, summary: Summary, grid: [usize; 2]) -> Result<Var> {
    let planes = &x.sizes()[2..];
    if summary == Summary::Mean && grid == [1, 1] && !planes.contains(&0) {
        return reduce::reduce(x, Reduction::Mean, &[-2, -1][2 - planes.len()..], true);
    }
    to_sizes(x, summary, grid, Spacing::Adaptive)
}

/// Summarises each channel whole, which leaves `(batch, channels)`.
pub fn global(x: &Var, summary: Summary) -> Result<Var> {
    view::reshape(&adaptive(x, summary, [1, 1])?, &x.sizes()[..2])
}

/// Gives the last two axes these sizes.
pub fn to_sizes(x: &Var, summary: Summary, sizes: [usize; 2], spacing: Spacing) -> Result<Var> {
    summarise(x, summary, |axis, input| Ok(PoolAxis { input, output: sizes[axis], spacing }))
}

/// Multiplies an image's height and width by whole factors.
pub fn upsample(x: &Var, factors: [usize; 2], spacing: Spacing) -> Result<Var> {
    summarise(x, Summary::Mean, |axis, input| {
        let factor = factors[axis];
        ensure!(factor > 0, Argument, "a factor must be at least 1, not 0");
        let Some(output) = input.checked_mul(factor) else {
            bail!(Memory, "{factor} times a dimension of {input} is too large to count");
        };
        Ok(PoolAxis { input, output, spacing })
    })
}

/// `windows` gets 0 for the rows or 1 for the columns, and their number.
fn summarise(
    x: &Var,
    summary: Summary,
    windows: impl Fn(usize, usize) -> Result<PoolAxis>,
) -> Result<Var> {
    let apply = if summary == Summary::Max { maxima } else { sums };
    match **x.sizes() {
        [batch, channels, height, width] => {
            apply(x, Pooling::new([batch, channels], [windows(0, height)?, windows(1, width)?])?)
        }
        [batch, channels, length] => {
            let (row, along) =
                (PoolAxis { input: 1, output: 1, spacing: Spacing::Adaptive }, windows(1, length)?);
            let pooling = Pooling::new([batch, channels], [row, along])?;
            let pooled = apply(&view::reshape(x, &pooling.input_sizes())?, pooling)?;
            view::reshape(&pooled, &[batch, channels, along.output])
        }
        _ => bail!(Shape, "shape {} is neither sequences nor images with channels", x.sizes()),
    }
}

fn maxima(x: &Var, pooling: Pooling) -> Result<Var> {
    let Maxima { values, winners, layout } =
        x.device().window_maxima(&pooling, x.view()?, x.needs_grad())?;
    let result = RawTensor::new(values, layout);
    let Some(winners) = winners else { return Ok(result.into()) };
    Ok(Var::with_rule(result, &[x], move |gradient, inputs| {
        let winners = View::new(&winners, &layout)?;
        let (buffer, layout) =
            gradient.device().window_maxima_gradient(&pooling, winners, gradient.view()?)?;
        inputs.add(0, |_| Ok(RawTensor::new(buffer, layout)))
    }))
}

fn sums(x: &Var, pooling: Pooling) -> Result<Var> {
    let apply = move |source: &RawTensor, backward| {
        let (buffer, layout) = source.device().window_sums(&pooling, source.view()?, backward)?;
        Ok(RawTensor::new(buffer, layout))
    };
    Ok(Var::record(apply(x, false)?, &[x], |_| {
        move |gradient, inputs| inputs.add(0, |_| apply(&gradient, true))
    }))
}
