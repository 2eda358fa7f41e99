//! Cutting a batch of products into tasks.

use std::ops::Range;

use super::matrix::{Matrix, MatrixMut, Start, even_size};
use super::multiply::{Multiply, is_tiny, multiply};
use super::packed::Packed;
use super::thin::Thin;
use super::tile::{ROWS, Tiling};
use super::tiled;
use crate::cpu::parallel;
use crate::{Layout, Result};

/// The multiplications that make a task worth handing to another thread: a few microseconds.
const TASK: usize = 128 * 1024;

/// One side of a batch of products.
struct Side<'a, T> {
    data: &'a [T],
    /// Where each matrix starts.
    starts: Layout,
    sizes: [usize; 2],
    strides: [isize; 2],
}

impl<'a, T: Copy> Side<'a, T> {
    fn new(data: &'a [T], layout: &Layout) -> Self {
        let (starts, plane) = layout.split_axes(layout.rank() - 2);
        let (sizes, strides) =
            ([0, 1].map(|axis| plane.sizes()[axis]), [0, 1].map(|axis| plane.strides()[axis]));
        Self { data, starts, sizes, strides }
    }

    fn matrix(&self, index: usize) -> Matrix<'a, T> {
        Matrix::new(self.data, self.starts.offset_of(index), self.sizes, self.strides)
    }
}

/// A batch of products, none of whose sizes is zero.
pub(super) struct Batch<'a, T> {
    left: Side<'a, T>,
    right: Side<'a, T>,
    start: Start<'a, T>,
    count: usize,
    /// The results, one under another.
    out: MatrixMut<'a, T>,
}

