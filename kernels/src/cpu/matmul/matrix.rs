//! Strided matrices whose bounds are checked once, when they are made.

use std::marker::PhantomData;
use std::ops::Range;

use crate::cpu::elementwise::BlockEpilogue;
use crate::{Complex, Element, View};

/// A matrix to read, with any strides.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    pub(super) start: *const T,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) row_stride: isize,
    pub(super) column_stride: isize,
    borrow: PhantomData<&'a [T]>,
}

// SAFETY: it only reads, as a `&[T]` does.
unsafe impl<T: Sync> Sync for Matrix<'_, T> {}

impl<'a, T: Copy> Matrix<'a, T> {
    /// The matrix of `[rows, columns]` whose first element is `data[offset]`.
    ///
    /// # Panics
    /// If an element lies outside `data`.
    #[inline]
    pub fn new(data: &'a [T], offset: usize, sizes: [usize; 2], strides: [isize; 2]) -> Self {
        let [rows, columns] = sizes;
        if rows != 0 && columns != 0 {
            let down = (rows - 1) as i128 * strides[0] as i128;
            let across = (columns - 1) as i128 * strides[1] as i128;
            assert!(offset as i128 + down.min(0) + across.min(0) >= 0);
            assert!(offset as i128 + down.max(0) + across.max(0) < data.len() as i128);
        }
        let start = data.as_ptr().wrapping_add(offset);
        let [row_stride, column_stride] = strides;
        Self { start, rows, columns, row_stride, column_stride, borrow: PhantomData }
    }

    /// A view of rank 2 on the CPU, which is known to stay inside its buffer.
    #[inline(always)]
    pub(super) fn of_view(view: View<'a>) -> Option<Self>
    where
        T: Element,
    {
        let layout = view.layout();
        let (&[rows, columns], &[row_stride, column_stride]) =
            (&**layout.sizes(), layout.strides())
        else {
            return None;
        };
        let data = (view.dtype() == T::DTYPE).then(|| view.buffer().host::<T>().ok())??;
        let start = data.as_ptr().wrapping_add(layout.offset());
        Some(Self { start, rows, columns, row_stride, column_stride, borrow: PhantomData })
    }

    /// The row-major matrix at the start of `data`.
    #[inline]
    pub fn dense(data: &'a [T], rows: usize, columns: usize) -> Self {
        Self::new(data, 0, [rows, columns], [columns as isize, 1])
    }

    /// A matrix to write, for reading. The borrow is unique, so no [`MatrixMut::share`] is writing.
    #[inline]
    pub(super) fn of(matrix: &'a mut MatrixMut<'_, T>) -> Self {
        let MatrixMut { start, rows, columns, row_stride, .. } = *matrix;
        let row_stride = row_stride as isize;
        Self { start, rows, columns, row_stride, column_stride: 1, borrow: PhantomData }
    }

    /// The sizes and the strides, with no elements.
    #[inline]
    pub(super) fn shape(self) -> Matrix<'a, ()> {
        let Self { start, rows, columns, row_stride, column_stride, .. } = self;
        Matrix {
            start: start.cast(),
            rows,
            columns,
            row_stride,
            column_stride,
            borrow: PhantomData,
        }
    }

    #[inline]
    pub fn transposed(self) -> Self {
        let Self { rows, columns, row_stride, column_stride, .. } = self;
        Self {
            rows: columns,
            columns: rows,
            row_stride: column_stride,
            column_stride: row_stride,
            ..self
        }
    }

    #[inline]
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let start = self.address(rows.start, columns.start);
        Self { start, rows: rows.len(), columns: columns.len(), ..self }
    }

    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> T {
        assert!(row < self.rows && column < self.columns);
        // SAFETY: the element is in the matrix.
        unsafe { *self.address(row, column) }
    }

    /// Whether each row is one run in memory.
    #[inline(always)]
    pub(super) fn has_runs(&self) -> bool {
        self.column_stride == 1 || self.columns == 1
    }

    /// A row of a matrix that [`has_runs`](Self::has_runs) and is not empty.
    #[inline(always)]
    pub(super) fn row(&self, row: usize) -> &'a [T] {
        assert!(row < self.rows && self.columns > 0 && self.has_runs());
        // SAFETY: these are the row's elements.
        unsafe { std::slice::from_raw_parts(self.address(row, 0), self.columns) }
    }

    #[inline(always)]
    pub(super) fn address(&self, row: usize, column: usize) -> *const T {
        let down = self.row_stride.wrapping_mul(row as isize);
        self.start
            .wrapping_offset(down)
            .wrapping_offset(self.column_stride.wrapping_mul(column as isize))
    }
}

impl<'a, T: Copy> Matrix<'a, Complex<T>> {
    /// The real and imaginary parts in turn, if it [`has_runs`](Self::has_runs).
    pub(super) fn parts_in_rows(self) -> Option<Matrix<'a, T>> {
        // A complex number is laid out as an array of two.
        self.has_runs().then_some(Matrix {
            start: self.start.cast(),
            rows: self.rows,
            columns: 2 * self.columns,
            row_stride: self.row_stride.wrapping_mul(2),
            column_stride: 1,
            borrow: PhantomData,
        })
    }
}

