//! Cutting a convolution into tasks. Every cut depends on the sizes alone.

use std::ops::Range;
use std::sync::OnceLock;

use crate::Result;
use crate::cpu::matmul::even_size;
use crate::cpu::parallel;

/// The multiplications that make a task worth handing to another thread.
const TASK: usize = 256 * 1024;

/// `0..len` in pieces of one size, the last perhaps shorter.
#[derive(Clone, Copy)]
pub struct Cut {
    len: usize,
    pub size: usize,
}

impl Cut {
    /// Even pieces of about `most` or less, in multiples of `unit`.
    pub fn new(len: usize, most: usize, unit: usize) -> Self {
        Self { len, size: even_size(len, most.max(1), unit).min(len.max(1)) }
    }

    pub fn count(&self) -> usize {
        self.len.div_ceil(self.size)
    }

    pub fn piece(&self, index: usize) -> Range<usize> {
        index * self.size..self.len.min((index + 1) * self.size)
    }
}

/// Some images, rows and columns of the results.
#[derive(Clone)]
pub struct Block {
    pub images: Range<usize>,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Block {
    pub fn pixels(&self) -> usize {
        self.images.len() * self.rows.len() * self.columns.len()
    }
}

/// The results in blocks: part of a row, some whole rows or some whole images.
pub struct Blocks([Cut; 3]);

impl Blocks {
    /// Blocks of about `pixels` or less.
    pub fn new([images, rows, columns]: [usize; 3], pixels: usize) -> Self {
        let whole_rows = pixels / columns.max(1);
        Self([
            Cut::new(images, whole_rows / rows.max(1), 1),
            Cut::new(rows, whole_rows, 1),
            Cut::new(columns, pixels, 1),
        ])
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Cut::count).product()
    }

    /// The pixels of the largest block.
    pub fn pixels(&self) -> usize {
        self.0.iter().map(|cut| cut.size).product()
    }

    pub fn block(&self, index: usize) -> Block {
        let [image, row, column] = digits(index, self.0.map(|cut| cut.count()));
        Block {
            images: self.0[0].piece(image),
            rows: self.0[1].piece(row),
            columns: self.0[2].piece(column),
        }
    }
}

/// The index in a grid of `counts` that has this row-major position.
fn digits<const N: usize>(mut position: usize, counts: [usize; N]) -> [usize; N] {
    let mut digits = [0; N];
    for (digit, count) in digits.iter_mut().zip(counts).rev() {
        (*digit, position) = (position % count, position / count);
    }
    digits
}

/// Calls `work` for each index in a grid of `counts`. A call takes about `cost` multiplications.
pub fn for_each<const N: usize>(
    counts: [usize; N],
    cost: usize,
    work: &(dyn Fn([usize; N]) -> Result<()> + Sync),
) -> Result<()> {
    let tasks = Cut::new(counts.iter().product(), TASK / cost.max(1), 1);
    parallel::try_for_each(tasks.count(), |task| {
        tasks.piece(task).try_for_each(|position| work(digits(position, counts)))
    })
}

/// [`for_each`], keeping what each call returns, in row-major order.
pub fn collect<R: Send + Sync>(
    counts: [usize; 2],
    cost: usize,
    work: &(dyn Fn([usize; 2]) -> Result<R> + Sync),
) -> Result<Vec<R>> {
    let slots: Vec<_> = (0..counts[0] * counts[1]).map(|_| OnceLock::new()).collect();
    for_each(counts, cost, &|[i, j]| {
        work([i, j]).map(|value| _ = slots[i * counts[1] + j].set(value))
    })?;
    Ok(slots.into_iter().filter_map(OnceLock::into_inner).collect())
}

/// The product of some sizes, or the most that can be counted.
pub fn product<const N: usize>(sizes: [usize; N]) -> usize {
    sizes.into_iter().fold(1, usize::saturating_mul)
}
