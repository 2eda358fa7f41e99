//! A batch of products of any element type, and cutting it into tasks.

use std::ops::Range;

use super::dgemm::{self, Method};
use super::gemm::{Gemm, multiply};
use super::matrix::{Matrix, MatrixMut, Start, even_size};
use super::microkernel::{MR, Microkernel};
use crate::cpu::parallel::{self, MANY_TASKS};
use crate::{Layout, Result};

/// The multiplications that make a task worth handing to another thread: a few microseconds.
pub(super) const TASK: usize = 192 * 1024;

/// One side of a batch of products.
pub(super) struct Side {
    /// Where each matrix starts.
    pub starts: Layout,
    sizes: [usize; 2],
    strides: [isize; 2],
}

impl Side {
    fn new(layout: &Layout) -> Self {
        let (starts, plane) = layout.split_axes(layout.rank() - 2);
        let (sizes, strides) =
            ([0, 1].map(|axis| plane.sizes()[axis]), [0, 1].map(|axis| plane.strides()[axis]));
        Self { starts, sizes, strides }
    }

    #[inline(always)]
    pub fn matrix<'a, T: Copy>(&self, data: &'a [T], index: usize) -> Matrix<'a, T> {
        Matrix::new(data, self.starts.offset_of(index), self.sizes, self.strides)
    }

    /// Whether every product has the same matrix on this side.
    pub fn is_shared(&self) -> bool {
        self.starts.is_uniform()
    }
}

/// A block of the results.
pub(super) struct Place {
    pub matrix: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// Its rows, where the results lie one under another.
    pub stacked_rows: Range<usize>,
}

/// The layouts of a batch of products, none of whose sizes is zero.
pub(super) struct Batch {
    pub left: Side,
    pub right: Side,
    pub count: usize,
}

impl Batch {
    pub fn new(whole: &Layout, right: &Layout) -> Self {
        let (mut left, right) = (Side::new(whole), Side::new(right));
        // With one right side, left sides that lie one under another make a single product.
        if whole.rank() > 2
            && right.is_shared()
            && let Ok(Some(stacked)) =
                whole.reshape(&[left.starts.len() * left.sizes[0], left.sizes[1]])
        {
            left = Side::new(&stacked);
        }
        Self { count: left.starts.len(), left, right }
    }

    /// `[m, k, n]`.
    pub fn dimensions(&self) -> [usize; 3] {
        [self.left.sizes[0], self.left.sizes[1], self.right.sizes[1]]
    }

    /// The time that a block takes, in multiplications. Reading an element counts as several.
    pub fn cost(&self, [rows, columns]: [usize; 2]) -> usize {
        (rows * columns + 4 * (rows + columns)).saturating_mul(self.left.sizes[1] + 4)
    }

    /// How many blocks of `size` cover the results.
    pub fn blocks(&self, size: [usize; 2]) -> usize {
        let [m, _, n] = self.dimensions();
        self.count * m.div_ceil(size[0]) * n.div_ceil(size[1])
    }

    /// One of the blocks of `size`. They do not overlap.
    #[inline]
    pub fn place(&self, size: [usize; 2], index: usize) -> Place {
        let [m, _, n] = self.dimensions();
        if size == [m, n] {
            return Place {
                matrix: index,
                rows: 0..m,
                columns: 0..n,
                stacked_rows: index * m..(index + 1) * m,
            };
        }
        let (down, across) = (m.div_ceil(size[0]), n.div_ceil(size[1]));
        let part =
            |index: usize, size: usize, len: usize| index * size..len.min((index + 1) * size);
        let (matrix, rows) = (index / (down * across), part(index / across % down, size[0], m));
        let stacked_rows = matrix * m + rows.start..matrix * m + rows.end;
        Place { matrix, rows, columns: part(index % across, size[1], n), stacked_rows }
    }

