//! Cutting a batch of products into tasks.

use std::ops::Range;

use super::matrix::{Matrix, MatrixMut, Start, even_size};
use super::multiply::{Multiply, is_tiny, multiply};
use super::packed::Packed;
use super::thin::Thin;
use super::tile::{ROWS, Tiling};
use super::tiled;
use crate::cpu::block::Scratch;
use crate::cpu::parallel;
use crate::{Layout, Result};

/// The multiplications that make a task worth handing to another thread: a few microseconds.
const TASK: usize = 192 * 1024;
/// The fewest rows that pay for packing a block of the right side once more.
const LEAST_ROWS: usize = 20 * ROWS;
/// The least work that is worth cutting for the sake of balance: about half a millisecond.
const LEAST_CUT: usize = 128 * TASK;

/// A block of the results: the number of its matrix, its rows and its columns.
type Place = (usize, Range<usize>, Range<usize>);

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
        let ([m, _, n], blocks) = (self.dimensions(), self.blocks(size));
        let per_task = (TASK / self.cost([size[0].min(m), size[1].min(n)])).max(1);
        parallel::try_for_each(blocks.div_ceil(per_task), |task| {
            let mut indices = task * per_task..blocks.min((task + 1) * per_task);
            // SAFETY: the blocks do not overlap, and each is in one task.
            indices.try_for_each(|index| unsafe { self.run(self.place(size, index), block) })
        })
    }

    /// [`for_each_block`](Self::for_each_block) for a few long blocks. The last block of each
    /// thread is cut into ever smaller ones, which a thread on a faster or idler core can take over.
    fn for_each_tapering(&self, size: [usize; 2], block: &Block<'_, T>) -> Result<()> {
        let (blocks, threads) = (self.blocks(size), parallel::threads());
        if threads == 1 || blocks > 8 * threads || blocks % threads != 0 || size[0] < 2 * LEAST_ROWS
        {
            return self.for_each_block(size, block);
        }
        let mut places = Vec::new();
        for index in 0..blocks {
            let (matrix, mut rows, columns) = self.place(size, index);
            let mut piece = if (index + 1) % (blocks / threads) == 0 { size[0] } else { 0 };
            while piece >= 2 * LEAST_ROWS && self.cost([piece, size[1]]) > LEAST_CUT {
                piece = (piece / 2).next_multiple_of(ROWS);
                let end = rows.end.min(rows.start + piece);
                places.push((matrix, rows.start..end, columns.clone()));
                rows.start = end;
            }
            places.push((matrix, rows, columns));
        }
        // SAFETY: the places do not overlap, and each is in one task.
        parallel::try_for_each(places.len(), |task| unsafe {
            self.run(places[task].clone(), block)
        })
    }

    /// How many blocks of `size` cover the results.
    fn blocks(&self, size: [usize; 2]) -> usize {
        let [m, _, n] = self.dimensions();
        self.count * m.div_ceil(size[0]) * n.div_ceil(size[1])
    }

    fn place(&self, size: [usize; 2], index: usize) -> Place {
        let [m, _, n] = self.dimensions();
        let (down, across) = (m.div_ceil(size[0]), n.div_ceil(size[1]));
        let part =
            |index: usize, size: usize, len: usize| index * size..len.min((index + 1) * size);
        (
            index / (down * across),
            part(index / across % down, size[0], m),
            part(index % across, size[1], n),
        )
    }

    /// # Safety
    /// Nothing else may use this place in the results meanwhile.
    unsafe fn run(&self, (matrix, rows, columns): Place, block: &Block<'_, T>) -> Result<()> {
        let [m, k, _] = self.dimensions();
        if rows.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let out = unsafe {
            self.out.share(matrix * m + rows.start..matrix * m + rows.end, columns.clone())
        };
        let (left, start) =
            (self.left.matrix(matrix).block(rows, 0..k), self.start.part(&(0..k), &columns));
        block(left, self.right.matrix(matrix).block(0..k, columns), out, start)
    }

    /// Computes the results in blocks that depend on the sizes alone, so that a block may choose
    /// its own order of summation.
    pub fn compute(&self) -> Result<()> {
        let [m, _, n] = self.dimensions();
        let mut size = [even_size(m, 512, 16), even_size(n, 512, 64)];
        while self.blocks(size) < 8 && self.cost([size[0].min(m), size[1].min(n)]) > 2 * TASK {
            match size {
                [rows, columns] if columns > rows.max(64) => {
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
        let ([m, k, n], tiling) = (self.dimensions(), Tiling::best());
        if self.count == 1
            && k >= 16 * m.max(n)
            && m * n <= 16 * 1024
            && self.cost([m, n]) > 4 * TASK
        {
            return self.compute_by_terms();
        }
        if self.count > 1 && self.right.starts.is_uniform() && !is_tiny(&left, &right) {
            let packed = Packed::new(right)?;
            let size = [even_size(m, 16 * ROWS, ROWS), n];
            return self
                .for_each_block(size, &|left, _, out, start| packed.multiply(left, out, start));
        }
        if is_tiny(&left, &right) {
            return self.compute();
        }
        if let Some(thin) = Thin::choose(&left, &right) {
            let ((axis, least), mut size) = (thin.long_axis(), [m, n]);
            let most = (size[axis] / least).clamp(2, 64).div_ceil(self.count);
            let parts = (self.cost(size) / TASK).clamp(1, most);
            size[axis] = size[axis].div_ceil(1 << parts.ilog2()).next_multiple_of(least.min(64));
            return self.for_each_block(size, &multiply);
        }
        let size = self.tiled_size(&tiling);
        self.for_each_tapering(size, &|left, right, out, start| {
            tiled::multiply(&tiling, left, right, out, start)
        })
    }

    /// Computes one small result of long sums, by cutting the sums. The cut depends on the sizes alone.
    fn compute_by_terms(&self) -> Result<()> {
        let ([m, k, n], left, right) =
            (self.dimensions(), self.left.matrix(0), self.right.matrix(0));
        let parts = (self.cost([m, n]) / (2 * TASK)).min(k / 256).clamp(1, 32);
        let size = k.div_ceil(1 << parts.ilog2());
        let mut sums = Scratch::new(k.div_ceil(size) * m * n)?;
        let parts = MatrixMut::dense(&mut sums, k.div_ceil(size) * m, n);
        parallel::try_for_each(k.div_ceil(size), |part| {
            let terms = part * size..k.min((part + 1) * size);
            // SAFETY: each task has its own rows.
            let out = unsafe { parts.share(part * m..(part + 1) * m, 0..n) };
            multiply(left.block(0..m, terms.clone()), right.block(terms, 0..n), out, Start::Zero)
        })?;
        // SAFETY: no task is running.
        let mut out = unsafe { self.out.share(0..m, 0..n) };
        out.begin(self.start);
        for (row, sums) in (0..m).cycle().zip(sums.chunks_exact(n)) {
            out.row(row).iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
        }
        Ok(())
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