impl<'a, T: Multiply> Batch<'a, T> {
    pub fn new(
        left: (&'a [T], &Layout),
        right: (&'a [T], &Layout),
        start: Start<'a, T>,
        out: &'a mut [T],
    ) -> Self {
        let (whole, right) = (left.1, Side::new(right.0, right.1));
        let mut left = Side::new(left.0, whole);
        let (rows, depth) = (left.starts.len() * left.sizes[0], left.sizes[1]);
        // With one right side, left sides that lie one under another make a single product.
        if whole.rank() > 2
            && right.starts.is_uniform()
            && let Ok(Some(stacked)) = whole.reshape(&[rows, depth])
        {
            left = Side::new(left.data, &stacked);
        }
        let out = MatrixMut::dense(out, rows, right.sizes[1]);
        Self { count: left.starts.len(), left, right, start, out }
    }

    /// `[m, k, n]`.
    fn dimensions(&self) -> [usize; 3] {
        [self.left.sizes[0], self.left.sizes[1], self.right.sizes[1]]
    }

    /// The time that a block takes, in multiplications. Reading an element counts as several.
    fn cost(&self, [rows, columns]: [usize; 2]) -> usize {
        (rows * columns + 4 * (rows + columns)).saturating_mul(self.left.sizes[1] + 4)
    }

    /// Computes the results in blocks of `size`. `block` is given both sides, the result and its start.
    fn for_each_block(&self, size: [usize; 2], block: &Block<'_, T>) -> Result<()> {
        let [m, k, n] = self.dimensions();
        let (down, across) = (m.div_ceil(size[0]), n.div_ceil(size[1]));
        let blocks = self.count * down * across;
        let per_task = (TASK / self.cost([size[0].min(m), size[1].min(n)])).max(1);
        let part =
            |index: usize, size: usize, len: usize| index * size..len.min((index + 1) * size);
        parallel::try_for_each(blocks.div_ceil(per_task), |task| {
            part(task, per_task, blocks).try_for_each(|index| {
                let (matrix, place) = (index / (down * across), index % (down * across));
                let (rows, columns) =
                    (part(place / across, size[0], m), part(place % across, size[1], n));
                let stacked: Range<usize> = matrix * m + rows.start..matrix * m + rows.end;
                // SAFETY: the blocks do not overlap, and each is in one task.
                let out = unsafe { self.out.share(stacked, columns.clone()) };
                let start = self.start.part(&(0..k), &columns);
                block(
                    self.left.matrix(matrix).block(rows, 0..k),
                    self.right.matrix(matrix).block(0..k, columns),
                    out,
                    start,
                )
            })
        })
    }

    /// Computes the results in blocks that depend on the sizes alone, so that a block may choose
    /// its own order of summation.
    pub fn compute(&self) -> Result<()> {
        let [m, _, n] = self.dimensions();
        let mut size = [even_size(m, 512, 16), even_size(n, if m <= 16 { 2048 } else { 512 }, 64)];
        let tasks = |size: [usize; 2]| self.count * m.div_ceil(size[0]) * n.div_ceil(size[1]);
        while tasks(size) < 8 && self.cost([size[0].min(m), size[1].min(n)]) > 2 * TASK {
            // Short rows of a right side that is read only once would defeat the prefetcher.
            let sweeps = m <= 16 && self.right.strides[1] == 1 && tasks(size) > 1 && size[1] < 1024;
            match size {
                [rows, columns] if columns > rows.max(64) && !sweeps => {
                    size[1] = (columns / 2).next_multiple_of(64)
                }
                [rows, _] if rows > 16 => size[0] = (rows / 2).next_multiple_of(16),
                _ => break,
            }
        }
        self.for_each_block(size, &multiply)
    }
}

type Block<'a, T> =
    dyn Fn(Matrix<'_, T>, Matrix<'_, T>, MatrixMut<'_, T>, Start<'_, T>) -> Result<()> + Sync + 'a;

impl Batch<'_, f32> {
    /// [`compute`](Self::compute), but register tiles give the same bits under any cut, so theirs
    /// can suit the number of threads.
    pub fn compute_tiled(&self) -> Result<()> {
        let (left, right) = (self.left.matrix(0), self.right.matrix(0));
        let ([m, _, n], tiling) = (self.dimensions(), Tiling::best());
        if self.count > 1 && self.right.starts.is_uniform() && !is_tiny(&left, &right) {
            let packed = Packed::new(right)?;
            let size = [even_size(m, 16 * ROWS, ROWS), n];
            return self
                .for_each_block(size, &|left, _, out, start| packed.multiply(left, out, start));
        }
        if is_tiny(&left, &right) || Thin::choose(&left, &right).is_some() {
            return self.compute();
        }
        let size = self.tiled_size(&tiling);
        self.for_each_block(size, &|left, right, out, start| {
            tiled::multiply(&tiling, left, right, out, start)
        })
    }

    /// The size of block with which the threads finish soonest.
    fn tiled_size(&self, tiling: &Tiling) -> [usize; 2] {
        let [m, k, n] = self.dimensions();
        let most = self.cost([m, n]).saturating_mul(self.count) / TASK;
        if most < 2 {
            return [m, n];
        }
        let threads = parallel::threads().min(most);
        // Packing or fetching an element of each side, in multiplications.
        let (left_cost, right_cost) = (if self.left.strides[1] == 1 { 2 } else { 8 }, 8);
        let least_across = n.div_ceil(tiled::block_columns(tiling, k, n));
        let cuts = (least_across..least_across + 2 * threads).flat_map(|across| {
            let enough = threads.div_ceil(self.count * across);
            [enough, 2 * enough, threads].map(|down| {
                [
                    m.div_ceil(down).next_multiple_of(ROWS),
                    n.div_ceil(across).next_multiple_of(tiling.width),
                ]
            })
        });
        let time = |&[rows, columns]: &[usize; 2]| {
            let rounds = (self.count * m.div_ceil(rows) * n.div_ceil(columns)).div_ceil(threads);
            rounds.saturating_mul(rows * columns + left_cost * rows + right_cost * columns)
        };
        cuts.min_by_key(time).unwrap_or([m, n])
    }
}
