//! Tensors of `(batch, heads, length, width)`, as matrices to read and rows to write.

use std::ops::Range;

use super::BLOCK;
use crate::cpu::Cpu;
use crate::cpu::matmul::{Matrix, MatrixMut, Start, multiply};
use crate::cpu::parallel::Disjoint;
use crate::cpu::working::{Elements, Working};
use crate::{Layout, Result, View};

/// Where the element with these leading indices, and zeros after them, lies.
#[inline]
pub fn place<const N: usize>(layout: &Layout, index: [usize; N]) -> usize {
    let steps = index.into_iter().zip(layout.strides());
    steps.fold(layout.offset(), |at, (i, &stride)| at.wrapping_add(i.wrapping_mul(stride as usize)))
}

/// An operand.
pub struct Heads<'a, T>(Elements<'a, T>);

impl<'a, T: Working> Heads<'a, T> {
    pub fn new(cpu: &Cpu, view: View<'a>) -> Result<Self> {
        Elements::new(cpu, view).map(Self)
    }

    /// Some positions of one head.
    pub fn rows(&self, batch: usize, head: usize, rows: &Range<usize>) -> Matrix<'_, T> {
        self.matrix([batch, head, rows.start], 2, rows.len())
    }

    /// One position of some heads.
    pub fn across(&self, batch: usize, heads: &Range<usize>, row: usize) -> Matrix<'_, T> {
        self.matrix([batch, heads.start, row], 1, heads.len())
    }

    fn matrix(&self, first: [usize; 3], axis: usize, count: usize) -> Matrix<'_, T> {
        let layout = &self.0.layout;
        let (sizes, strides) = (layout.sizes(), layout.strides());
        let start = place(layout, first);
        Matrix::new(self.0.data(), start, [count, sizes[3]], [strides[axis], strides[3]])
    }

    /// Fills `to` with a column for each of up to [`BLOCK`] positions, and zeros past them.
    pub fn transpose_block(&self, batch: usize, head: usize, rows: &Range<usize>, to: &mut [T]) {
        if rows.len() < BLOCK {
            to.fill(T::zero());
        }
        let to = MatrixMut::new(to, [self.0.layout.sizes()[3], rows.len()], BLOCK);
        T::copy_matrix(self.rows(batch, head, rows).transposed(), to);
    }
}

/// A result with no gaps, whose rows are runs. Each task writes rows of its own.
pub struct HeadsMut<'a, T> {
    data: Disjoint<'a, T>,
    layout: Layout,
}

impl<'a, T: Working> HeadsMut<'a, T> {
    pub fn new(data: &'a mut [T], layout: Layout) -> Self {
        Self { data: Disjoint::new(data), layout }
    }

    /// Sets the row at `index` to `values` times `factor`.
    ///
    /// # Safety
    /// No other task may use that row.
    #[inline(always)]
    pub unsafe fn write(&self, index: [usize; 3], values: &[T], factor: T) {
        // SAFETY: the caller's promise.
        let row = unsafe { self.part(index, 0..values.len()) };
        row.iter_mut().zip(values).for_each(|(to, &value)| *to = value * factor);
    }

    /// Some columns of the row at `index`.
    ///
    /// # Safety
    /// Nothing else may use them while the result lives.
    #[inline(always)]
    pub unsafe fn part(&self, index: [usize; 3], columns: Range<usize>) -> &'a mut [T] {
        if columns.is_empty() {
            return &mut [];
        }
        assert!(columns.end <= self.layout.sizes()[3]);
        let start = place(&self.layout, index);
        // SAFETY: rows do not overlap, and the caller has these columns alone.
        unsafe { self.data.slice(start + columns.start..start + columns.end) }
    }
}

/// How weights multiply rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Products {
    Fast,
    /// A row whose weight is zero is not read.
    SkippingZeros,
}

impl Products {
    /// Runs `attempt`, which says whether its result is finite, and if not runs it with more care.
    pub fn attempt(mut attempt: impl FnMut(Self) -> Result<bool>) -> Result<()> {
        if !attempt(Self::Fast)? {
            attempt(Self::SkippingZeros)?;
        }
        Ok(())
    }

    /// Sets the dense `sums` to `start + weights * rows`, a product of these `[m, k, n]`.
    pub fn weigh<T: Working>(
        self,
        [m, k, n]: [usize; 3],
        weights: Matrix<'_, T>,
        rows: Matrix<'_, T>,
        sums: &mut [T],
        start: Start<'_, T>,
    ) -> Result<()> {
        if self == Self::Fast {
            return multiply(weights, rows, MatrixMut::dense(sums, m, n), start);
        }
        for (i, sums) in sums.chunks_exact_mut(n.max(1)).take(m).enumerate() {
            if let Start::Zero = start {
                sums.fill(T::zero());
            }
            for (j, weight) in (0..k).map(|j| (j, weights.at(i, j))).filter(|(_, w)| !w.is_zero()) {
                sums.iter_mut().enumerate().for_each(|(c, sum)| *sum += weight * rows.at(j, c));
            }
        }
        Ok(())
    }
}

pub fn all_finite<T: Working>(values: &[T]) -> bool {
    dispatch!(_ => {
        let mut spoiled = 0u32;
        for value in values {
            spoiled |= u32::from(!value.is_finite());
        }
        spoiled == 0
    })
}

pub fn scale<T: Working>(values: &mut [T], factor: T) {
    dispatch!(_ => for value in values {
        *value *= factor;
    });
}
