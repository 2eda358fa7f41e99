//! Walking the elements of layouts in logical order.

use std::ops::Range;

use super::{Layout, MAX_RANK, Sizes};

impl Layout {
    /// Where the element with this row-major position lies in the buffer.
    #[inline]
    pub fn offset_of(&self, mut position: usize) -> usize {
        let mut offset = self.offset;
        for (size, stride) in self.axes().rev() {
            offset = offset.wrapping_add_signed((position % size) as isize * stride);
            position /= size;
        }
        offset
    }

    /// The index of the element with this row-major position.
    pub fn index_at(&self, position: usize) -> Sizes {
        let mut index = self.sizes;
        index.copy_from_slice(&self.index_of(position)[..self.rank()]);
        index
    }

    /// The stride of the last axis; 1 for a scalar.
    #[inline]
    pub fn inner_stride(&self) -> isize {
        self.strides().last().copied().unwrap_or(1)
    }

    /// Where each element lies, in row-major order.
    pub fn offsets(&self) -> Offsets {
        let [layout] = Self::coalesce([self]);
        Offsets::new(layout, 0..self.len())
    }

    /// Calls `run(offsets, len)` for each stretch along the last axis that the row-major `positions`
    /// cover, in order. The layouts come from [`coalesce`](Self::coalesce).
    #[inline(always)]
    pub fn for_each_run<const N: usize>(
        layouts: &[Self; N],
        positions: Range<usize>,
        mut run: impl FnMut([usize; N], usize),
    ) {
        if positions.is_empty() {
            return;
        }
        let sizes = &*layouts[0].sizes;
        let last = sizes.len() - 1;
        let mut index = layouts[0].index_of(positions.start);
        let mut offsets = Self::offsets_at(layouts, &index);
        let mut left = positions.len();
        loop {
            let len = left.min(sizes[last] - index[last]);
            run(offsets, len);
            left -= len;
            if left == 0 {
                return;
            }
            let mut step = |axis: usize, by: isize| {
                for (offset, layout) in offsets.iter_mut().zip(layouts) {
                    *offset = offset.wrapping_add_signed(layout.strides[axis] * by);
                }
            };
            let mut axis = last;
            loop {
                step(axis, -(index[axis] as isize));
                index[axis] = 0;
                axis -= 1;
                if index[axis] + 1 < sizes[axis] {
                    index[axis] += 1;
                    step(axis, 1);
                    break;
                }
            }
        }
    }

    /// Apart from its callers, each of which would compile `map` again.
    #[inline]
    fn offsets_at<const N: usize>(layouts: &[Self; N], index: &[usize; MAX_RANK]) -> [usize; N] {
        layouts.each_ref().map(|layout| layout.offset_at(index))
    }

    #[inline]
    fn index_of(&self, mut position: usize) -> [usize; MAX_RANK] {
        let mut index = [0; MAX_RANK];
        for (axis, &size) in self.sizes.iter().enumerate().rev() {
            if position == 0 {
                break;
            }
            (index[axis], position) = (position % size, position / size);
        }
        index
    }

    #[inline]
    fn offset_at(&self, index: &[usize; MAX_RANK]) -> usize {
        let steps = self.strides().iter().zip(index).map(|(&stride, &i)| stride * i as isize);
        self.offset.wrapping_add_signed(steps.sum())
    }
}

/// The buffer offsets of a layout's elements, in row-major order.
#[derive(Clone, Debug)]
pub struct Offsets {
    layout: Layout,
    positions: Range<usize>,
    /// The offset of the first of `positions`, valid for `in_run` more steps of `stride`.
    next: usize,
    in_run: usize,
    stride: isize,
}

impl Offsets {
    fn new(layout: Layout, positions: Range<usize>) -> Self {
        Self { stride: layout.inner_stride(), layout, positions, next: 0, in_run: 0 }
    }

    /// The first `count` offsets that are left, and the rest.
    pub fn split_at(self, count: usize) -> (Self, Self) {
        let Range { start, end } = self.positions;
        let middle = start + count.min(end - start);
        (Self::new(self.layout, start..middle), Self::new(self.layout, middle..end))
    }

    fn start_run(&mut self, position: usize) {
        let size = self.layout.sizes[self.layout.rank() - 1];
        (self.next, self.in_run) = (self.layout.offset_of(position), size - position % size);
    }
}

impl Iterator for Offsets {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let position = self.positions.next()?;
        if self.in_run == 0 {
            self.start_run(position);
        }
        let offset = self.next;
        (self.next, self.in_run) = (offset.wrapping_add_signed(self.stride), self.in_run - 1);
        Some(offset)
    }

    fn nth(&mut self, n: usize) -> Option<usize> {
        self.in_run = 0;
        self.positions.nth(n).map(|position| self.layout.offset_of(position))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.positions.size_hint()
    }
}

impl DoubleEndedIterator for Offsets {
    fn next_back(&mut self) -> Option<usize> {
        self.positions.next_back().map(|position| self.layout.offset_of(position))
    }
}

impl ExactSizeIterator for Offsets {}
