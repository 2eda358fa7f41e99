//! One product on one thread, for each element type.

use half::slice::HalfFloatSliceExt;
use matrixmultiply::CGemmOption::Standard;

use super::matrix::{Matrix, MatrixMut, Start, even_size, pieces};
use super::thin::Thin;
use super::tile::Tiling;
use super::{pack, tiled};
use crate::cpu::block::Scratch;
use crate::{Complex32, Complex64, Element, Result, bf16, f16};

/// Sets `out` to `start + left * right`, on the calling thread.
///
/// # Panics
/// If the sizes do not fit each other.
#[inline(always)]
pub fn multiply<T: Multiply>(
    left: Matrix<'_, T>,
    right: Matrix<'_, T>,
    mut out: MatrixMut<'_, T>,
    start: Start<'_, T>,
) -> Result<()> {
    assert!(left.columns == right.rows && left.rows == out.rows && right.columns == out.columns);
    if left.columns == 0 || out.rows == 0 || out.columns == 0 {
        out.begin(start);
        return Ok(());
    }
    T::product(left, right, out, start)
}

/// An element type that matrices can be multiplied in.
pub trait Multiply: Element {
    /// [`multiply`], where the sizes fit and none is zero.
    fn product(
        left: Matrix<'_, Self>,
        right: Matrix<'_, Self>,
        out: MatrixMut<'_, Self>,
        start: Start<'_, Self>,
    ) -> Result<()>;
}

impl Multiply for f32 {
    #[inline]
    fn product(
        left: Matrix<'_, f32>,
        right: Matrix<'_, f32>,
        out: MatrixMut<'_, f32>,
        start: Start<'_, f32>,
    ) -> Result<()> {
        if is_tiny(&left, &right) {
            tiny(left, right, out, start);
            return Ok(());
        }
        product_with(&Tiling::best(), left, right, out, start)
    }
}

pub(super) fn product_with(
    tiling: &Tiling,
    left: Matrix<'_, f32>,
    right: Matrix<'_, f32>,
    out: MatrixMut<'_, f32>,
    start: Start<'_, f32>,
) -> Result<()> {
    match Thin::choose(&left, &right) {
        Some(thin) => thin.multiply(tiling, left, right, out, start),
        None => tiled::multiply(tiling, left, right, out, start),
    }
}

/// The most terms of a tiny product.
const TINY: usize = 8;

/// Whether choosing and setting up any other method would take longer than the product.
#[inline]
pub(super) fn is_tiny<T>(left: &Matrix<'_, T>, right: &Matrix<'_, T>) -> bool {
    left.rows.max(left.columns).max(right.columns) <= TINY
}

/// Works on four columns at a time, which every target has vectors for.
#[inline]
fn tiny<T: Element + num_traits::Num>(
    left: Matrix<'_, T>,
    right: Matrix<'_, T>,
    mut out: MatrixMut<'_, T>,
    start: Start<'_, T>,
) {
    for columns in pieces(right.columns, 4) {
        let four: [_; 4] =
            std::array::from_fn(|j| right.address(0, (columns.start + j).min(columns.end - 1)));
        let mut factors = [[T::zero(); 4]; TINY];
        let factors = &mut factors[..right.rows];
        for (term, factors) in factors.iter_mut().enumerate() {
            // SAFETY: these are four columns of the matrix, at one of its rows.
            *factors =
                four.map(|column| unsafe { *column.offset(term as isize * right.row_stride) });
        }
        for row in 0..left.rows {
            let mut sums = [T::zero(); 4];
            for (term, factors) in (0..left.columns).zip(&*factors) {
                let element = left.at(row, term);
                sums = std::array::from_fn(|j| sums[j] + element * factors[j]);
            }
            let out = &mut out.row(row)[columns.clone()];
            if let (Start::Zero, Ok(out)) = (start, <&mut [T; 4]>::try_from(&mut *out)) {
                *out = sums;
                continue;
            }
            for ((out, sum), column) in out.iter_mut().zip(sums).zip(columns.clone()) {
                *out = match start {
                    Start::Zero => sum,
                    Start::Existing => *out + sum,
                    Start::Bias(bias) => bias[column] + sum,
                };
            }
        }
    }
}

macro_rules! with_matrixmultiply {
    ($($T:ty: $gemm:ident($($option:ident),*), $one:expr;)*) => {$(
        impl Multiply for $T {
            fn product(left: Matrix<'_, $T>, right: Matrix<'_, $T>, mut out: MatrixMut<'_, $T>, start: Start<'_, $T>) -> Result<()> {
                if is_tiny(&left, &right) {
                    tiny(left, right, out, start);
                    return Ok(());
                }
                let kept = if let Start::Zero = start { Default::default() } else { out.begin(start); $one };
                // SAFETY: the matrices' sizes fit each other, their elements are in bounds, those
                // of `out` are distinct, and a complex number is laid out as an array of two.
                unsafe {
                    matrixmultiply::$gemm(
                        $($option,)* left.rows, left.columns, right.columns, $one,
                        left.start.cast(), left.row_stride, left.column_stride,
                        right.start.cast(), right.row_stride, right.column_stride,
                        kept, out.start.cast(), out.row_stride as isize, 1,
                    );
                }
                Ok(())
            }
        }
    )*};
}

