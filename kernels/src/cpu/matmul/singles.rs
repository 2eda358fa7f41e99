//! Choosing the method for a batch of `f32` products, and sharing it between threads.

use super::batch::{Batch, Place, TASK};
use super::finish::Finisher;
use super::floats::Floats;
use super::kept;
use super::matrix::{Matrix, MatrixMut, Start, even_size};
use super::multiply::product_with;
use super::packed::Packed;
use super::thin::Thin;
use super::tile::{ROWS, Tiling};
use super::tiled::{self, Job, Right};
use super::tiny::is_tiny;
use crate::Result;
use crate::cpu::block::Scratch;
use crate::cpu::parallel::{self, GRAIN};

/// A batch of products that are summed in `f32`.
pub(super) struct Singles<'a> {
    pub tiling: Tiling,
    pub batch: &'a Batch,
    pub left: &'a [f32],
    /// The right side of each product.
    pub right: &'a (dyn Fn(usize) -> Floats<'a> + Sync),
    /// The results, one under another.
    pub out: MatrixMut<'a, f32>,
    pub start: Start<'a, f32>,
    pub finisher: Option<&'a Finisher<'a>>,
}

/// How the work is cut. Only register tiles give the same bits under any cut, so only theirs suits
/// the number of threads.
pub(super) enum Method {
    /// Each sum into this many stretches.
    Terms(usize),
    /// The results into blocks of this size.
    Blocks([usize; 2]),
    Tiles,
    /// Each sum into two, and each half as for `Tiles`.
    Halves,
}

