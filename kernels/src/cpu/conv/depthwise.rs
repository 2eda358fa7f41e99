//! Convolutions of each channel by itself. There is no sum over channels to make a matrix product
//! of, so the vectors run across the channels.

use super::gradient::{self, Gradient};
use super::pass::Pass;
use super::tasks::{self, product};
use crate::Result;
use crate::cpu::block::Scratch;
use crate::cpu::matmul::Accumulator;
use crate::traits::blocks::{Blocks, Cut};

/// The channels that are worked on together.
const LANES: usize = 32;
/// The results in a block.
const PIXELS: usize = 784;

/// Adds to `sums` the product of the pixel at `base` plus each offset with that offset's factors.
#[inline(always)]
fn add_products<T: Accumulator>(
    sums: &mut [T; LANES],
    pixels: &[T],
    base: isize,
    offsets: &[isize],
    factors: &[T],
) {
    let (pixels, mut local) = (pixels.as_chunks::<LANES>().0, *sums);
    for (offset, factors) in offsets.iter().zip(factors.as_chunks::<LANES>().0) {
        let pixel = &pixels[(base + offset) as usize / LANES];
        for lane in 0..LANES {
            local[lane] += pixel[lane] * factors[lane];
        }
    }
    *sums = local;
}

pub fn convolve<T: Accumulator>(pass: &Pass<'_, T>) -> Result<()> {
    let (geometry, taps) = (&pass.geometry, pass.geometry.taps());
    let chunks = Cut::new(geometry.groups, LANES, LANES);
    let blocks = Blocks::new(geometry.results(), PIXELS / geometry.spread().clamp(1, 8));
    let cost = product([blocks.pixels(), LANES, 2 * taps + 16]);
    tasks::for_each([blocks.count(), chunks.count()], cost, &|[block, chunk]| {
        let (block, channels) = (blocks.block(block), chunks.piece(chunk));
        let (mut weights, mut bias) = (Scratch::new(product([taps, LANES]))?, [T::zero(); LANES]);
        weights.fill(T::zero());
        for (index, offset) in
            pass.weight_layout.narrow(0, channels.start, channels.len())?.offsets().enumerate()
        {
            weights[index % taps * LANES + index / taps] = pass.weight[offset];
        }
        if let Some(all) = pass.bias {
            bias[..channels.len()].copy_from_slice(&all[channels.clone()]);
        }
        let staged = pass.images.stage(&geometry.lines, &block, channels.clone(), LANES)?;
        let (windows, terms) = (staged.windows()?, staged.terms(1)?);
        let mut results = Scratch::new(windows.len() * LANES)?;
        let (pixels, weights) = (&*staged.elements, &*weights);
        dispatch!(_ => for (sums, &window) in results.as_chunks_mut().0.iter_mut().zip(&windows) {
            *sums = bias;
            add_products(sums, pixels, window, &terms, weights);
        });
        // SAFETY: each task has its own block and channels.
        unsafe {
            pass.target.write(&geometry.lines, &block, channels, &results, block.strides(LANES))
        };
        Ok(())
    })
}

pub fn weight_gradient<T: Accumulator>(gradient: &Gradient<'_, T>, out: &mut [T]) -> Result<()> {
    let (geometry, taps) = (&gradient.geometry, gradient.geometry.taps());
    let chunks = Cut::new(geometry.groups, LANES, LANES);
    let blocks = Blocks::new(geometry.results(), PIXELS / geometry.spread().clamp(1, 8));
    let parts = gradient::parts(&blocks, chunks.count());
    let cost = product([parts.size, blocks.pixels(), LANES, 2 * taps + 16]);
    let all_sums = tasks::collect([chunks.count(), parts.count()], cost, &|[chunk, part]| {
        let mut sums = Scratch::new(product([taps, LANES]))?;
        sums.fill(T::zero());
        for block in parts.piece(part).map(|block| blocks.block(block)) {
            let staged =
                gradient.input.stage(&geometry.lines, &block, chunks.piece(chunk), LANES)?;
            let upstream = gradient.stage_upstream(&block, chunks.piece(chunk), LANES)?;
            let (windows, terms) = (staged.windows()?, staged.terms(1)?);
            let (pixels, upstream) = (&*staged.elements, &*upstream.elements);
            dispatch!(_ => for (sums, &term) in sums.as_chunks_mut::<LANES>().0.iter_mut().zip(&terms) {
                let mut of_block = [T::zero(); LANES];
                add_products(&mut of_block, pixels, term, &windows, upstream);
                sums.iter_mut().zip(of_block).for_each(|(sum, more)| *sum += more);
            });
        }
        Ok(sums)
    })?;
    for (out, sums) in out.chunks_mut(LANES * taps).zip(all_sums.chunks(parts.count())) {
        let total = gradient::total(sums)?;
        out.iter_mut()
            .enumerate()
            .for_each(|(index, out)| *out = total[index % taps * LANES + index / taps]);
    }
    Ok(())
}
