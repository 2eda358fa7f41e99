//! `f32` products with few rows or few columns, which run at the speed of memory.
//!
//! The large side is read once, where it lies, in a few streams that are far apart. The processor
//! fetches ahead in each of those, where neighbouring rows would look like one broken stream.

use fearless_simd::{Simd, SimdBase, SimdFloat};

use super::floats::{Floats, Stored, with_floats};
use super::matrix::{Matrix, MatrixMut, Start, pieces};
use super::pack;
use super::tile::{load, store};
use crate::Result;
use crate::cpu::block::Scratch;
use crate::cpu::simd::Level;

/// The terms that a dot product sums at once. Longer sums go in pieces, which keeps them accurate.
const DEPTH: usize = 4096;
/// The streams of dot products, and the rows of the small side that meet them at once.
const STREAMS: usize = 4;
const TOGETHER: usize = 3;
/// The streams of a sweep, and the most rows of its small side.
const TERMS: usize = 8;
const SWEPT_ROWS: usize = 6;

/// How to compute a thin product without packing its large side.
#[derive(Clone, Copy)]
pub(super) struct Thin {
    /// The columns are few, so the transposed product has few rows.
    transposed: bool,
    /// The large side's runs go along the sums, and not across them.
    pub dots: bool,
}

impl Thin {
    /// The way for these operands, if it beats register tiles.
    pub fn choose(left: Matrix<'_, ()>, right: Matrix<'_, ()>) -> Option<Self> {
        let transposed = right.columns < left.rows;
        let (few, large) =
            if transposed { (right.columns, left.transposed()) } else { (left.rows, right) };
        let dots = large.row_stride == 1 && large.rows >= 32;
        let sweeps = large.column_stride == 1 && large.columns >= 32 && large.rows >= 16;
        let most = match (transposed, dots) {
            (true, _) => 4,
            (false, true) => 12,
            (false, false) => SWEPT_ROWS,
        };
        (few <= most && (dots || sweeps)).then_some(Self { transposed, dots })
    }

    /// The axis of the result to cut into tasks, and the least length worth a task of its own.
    pub fn long_axis(self) -> (usize, usize) {
        // Short runs of a side that is read only once would defeat the prefetcher.
        (usize::from(!self.transposed), if self.dots { 16 } else { 1024 })
    }

    pub fn multiply(
        self,
        level: Level,
        left: Matrix<'_, f32>,
        right: Floats<'_>,
        mut out: MatrixMut<'_, f32>,
        start: Start<'_, f32>,
    ) -> Result<()> {
        out.begin(start);
        let (few, large) = match self.transposed {
            true => (right.transposed(), Floats::F32(left.transposed())),
            false => (Floats::F32(left), right),
        };
        let (rows, depth, columns) = (few.shape().rows, left.columns, large.shape().columns);
        let is_ready = matches!(few, Floats::F32(few) if few.has_runs());
        let len = if is_ready { 0 } else { rows * depth.min(DEPTH) };
        let turned = if self.transposed && !self.dots { rows * columns } else { 0 };
        let mut room = Scratch::new(2 * len + turned)?;
        let (room, sums) = room.split_at_mut(2 * len);
        let (wide, runs) = room.split_at_mut(len);
        for terms in pieces(depth, DEPTH) {
            let mut few = few.block(0..rows, terms.clone()).widened(level, wide);
            if !few.has_runs() {
                pack::copy(level, few, MatrixMut::dense(runs, rows, terms.len()));
                few = Matrix::dense(runs, rows, terms.len());
            }
            let large = large.block(terms, 0..columns);
            if self.dots {
                let (out, turn) = (&mut out, self.transposed);
                with_floats!(large.transposed(), many => add_dots(level, few, many, out, turn));
            } else if self.transposed {
                sums.fill(0.0);
                add_sweep(level, few, large, &mut MatrixMut::dense(sums, rows, columns));
                for (column, sums) in sums.chunks_exact(columns).enumerate() {
                    sums.iter().enumerate().for_each(|(row, sum)| out.row(row)[column] += sum);
                }
            } else {
                add_sweep(level, few, large, &mut out);
            }
        }
        Ok(())
    }
}

/// Adds the dot product of each row of `few` with each row of `many`. The rows of both are runs.
fn add_dots<W: Stored>(
    level: Level,
    few: Matrix<'_, f32>,
    many: Matrix<'_, W>,
    out: &mut MatrixMut<'_, f32>,
    transposed: bool,
) {
    let apart = many.rows.div_ceil(STREAMS);
    for first in 0..apart {
        let others = std::array::from_fn(|j| many.row((first + j * apart).min(many.rows - 1)));
        for rows in pieces(few.rows, TOGETHER) {
            let lines = std::array::from_fn(|i| few.row((rows.start + i).min(rows.end - 1)));
            let mut sums = [[0.0; STREAMS]; TOGETHER];
            let done = dispatch!(level, simd => match rows.len() {
                1 => dots::<_, W, 1>(simd, &lines, &others, &mut sums),
                _ => dots::<_, W, TOGETHER>(simd, &lines, &others, &mut sums),
            });
            for ((i, line), sums) in rows.zip(lines).zip(sums) {
                for ((j, other), sum) in (first..many.rows).step_by(apart).zip(others).zip(sums) {
                    let rest = line[done..].iter().zip(&other[done..]);
                    let (row, column) = if transposed { (j, i) } else { (i, j) };
                    out.row(row)[column] += rest.fold(sum, |sum, (a, b)| sum + a * b.widen());
                }
            }
        }
    }
}

