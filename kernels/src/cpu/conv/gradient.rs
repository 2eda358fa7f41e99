//! The gradient of a weight: a sum over every result, which tasks share by blocks and by channels.

use std::ops::Range;

use super::images::{Images, Staged};
use super::line::Line;
use super::pass::Geometry;
use super::tasks::{self, product};
use crate::cpu::block::Scratch;
use crate::cpu::matmul::{Accumulator, Matrix, MatrixMut, Start, multiply};
use crate::traits::blocks::{Block, Blocks, Cut};
use crate::{Buffer, Result, View};

/// The tasks to aim for. Each keeps sums of its own, so more would cost memory and time to add up.
const TASKS: usize = 16;

pub struct Gradient<'a, T> {
    pub geometry: Geometry,
    pub input: Images<'a, T>,
    pub upstream: Images<'a, T>,
    /// A row for the gradient of the bias, which [`compute`](Self::compute) fills.
    bias: Option<MatrixMut<'a, T>>,
}

/// One task's part of the sum. Its channels are counted across all groups.
pub struct Share {
    pub blocks: Range<usize>,
    pub sources: Range<usize>,
    pub targets: Range<usize>,
}

/// Writes a share's sums: a row for each tap of each source, and a column for each target. It also
/// passes the upstream gradient, in any number of pieces, to [`add_rows`] with the last argument.
pub type Summation<'a, T> = dyn Fn(&Share, &mut [T], &mut [T]) -> Result<()> + Sync + 'a;

/// Adds so many rows to `sums`, unless that is empty.
pub fn add_rows<T: Accumulator>(rows: Matrix<'_, T>, count: usize, sums: &mut [T]) -> Result<()> {
    if sums.is_empty() {
        return Ok(());
    }
    let (mut ones, len) = (Scratch::new(count)?, sums.len());
    ones.fill(T::one());
    multiply(Matrix::dense(&ones, 1, count), rows, MatrixMut::dense(sums, 1, len), Start::Existing)
}

impl<'a, T: Accumulator> Gradient<'a, T> {
    pub fn new(
        geometry: Geometry,
        input: View<'a>,
        upstream: View<'a>,
        bias: Option<&'a mut Buffer>,
    ) -> Result<Self> {
        let bias = bias.map(Buffer::host_mut).transpose()?;
        let bias = bias.map(|bias| MatrixMut::dense(bias, 1, geometry.groups * geometry.targets));
        Ok(Self { geometry, input: Images::new(input)?, upstream: Images::new(upstream)?, bias })
    }

    /// Copies some channels of a block of the upstream gradient.
    pub fn stage_upstream(
        &self,
        block: &Block,
        channels: Range<usize>,
        pitch: usize,
    ) -> Result<Staged<T>> {
        self.upstream.stage(
            &self.geometry.lines.map(|line| Line::identity(line.count)),
            block,
            channels,
            pitch,
        )
    }

    /// Fills `out` from shares of at most about `most` sources and targets.
    pub fn compute(
        &self,
        out: &mut [T],
        blocks: &Blocks,
        most: [usize; 2],
        sum: &Summation<'_, T>,
    ) -> Result<()> {
        let (geometry, taps) = (&self.geometry, self.geometry.taps());
        let sources = Cut::new(geometry.sources, most[0], most[0].min(16));
        let targets = Cut::new(geometry.targets, most[1], 16);
        let chunks = [geometry.groups, targets.count(), sources.count()];
        let size = sources.size * taps * targets.size;
        let parts = parts(blocks, product(chunks));
        let cost = product([parts.size, blocks.pixels(), size + 16 * targets.size]);
        let all_sums = tasks::collect([product(chunks), parts.count()], cost, &|[chunk, part]| {
            let (group, place) = (chunk / (chunks[1] * chunks[2]), chunk % (chunks[1] * chunks[2]));
            let share = Share {
                blocks: parts.piece(part),
                sources: geometry.source_channels(group, &sources.piece(place % chunks[2])),
                targets: geometry.target_channels(group, &targets.piece(place / chunks[2])),
            };
            let (len, has_bias) =
                (share.sources.len() * taps, self.bias.is_some() && place % chunks[2] == 0);
            let mut sums = Scratch::new((len + usize::from(has_bias)) * share.targets.len())?;
            let (of_weight, of_bias) = sums.split_at_mut(len * share.targets.len());
            of_bias.fill(T::zero());
            sum(&share, of_weight, of_bias).map(|()| sums)
        })?;

        let out =
            MatrixMut::dense(out, geometry.groups * geometry.targets, geometry.sources * taps);
        tasks::for_each(chunks, product([size, parts.count(), 8]), &|[group, down, across]| {
            let chunk = (group * chunks[1] + down) * chunks[2] + across;
            let total = total(&all_sums[chunk * parts.count()..][..parts.count()])?;
            let (rows, sources) =
                (geometry.target_channels(group, &targets.piece(down)), sources.piece(across));
            let from = Matrix::dense(&total, sources.len() * taps, rows.len()).transposed();
            if let Some(bias) = self.bias.as_ref().filter(|_| across == 0) {
                // SAFETY: one task has the first sources of these targets.
                unsafe { bias.share(0..1, rows.clone()) }
                    .row(0)
                    .copy_from_slice(&total[total.len() - rows.len()..]);
            }
            // SAFETY: each task has its own targets and sources.
            T::copy_matrix(from, unsafe {
                out.share(rows, sources.start * taps..sources.end * taps)
            });
            Ok(())
        })
    }
}

/// How to share the blocks, when the channels alone make `chunks` tasks.
pub fn parts(blocks: &Blocks, chunks: usize) -> Cut {
    Cut::new(blocks.count(), blocks.count().div_ceil(TASKS.div_ceil(chunks)), 1)
}

/// Adds up the sums of one or more shares, in order.
pub fn total<T: Accumulator>(parts: &[Scratch<T>]) -> Result<Scratch<T>> {
    let mut total = Scratch::new(parts[0].len())?;
    total.copy_from_slice(&parts[0]);
    for part in &parts[1..] {
        total.iter_mut().zip(&**part).for_each(|(total, &sum)| *total += sum);
    }
    Ok(total)
}
