//! Weighted sums over windows, as one pass along each axis.
//!
//! A pass sets each line of its result to a weighted sum of whole lines, which vectorises whatever
//! the windows are. Where the lines are single elements, a band of rows is transposed first.

use std::ops::Range;

use crate::Result;
use crate::cpu::block::Scratch;
use crate::cpu::matmul::{Matrix, MatrixMut};
use crate::cpu::parallel::{self, Disjoint, GRAIN};
use crate::cpu::working::Working;
use crate::traits::{PoolAxis, Pooling, Spans};

/// The rows that are transposed together.
const BAND: usize = 32;
/// Longer sums go in pieces, which keeps them accurate.
const PIECE: usize = 512;

/// Fills `to` from `from`. Neither is empty.
pub fn apply<T: Working>(
    pooling: &Pooling,
    backward: bool,
    depth: usize,
    from: &[T],
    to: &mut [T],
) -> Result<()> {
    let [rows, columns] = &pooling.axes;
    let (down, across) = (Pass::new(rows, backward)?, Pass::new(columns, backward)?);
    if columns.is_identity() {
        return down.run(across.from * depth, from, to);
    }
    if rows.is_identity() {
        return across.run(depth, from, to);
    }
    // The pass across costs more for each element, so it runs where there are fewer rows.
    if down.to <= down.from {
        let mut between = Scratch::new(from.len() / down.from * down.to)?;
        down.run(across.from * depth, from, &mut between)?;
        across.run(depth, &between, to)
    } else {
        let mut between = Scratch::new(to.len() / down.to * down.from)?;
        across.run(depth, from, &mut between)?;
        down.run(across.to * depth, &between, to)
    }
}

/// A linear map from `from` lines to `to` lines.
struct Pass {
    from: usize,
    to: usize,
    spans: Spans,
    /// Present if the map is the transposed one.
    covers: Option<Spans>,
}

impl Pass {
    fn new(axis: &PoolAxis, backward: bool) -> Result<Self> {
        let spans = axis.spans()?;
        let covers = backward.then(|| axis.covers(&spans)).transpose()?;
        let (from, to) =
            if backward { (axis.output, axis.input) } else { (axis.input, axis.output) };
        Ok(Self { from, to, spans, covers })
    }

    /// Maps each group of lines of `len` elements.
    fn run<T: Working>(&self, len: usize, from: &[T], to: &mut [T]) -> Result<()> {
        if len > 1 || from.len() == self.from {
            let chunk = (GRAIN / self.from.div_ceil(self.to)).max(1).next_multiple_of(len);
            parallel::for_each_chunk(to, chunk, |start, to| self.mix(start / len, len, from, to));
            return Ok(());
        }
        let rows = from.len() / self.from;
        let (share, to) =
            ((GRAIN / self.from.max(self.to)).max(1).next_multiple_of(BAND), Disjoint::new(to));
        parallel::try_for_each(rows.div_ceil(share), |task| {
            let first = task * share;
            let mut before = Scratch::new(self.from * BAND.min(rows))?;
            let mut after = Scratch::new(self.to * BAND.min(rows))?;
            for start in (first..rows.min(first + share)).step_by(BAND) {
                let count = BAND.min(rows - start);
                let source = Matrix::dense(&from[start * self.from..], count, self.from);
                T::copy_matrix(
                    source.transposed(),
                    MatrixMut::dense(&mut before, self.from, count),
                );
                self.mix(0, count, &before, &mut after[..self.to * count]);
                // SAFETY: each band belongs to one task.
                let target = unsafe { to.slice(start * self.to..(start + count) * self.to) };
                let mixed = Matrix::dense(&after, self.to, count);
                T::copy_matrix(mixed.transposed(), MatrixMut::dense(target, count, self.to));
            }
            Ok(())
        })
    }

    /// Fills `to` with the lines of the result from number `first` on.
    fn mix<T: Working>(&self, first: usize, len: usize, from: &[T], to: &mut [T]) {
        dispatch!(for T, _ => match len {
            32.. => self.mix_by::<T, 32>(first, len, from, to),
            8.. => self.mix_by::<T, 8>(first, len, from, to),
            4.. => self.mix_by::<T, 4>(first, len, from, to),
            _ => self.mix_by::<T, 1>(first, len, from, to),
        });
    }

    /// Works on `N` elements of a line at a time. The last `N` overlap those before them.
    #[inline(always)]
    fn mix_by<T: Working, const N: usize>(
        &self,
        first: usize,
        len: usize,
        from: &[T],
        to: &mut [T],
    ) {
        let (mut group, mut line) = (&from[first / self.to * self.from * len..], first % self.to);
        let sources = self.covers.as_deref().unwrap_or(&self.spans);
        for to in to.chunks_exact_mut(len) {
            if line == self.to {
                (group, line) = (&group[self.from * len..], 0);
            }
            let Range { start, end } = sources[line].range();
            for at in (0..len.div_ceil(N)).map(|part| (part * N).min(len - N)) {
                // Adding to minus zero changes nothing, not even a zero's sign.
                let mut total = [if start == end { T::zero() } else { T::neg_zero() }; N];
                let mut next = start;
                while next < end {
                    let piece = next..end.min(next + PIECE);
                    next = piece.end;
                    let sums = self.sum::<T, N>(line, piece, &group[at..], len);
                    for i in 0..N {
                        total[i] += sums[i];
                    }
                }
                to[at..at + N].copy_from_slice(&total);
            }
            line += 1;
        }
    }

    #[inline(always)]
    fn sum<T: Working, const N: usize>(
        &self,
        line: usize,
        sources: Range<usize>,
        group: &[T],
        len: usize,
    ) -> [T; N] {
        let mut sums = [T::neg_zero(); N];
        for source in sources {
            let (output, input) =
                if self.covers.is_some() { (source, line) } else { (line, source) };
            let weight = T::of(self.spans[output].weight(input));
            let values = &group[source * len..][..N];
            for i in 0..N {
                sums[i] += weight * values[i];
            }
        }
        sums
    }
}
