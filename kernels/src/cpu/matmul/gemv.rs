//! `f32` products with few rows or few columns (GEMV and its like), which run at the speed of memory.
//!
//! The large side is read once, where it lies, in a few streams that are far apart. The processor
//! fetches ahead in each of those, where neighbouring rows would look like one broken stream.

use fearless_simd::{SimdBase, f32x4};

use super::matrix::{Matrix, MatrixMut, Start, pieces};
use super::pack;
use super::widen::{FloatMatrix, Widen, with_matrix};
use crate::Result;
use crate::cpu::block::Scratch;
use crate::cpu::cache::prefetch;
use crate::cpu::isa::{AnyIsa, Isa, Register};

/// The terms that a dot product sums at once. Longer sums go in pieces, which keeps them accurate.
const DEPTH: usize = 4096;
/// The streams of dot products, and the rows of the small side that meet them at once.
const STREAMS: usize = 4;
const TOGETHER: usize = 3;
/// The streams of an AXPY, and the most rows of its small side.
const TERMS: usize = 8;
const AXPY_ROWS: usize = 6;

/// How to compute a thin product without packing its large side.
#[derive(Clone, Copy)]
pub(super) struct Gemv {
    /// The columns are few, so the transposed product has few rows.
    transposed: bool,
    /// The large side's runs go along the sums, and not across them.
    pub dots: bool,
}

impl Gemv {
    /// The way for these operands, if it beats register tiles.
    pub fn choose(left: Matrix<'_, ()>, right: Matrix<'_, ()>) -> Option<Self> {
        let transposed = right.columns < left.rows;
        let (few, large) =
            if transposed { (right.columns, left.transposed()) } else { (left.rows, right) };
        let dots = large.row_stride == 1 && large.rows >= 32;
        let axpy = large.column_stride == 1 && large.columns >= 32 && large.rows >= 16;
        let most = match (transposed, dots) {
            (true, _) => 4,
            (false, true) => 12,
            (false, false) => AXPY_ROWS,
        };
        (few <= most && (dots || axpy)).then_some(Self { transposed, dots })
    }

    /// The axis of the result to cut into tasks, and the least length worth a task of its own.
    pub fn long_axis(self) -> (usize, usize) {
        // Short runs of a side that is read only once would defeat the prefetcher.
        (usize::from(!self.transposed), if self.dots { 16 } else { 1024 })
    }

    pub fn multiply(
        self,
        isa: AnyIsa,
        left: Matrix<'_, f32>,
        right: FloatMatrix<'_>,
        mut out: MatrixMut<'_, f32>,
        start: Start<'_, f32>,
    ) -> Result<()> {
        assert!([left.rows, right.shape().columns] == [out.rows, out.columns]);
        out.begin(start);
        let (few, large) = match self.transposed {
            true => (right.transposed(), FloatMatrix::F32(left.transposed())),
            false => (FloatMatrix::F32(left), right),
        };
        let (rows, depth, columns) = (few.shape().rows, left.columns, large.shape().columns);
        let is_ready = matches!(few, FloatMatrix::F32(few) if few.has_runs());
        let len = if is_ready { 0 } else { rows * depth.min(DEPTH) };
        let transposed_len = if self.transposed && !self.dots { rows * columns } else { 0 };
        let mut scratch = Scratch::new(2 * len + transposed_len)?;
        let (scratch, sums) = scratch.split_at_mut(2 * len);
        let (wide, runs) = scratch.split_at_mut(len);
        for terms in pieces(depth, DEPTH) {
            let mut few = few.block(0..rows, terms.clone()).widened(isa, wide);
            if !few.has_runs() {
                pack::copy(isa, few, MatrixMut::dense(runs, rows, terms.len()));
                few = Matrix::dense(runs, rows, terms.len());
            }
            let large = large.block(terms, 0..columns);
            if self.dots {
                let (out, turn) = (&mut out, self.transposed);
                with_matrix!(large.transposed(), many => add_dots(isa, few, many, out, turn));
                continue;
            }
            sums.fill(0.0);
            let to = match self.transposed {
                true => &mut MatrixMut::dense(sums, rows, columns),
                false => &mut out.block(0..rows, 0..columns),
            };
            with_matrix!(large, large => add_axpy(isa, few, large, to));
            for (column, sums) in sums.chunks_exact(columns).enumerate() {
                for (row, sum) in sums.iter().enumerate() {
                    // SAFETY: `sums` is the transpose of the result, if it is not empty.
                    unsafe { *out.start.add(row * out.row_stride + column) += sum };
                }
            }
        }
        Ok(())
    }
}