impl Singles<'_> {
    pub fn method(&self) -> Method {
        let (batch, [m, k, n]) = (self.batch, self.batch.dimensions());
        let (left, right) = (batch.left.matrix(self.left, 0).shape(), (self.right)(0).shape());
        let (thin, cost) = (Thin::choose(left, right), batch.cost([m, n]));
        // A sweep reads whole rows this way, where cutting the columns would leave short runs.
        let sweeps = thin.is_some_and(|thin| !thin.dots) && m.max(n) < 4096;
        if batch.count == 1 && cost > 4 * TASK {
            let parts = match () {
                () if sweeps => (k / 64).min(16),
                () if k >= 16 * m.max(n) && m * n <= 16 * 1024 => (k / 256).min(32),
                () => 1,
            };
            if parts > 1 {
                return Method::Terms(1 << parts.min(cost / (2 * TASK)).ilog2());
            }
        }
        match thin {
            _ if is_tiny(left, right) => Method::Blocks([m, n]),
            Some(thin) => {
                let ((axis, least), mut size) = (thin.long_axis(), [m, n]);
                let most = (size[axis] / least).clamp(2, 64).div_ceil(batch.count);
                let parts = 1 << (cost / TASK).clamp(1, most).ilog2();
                size[axis] = size[axis].div_ceil(parts).next_multiple_of(least.min(64));
                Method::Blocks(size)
            }
            None if batch.count > 8
                && !batch.right.is_shared()
                && tiled::is_small(batch.left.matrix(self.left, 0), n) =>
            {
                Method::Blocks([m, n])
            }
            // The gradient of a weight, whose terms are the rows of two large tensors. This way a
            // thread packs only the rows that it has just worked on, and no other thread packs them.
            None if batch.count == 1 && k >= 1024.max(2 * m.max(n)) && left.row_stride == 1 => {
                Method::Halves
            }
            None => Method::Tiles,
        }
    }

    /// Whether tiles run faster, and give the same bits, with a right side that is packed already.
    pub fn gains_from_packed(&self) -> bool {
        let left = self.batch.left.matrix(self.left, 0);
        self.batch.count == 1 && left.rows <= kept::MOST_ROWS && !tiled::is_scattered(left)
    }

    /// `packed` is the right side, if the products share one and the method is [`Method::Tiles`].
    pub fn compute(&self, method: Method, packed: Option<&Packed<f32>>) -> Result<()> {
        match method {
            Method::Terms(parts) => self.by_terms(parts),
            Method::Blocks(size) => self.batch.for_each_block(size, &|place| {
                // SAFETY: each place is in one task.
                let (left, right, mut out, start) = unsafe { self.operands(&place) };
                let all = out.block(0..out.rows, 0..out.columns);
                product_with(&self.tiling, left, right, all, start)?;
                self.finisher.inspect(|finisher| finisher.apply(&mut out));
                Ok(())
            }),
            Method::Tiles
                if packed.is_none() && self.batch.count > 1 && self.batch.right.is_shared() =>
            {
                self.by_tiles(Some(&Packed::of_floats(self.tiling, (self.right)(0))?))
            }
            Method::Tiles => self.by_tiles(packed),
            Method::Halves => self.by_halves(),
        }
    }

    /// # Safety
    /// Nothing else may use this place in the results while the matrix to write lives.
    #[inline(always)]
    unsafe fn operands(
        &self,
        place: &Place,
    ) -> (Matrix<'_, f32>, Floats<'_>, MatrixMut<'_, f32>, Start<'_, f32>) {
        let (terms, columns) = (0..self.batch.dimensions()[1], &place.columns);
        (
            self.batch
                .left
                .matrix(self.left, place.matrix)
                .block(place.rows.clone(), terms.clone()),
            (self.right)(place.matrix).block(terms.clone(), columns.clone()),
            // SAFETY: the caller's promise.
            unsafe { self.out.share(place.stacked_rows.clone(), columns.clone()) },
            self.start.part(&terms, columns),
        )
    }

    fn by_terms(&self, parts: usize) -> Result<()> {
        let [m, k, n] = self.batch.dimensions();
        // SAFETY: this is the only use of the result.
        let (left, right, mut out, start) = unsafe { self.operands(&self.batch.place([m, n], 0)) };
        let size = k.div_ceil(parts);
        let mut sums = Scratch::new(k.div_ceil(size) * m * n)?;
        let parts = MatrixMut::dense(&mut sums, k.div_ceil(size) * m, n);
        parallel::try_for_each(k.div_ceil(size), |part| {
            let terms = part * size..k.min((part + 1) * size);
            let (left, right) = (left.block(0..m, terms.clone()), right.block(terms, 0..n));
            // SAFETY: each task has its own rows.
            let out = unsafe { parts.share(part * m..(part + 1) * m, 0..n) };
            product_with(&self.tiling, left, right, out, Start::Zero)
        })?;
        out.begin(start);
        self.add_up(&sums);
        Ok(())
    }

    fn by_halves(&self) -> Result<()> {
        let ([m, k, n], threads) = (self.batch.dimensions(), self.threads());
        let (size, mut later) = (self.tiled_size(threads.div_ceil(2), false), Scratch::new(m * n)?);
        let sums = MatrixMut::dense(&mut later, m, n);
        let job = |index: usize| {
            let (is_later, place) = (
                index >= self.batch.blocks(size),
                self.batch.place(size, index % self.batch.blocks(size)),
            );
            // SAFETY: each place gets one job in the result, and one in `sums`.
            let (left, right, mut out, mut start) = unsafe { self.operands(&place) };
            if is_later {
                // SAFETY: as above.
                (out, start) = (unsafe { sums.share(place.rows, place.columns) }, Start::Zero);
            }
            let terms = if is_later { k / 2..k } else { 0..k / 2 };
            let right = Right::Plain(right.block(terms.clone(), 0..out.columns));
            Job::new(self.tiling, left.block(0..out.rows, terms), right, out, start, None)
        };
        Job::run_together((0..2 * self.batch.blocks(size)).map(job).collect(), threads)?;
        self.add_up(&later);
        Ok(())
    }

    /// Adds dense matrices of partial sums to the result of a single product, in order, and finishes it.
    fn add_up(&self, partial: &[f32]) {
        let [m, _, n] = self.batch.dimensions();
        parallel::for_each_range(m, (GRAIN * m).div_ceil(partial.len()), |rows| {
            // SAFETY: each task has its own rows.
            let mut out = unsafe { self.out.share(rows.clone(), 0..n) };
            for sums in partial.chunks_exact(m * n) {
                let sums = &sums[rows.start * n..rows.end * n];
                out.elements().iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
            }
            self.finisher.inspect(|finisher| finisher.apply(&mut out));
        });
    }

    fn by_tiles(&self, packed: Option<&Packed<f32>>) -> Result<()> {
        let (batch, [m, _, n]) = (self.batch, self.batch.dimensions());
        let job = |place: Place| {
            // SAFETY: each place gets one job.
            let (left, right, out, start) = unsafe { self.operands(&place) };
            let right =
                packed.map_or(Right::Plain(right), |it| Right::Packed(it, place.columns.start));
            Job::new(self.tiling, left, right, out, start, self.finisher)
        };
        let threads = self.threads();
        if threads == 1 || batch.count > 8 * threads {
            return batch.for_each_block([m, n], &|place| job(place).run());
        }
        let size = self.tiled_size(threads, packed.is_some());
        let jobs = (0..batch.blocks(size)).map(|index| job(batch.place(size, index)));
        Job::run_together(jobs.collect(), threads)
    }

    /// How many threads the tiles are worth.
    fn threads(&self) -> usize {
        let [m, _, n] = self.batch.dimensions();
        let most = self.batch.cost([m, n]).saturating_mul(self.batch.count) / TASK;
        if most < 2 { 1 } else { parallel::threads().min(most) }
    }

    /// The size of block with which the threads finish soonest.
    fn tiled_size(&self, threads: usize, is_packed: bool) -> [usize; 2] {
        let (tiling, count, [m, k, n]) = (&self.tiling, self.batch.count, self.batch.dimensions());
        // Packing or fetching an element of each side, in multiplications.
        let is_scattered = tiled::is_scattered(self.batch.left.matrix(self.left, 0));
        let (depth, left_cost) =
            (tiled::block_depth(k, is_scattered), if is_scattered { 8 } else { 1 });
        let right_cost = if is_packed { 1 } else { 12 };
        let cuts = (1..=threads).map(|across| {
            let down = threads.div_ceil(count * across);
            let rows = m.div_ceil(down).next_multiple_of(2).max(ROWS);
            [rows, even_size(n.div_ceil(across), n, tiling.width)]
        });
        let time = |&[rows, columns]: &[usize; 2]| {
            let passes = columns.div_ceil(tiled::block_columns(tiling, depth, columns));
            // Where two threads write one row, each one's prefetcher takes lines from the other.
            let meeting = if columns < n { 2048 / depth } else { 0 };
            let each = rows * (columns + left_cost * passes + meeting) + right_cost * columns;
            self.batch.blocks([rows, columns]).div_ceil(threads).saturating_mul(each)
        };
        cuts.min_by_key(time).unwrap_or([m, n])
    }
}