    /// Calls `block` once for each block of `size`, on several threads.
    pub fn for_each_block(
        &self,
        size: [usize; 2],
        block: &(dyn Fn(Place) -> Result<()> + Sync),
    ) -> Result<()> {
        let ([m, _, n], blocks) = (self.dimensions(), self.blocks(size));
        let per_task = (TASK / self.cost([size[0].min(m), size[1].min(n)])).max(1);
        parallel::try_for_each(blocks.div_ceil(per_task), |task| {
            let mut indices = task * per_task..blocks.min((task + 1) * per_task);
            indices.try_for_each(|index| block(self.place(size, index)))
        })
    }

    /// A size of block that gives `wanted` tasks, if the work is enough.
    fn block_size(&self, wanted: usize) -> [usize; 2] {
        let [m, _, n] = self.dimensions();
        let mut size = [even_size(m, 512, 16), even_size(n, 512, 64)];
        while self.blocks(size) < wanted && self.cost([size[0].min(m), size[1].min(n)]) > 2 * TASK {
            match size {
                [rows, columns] if columns > rows.max(64) => {
                    size[1] = (columns / 2).next_multiple_of(64)
                }
                [rows, _] if rows > 16 => size[0] = (rows / 2).next_multiple_of(16),
                _ => break,
            }
        }
        size
    }

    /// Computes the products of integers or complex numbers. `out` has the results one under another.
    pub fn compute<T: Gemm>(
        &self,
        [left, right]: [&[T]; 2],
        out: MatrixMut<'_, T>,
        start: Start<'_, T>,
    ) -> Result<()> {
        let terms = 0..self.left.sizes[1];
        // A block's size can change how its sums are rounded, and then must not follow the threads.
        let wanted =
            if T::DTYPE.is_complex() { MANY_TASKS } else { (2 * parallel::threads()).max(8) };
        self.for_each_block(
            self.block_size(wanted),
            &|Place { matrix, rows, columns, stacked_rows }| {
                multiply(
                    self.left.matrix(left, matrix).block(rows, terms.clone()),
                    self.right.matrix(right, matrix).block(terms.clone(), columns.clone()),
                    // SAFETY: each place is in one task.
                    unsafe { out.share(stacked_rows, columns.clone()) },
                    start.part(&terms, &columns),
                )
            },
        )
    }

    /// [`compute`](Self::compute) for `f64`.
    pub fn compute_doubles(
        &self,
        [left, right]: [&[f64]; 2],
        out: MatrixMut<'_, f64>,
        start: Start<'_, f64>,
    ) -> Result<()> {
        let (kernel, [m, k, n]) = (Microkernel::best(), self.dimensions());
        let method = Method::choose(self.left.matrix(left, 0), self.right.matrix(right, 0));
        let threads =
            (self.cost([m, n]).saturating_mul(self.count) / TASK).clamp(1, parallel::threads());
        // Each task packs its columns of the right side, so rows are cut only to fill the threads.
        let most = if method == Method::Tiles { dgemm::block_size(&kernel, k, n)[1] } else { n };
        let cuts = (1..=threads).map(|down| {
            let across = threads.div_ceil(self.count * down);
            let across = n.div_ceil(most).next_multiple_of(across);
            [
                m.div_ceil(down).next_multiple_of(MR),
                n.div_ceil(across).next_multiple_of(dgemm::width(&kernel)),
            ]
        });
        let time = |&[rows, columns]: &[usize; 2]| {
            let each = (rows.min(m) + 12) * (columns + 4);
            self.blocks([rows, columns]).div_ceil(threads).saturating_mul(each)
        };
        let size = if threads == 1 { [m, n] } else { cuts.min_by_key(time).unwrap_or([m, n]) };
        self.for_each_block(size, &|Place { matrix, rows, columns, stacked_rows }| {
            let left = self.left.matrix(left, matrix).block(rows, 0..k);
            let right = self.right.matrix(right, matrix).block(0..k, columns.clone());
            // SAFETY: each place is in one task.
            let out = unsafe { out.share(stacked_rows, columns.clone()) };
            method.multiply(&kernel, [left, right], out, start.part(&(0..k), &columns))
        })
    }
}
