//! Cutting the results of a convolution into blocks, so that working memory stays bounded.

use std::ops::Range;

use crate::{Layout, Result};

/// `0..len` in pieces that differ by at most one unit.
#[derive(Clone, Copy)]
pub struct Cut {
    len: usize,
    unit: usize,
    count: usize,
    /// The size of the largest piece.
    pub size: usize,
}

impl Cut {
    /// Even pieces of about `most` or less, in multiples of `unit`.
    pub fn new(len: usize, most: usize, unit: usize) -> Self {
        let units = len.div_ceil(unit);
        let count = len.div_ceil(most.max(1)).min(units);
        Self { len, unit, count, size: (units.div_ceil(count.max(1)) * unit).min(len).max(1) }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The longer pieces are spread out, so that any run of pieces has its fair share.
    pub fn piece(&self, index: usize) -> Range<usize> {
        if self.count <= 1 {
            return 0..self.len;
        }
        let units = self.len.div_ceil(self.unit) as u128;
        let edge = |index: usize| (index as u128 * units / self.count as u128) as usize * self.unit;
        edge(index)..edge(index + 1).min(self.len)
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
    /// This part of `(images, channels, rows, columns)`.
    pub fn of(&self, whole: &Layout) -> Result<Layout> {
        let ranges = [(0, &self.images), (2, &self.rows), (3, &self.columns)];
        ranges
            .into_iter()
            .try_fold(*whole, |part, (axis, range)| part.narrow(axis, range.start, range.len()))
    }

    /// Its place among the pixels of images of this size. Its other pixels follow without a gap.
    pub fn first_pixel(&self, height: usize, width: usize) -> usize {
        (self.images.start * height + self.rows.start) * width + self.columns.start
    }

    /// The distances between images, rows and columns when its pixels follow each other `pitch` apart.
    pub fn strides(&self, pitch: usize) -> [usize; 3] {
        let row = self.columns.len() * pitch;
        [self.rows.len() * row, row, pitch]
    }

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

    /// The images, rows and columns of the largest block.
    pub fn sizes(&self) -> [usize; 3] {
        self.0.map(|cut| cut.size)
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
pub fn digits<const N: usize>(mut position: usize, counts: [usize; N]) -> [usize; N] {
    let mut digits = [0; N];
    for (digit, count) in digits.iter_mut().zip(counts).rev() {
        (*digit, position) = (position % count, position / count);
    }
    digits
}