/// Adds the dot product of each row of `few` with each row of `many`. The rows of both are runs.
fn add_dots<W: Widen>(
    isa: AnyIsa,
    few: Matrix<'_, f32>,
    many: Matrix<'_, W>,
    out: &mut MatrixMut<'_, f32>,
    transposed: bool,
) {
    let sizes = if transposed { [out.columns, out.rows] } else { [out.rows, out.columns] };
    assert!(sizes == [few.rows, many.rows] && few.columns == many.columns);
    assert!(few.has_runs() && many.has_runs());
    let steps = if transposed { [1, out.row_stride] } else { [out.row_stride, 1] };
    let (apart, out) = (many.rows.div_ceil(STREAMS), out.start);
    dispatch_isa!(isa, isa => for first in 0..apart {
        let (mut row, mut left) = (0, few.rows);
        while left > 0 {
            let rows = few.block(row..row + left.min(TOGETHER), 0..few.columns);
            let out = out.wrapping_add(row * steps[0]);
            let place = [first, apart, row / TOGETHER];
            // SAFETY: the sizes and the runs were checked, and `out` is at the first of these rows.
            unsafe {
                match left {
                    1 => dots::<_, W, 1>(isa, rows, many, place, out, steps),
                    2 => dots::<_, W, 2>(isa, rows, many, place, out, steps),
                    _ => dots::<_, W, TOGETHER>(isa, rows, many, place, out, steps),
                }
            }
            (row, left) = (row + rows.rows, left - rows.rows);
        }
    });
}

/// Adds the dot products of at most `R` rows with the rows `first`, `first + apart` and so on of `many`.
/// It is pass number `pass` over those. After the first they are in the cache, and memory would be
/// idle, so each further pass prefetches the next row of two streams.
///
/// # Safety
/// The rows are runs of one length. The product of rows `i` and `j` is writable at `out` plus `steps`
/// times those.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn dots<S: Isa, W: Widen, const R: usize>(
    isa: S,
    few: Matrix<'_, f32>,
    many: Matrix<'_, W>,
    [first, apart, pass]: [usize; 3],
    out: *mut f32,
    steps: [usize; 2],
) {
    let (len, lanes, zero) = (few.columns, S::LANES, isa.splat(0.0));
    // Past the last row of either side, that row is read again.
    let (mut rows, mut others) = ([few.start; R], [many.start; STREAMS]);
    for i in 0..R {
        rows[i] = few.address(i.min(few.rows - 1), 0);
    }
    for j in 0..STREAMS {
        others[j] = many.address((first + j * apart).min(many.rows - 1), 0);
    }
    let next = if pass == 0 { 0 } else { many.row_stride };
    let ahead = if pass % 2 == 1 { [others[0], others[1]] } else { [others[2], others[3]] };
    let ahead = [ahead[0].wrapping_offset(next), ahead[1].wrapping_offset(next)];
    let mut sums = [[zero; STREAMS]; R];
    for at in (0..len / lanes).map(|vector| vector * lanes) {
        if R > 1 {
            prefetch(ahead[0].wrapping_add(at));
            prefetch(ahead[1].wrapping_add(at));
        }
        let mut factors = [zero; R];
        for i in 0..R {
            // SAFETY: every row has `len` elements, and the vector ends within them.
            factors[i] = unsafe { isa.load(rows[i].add(at)) };
        }
        for j in 0..STREAMS {
            // SAFETY: as above.
            let other = unsafe { W::load(isa, others[j].add(at)) };
            for i in 0..R {
                sums[i][j] = factors[i].mul_add(other, sums[i][j]);
            }
        }
    }
    let mut totals = [[0.0; STREAMS]; R];
    for i in 0..R {
        totals[i] = sum_each(isa, sums[i]);
    }
    for (i, mut totals) in totals.into_iter().enumerate().take(few.rows) {
        if len % lanes != 0 {
            // SAFETY: every row has `len` elements.
            unsafe { add_terms(&mut totals, rows[i], others, len / lanes * lanes..len) };
        }
        for j in 0..STREAMS {
            if first + j * apart < many.rows {
                // SAFETY: the caller's promise.
                unsafe { *out.add(i * steps[0] + (first + j * apart) * steps[1]) += totals[j] };
            }
        }
    }
}

