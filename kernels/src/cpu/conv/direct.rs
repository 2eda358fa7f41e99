//! Any convolution, as a matrix product whose left side is read from the staged images in place.

use std::ops::Range;

use super::gradient::{Gradient, Share};
use super::images::{Staged, pitch};
use super::pass::Pass;
use super::tasks::{self, product};
use crate::Result;
use crate::cpu::block::Scratch;
use crate::cpu::matmul::{Accumulator, Gathered, Matrix, MatrixMut, Packed, Start};
use crate::traits::blocks::{Blocks, Cut};

/// The elements of a block's sources and results together, which share the cache with weights.
const BLOCK: usize = 32 * 1024;
/// With no more results than this, each weight is packed only as it is used, and stays in the cache.
const FEW: usize = 256;
/// The terms of each sum that are then packed at once.
const TERMS: usize = 320;

pub fn convolve<T: Accumulator>(pass: &Pass<'_, T>) -> Result<()> {
    let (geometry, lines) = (&pass.geometry, &pass.geometry.lines);
    let (sources, few) = (0..geometry.sources, product(geometry.results()) <= FEW);
    let widest = if few { (geometry.targets / 2).clamp(32, 128) } else { 256 };
    let chunks = Cut::new(geometry.targets, widest, 32);
    let pixels = (BLOCK / (sources.len() * geometry.spread() + chunks.size)).clamp(96, 1024);
    let blocks = Blocks::new(geometry.results(), if few { FEW } else { pixels });

    let weights = product([sources.len(), geometry.taps(), chunks.size]);
    let pack =
        |[group, chunk]: [usize; 2]| pass.pack_weights(group, &sources, &chunks.piece(chunk));
    let to_pack = [if few { 0 } else { geometry.groups }, chunks.count()];
    let packed = tasks::collect(to_pack, weights.saturating_mul(8), &pack)?;

    let work = |[block, group, chunk]: [usize; 3]| {
        let (block, targets) = (blocks.block(block), chunks.piece(chunk));
        let (from, to) =
            (geometry.source_channels(group, &sources), geometry.target_channels(group, &targets));
        let staged = pass.images.stage(lines, &block, from, pitch(sources.len()))?;
        let weights = packed.get(group * chunks.count() + chunk);
        // SAFETY: each task has its own block and channels.
        if let Some(out) = unsafe { pass.target.pixels(lines, &block, to.clone()) } {
            return multiply(pass, &staged, group, &targets, weights, out);
        }
        let (pixel, sizes) = (pitch(targets.len()), [block.pixels(), targets.len()]);
        let mut results = Scratch::new(block.pixels() * pixel)?;
        multiply(
            pass,
            &staged,
            group,
            &targets,
            weights,
            MatrixMut::new(&mut results, sizes, pixel),
        )?;
        // SAFETY: as above.
        unsafe { pass.target.write(lines, &block, to, &results, block.strides(pixel)) };
        Ok(())
    };
    let cost = blocks.pixels().saturating_mul(weights + 16 * chunks.size);
    tasks::for_each([blocks.count(), geometry.groups, chunks.count()], cost, &work)
}

/// Multiplies the staged windows by the weights of some of a group's targets, which it packs piece
/// by piece unless they come `packed`.
fn multiply<T: Accumulator>(
    pass: &Pass<'_, T>,
    staged: &Staged<T>,
    group: usize,
    targets: &Range<usize>,
    packed: Option<&Packed<T>>,
    mut out: MatrixMut<'_, T>,
) -> Result<()> {
    let (sources, taps) = (pass.geometry.sources, pass.geometry.taps());
    let (windows, terms) = (staged.windows()?, staged.terms(sources)?);
    let mut start = pass.start(&pass.geometry.target_channels(group, targets));
    if let Some(weights) = packed {
        return weights.multiply_gathered(
            Gathered::new(&staged.elements, &windows, &terms),
            out,
            start,
        );
    }
    let parts = Cut::new(sources, TERMS / taps.max(1), 1);
    for part in (0..parts.count().max(1)).map(|part| parts.piece(part)) {
        let left =
            Gathered::new(&staged.elements, &windows, &terms[part.start * taps..part.end * taps]);
        let out = out.block(0..windows.len(), 0..targets.len());
        pass.pack_weights(group, &part, targets)?.multiply_gathered(left, out, start)?;
        start = Start::Existing;
    }
    Ok(())
}

pub fn weight_gradient<T: Accumulator>(gradient: &Gradient<'_, T>, out: &mut [T]) -> Result<()> {
    let (geometry, lines) = (&gradient.geometry, &gradient.geometry.lines);
    let pixels = (BLOCK / (geometry.sources + geometry.targets)).clamp(TERMS, 1024);
    let blocks = Blocks::new(geometry.results(), pixels);
    let most = [(1152 / geometry.taps()).clamp(1, 256), 128];
    gradient.compute(out, &blocks, most, &|share: &Share, sums| {
        let (sources, targets) = (share.sources.len(), share.targets.len());
        let mut start = Start::Zero;
        for block in share.blocks.clone().map(|block| blocks.block(block)) {
            let upstream = match gradient.upstream.pixels(&block, &share.targets)? {
                Some(upstream) => Packed::new(upstream)?,
                None => {
                    let copy = gradient.stage_upstream(&block, share.targets.clone(), targets)?;
                    Packed::new(Matrix::dense(&copy.elements, block.pixels(), targets))?
                }
            };
            let staged =
                gradient.input.stage(lines, &block, share.sources.clone(), pitch(sources))?;
            let (windows, terms) = (staged.windows()?, staged.terms(sources)?);
            let left = Gathered::new(&staged.elements, &terms, &windows);
            upstream.multiply_gathered(
                left,
                MatrixMut::dense(sums, terms.len(), targets),
                start,
            )?;
            start = Start::Existing;
        }
        Ok(())
    })
}
