//! The layouts of views: slices, permutations, broadcasts and reshapes.
//!
//! An axis argument must exist; [`Layout::axis`] checks one that came from a user.

use super::{Layout, Sizes, Tuple};
use crate::Result;

impl Layout {
    /// Keeps `len` entries of an axis, from `start` and `step` apart. A negative step walks back.
    #[inline]
    pub fn stepped(&self, axis: usize, start: usize, len: usize, step: isize) -> Result<Self> {
        let size = self.sizes[axis];
        let last = start as i128 + (len as i128 - 1) * step as i128;
        ensure!(
            if len == 0 {
                start <= size
            } else {
                step != 0 && start < size && (0..size as i128).contains(&last)
            },
            Index,
            "{len} entries from index {start} in steps of {step} do not fit axis {axis} of shape {}",
            self.sizes
        );
        let mut view = self.draft();
        view.sizes[axis] = len;
        if len > 0 {
            view.offset =
                self.offset.wrapping_add_signed(self.strides[axis].wrapping_mul(start as isize));
        }
        if len > 1 {
            view.strides[axis] = self.strides[axis].wrapping_mul(step);
        }
        Ok(view)
    }

    /// Keeps `len` neighbouring entries of an axis, from `start`.
    #[inline]
    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        ensure!(
            start.checked_add(len).is_some_and(|end| end <= self.sizes[axis]),
            Index,
            "range {start}..{} is out of bounds for axis {axis} of shape {}",
            start as u128 + len as u128,
            self.sizes
        );
        self.stepped(axis, start, len, 1)
    }

    /// Keeps one entry of an axis, and drops the axis.
    #[inline]
    pub fn select(&self, axis: usize, index: usize) -> Result<Self> {
        ensure!(
            index < self.sizes[axis],
            Index,
            "index {index} is out of bounds for axis {axis} of shape {}",
            self.sizes
        );
        let mut view = self.stepped(axis, index, 1, 1)?;
        view.strides[axis] = 0;
        view.strides[axis..self.rank()].rotate_left(1);
        view.sizes = self.sizes.without(axis);
        Ok(view)
    }

    /// Adds an axis of size 1, which becomes axis number `axis`.
    #[inline]
    pub fn unsqueeze(&self, axis: usize) -> Result<Self> {
        let mut view = self.draft();
        view.sizes.push(1)?;
        view.sizes[axis..].rotate_right(1);
        view.strides[axis..=self.rank()].rotate_right(1);
        Ok(view)
    }

    /// Makes the old axis `order[i]` the new axis `i`.
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        ensure!(
            order.len() == self.rank() && (0..self.rank()).all(|axis| order.contains(&axis)),
            Index,
            "{} does not name each axis of shape {} once",
            Tuple(order),
            self.sizes
        );
        let mut view = self.draft();
        for (new, &old) in order.iter().enumerate() {
            (view.sizes[new], view.strides[new]) = (self.sizes[old], self.strides[old]);
        }
        Ok(view)
    }

    /// Exchanges two axes.
    #[inline]
    pub fn swap_axes(&self, first: usize, second: usize) -> Self {
        let mut view = self.draft();
        view.sizes.swap(first, second);
        view.strides.swap(first, second);
        view
    }

    /// Repeats the view to `sizes` by NumPy's rule: axes are added in front, and those of size 1 stretch.
    #[inline]
    pub fn expand(&self, sizes: &[usize]) -> Result<Self> {
        let mismatch =
            || error!(Shape, "cannot broadcast shape {} to {}", self.sizes, Tuple(sizes));
        let added = sizes.len().checked_sub(self.rank()).ok_or_else(mismatch)?;
        let mut view =
            Self { sizes: Self::dense(sizes)?.sizes, offset: self.offset, ..Self::SCALAR };
        for (axis, (size, stride)) in (added..).zip(self.axes()) {
            if size == sizes[axis] {
                view.strides[axis] = stride;
            } else if size != 1 {
                return Err(mismatch());
            }
        }
        Ok(view)
    }

    /// The same elements in the same order under other sizes, or `None` where that takes a copy.
    pub fn reshape(&self, sizes: &[usize]) -> Result<Option<Self>> {
        let mut view = Self { offset: self.offset, ..Self::dense(sizes)? };
        ensure!(
            view.len() == self.len(),
            Shape,
            "cannot reshape {} ({} elements) into {} ({} elements)",
            self.sizes,
            self.len(),
            view.sizes,
            view.len()
        );
        if self.is_contiguous() {
            return Ok(Some(view));
        }
        view = view.draft();
        // Each new axis has to divide what is left of one evenly strided run of old axes.
        let [runs] = Self::coalesce([self]);
        let mut runs = runs.axes().rev();
        let (mut left, mut stride) = (1, 1);
        for (axis, &size) in sizes.iter().enumerate().rev() {
            if left == 1 {
                (left, stride) = runs.next().unwrap_or((1, 1));
            }
            if left % size != 0 {
                return Ok(None);
            }
            view.strides[axis] = stride;
            (left, stride) = (left / size, stride.wrapping_mul(size as isize));
        }
        Ok(Some(view))
    }

    /// Replaces two axes of one size with their diagonal, which becomes the last axis.
    pub fn diagonal(&self, first: usize, second: usize) -> Result<Self> {
        ensure!(
            first != second && self.sizes[first] == self.sizes[second],
            Shape,
            "axes {first} and {second} of shape {} do not make a square",
            self.sizes
        );
        let mut view = Self { offset: self.offset, ..Self::SCALAR };
        for (_, (size, stride)) in
            self.axes().enumerate().filter(|(a, _)| ![first, second].contains(a))
        {
            view.push_axis(size, stride);
        }
        view.push_axis(self.sizes[first], self.strides[first].wrapping_add(self.strides[second]));
        Ok(view)
    }

    /// The leading axes and the rest, as two layouts. The offset goes to the first.
    pub fn split_axes(&self, leading: usize) -> (Self, Self) {
        let (mut outer, mut inner) = (Self { offset: self.offset, ..Self::SCALAR }, Self::SCALAR);
        for (axis, (size, stride)) in self.axes().enumerate() {
            if axis < leading { &mut outer } else { &mut inner }.push_axis(size, stride);
        }
        (outer, inner)
    }

    /// Merges the neighbouring axes that are evenly strided in all of these layouts, which have the
    /// same sizes. The order of the elements stays, and the results have at least one axis.
    #[inline]
    pub fn coalesce<const N: usize>(layouts: [&Self; N]) -> [Self; N] {
        let mut merged = layouts.map(|layout| Self { offset: layout.offset, ..Self::SCALAR });
        let sizes: &Sizes = &layouts[0].sizes;
        for (axis, &size) in sizes.iter().enumerate().filter(|(_, size)| **size != 1) {
            let joins = merged[0].rank().checked_sub(1).filter(|&last| {
                (0..N).all(|i| {
                    merged[i].strides[last] == layouts[i].strides[axis].wrapping_mul(size as isize)
                })
            });
            for (merged, layout) in merged.iter_mut().zip(layouts) {
                match joins {
                    Some(last) => {
                        merged.sizes[last] *= size;
                        merged.strides[last] = layout.strides[axis];
                    }
                    None => merged.push_axis(size, layout.strides[axis]),
                }
            }
        }
        if merged[0].rank() == 0 {
            merged.iter_mut().for_each(|layout| layout.push_axis(1, 1));
        }
        merged
    }

    #[inline]
    fn push_axis(&mut self, size: usize, stride: isize) {
        self.strides[self.rank()] = stride;
        self.sizes.push(size).expect("the result has no more axes than its source");
    }
}
