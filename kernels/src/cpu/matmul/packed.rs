//! A right side that is packed once for many products, and a left side gathered from anywhere.

use std::ops::Range;

use super::matrix::{Matrix, MatrixMut, Start, pieces};
use super::multiply::{Multiply, multiply};
use super::pack;
use super::tile::Tiling;
use super::tiled::{self, Panels};
use crate::Result;
use crate::cpu::block::Scratch;
use crate::cpu::parallel::{self, Disjoint, GRAIN};

/// The matrix whose element `(i, j)` is `data[rows[i] + terms[j]]`, such as the patches of an image.
#[derive(Clone, Copy)]
pub struct Gathered<'a, T> {
    data: &'a [T],
    rows: &'a [isize],
    terms: &'a [isize],
}

impl<'a, T> Gathered<'a, T> {
    /// # Panics
    /// If an offset is negative, or an element lies outside `data`.
    pub fn new(data: &'a [T], rows: &'a [isize], terms: &'a [isize]) -> Self {
        let [row, term] = [rows, terms].map(|offsets| dispatch!(_ => offsets.iter().fold(0, |last, &offset| (offset as usize).max(last))));
        assert!(rows.is_empty() || terms.is_empty() || row.saturating_add(term) < data.len());
        Self { data, rows, terms }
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
        Self::with_tiling(Tiling::best(), right)
    }

    pub(super) fn with_tiling(tiling: Tiling, right: Matrix<'_, T>) -> Result<Self> {
        let mut packed = Self::unwritten(tiling, right.rows, right.columns)?;
        T::pack(&mut packed, right);
        Ok(packed)
    }

    fn unwritten(tiling: Tiling, depth: usize, columns: usize) -> Result<Self> {
        let elements = Scratch::new(depth.saturating_mul(columns.next_multiple_of(tiling.width)))?;
        Ok(Self { tiling, elements, depth, columns })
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
        for [terms, columns, place] in places(self) {
            let (top, end) = (terms.start.max(first), terms.end.min(first + rows.rows));
            if top < end {
                let panels = &mut self.elements[place][(top - terms.start) * self.tiling.width..];
                pack::right_rows(
                    &self.tiling,
                    rows.block(top - first..end - first, columns),
                    panels,
                    terms.len(),
                );
            }
        }
    }
}

/// A type that other kernels sum products in: `f32` or `f64`.
pub trait Accumulator: Multiply + num_traits::Float + std::ops::AddAssign {
    /// Copies a matrix into one of the same sizes. A transposing copy is vectorised.
    fn copy_matrix(from: Matrix<'_, Self>, to: MatrixMut<'_, Self>);
    #[doc(hidden)]
    fn pack(packed: &mut Packed<Self>, right: Matrix<'_, Self>);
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

/// The terms and columns of each block of a packed `f32` matrix, and where it lies.
fn places(packed: &Packed<f32>) -> impl Iterator<Item = [Range<usize>; 3]> + use<> {
    let (width, mut end) = (packed.tiling.width, 0);
    tiled::blocks(&packed.tiling, packed.depth, packed.columns).map(move |[terms, columns]| {
        let start = end;
        end += terms.len() * columns.len().next_multiple_of(width);
        [terms, columns, start..end]
    })
}

impl Accumulator for f32 {
    fn copy_matrix(from: Matrix<'_, f32>, to: MatrixMut<'_, f32>) {
        pack::copy(crate::cpu::simd::level(), from, to);
    }

    fn pack(packed: &mut Packed<f32>, right: Matrix<'_, f32>) {
        let places: smallvec::SmallVec<[_; 4]> = places(packed).collect();
        let per_task = if packed.elements.len() > 2 * GRAIN { 1 } else { places.len() };
        let (tiling, elements) = (packed.tiling, Disjoint::new(&mut packed.elements));
        parallel::for_each_range(places.len(), per_task, |blocks| {
            for [terms, columns, place] in places[blocks].iter().cloned() {
                // SAFETY: the blocks' places do not overlap.
                pack::right_panels(&tiling, right.block(terms, columns), unsafe {
                    elements.slice(place)
                });
            }
        });
    }

    fn multiply_packed(
        left: Matrix<'_, f32>,
        right: &Packed<f32>,
        out: MatrixMut<'_, f32>,
        start: Start<'_, f32>,
    ) -> Result<()> {
        tiled::multiply_packed(&right.tiling, left, &right.elements, out, start)
    }

    fn multiply_gathered(
        left: Gathered<'_, f32>,
        right: &Packed<f32>,
        mut out: MatrixMut<'_, f32>,
        start: Start<'_, f32>,
    ) -> Result<()> {
        let row = |row: usize| left.data.as_ptr().wrapping_offset(left.rows[row]);
        for [terms, columns, place] in places(right) {
            let panels =
                Panels::packed(&right.tiling, &right.elements[place], terms.len(), columns.len());
            let (start, out) =
                (start.part(&terms, &columns), out.block(0..left.rows.len(), columns));
            // SAFETY: `Gathered::new` checked each row at each term.
            unsafe { panels.multiply(&right.tiling, row, &left.terms[terms], out, start) };
        }
        Ok(())
    }
}

/// matrixmultiply packs for itself, so the packed form is just row-major.
impl Accumulator for f64 {
    fn copy_matrix(from: Matrix<'_, f64>, to: MatrixMut<'_, f64>) {
        pack::copy_elements(from, to);
    }

    fn pack(packed: &mut Packed<f64>, right: Matrix<'_, f64>) {
        pack::copy_elements(
            right,
            MatrixMut::dense(&mut packed.elements, right.rows, right.columns),
        );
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