/// The sums of the first `R` rows over the terms that make whole vectors. Returns how many those are.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
fn dots<S: Simd, W: Stored, const R: usize>(
    simd: S,
    rows: &[&[f32]; TOGETHER],
    others: &[&[W]; STREAMS],
    totals: &mut [[f32; STREAMS]; TOGETHER],
) -> usize {
    let (len, lanes) = (rows[0].len(), S::f32s::LEN);
    assert!(rows.iter().all(|row| row.len() == len) && others.iter().all(|row| row.len() == len));
    let zero = S::f32s::splat(simd, 0.0);
    let mut sums = [[zero; STREAMS]; R];
    for at in (0..len / lanes).map(|vector| vector * lanes) {
        let mut factors = [zero; R];
        for i in 0..R {
            // SAFETY: every row has `len` elements, and the vector ends within them.
            factors[i] = unsafe { load(simd, rows[i].as_ptr().add(at)) };
        }
        for j in 0..STREAMS {
            // SAFETY: as above.
            let other = unsafe { W::load(simd, others[j].as_ptr().add(at)) };
            for i in 0..R {
                sums[i][j] = factors[i].mul_add(other, sums[i][j]);
            }
        }
    }
    for i in 0..R {
        for j in 0..STREAMS {
            totals[i][j] = sums[i][j].reduce_sum();
        }
    }
    len / lanes * lanes
}

/// Adds `few * large`, where the rows of `large` are runs, by reading a few of those at a time.
fn add_sweep(level: Level, few: Matrix<'_, f32>, large: Floats<'_>, out: &mut MatrixMut<'_, f32>) {
    // A missing term is zero times a row of zeros, since zero times a real row could be NaN.
    static ZEROS: [u32; 16] = [0; 16];
    let apart = few.columns.div_ceil(TERMS);
    for first in 0..apart {
        let mut factors = [[0.0; TERMS]; SWEPT_ROWS];
        let terms = (first..few.columns).step_by(apart);
        for (row, factors) in factors[..few.rows].iter_mut().enumerate() {
            terms.clone().zip(factors).for_each(|(term, factor)| *factor = few.at(row, term));
        }
        with_floats!(large, large => {
            let mut lines = [(ZEROS.as_ptr().cast(), 0); TERMS];
            terms.zip(&mut lines).for_each(|(term, line)| *line = (large.row(term).as_ptr(), usize::MAX));
            assert!(large.columns == out.columns);
            // SAFETY: each line is a row as long as those of `out`, or a vector that is not left.
            unsafe { sweep(level, &factors[..few.rows], lines, out) }
        });
    }
}

/// Adds to each row of `out` the sum of `lines` weighted by its `factors`.
///
/// # Safety
/// Each line is an address and a mask. A vector that fits in a row of `out` at some column must be
/// readable at the address plus the masked column.
#[allow(clippy::needless_range_loop, reason = "constant indices keep the lines in registers")]
unsafe fn sweep<W: Stored>(
    level: Level,
    factors: &[[f32; TERMS]],
    lines: [(*const W, usize); TERMS],
    out: &mut MatrixMut<'_, f32>,
) {
    #[inline(always)]
    unsafe fn vectors<S: Simd, W: Stored>(
        simd: S,
        factors: &[[f32; TERMS]],
        lines: &[(*const W, usize); TERMS],
        out: &mut MatrixMut<'_, f32>,
    ) -> usize {
        let (lanes, zero) = (S::f32s::LEN, S::f32s::splat(simd, 0.0));
        let (first, columns, row_stride) = (out.start, out.columns, out.row_stride);
        for at in (0..columns / lanes).map(|vector| vector * lanes) {
            let mut values = [zero; TERMS];
            for term in 0..TERMS {
                // SAFETY: the caller's promise.
                values[term] = unsafe { W::load(simd, lines[term].0.add(at & lines[term].1)) };
            }
            for (row, factors) in factors.iter().enumerate() {
                let mut sum = values[0] * factors[0];
                for term in 1..TERMS {
                    sum = values[term].mul_add(factors[term], sum);
                }
                // SAFETY: the vector is in a row of `out`.
                unsafe {
                    let place = first.add(row * row_stride + at);
                    store(sum + load::<S, S::f32s>(simd, place), place);
                }
            }
        }
        columns / lanes * lanes
    }
    assert!(factors.len() == out.rows);
    // SAFETY: the caller's promise.
    let done = dispatch!(level, simd => unsafe { vectors(simd, factors, &lines, out) });
    for column in done..out.columns {
        // SAFETY: the caller's promise.
        let values = lines.map(|(line, mask)| unsafe { *line.add(column & mask) }.widen());
        for (row, factors) in factors.iter().enumerate() {
            out.row(row)[column] += values.iter().zip(factors).map(|(a, b)| a * b).sum::<f32>();
        }
    }
}
