//! A right side that is packed once for many products, and a left side gathered from anywhere.

use std::ops::Range;

use super::ahead::{Ahead, Region};
use super::floats::Floats;
use super::matrix::{Matrix, MatrixMut, Start, pieces};
use super::multiply::{Multiply, multiply};
use super::pack;
use super::tile::{Band, Panels, Tiling, UNROLLED};
use super::tiled::{self, Right};
use crate::Result;
use crate::cpu::block::Scratch;
use crate::cpu::parallel::{self, Disjoint, GRAIN};

/// The matrix whose element `(i, j)` is `data[rows[i] + terms[j]]`, such as the patches of an image.
#[derive(Clone, Copy)]
pub struct Gathered<'a, T> {
    data: &'a [T],
    rows: &'a [isize],
    terms: &'a [isize],
    upcoming: [&'a [T]; 2],
}

impl<'a, T> Gathered<'a, T> {
    /// # Panics
    /// If an offset is negative, or an element lies outside `data`.
    pub fn new(data: &'a [T], rows: &'a [isize], terms: &'a [isize]) -> Self {
        let [row, term] = [rows, terms].map(|offsets| dispatch!(_ => offsets.iter().fold(0, |last, &offset| (offset as usize).max(last))));
        assert!(rows.is_empty() || terms.is_empty() || row.saturating_add(term) < data.len());
        Self { data, rows, terms, upcoming: [&[]; 2] }
    }

    /// Has the product fetch what the next one reads, as far as it has time to.
    pub fn fetching(self, upcoming: [&'a [T]; 2]) -> Self {
        Self { upcoming, ..self }
    }
}

/// A right side in the order that products read fastest. Threads can share it.
pub struct Packed<T> {
    tiling: Tiling,
    elements: Scratch<T>,
    depth: usize,
    columns: usize,
}

impl<T: Accumulator> Packed<T> {
    /// Packs a matrix, on several threads if it is large and this is not inside a task.
    pub fn new(right: Matrix<'_, T>) -> Result<Self> {
        T::pack(right)
    }

    fn unwritten(tiling: Tiling, depth: usize, columns: usize) -> Result<Self> {
        let elements = Scratch::new(depth.saturating_mul(columns.next_multiple_of(tiling.width)))?;
        Ok(Self { tiling, elements, depth, columns })
    }

    /// Its memory, for [`Gathered::fetching`].
    pub fn elements(&self) -> &[T] {
        &self.elements
    }

    /// Sets `out` to `start + left * self`, on the calling thread.
    pub fn multiply(
        &self,
        left: Matrix<'_, T>,
        mut out: MatrixMut<'_, T>,
        start: Start<'_, T>,
    ) -> Result<()> {
        if self.has_terms([left.rows, left.columns], &mut out, start) {
            T::multiply_packed(left, self, out, start)?;
        }
        Ok(())
    }

    /// [`multiply`](Self::multiply) for a gathered left side.
    pub fn multiply_gathered(
        &self,
        left: Gathered<'_, T>,
        mut out: MatrixMut<'_, T>,
        start: Start<'_, T>,
    ) -> Result<()> {
        if self.has_terms([left.rows.len(), left.terms.len()], &mut out, start) {
            T::multiply_gathered(left, self, out, start)?;
        }
        Ok(())
    }

    /// Checks the sizes, and completes a product that has no terms.
    fn has_terms(&self, left: [usize; 2], out: &mut MatrixMut<'_, T>, start: Start<'_, T>) -> bool {
        assert!(left == [out.rows, self.depth] && out.columns == self.columns);
        if self.depth == 0 {
            out.begin(start);
        }
        self.depth > 0
    }
}

impl Packed<f32> {
    /// Room for a matrix that is made a few rows at a time, by [`write_rows`](Self::write_rows).
    pub fn blank(depth: usize, columns: usize) -> Result<Self> {
        Self::unwritten(Tiling::best(), depth, columns)
    }