/// A matrix to write. Each row is one run, and the rows do not overlap.
pub struct MatrixMut<'a, T> {
    pub(super) start: *mut T,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) row_stride: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: every safe way to an element, even to read it, takes `&mut self`. From a shared reference
// only `share` reaches any, and its caller has them alone, as if it had been sent a `&mut [T]`.
unsafe impl<T: Send> Sync for MatrixMut<'_, T> {}

impl<'a, T: Copy> MatrixMut<'a, T> {
    /// The matrix of `[rows, columns]` at the start of `data`.
    ///
    /// # Panics
    /// If an element lies outside `data`, or the rows overlap.
    #[inline]
    pub fn new(data: &'a mut [T], [rows, columns]: [usize; 2], row_stride: usize) -> Self {
        assert!(rows <= 1 || row_stride >= columns);
        let end = rows.saturating_sub(1).saturating_mul(row_stride).saturating_add(columns);
        assert!(rows == 0 || end <= data.len());
        Self { start: data.as_mut_ptr(), rows, columns, row_stride, borrow: PhantomData }
    }

    /// The row-major matrix at the start of `data`.
    #[inline]
    pub fn dense(data: &'a mut [T], rows: usize, columns: usize) -> Self {
        Self::new(data, [rows, columns], columns)
    }

    #[inline]
    pub fn block(&mut self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_, T> {
        // SAFETY: the block borrows the whole matrix.
        unsafe { self.share(rows, columns) }
    }

    /// A block for one of several tasks.
    ///
    /// # Safety
    /// Nothing else may use the block's elements while it lives.
    #[inline]
    pub unsafe fn share(&self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_, T> {
        assert!(
            rows.end <= self.rows && columns.start <= columns.end && columns.end <= self.columns
        );
        let start = self.start.wrapping_add(rows.start * self.row_stride + columns.start);
        MatrixMut { start, rows: rows.len(), columns: columns.len(), ..*self }
    }

    /// The first element, the rows and columns, and the distance between rows.
    #[inline(always)]
    pub fn parts(&mut self) -> (*mut T, [usize; 2], usize) {
        (self.start, [self.rows, self.columns], self.row_stride)
    }

    /// Runs an epilogue on this block of its result.
    pub fn finish(&mut self, epilogue: &BlockEpilogue<'_, T>)
    where
        T: Element,
    {
        // SAFETY: it has its elements to itself.
        unsafe { epilogue.apply(self.start, [self.rows, self.columns], self.row_stride) };
    }

    /// Every `step`-th row, from the first.
    #[inline]
    pub fn step_rows(self, step: usize) -> Self {
        Self {
            rows: self.rows.div_ceil(step),
            row_stride: self.row_stride.saturating_mul(step),
            ..self
        }
    }

    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.rows);
        // SAFETY: these are the row's elements, and `&mut self` makes this the only reference.
        unsafe {
            std::slice::from_raw_parts_mut(self.start.add(row * self.row_stride), self.columns)
        }
    }

    /// All elements of a matrix that has no gaps between its rows.
    #[inline]
    pub(super) fn elements(&mut self) -> &mut [T] {
        assert!(self.row_stride == self.columns);
        // SAFETY: these are the rows' elements, and `&mut self` makes this the only reference.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.rows * self.columns) }
    }

    /// Sets the elements to what a product is then added to.
    pub(super) fn begin(&mut self, start: Start<'_, T>)
    where
        T: Default,
    {
        let columns = self.columns;
        if matches!(start, Start::Zero) && self.row_stride == columns {
            return self.elements().fill(T::default());
        }
        for row in 0..self.rows {
            match start {
                Start::Zero => self.row(row).fill(T::default()),
                Start::Existing => return,
                Start::Bias(bias) => self.row(row).copy_from_slice(&bias[..columns]),
            }
        }
    }
}

/// What a product is added to, in place of BLAS's `beta`.
#[derive(Clone, Copy)]
pub enum Start<'a, T> {
    /// Nothing: the result is overwritten, and never read.
    Zero,
    /// What the result holds.
    Existing,
    /// One value for each column.
    Bias(&'a [T]),
}

impl<T> Start<'_, T> {
    /// The start of the block of the result that has these columns and these terms of each sum.
    #[inline]
    pub fn part(self, terms: &Range<usize>, columns: &Range<usize>) -> Self {
        match self {
            _ if terms.start > 0 => Self::Existing,
            Self::Bias(bias) => Self::Bias(&bias[columns.clone()]),
            other => other,
        }
    }
}

/// Cuts `0..len` into ranges of `size`, the last perhaps shorter.
#[inline]
pub fn pieces(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = next;
        next = len.min(start + size);
        (start < len).then_some(start..next)
    })
}

/// The size, a multiple of `unit`, that cuts `len` evenly into pieces of about `most` or less.
#[inline]
pub fn even_size(len: usize, most: usize, unit: usize) -> usize {
    let size = if len <= most { len } else { len.div_ceil(len.div_ceil(most)) };
    size.max(1).next_multiple_of(unit)
}
