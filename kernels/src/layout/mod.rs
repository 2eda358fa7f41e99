//! Where the elements of a view lie in its buffer.

mod sizes;
mod transform;
mod walk;

pub use sizes::{MAX_RANK, Sizes, Tuple};
pub use walk::Offsets;

use std::cmp::Reverse;

use crate::Result;

/// Sizes, signed strides and an offset, all counted in elements.
///
/// The product of the sizes that are not zero always fits an `isize`.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Layout {
    sizes: Sizes,
    strides: [isize; MAX_RANK],
    offset: usize,
}

impl PartialEq for Layout {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.offset == other.offset
            && self.sizes == other.sizes
            && sizes::same(self.strides(), other.strides())
    }
}

impl Layout {
    /// The layout of a single element at the start of a buffer.
    pub const SCALAR: Self = Self { sizes: Sizes::SCALAR, strides: [0; MAX_RANK], offset: 0 };

    /// The row-major layout of these sizes, with no gaps and no offset.
    pub fn dense(sizes: &[usize]) -> Result<Self> {
        let mut layout = Self { sizes: Sizes::new(sizes)?, ..Self::SCALAR };
        let mut stride = 1isize;
        for (axis, &size) in sizes.iter().enumerate().rev() {
            layout.strides[axis] = stride;
            match isize::try_from(size.max(1)).ok().and_then(|size| stride.checked_mul(size)) {
                Some(next) => stride = next,
                None => bail!(Memory, "shape {} has too many elements to count", Tuple(sizes)),
            }
        }
        Ok(layout)
    }

    /// A layout from its parts. A [`View`](crate::View) checks it against a buffer.
    pub fn strided(sizes: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
        ensure!(
            sizes.len() == strides.len(),
            Shape,
            "shape {} cannot have strides {}",
            Tuple(sizes),
            Tuple(strides)
        );
        let mut layout = Self { offset, ..Self::dense(sizes)? };
        layout.strides[..strides.len()].copy_from_slice(strides);
        Ok(layout)
    }

    /// The dense layout of the same sizes.
    #[inline]
    pub fn densified(&self) -> Self {
        let mut dense = Self { offset: 0, ..*self };
        let mut stride = 1;
        for (axis, &size) in self.sizes.iter().enumerate().rev() {
            dense.strides[axis] = stride;
            stride *= size.max(1) as isize;
        }
        dense
    }

    /// The size of each axis.
    #[inline]
    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// The distance between neighbours along each axis. Zero repeats, and a negative one reverses.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank()]
    }

    /// Where the first element is.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.sizes.iter().product()
    }

    /// Whether an axis has size zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sizes.contains(&0)
    }

    /// Each axis's size and stride.
    #[inline]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator {
        self.sizes.iter().copied().zip(self.strides().iter().copied())
    }

    /// Whether the elements are one row-major run, which may start at any offset.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        for (size, stride) in self.axes().rev() {
            if size != 1 && stride != expected {
                return self.is_empty();
            }
            expected *= size as isize;
        }
        true
    }

    /// Whether every element is the same one, as after broadcasting a scalar.
    #[inline]
    pub fn is_uniform(&self) -> bool {
        self.axes().all(|(size, stride)| size == 1 || stride == 0)
    }

    /// Whether two indices may reach one element. Such a view must not be written.
    pub fn overlaps(&self) -> bool {
        if self.is_contiguous() {
            return false;
        }
        let mut reach = 0usize;
        self.memory_order().iter().rev().filter(|&&axis| self.sizes[axis] > 1).any(|&axis| {
            let stride = self.strides[axis].unsigned_abs();
            let collides = stride <= reach;
            reach = reach.saturating_add(stride.saturating_mul(self.sizes[axis] - 1));
            collides
        })
    }

    /// The axes from the longest stride to the shortest: the permutation that walks memory in order.
    pub fn memory_order(&self) -> Sizes {
        let mut order = self.sizes;
        order.iter_mut().enumerate().for_each(|(axis, entry)| *entry = axis);
        order.sort_unstable_by_key(|&axis| (Reverse(self.strides[axis].unsigned_abs()), axis));
        order
    }

    /// Whether every element lies in a buffer of `len` elements.
    pub fn fits(&self, len: usize) -> bool {
        // The sizes multiply to less than 2^63, so none of this can overflow.
        let (mut first, mut last) = (self.offset as i128, self.offset as i128);
        for (size, stride) in self.axes() {
            if size == 0 {
                return true;
            }
            let reach = (size - 1) as i128 * stride as i128;
            first += reach.min(0);
            last += reach.max(0);
        }
        first >= 0 && last < len as i128
    }

    /// Turns an axis that may count from the end into one that counts from the start.
    pub fn axis(&self, axis: isize) -> Result<usize> {
        let from_start = if axis < 0 { axis + self.rank() as isize } else { axis };
        ensure!(
            (0..self.rank() as isize).contains(&from_start),
            Index,
            "shape {} has no axis {axis}",
            self.sizes
        );
        Ok(from_start as usize)
    }
}
