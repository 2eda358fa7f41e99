//! Moving blocks of images to and from the form that every method works in: channels last, with
//! the padding written out.

use std::ops::Range;

use super::line::{Line, Reach};
use super::tasks::product;
use crate::cpu::block::Scratch;
use crate::cpu::matmul::{Accumulator, Matrix, MatrixMut};
use crate::traits::blocks::Block;
use crate::{Layout, Result, View};

/// A batch of images to read, with any strides.
#[derive(Clone, Copy)]
pub struct Images<'a, T> {
    data: &'a [T],
    layout: &'a Layout,
}

impl<'a, T: Accumulator> Images<'a, T> {
    pub fn new(view: View<'a>) -> Result<Self> {
        Ok(Self { data: view.buffer().host()?, layout: view.layout() })
    }

    /// Some channels of a block of these images, if its pixels are evenly spaced: a row for each.
    pub fn pixels(&self, block: &Block, channels: &Range<usize>) -> Result<Option<Matrix<'a, T>>> {
        let part = block
            .of(self.layout)?
            .narrow(1, channels.start, channels.len())?
            .permute(&[0, 2, 3, 1])?;
        as_matrix(self.data, &part, [block.pixels(), channels.len()])
    }

    /// Copies what a block of results reads of some channels, with `pitch` elements to a pixel.
    /// Those past the channels hold anything.
    pub fn stage(
        &self,
        lines: &[Line; 2],
        block: &Block,
        channels: Range<usize>,
        pitch: usize,
    ) -> Result<Staged<T>> {
        let reach = [lines[0].reach(&block.rows), lines[1].reach(&block.columns)];
        let [height, width] = reach.map(|reach| reach.len());
        let mut elements = Scratch::new(product([block.images.len(), height, width, pitch]))?;
        let (sizes, strides) = (self.layout.sizes(), self.layout.strides());
        let inside = |axis: usize| reach[axis].inside(sizes[2 + axis]);
        for image in elements.chunks_exact_mut((height * width * pitch).max(1)) {
            for rows in reach[0].outside(sizes[2]) {
                image[rows.start * width * pitch..rows.end * width * pitch].fill(T::zero());
            }
            for columns in reach[1].outside(sizes[3]) {
                for row in image.chunks_exact_mut(width * pitch) {
                    row[columns.start * pitch..columns.end * pitch].fill(T::zero());
                }
            }
        }
        let pixel_stride = strides[3].wrapping_mul(reach[1].spacing as isize);
        for (slot, image) in block.images.clone().enumerate().filter(|_| !channels.is_empty()) {
            for (column, columns) in inside(1) {
                for (top, rows) in inside(0) {
                    // Rows that follow each other on both sides are copied as one.
                    let row_stride = strides[2].wrapping_mul(reach[0].spacing as isize);
                    let joined = columns.len() == width
                        && row_stride == pixel_stride.wrapping_mul(width as isize);
                    let at_once = if joined { rows.len() } else { 1 };
                    for (row, place) in rows.enumerate().step_by(at_once) {
                        let index = [image, channels.start, top + row * reach[0].spacing, column];
                        let offset =
                            index.iter().zip(strides).map(|(&i, stride)| i as isize * stride).sum();
                        let sizes = [at_once * columns.len(), channels.len()];
                        let from = Matrix::new(
                            self.data,
                            self.layout.offset().wrapping_add_signed(offset),
                            sizes,
                            [pixel_stride, strides[1]],
                        );
                        let to = &mut elements
                            [((slot * height + place) * width + columns.start) * pitch..];
                        T::copy_matrix(from, MatrixMut::new(to, sizes, pitch));
                    }
                }
            }
        }
        let counts = [block.images.len(), block.rows.len(), block.columns.len()];
        Ok(Staged { elements, reach, pitch, counts, taps: lines.map(|line| line.taps) })
    }
}

/// A view under other sizes, if its strides allow that.
pub fn as_matrix<'a, T: Copy>(
    data: &'a [T],
    layout: &Layout,
    sizes: [usize; 2],
) -> Result<Option<Matrix<'a, T>>> {
    let matrix = |flat: Layout| {
        Matrix::new(data, flat.offset(), sizes, [0, 1].map(|axis| flat.strides()[axis]))
    };
    Ok(layout.reshape(&sizes)?.map(matrix))
}

/// The elements to a pixel that keep its neighbours out of its own sets of the cache.
pub fn pitch(channels: usize) -> usize {
    if channels.is_multiple_of(128) { channels + 16 } else { channels }
}

/// The sources of a block of results.
pub struct Staged<T> {
    pub elements: Scratch<T>,
    reach: [Reach; 2],
    pitch: usize,
    /// The block's images, rows and columns.
    counts: [usize; 3],
    taps: [usize; 2],
}

