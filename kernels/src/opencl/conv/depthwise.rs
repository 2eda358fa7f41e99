//! Convolutions of each channel by itself.

use super::{CONV, Job};
use crate::traits::{MemoryKernel, ReduceKernel, Reduction};
use crate::{Buffer, Layout, Result, View};

pub fn forward(
    job: &Job<'_>,
    input: View<'_>,
    weight: &Buffer,
    bias: Option<&Buffer>,
    out: &mut Buffer,
) -> Result<()> {
    let (window, columns) = (job.window(&job.whole()), job.convolution.axes[1].output);
    job.for_rows(
        "conv_depthwise",
        [out.len() / columns, columns],
        &[&window, &input.buffer(), input.layout(), weight, &bias.is_some(), &bias, &out],
    )
}

pub fn add_transposed(
    job: &Job<'_>,
    output: View<'_>,
    weight: &Buffer,
    out: &mut Buffer,
) -> Result<()> {
    // Every tap has the same source.
    let sources = output.layout().unsqueeze(4)?;
    let sources = sources.expand(&sources.sizes().with(4, job.taps()))?;
    job.spread(&job.whole(), View::new(output.buffer(), &sources)?, Some(weight), out)
}

pub fn weight_gradient(job: &Job<'_>, input: View<'_>, upstream: View<'_>) -> Result<Buffer> {
    let [images, channels, rows, columns] = job.convolution.output_sizes();
    // Items share each weight's sum by rows and, on a GPU, by columns.
    let lanes = if job.device.is_gpu_style() { columns.min(256) } else { 1 };
    let parts = (images * rows).div_ceil(64).min(1024);
    let layout = Layout::dense(&[channels, parts, job.taps(), lanes])?;
    let sums = job.device.allocate(job.dtype, layout.len())?;
    let (items, window) = (layout.len(), job.window(&job.whole()));
    job.device.kernel(&CONV, "conv_depthwise_weight", &[job.dtype], &[])?.run_tasks(
        items,
        &[
            &items,
            &lanes,
            &parts,
            &window,
            &input.buffer(),
            input.layout(),
            &upstream.buffer(),
            upstream.layout(),
            &sums,
        ],
    )?;
    job.device.reduce_axes(Reduction::Sum, View::new(&sums, &layout)?, &[1, 3])
}