    /// Sets the rows from `first` on.
    pub fn write_rows(&mut self, first: usize, rows: Matrix<'_, f32>) {
        assert!(first + rows.rows <= self.depth && rows.columns == self.columns);
        for terms in pieces(self.depth, tiled::block_depth(self.depth, false)) {
            let (top, end) = (terms.start.max(first), terms.end.min(first + rows.rows));
            if top < end {
                let place = self.place(&terms, &(0..self.columns));
                let panels = &mut self.elements[place][(top - terms.start) * self.tiling.width..];
                let rows = rows.block(top - first..end - first, 0..self.columns);
                pack::right_rows(&self.tiling, rows, panels, terms.len());
            }
        }
    }

    /// The memory that a packed matrix takes.
    pub(super) fn bytes(depth: usize, columns: usize) -> usize {
        let padded = columns.next_multiple_of(Tiling::best().width);
        depth.saturating_mul(padded).saturating_mul(size_of::<f32>())
    }

    pub(super) fn of_floats(tiling: Tiling, right: Floats<'_>) -> Result<Self> {
        let mut packed = Self::unwritten(tiling, right.shape().rows, right.shape().columns)?;
        let blocks: smallvec::SmallVec<[_; 4]> = packed
            .blocks()
            .map(|[terms, columns]| (packed.place(&terms, &columns), terms, columns))
            .collect();
        let per_task = if packed.elements.len() > 2 * GRAIN { 1 } else { blocks.len() };
        let elements = Disjoint::new(&mut packed.elements);
        parallel::for_each_range(blocks.len(), per_task, |indices| {
            for (place, terms, columns) in blocks[indices].iter().cloned() {
                // SAFETY: the blocks' places do not overlap.
                let panels = unsafe { elements.slice(place) };
                pack::right_floats(&tiling, right.block(terms, columns), panels);
            }
        });
        Ok(packed)
    }

    /// The terms and the columns of blocks that each fit the cache.
    fn blocks(&self) -> impl Iterator<Item = [Range<usize>; 2]> + use<> {
        let terms = pieces(self.depth, tiled::block_depth(self.depth, false));
        pieces(
            self.columns,
            tiled::block_columns(&self.tiling, tiled::block_depth(self.depth, false), self.columns),
        )
        .flat_map(move |columns| terms.clone().map(move |terms| [terms, columns.clone()]))
    }

    /// Where some panels lie. All those with the same terms lie together, from left to right.
    fn place(&self, terms: &Range<usize>, columns: &Range<usize>) -> Range<usize> {
        let padded = |columns: usize| columns.next_multiple_of(self.tiling.width);
        let first = terms.start * padded(self.columns);
        first + terms.len() * columns.start..first + terms.len() * padded(columns.end)
    }

    /// The panels with the terms of one block, from a column that is the first of a panel.
    pub(super) fn panels(&self, terms: Range<usize>, columns: Range<usize>) -> &[f32] {
        &self.elements[self.place(&terms, &columns)]
    }
}

/// A type that other kernels sum products in: `f32` or `f64`.
pub trait Accumulator: Multiply + num_traits::Float + std::ops::AddAssign {
    /// Copies a matrix into one of the same sizes. A transposing copy is vectorised.
    fn copy_matrix(from: Matrix<'_, Self>, to: MatrixMut<'_, Self>);
    #[doc(hidden)]
    fn pack(right: Matrix<'_, Self>) -> Result<Packed<Self>>;
    #[doc(hidden)]
    fn multiply_packed(
        left: Matrix<'_, Self>,
        right: &Packed<Self>,
        out: MatrixMut<'_, Self>,
        start: Start<'_, Self>,
    ) -> Result<()>;
    #[doc(hidden)]
    fn multiply_gathered(
        left: Gathered<'_, Self>,
        right: &Packed<Self>,
        out: MatrixMut<'_, Self>,
        start: Start<'_, Self>,
    ) -> Result<()>;
}

impl Accumulator for f32 {
    fn copy_matrix(from: Matrix<'_, f32>, to: MatrixMut<'_, f32>) {
        pack::copy(crate::cpu::simd::level(), from, to);
    }