impl<T> Staged<T> {
    /// The distances between images, rows and columns.
    pub fn strides(&self) -> [usize; 3] {
        let row = self.reach[1].len() * self.pitch;
        [self.reach[0].len() * row, row, self.pitch]
    }

    /// Where each result's window starts.
    pub fn windows(&self) -> Result<Offsets> {
        let ([image, row, column], [down, across]) = (self.strides(), self.reach);
        grid(self.counts, [image, row * down.result_step, column * across.result_step])
    }

    /// Where each tap of each of `channels` lies in a window, in the order of a weight's elements.
    pub fn terms(&self, channels: usize) -> Result<Offsets> {
        let ([_, row, column], [down, across]) = (self.strides(), self.reach);
        grid(
            [channels, self.taps[0], self.taps[1]],
            [1, row * down.tap_step, column * across.tap_step],
        )
    }
}

/// Distances from an element of [`Staged`].
pub type Offsets = Vec<isize>;

/// The offsets of a grid's points, in row-major order.
pub fn grid(counts: [usize; 3], strides: [usize; 3]) -> Result<Offsets> {
    let (mut offsets, len) = (Vec::new(), product(counts));
    offsets.try_reserve_exact(len).map_err(|_| error!(Memory, "cannot allocate {len} offsets"))?;
    for i in 0..counts[0] {
        for j in 0..counts[1] {
            let start = i * strides[0] + j * strides[1];
            match counts[2] {
                ..=4 => {
                    (0..counts[2]).for_each(|k| offsets.push((start + k * strides[2]) as isize))
                }
                count => offsets.extend((0..count).map(|k| (start + k * strides[2]) as isize)),
            }
        }
    }
    Ok(offsets)
}

/// The batch of images that tasks write their blocks to.
pub struct Target<'a, T> {
    /// A row for each channel of each image or, with the channels last, for each pixel.
    matrix: MatrixMut<'a, T>,
    sizes: [usize; 4],
    channels_last: bool,
}

impl<'a, T: Accumulator> Target<'a, T> {
    pub fn new(data: &'a mut [T], sizes: [usize; 4], channels_last: bool) -> Self {
        let columns = if channels_last { sizes[1] } else { sizes[2] * sizes[3] };
        let rows = data.len() / columns;
        Self { matrix: MatrixMut::dense(data, rows, columns), sizes, channels_last }
    }

    /// Some channels of a block, if each of its pixels is a row of one matrix.
    ///
    /// # Safety
    /// Nothing else may use them while the result lives.
    pub unsafe fn pixels(
        &self,
        [down, across]: &[Line; 2],
        block: &Block,
        channels: Range<usize>,
    ) -> Option<MatrixMut<'_, T>> {
        let first = block.first_pixel(self.sizes[2], self.sizes[3]);
        let in_order = self.channels_last && down.result_step == 1 && across.result_step == 1;
        // SAFETY: the caller's promise.
        in_order.then(|| unsafe { self.matrix.share(first..first + block.pixels(), channels) })
    }

    /// Writes some channels of a block. In `results`, its images, rows and columns are `strides` apart.
    ///
    /// # Safety
    /// No other thread may be writing these channels anywhere between the block's corners.
    pub unsafe fn write(
        &self,
        lines: &[Line; 2],
        block: &Block,
        channels: Range<usize>,
        results: &[T],
        strides: [usize; 3],
    ) {
        let ([_, depth, height, width], [down, across]) = (self.sizes, lines);
        let (columns, step) = (block.columns.len(), across.result_step);
        let joined = columns == width
            && down.result_step == 1
            && step == 1
            && strides[1] == columns * strides[2];
        let at_once = if joined { block.rows.len() } else { 1 };
        let count = at_once * columns;
        for (slot, image) in block.images.clone().enumerate() {
            for (place, row) in block.rows.clone().enumerate().step_by(at_once) {
                let offset = slot * strides[0] + place * strides[1];
                let from =
                    Matrix::new(results, offset, [count, channels.len()], [strides[2] as isize, 1]);
                let first = (down.first_result + row * down.result_step) * width
                    + across.first_result
                    + block.columns.start * step;
                let pixels = first..first + (count - 1) * step + 1;
                let shifted = |range: &Range<usize>, by: usize| range.start + by..range.end + by;
                if self.channels_last {
                    // SAFETY: the caller's promise.
                    let to = unsafe {
                        self.matrix
                            .share(shifted(&pixels, image * height * width), channels.clone())
                    };
                    T::copy_matrix(from, to.step_rows(step));
                    continue;
                }
                // SAFETY: the caller's promise.
                let mut to =
                    unsafe { self.matrix.share(shifted(&channels, image * depth), pixels) };
                if step == 1 {
                    T::copy_matrix(from.transposed(), to);
                    continue;
                }
                for channel in 0..channels.len() {
                    let to = to.row(channel).iter_mut().step_by(step);
                    to.enumerate().for_each(|(pixel, to)| *to = from.at(pixel, channel));
                }
            }
        }
    }
}
