//! `f32` products with few rows or few columns, which run at the speed of memory.

use fearless_simd::{Simd, SimdBase, SimdFloat};

use super::matrix::{Matrix, MatrixMut, Start, pieces};
use super::tile::{ROWS, Tiling, load};
use super::{pack, tiled};
use crate::Result;
use crate::cpu::block::Scratch;

/// The terms that a dot product sums at once. Longer sums go in pieces, which keeps them accurate.
const DEPTH: usize = 4096;
/// The long side's vectors that are read together.
const GROUP: usize = 4;

/// How to compute a thin product without packing its large side.
#[derive(Clone, Copy)]
pub(super) struct Thin {
    /// The columns are few, so the transposed product has few rows.
    transposed: bool,
    /// The large side's runs go along the sums, and not across them.
    dots: bool,
}

impl Thin {
    /// The way for these operands, if it beats register tiles.
    pub fn choose(left: &Matrix<'_, f32>, right: &Matrix<'_, f32>) -> Option<Self> {
        let transposed = right.columns < left.rows;
        let (few, large) =
            if transposed { (right.columns, left.transposed()) } else { (left.rows, *right) };
        let dots = large.row_stride == 1 && large.rows >= 32;
        let sweeps = large.column_stride == 1 && large.columns >= 64 && large.rows >= 16;
        let most = match (transposed, dots) {
            (true, _) => 4,
            (false, true) => 12,
            (false, false) => ROWS,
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
        tiling: &Tiling,
        left: Matrix<'_, f32>,
        right: Matrix<'_, f32>,
        mut out: MatrixMut<'_, f32>,
        start: Start<'_, f32>,
    ) -> Result<()> {
        let (few, large) =
            if self.transposed { (right.transposed(), left.transposed()) } else { (left, right) };
        if !self.dots && !self.transposed {
            return tiled::sweep(tiling, left, right, out, start);
        }
        out.begin(start);
        if self.dots {
            return add_dots(tiling, few, large.transposed(), out, self.transposed);
        }
        let mut sums = Scratch::new(few.rows * large.columns)?;
        tiled::sweep(
            tiling,
            few,
            large,
            MatrixMut::dense(&mut sums, few.rows, large.columns),
            Start::Zero,
        )?;
        for (column, sums) in sums.chunks_exact(large.columns).enumerate() {
            sums.iter().enumerate().for_each(|(row, sum)| out.row(row)[column] += sum);
        }
        Ok(())
    }
}

/// Adds the dot product of each row of `few` with each row of `many`, whose rows are runs.
fn add_dots(
    tiling: &Tiling,
    few: Matrix<'_, f32>,
    many: Matrix<'_, f32>,
    mut out: MatrixMut<'_, f32>,
    transposed: bool,
) -> Result<()> {
    let mut room =
        Scratch::new(if few.has_runs() { 0 } else { few.rows * few.columns.min(DEPTH) })?;
    for terms in pieces(few.columns, DEPTH) {
        let (mut few, many) =
            (few.block(0..few.rows, terms.clone()), many.block(0..many.rows, terms));
        if !few.has_runs() {
            pack::copy(tiling.level, few, MatrixMut::dense(&mut room, few.rows, few.columns));
            few = Matrix::dense(&room, few.rows, few.columns);
        }
        dispatch!(tiling.level, simd => {
            for group in pieces(many.rows, GROUP) {
                let others = std::array::from_fn(|j| many.row((group.start + j).min(group.end - 1)));
                for rows in pieces(few.rows, 3) {
                    let mut sums = [[0.0; GROUP]; 3];
                    if rows.len() == 1 {
                        [sums[0]] = dots(simd, [few.row(rows.start)], others);
                    } else {
                        sums = dots(simd, [rows.start, rows.start + 1, rows.end - 1].map(|i| few.row(i)), others);
                    }
                    for (i, sums) in rows.zip(sums) {
                        for (j, sum) in group.clone().zip(sums) {
                            let (row, column) = if transposed { (j, i) } else { (i, j) };
                            out.row(row)[column] += sum;
                        }
                    }
                }
            }
        });
    }
    Ok(())
}

#[inline(always)]
fn dots<S: Simd, const R: usize>(
    simd: S,
    rows: [&[f32]; R],
    others: [&[f32]; GROUP],
) -> [[f32; GROUP]; R] {
    let (len, lanes) = (rows[0].len(), S::f32s::LEN);
    assert!(rows.iter().chain(&others).all(|row| row.len() == len));
    let zero = S::f32s::splat(simd, 0.0);
    let mut sums = [[zero; GROUP]; R];
    for at in (0..len / lanes).map(|vector| vector * lanes) {
        let mut factors = [zero; R];
        for i in 0..R {
            // SAFETY: every row has `len` elements, and the vector ends within them.
            factors[i] = unsafe { load(simd, rows[i].as_ptr().add(at)) };
        }
        for j in 0..GROUP {
            // SAFETY: as above.
            let other: S::f32s = unsafe { load(simd, others[j].as_ptr().add(at)) };
            for i in 0..R {
                sums[i][j] = factors[i].mul_add(other, sums[i][j]);
            }
        }
    }
    let mut totals = [[0.0; GROUP]; R];
    for i in 0..R {
        for j in 0..GROUP {
            totals[i][j] = sums[i][j].reduce_sum();
        }
    }
    for at in len / lanes * lanes..len {
        for i in 0..R {
            for j in 0..GROUP {
                totals[i][j] += rows[i][at] * others[j][at];
            }
        }
    }
    totals
}