    fn pack(right: Matrix<'_, f32>) -> Result<Packed<f32>> {
        Packed::of_floats(Tiling::best(), Floats::F32(right))
    }

    fn multiply_packed(
        left: Matrix<'_, f32>,
        right: &Packed<f32>,
        out: MatrixMut<'_, f32>,
        start: Start<'_, f32>,
    ) -> Result<()> {
        tiled::multiply(&right.tiling, left, Right::Packed(right, 0), out, start)
    }

    fn multiply_gathered(
        left: Gathered<'_, f32>,
        right: &Packed<f32>,
        mut out: MatrixMut<'_, f32>,
        start: Start<'_, f32>,
    ) -> Result<()> {
        let [first, second] = left.upcoming.map(|run| Region::of(Matrix::dense(run, 1, run.len())));
        let fetches = tiled::block_depth(right.depth, false).div_ceil(UNROLLED);
        let mut ahead = Ahead::new([first, second, Region::default()], fetches);
        for [terms, columns] in right.blocks() {
            let panels = right.panels(terms.clone(), columns.clone());
            let panels = Panels::packed(&right.tiling, panels, terms.len(), columns.len());
            let (start, terms) = (start.part(&terms, &columns), &left.terms[terms]);
            let is_run = (0..).zip(terms).all(|(position, &term)| term == position);
            let band = Band {
                start: left.data.as_ptr(),
                rows: left.rows,
                terms,
                term_step: is_run.then_some(1),
            };
            let out = &mut out.block(0..left.rows.len(), columns);
            // SAFETY: `Gathered::new` checked each row at each term.
            unsafe { right.tiling.multiply(&band, &panels, out, start, &mut ahead) };
        }
        Ok(())
    }
}

/// matrixmultiply packs for itself, so the packed form is just row-major.
impl Accumulator for f64 {
    fn copy_matrix(from: Matrix<'_, f64>, to: MatrixMut<'_, f64>) {
        pack::copy_elements(from, to);
    }

    fn pack(right: Matrix<'_, f64>) -> Result<Packed<f64>> {
        let mut packed = Packed::unwritten(Tiling::best(), right.rows, right.columns)?;
        pack::copy_elements(
            right,
            MatrixMut::dense(&mut packed.elements, right.rows, right.columns),
        );
        Ok(packed)
    }

    fn multiply_packed(
        left: Matrix<'_, f64>,
        right: &Packed<f64>,
        out: MatrixMut<'_, f64>,
        start: Start<'_, f64>,
    ) -> Result<()> {
        multiply(left, Matrix::dense(&right.elements, right.depth, right.columns), out, start)
    }

    fn multiply_gathered(
        left: Gathered<'_, f64>,
        right: &Packed<f64>,
        mut out: MatrixMut<'_, f64>,
        start: Start<'_, f64>,
    ) -> Result<()> {
        const SIDE: usize = 128;
        let (all, dense) =
            (0..right.columns, Matrix::dense(&right.elements, right.depth, right.columns));
        let mut room = Scratch::new(SIDE * SIDE)?;
        for rows in pieces(left.rows.len(), SIDE) {
            for terms in pieces(right.depth, SIDE) {
                for (to, row) in room.chunks_exact_mut(terms.len()).zip(&left.rows[rows.clone()]) {
                    for (to, term) in to.iter_mut().zip(&left.terms[terms.clone()]) {
                        *to = left.data[(row + term) as usize];
                    }
                }
                let (left, start) =
                    (Matrix::dense(&room, rows.len(), terms.len()), start.part(&terms, &all));
                multiply(
                    left,
                    dense.block(terms, all.clone()),
                    out.block(rows.clone(), all.clone()),
                    start,
                )?;
            }
        }
        Ok(())
    }
}
