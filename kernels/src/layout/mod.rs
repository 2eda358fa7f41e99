//! Where the elements of a view lie in its buffer.

mod sizes;
mod transform;
mod walk;

pub use sizes::{MAX_RANK, Sizes, Tuple};
pub use walk::Offsets;

use std::fmt;

use crate::{Error, Result};

/// Sizes, signed strides and an offset, all counted in elements.
///
/// The product of the sizes that are not zero always fits an `isize`.
#[derive(Clone, Copy, Eq)]
pub struct Layout {
    sizes: Sizes,
    strides: [isize; MAX_RANK],
    offset: usize,
    /// The number of elements if they are known to be one row-major run, and else zero. It spares
    /// most operations a dozen loops over the axes. Whatever changes sizes or strides clears it.
    known_run: usize,
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sizes, strides, offset) = (self.sizes, Tuple(self.strides()), self.offset);
        write!(f, "shape {sizes} with strides {strides} and offset {offset}")
    }
}

impl PartialEq for Layout {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.offset == other.offset
                && self.sizes == other.sizes
                && self.strides().iter().zip(other.strides()).all(|(a, b)| a == b))
    }
}

impl Layout {
    /// The layout of a single element at the start of a buffer.
    pub const SCALAR: Self =
        Self { sizes: Sizes::SCALAR, strides: [0; MAX_RANK], offset: 0, known_run: 0 };

    /// The row-major layout of these sizes, with no gaps and no offset.
    pub fn dense(sizes: &[usize]) -> Result<Self> {
        Self::dense_in_place(sizes)
    }

    /// [`dense`](Self::dense) for the paths that every small operation takes.
    ///
    /// Inlined, and with no index that is unknown until run time, it writes each number once, where
    /// it is to stay. Moving a layout that was just written stalls for longer than making it takes.
    #[inline(always)]
    pub fn dense_in_place(sizes: &[usize]) -> Result<Self> {
        let (mut values, mut strides, mut count) = ([0; MAX_RANK], [0; MAX_RANK], 1usize);
        let (mut is_valid, mut is_empty) = (sizes.len() <= MAX_RANK, false);
        for axis in (0..MAX_RANK).rev() {
            if let Some(&size) = sizes.get(axis) {
                (values[axis], strides[axis]) = (size, count as isize);
                let (next, overflows) = count.overflowing_mul(size.max(1));
                (count, is_valid, is_empty) = (next, is_valid & !overflows, is_empty | (size == 0));
            }
        }
        if !is_valid || isize::try_from(count).is_err() {
            return Err(too_large(sizes));
        }
        let known_run = if is_empty { 0 } else { count };
        Ok(Self { sizes: Sizes { rank: sizes.len(), values }, strides, offset: 0, known_run })
    }

    /// The layout of `len` neighbouring elements of a buffer, from `offset`.
    #[inline(always)]
    pub(crate) fn run(offset: usize, len: usize) -> Self {
        let mut layout = Self { offset, known_run: len, ..Self::SCALAR };
        (layout.sizes.rank, layout.sizes.values[0], layout.strides[0]) = (1, len, 1);
        layout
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
        let mut layout = Self { offset, ..Self::dense_in_place(sizes)? };
        for axis in 0..MAX_RANK {
            let stride = strides.get(axis).copied().unwrap_or(0);
            if layout.strides[axis] != stride {
                (layout.strides[axis], layout.known_run) = (stride, 0);
            }
        }
        Ok(layout)
    }

    /// The dense layout of the same sizes.
    pub fn densified(&self) -> Self {
        let (mut strides, mut count) = ([0; MAX_RANK], 1);
        for axis in (0..MAX_RANK).rev() {
            if let Some(&size) = self.sizes.get(axis) {
                strides[axis] = count;
                count *= size.max(1) as isize;
            }
        }
        Self { sizes: self.sizes, strides, offset: 0, known_run: self.len() }
    }

    /// A copy whose sizes and strides may be changed.
    #[inline]
    fn draft(&self) -> Self {
        Self { known_run: 0, ..*self }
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
        if self.known_run > 0 { self.known_run } else { self.sizes.iter().product() }
    }

    /// Whether an axis has size zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.known_run == 0 && self.sizes.contains(&0)
    }

    /// Each axis's size and stride.
    #[inline]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator {
        self.sizes.iter().copied().zip(self.strides().iter().copied())
    }

    /// Whether the elements are one row-major run, which may start at any offset.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.known_run > 0 || self.has_row_major_strides()
    }

    /// Whether it is known to be what [`dense`](Self::dense) makes. It may be so though this says no.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.known_run > 0 && self.offset == 0
    }

    fn has_row_major_strides(&self) -> bool {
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
    #[inline]
    pub fn overlaps(&self) -> bool {
        !self.is_contiguous() && self.strides_collide()
    }

    fn strides_collide(&self) -> bool {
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
        order.order_by(|axis| !self.strides[axis].unsigned_abs());
        order
    }

    /// Whether every element lies in a buffer of `len` elements.
    #[inline]
    pub fn fits(&self, len: usize) -> bool {
        match self.known_run {
            0 => self.reach_fits(len),
            run => self.offset.saturating_add(run) <= len,
        }
    }

    fn reach_fits(&self, len: usize) -> bool {
        // How far the elements reach before and after the first. Saturating, they fit no buffer.
        let (mut before, mut after) = (0usize, 0usize);
        for (size, stride) in self.axes() {
            let Some(steps) = size.checked_sub(1) else { return true };
            let side = if stride < 0 { &mut before } else { &mut after };
            *side = side.saturating_add(steps.saturating_mul(stride.unsigned_abs()));
        }
        before <= self.offset && self.offset.saturating_add(after) < len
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

#[cold]
fn too_large(sizes: &[usize]) -> Error {
    match Sizes::new(sizes) {
        Ok(sizes) => error!(Memory, "shape {sizes} has too many elements to count"),
        Err(error) => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_view_keeps_a_run_that_it_does_not_have() {
        let views = |x: &Layout| {
            let last = x.rank().checked_sub(1)?;
            let (len, (outer, inner)) = (x.sizes()[last], x.split_axes(1));
            let made = [
                x.narrow(0, 1, 1),
                x.narrow(last, 0, len / 2),
                x.stepped(last, len.saturating_sub(1), len, -1),
                x.select(last, 0),
                x.unsqueeze(0).and_then(|x| x.expand(&x.sizes().with(0, 2))),
                x.permute(&x.memory_order()),
                x.diagonal(0, last),
                x.reshape(&[1, x.len()]).map(|view| view.unwrap_or(*x)),
                x.reshape(x.sizes()).map(|view| view.unwrap_or(*x)),
                Layout::strided(x.sizes(), x.strides(), 3),
            ];
            let others =
                [x.swap_axes(0, last), x.densified(), Layout::coalesce([x])[0], outer, inner];
            Some(made.into_iter().flatten().chain(others).collect::<Vec<_>>())
        };
        let starts = [&[2, 3, 2][..], &[4, 4], &[3, 0], &[1, 5], &[]];
        let mut layouts = starts.map(|sizes| Layout::dense(sizes).unwrap()).to_vec();
        for _ in 0..4 {
            for layout in &layouts {
                let answers = |x: &Layout| {
                    (
                        x.len(),
                        x.is_empty(),
                        x.is_contiguous(),
                        Vec::from_iter((0..30).map(|len| x.fits(len))),
                    )
                };
                assert_eq!(answers(layout), answers(&layout.draft()), "{layout:?}");
            }
            layouts = layouts.iter().filter_map(views).flatten().collect();
        }
    }
}