with_matrixmultiply! {
    f64: dgemm(), 1.0;
    Complex32: cgemm(Standard, Standard), [1.0, 0.0];
    Complex64: zgemm(Standard, Standard), [1.0, 0.0];
}

macro_rules! wrapping {
    ($($T:ty),*) => {$(
        impl Multiply for $T {
            fn product(left: Matrix<'_, $T>, right: Matrix<'_, $T>, out: MatrixMut<'_, $T>, start: Start<'_, $T>) -> Result<()> {
                by_rows(left, right, out, start, |sum, a, b| sum.wrapping_add(a.wrapping_mul(b)))
            }
        }
    )*};
}

wrapping!(i32, i64, u8);

/// Adds multiples of the right side's rows to each row of the result, a cached block at a time.
fn by_rows<T: Element>(
    left: Matrix<'_, T>,
    right: Matrix<'_, T>,
    mut out: MatrixMut<'_, T>,
    start: Start<'_, T>,
    multiply_add: impl Fn(T, T, T) -> T,
) -> Result<()> {
    const TERMS: usize = 64;
    out.begin(start);
    let mut room = Scratch::new(TERMS.min(right.rows) * right.columns)?;
    for terms in pieces(right.rows, TERMS) {
        let to = MatrixMut::dense(&mut room, terms.len(), right.columns);
        pack::copy_elements(right.block(terms.clone(), 0..right.columns), to);
        dispatch!(_ => for row in 0..left.rows {
            for (term, factors) in terms.clone().zip(room.chunks_exact(right.columns)) {
                let element = left.at(row, term);
                for (sum, &factor) in out.row(row).iter_mut().zip(factors) {
                    *sum = multiply_add(*sum, element, factor);
                }
            }
        });
    }
    Ok(())
}

/// A float that is stored in 16 bits and computed on in `f32`.
trait Half: Element {
    fn widen(from: &[Self], to: &mut [f32]);
    fn narrow(from: &[f32], to: &mut [Self]);
}

impl Half for f16 {
    fn widen(from: &[Self], to: &mut [f32]) {
        from.convert_to_f32_slice(to);
    }

    fn narrow(from: &[f32], to: &mut [Self]) {
        to.convert_from_f32_slice(from);
    }
}

impl Half for bf16 {
    fn widen(from: &[Self], to: &mut [f32]) {
        dispatch!(_ => for (to, from) in to.iter_mut().zip(from) {
            *to = f32::from_bits(u32::from(from.to_bits()) << 16);
        });
    }

    fn narrow(from: &[f32], to: &mut [Self]) {
        to.convert_from_f32_slice(from);
    }
}

impl<H: Half> Multiply for H {
    /// Widens a block of each side at a time, and rounds once, when the sums are complete.
    fn product(
        left: Matrix<'_, H>,
        right: Matrix<'_, H>,
        mut out: MatrixMut<'_, H>,
        start: Start<'_, H>,
    ) -> Result<()> {
        let (rows, columns) = (out.rows, out.columns);
        let depth = even_size(left.columns, (32 * 1024 / rows.max(columns)).max(256), 1);
        let mut sums = Scratch::new(rows * columns)?;
        let (mut left_room, mut right_room) =
            (Scratch::new(rows * depth)?, Scratch::new(depth * columns)?);
        out.begin(start);
        sums.chunks_exact_mut(columns)
            .enumerate()
            .for_each(|(row, sums)| H::widen(out.row(row), sums));
        for terms in pieces(left.columns, depth) {
            let left = widened(left.block(0..rows, terms.clone()), &mut left_room);
            let right = widened(right.block(terms, 0..columns), &mut right_room);
            multiply(left, right, MatrixMut::dense(&mut sums, rows, columns), Start::Existing)?;
        }
        sums.chunks_exact(columns)
            .enumerate()
            .for_each(|(row, sums)| H::narrow(sums, out.row(row)));
        Ok(())
    }
}

/// A copy in `f32` whose runs go the same way.
fn widened<'a, H: Half>(from: Matrix<'_, H>, room: &'a mut [f32]) -> Matrix<'a, f32> {
    if from.column_stride != 1 && from.row_stride == 1 {
        return widened(from.transposed(), room).transposed();
    }
    for (row, to) in room.chunks_exact_mut(from.columns).take(from.rows).enumerate() {
        if from.has_runs() {
            H::widen(from.row(row), to);
        } else {
            for (column, to) in to.iter_mut().enumerate() {
                *to = from.at(row, column).to_scalar().real() as f32;
            }
        }
    }
    Matrix::dense(room, from.rows, from.columns)
}