/// The sum of the lanes of each of four vectors, which takes fewer shuffles than one by one.
#[inline(always)]
fn sum_each<S: Isa>(isa: S, mut vectors: [S::F32; STREAMS]) -> [f32; STREAMS] {
    let simd = isa.simd();
    let mut fours = [f32x4::load_array(simd, [0.0; 4]); STREAMS];
    for j in 0..STREAMS {
        let parts = vectors[j].lanes_mut().as_chunks::<4>().0;
        fours[j] = f32x4::load_array(simd, parts[0]);
        for &part in &parts[1..] {
            fours[j] += f32x4::load_array(simd, part);
        }
    }
    let ((a, b), (c, d)) = (fours[0].interleave(fours[2]), fours[1].interleave(fours[3]));
    let (low, high) = (a + b).interleave(c + d);
    (low + high).to_array()
}

/// # Safety
/// `row` and each of `others` must be readable at `terms`.
#[inline(never)]
unsafe fn add_terms<W: Widen>(
    totals: &mut [f32; STREAMS],
    row: *const f32,
    others: [*const W; STREAMS],
    terms: std::ops::Range<usize>,
) {
    for at in terms {
        for (total, other) in totals.iter_mut().zip(others) {
            // SAFETY: the caller's promise.
            *total += unsafe { *row.add(at) * (*other.add(at)).widen() };
        }
    }
}

/// Adds `few * large`, where the rows of both are runs, by reading a few of the latter at a time.
fn add_axpy<W: Widen>(
    isa: AnyIsa,
    few: Matrix<'_, f32>,
    large: Matrix<'_, W>,
    out: &mut MatrixMut<'_, f32>,
) {
    assert!([few.rows, few.columns, large.columns] == [out.rows, large.rows, out.columns]);
    assert!(few.rows <= AXPY_ROWS && few.has_runs() && large.has_runs());
    let apart = few.columns / TERMS;
    // SAFETY: the sizes and the runs were checked, and these terms are among the product's.
    dispatch_isa!(isa, isa => unsafe {
    for first in 0..apart {
        axpy::<_, W, TERMS>(isa, few, large, [first, apart], out);
    }
    for term in apart * TERMS..few.columns {
        axpy::<_, W, 1>(isa, few, large, [term, 0], out);
    }
    });
    let done = out.columns - out.columns % isa.shape()[0];
    for terms in pieces(if done < out.columns { few.columns } else { 0 }, TERMS) {
        for row in 0..few.rows {
            for column in done..out.columns {
                let products =
                    terms.clone().map(|term| few.at(row, term) * large.at(term, column).widen());
                out.row(row)[column] += products.sum::<f32>();
            }
        }
    }
}

/// Adds the `T` terms `first`, `first + apart` and so on to the columns that make whole vectors.
///
/// # Safety
/// As [`add_axpy`] checks, and the product has these terms.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the values in registers")]
unsafe fn axpy<S: Isa, W: Widen, const T: usize>(
    isa: S,
    few: Matrix<'_, f32>,
    large: Matrix<'_, W>,
    [first, apart]: [usize; 2],
    out: &mut MatrixMut<'_, f32>,
) {
    let (lanes, zero) = (S::LANES, isa.splat(0.0));
    let (start, row_stride) = (out.start, out.row_stride);
    let (mut lines, mut factors) = ([large.start; T], [[0.0; T]; AXPY_ROWS]);
    for term in 0..T {
        lines[term] = large.address(first + term * apart, 0);
        for row in 0..few.rows {
            // SAFETY: the caller's promise.
            factors[row][term] = unsafe { *few.address(row, first + term * apart) };
        }
    }
    for at in (0..out.columns / lanes).map(|vector| vector * lanes) {
        let mut values = [zero; T];
        for term in 0..T {
            // SAFETY: the vector is in a row of `large`.
            values[term] = unsafe { W::load(isa, lines[term].add(at)) };
        }
        macro_rules! add_row {
            ($row:expr) => {{
                let mut sum = values[0] * isa.splat(factors[$row][0]);
                for term in 1..T {
                    sum = values[term].mul_add(isa.splat(factors[$row][term]), sum);
                }
                // SAFETY: the vector is in a row of `out`.
                unsafe {
                    let place = start.add($row * row_stride + at);
                    (sum + isa.load(place)).store(place);
                }
            }};
        }
        // Apart from the loop, so that a single row's factors stay in registers.
        add_row!(0);
        for row in 1..few.rows {
            add_row!(row);
        }
    }
}
