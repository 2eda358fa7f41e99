//! Convolutions on a CPU driver, as matrix products over the patches of one block of the output after another.

use super::Job;
use crate::opencl::matmul::Start;
use crate::traits::blocks::{Block, Blocks};
use crate::traits::{MemoryKernel, SliceKernel};
use crate::{Buffer, Layout, Result, View, ViewMut};

/// A matrix for each group, with a column for each pixel of a block.
struct Matrices {
    buffer: Buffer,
    layout: Layout,
}

impl Matrices {
    fn new(job: &Job<'_>, rows: usize, block: &Block) -> Result<Self> {
        let layout = Layout::dense(&[job.convolution.groups, rows, block.pixels()])?;
        Ok(Self { buffer: job.device.allocate(job.dtype, layout.len())?, layout })
    }

    /// The patches of a block: a row for each tap of each input channel.
    fn patches(job: &Job<'_>, input: View<'_>, block: &Block) -> Result<Self> {
        let patches = Self::new(job, terms(job), block)?;
        let columns = block.columns.len();
        let rows = patches.layout.len() / columns;
        job.for_rows(
            "conv_patches",
            [rows, columns],
            &[&job.window(block), &input.buffer(), input.layout(), &patches.buffer],
        )?;
        Ok(patches)
    }

    /// A block of the output: a row for each channel.
    fn outputs(job: &Job<'_>, output: View<'_>, block: &Block) -> Result<Self> {
        let part = block.of(output.layout())?.swap_axes(0, 1);
        let layout =
            Layout::dense(&[job.convolution.groups, job.convolution.outputs, block.pixels()])?;
        Ok(Self { buffer: job.device.copy_dense(View::new(output.buffer(), &part)?)?, layout })
    }

    fn product(job: &Job<'_>, left: View<'_>, right: &Self, block: &Block) -> Result<Self> {
        let mut product = Self::new(job, left.layout().sizes()[1], block)?;
        let target = ViewMut::new(&mut product.buffer, &product.layout)?;
        job.device.multiply_into(left, right.view()?, Start::Zero, target)?;
        Ok(product)
    }

    fn view(&self) -> Result<View<'_>> {
        View::new(&self.buffer, &self.layout)
    }
}

fn terms(job: &Job<'_>) -> usize {
    job.convolution.inputs * job.taps()
}

/// The weight as a matrix for each group.
fn weight_layout(job: &Job<'_>) -> Result<Layout> {
    Layout::dense(&[job.convolution.groups, job.convolution.outputs, terms(job)])
}

/// Blocks whose matrices stay in the last cache.
fn blocks(job: &Job<'_>) -> impl Iterator<Item = Block> {
    let [images, _, rows, columns] = job.convolution.output_sizes();
    let elements: usize = 1 << 20;
    let per_pixel = job.convolution.groups.saturating_mul(terms(job).max(job.convolution.outputs));
    let blocks = Blocks::new([images, rows, columns], (elements / per_pixel).max(256));
    (0..blocks.count()).map(move |index| blocks.block(index))
}

pub fn forward(
    job: &Job<'_>,
    input: View<'_>,
    weight: &Buffer,
    bias: Option<&Buffer>,
    out: &mut Buffer,
) -> Result<()> {
    let (whole, weights) = (Layout::dense(&job.convolution.output_sizes())?, weight_layout(job)?);
    blocks(job).try_for_each(|block| {
        let patches = Matrices::patches(job, input, &block)?;
        let sums = Matrices::product(job, View::new(weight, &weights)?, &patches, &block)?;
        let (part, columns) = (block.of(&whole)?, block.rows.len() * block.columns.len());
        job.for_rows(
            "conv_place",
            [part.len() / columns, columns],
            &[&sums.buffer, &bias.is_some(), &bias, &&*out, &part],
        )
    })
}

pub fn add_transposed(
    job: &Job<'_>,
    output: View<'_>,
    weight: &Buffer,
    out: &mut Buffer,
) -> Result<()> {
    let weights = weight_layout(job)?.swap_axes(1, 2);
    blocks(job).try_for_each(|block| {
        let outputs = Matrices::outputs(job, output, &block)?;
        let patches = Matrices::product(job, View::new(weight, &weights)?, &outputs, &block)?;
        let sizes = [
            job.convolution.input_sizes()[1],
            job.taps(),
            block.images.len(),
            block.rows.len(),
            block.columns.len(),
        ];
        let sources = Layout::dense(&sizes)?.permute(&[2, 0, 3, 4, 1])?;
        job.spread(&block, View::new(&patches.buffer, &sources)?, None, out)
    })
}

pub fn weight_gradient(job: &Job<'_>, input: View<'_>, upstream: View<'_>) -> Result<Buffer> {
    let layout = weight_layout(job)?;
    let mut out = job.device.allocate(job.dtype, layout.len())?;
    for (index, block) in blocks(job).enumerate() {
        let (outputs, patches) =
            (Matrices::outputs(job, upstream, &block)?, Matrices::patches(job, input, &block)?);
        let (transposed, start) = (
            patches.layout.swap_axes(1, 2),
            if index == 0 { Start::Zero } else { Start::Existing },
        );
        let target = ViewMut::new(&mut out, &layout)?;
        job.device.multiply_into(
            outputs.view()?,
            View::new(&patches.buffer, &transposed)?,
            start,
            target,
        )?;
    }
    Ok(out)
}
