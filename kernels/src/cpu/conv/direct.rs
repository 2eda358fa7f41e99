//! Any convolution, as a matrix product whose left side is read from the staged images in place.

use super::gradient::{Gradient, Share};
use super::images::pitch;
use super::pass::Pass;
use super::tasks::{self, Blocks, Cut, product};
use crate::Result;
use crate::cpu::block::Scratch;
use crate::cpu::matmul::{Accumulator, Gathered, Matrix, MatrixMut, Packed, Start};

/// The elements of a block's sources and results together, which share the cache with weights.
const BLOCK: usize = 32 * 1024;
/// With no more results than this, each weight is packed only as it is used, and stays in the cache.
const FEW: usize = 256;
/// The terms of each sum that are then packed at once.
const TERMS: usize = 320;

pub fn convolve<T: Accumulator>(pass: &Pass<'_, T>) -> Result<()> {
    let geometry = &pass.geometry;
    let (sources, taps) = (0..geometry.sources, geometry.taps());
    let few = product(geometry.results()) <= FEW;
    let chunks = Cut::new(
        geometry.targets,
        if few { (geometry.targets / 2).clamp(32, 128) } else { 256 },
        32,
    );
    let pixels = if few {
        FEW
    } else {
        (BLOCK / (sources.len() * geometry.spread() + chunks.size)).clamp(96, 1024)
    };
    let blocks = Blocks::new(geometry.results(), pixels);
    let weights = product([sources.len(), taps, chunks.size]);
    let pack =
        |[group, chunk]: [usize; 2]| pass.pack_weights(group, &sources, &chunks.piece(chunk));
    let packed = tasks::collect(
        [if few { 0 } else { geometry.groups }, chunks.count()],
        weights.saturating_mul(8),
        &pack,
    )?;

    let cost = blocks.pixels().saturating_mul(weights + 16 * chunks.size);
    tasks::for_each([blocks.count(), geometry.groups, chunks.count()], cost, &|[
        block,
        group,
        chunk,
    ]| {
        let (block, targets) = (blocks.block(block), chunks.piece(chunk));
        let channels = geometry.target_channels(group, &targets);
        let staged = pass.images.stage(
            &geometry.lines,
            &block,
            geometry.source_channels(group, &sources),
            pitch(sources.len()),
        )?;
        let (windows, terms) = (staged.windows()?, staged.terms(sources.len())?);
        let row = pitch(targets.len());
        let mut results = Scratch::new(windows.len() * row)?;
        let mut multiply = |weights: &Packed<T>, terms: &[isize], start| {
            let out = MatrixMut::new(&mut results, [windows.len(), targets.len()], row);
            weights.multiply_gathered(Gathered::new(&staged.elements, &windows, terms), out, start)
        };
        if few {
            let parts = Cut::new(sources.len(), TERMS / taps.max(1), 1);
            for part in (0..parts.count().max(1)).map(|part| parts.piece(part)) {
                let start = if part.start == 0 { pass.start(&channels) } else { Start::Existing };
                multiply(
                    &pass.pack_weights(group, &part, &targets)?,
                    &terms[part.start * taps..part.end * taps],
                    start,
                )?;
            }
        } else {
            multiply(&packed[group * chunks.count() + chunk], &terms, pass.start(&channels))?;
        }
        let strides =
            [block.rows.len() * block.columns.len() * row, block.columns.len() * row, row];
        // SAFETY: each task has its own block and channels.
        unsafe { pass.target.write(&geometry.lines, &block, channels, &results, strides) };
        Ok(())
    })
}

pub fn weight_gradient<T: Accumulator>(gradient: &Gradient<'_, T>, out: &mut [T]) -> Result<()> {
    let geometry = &gradient.geometry;
    let blocks = Blocks::new(geometry.results(), TERMS);
    let most = [(1152 / geometry.taps()).clamp(1, 256), 128];
    gradient.compute(out, &blocks, most, &|share: &Share, sums| {
        let (sources, targets) = (share.sources.len(), share.targets.len());
        for (index, block) in share.blocks.clone().map(|block| blocks.block(block)).enumerate() {
            let staged = gradient.input.stage(
                &geometry.lines,
                &block,
                share.sources.clone(),
                pitch(sources),
            )?;
            let upstream = gradient.stage_upstream(&block, share.targets.clone(), targets)?;
            let (windows, terms) = (staged.windows()?, staged.terms(sources)?);
            Packed::new(Matrix::dense(&upstream.elements, block.pixels(), targets))?
                .multiply_gathered(
                    Gathered::new(&staged.elements, &terms, &windows),
                    MatrixMut::dense(sums, terms.len(), targets),
                    if index == 0 { Start::Zero } else { Start::Existing },
                )?;
        }
        Ok(())
    })
}
