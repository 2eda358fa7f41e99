//! One product on one thread, for each element type.

use super::dgemm::Method;
use super::gemv::Gemv;
use super::macrokernel::{self, Right};
use super::matrix::{Matrix, MatrixMut, Start, pieces};
use super::microkernel::Microkernel;
use super::pack;
use super::tiny::{is_tiny, tiny};
use super::widen::FloatMatrix;
use crate::cpu::block::Scratch;
use crate::{Element, Result};

/// Sets `out` to `start + left * right`, on the calling thread.
///
/// # Panics
/// If the sizes do not fit each other.
#[inline(always)]
pub fn multiply<T: Gemm>(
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
pub trait Gemm: Element {
    /// [`multiply`], where the sizes fit and none is zero.
    fn product(
        left: Matrix<'_, Self>,
        right: Matrix<'_, Self>,
        out: MatrixMut<'_, Self>,
        start: Start<'_, Self>,
    ) -> Result<()>;
}

impl Gemm for f64 {
    fn product(
        left: Matrix<'_, f64>,
        right: Matrix<'_, f64>,
        out: MatrixMut<'_, f64>,
        start: Start<'_, f64>,
    ) -> Result<()> {
        Method::choose(left, right).multiply(&Microkernel::best(), [left, right], out, start)
    }
}

impl Gemm for f32 {
    #[inline]
    fn product(
        left: Matrix<'_, f32>,
        right: Matrix<'_, f32>,
        out: MatrixMut<'_, f32>,
        start: Start<'_, f32>,
    ) -> Result<()> {
        product_with(&Microkernel::best(), left, FloatMatrix::F32(right), out, start)
    }
}

/// An `f32` product whose sizes fit, and of which none is zero.
pub(super) fn product_with(
    kernel: &Microkernel,
    left: Matrix<'_, f32>,
    right: FloatMatrix<'_>,
    mut out: MatrixMut<'_, f32>,
    start: Start<'_, f32>,
) -> Result<()> {
    if kernel.pairs.is_some() {
        return macrokernel::multiply(kernel, left, Right::Plain(right), out, start);
    }
    if let FloatMatrix::F32(right) = right
        && is_tiny(left.shape(), right.shape())
    {
        tiny(&left, &right, &mut out, start);
        return Ok(());
    }
    match Gemv::choose(left.shape(), right.shape()) {
        Some(gemv) => gemv.multiply(kernel.isa, left, right, out, start),
        None => macrokernel::multiply(kernel, left, Right::Plain(right), out, start),
    }
}

macro_rules! wrapping {
    ($($T:ty),*) => {$(
        impl Gemm for $T {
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
    let mut scratch = Scratch::new(TERMS.min(right.rows) * right.columns)?;
    for terms in pieces(right.rows, TERMS) {
        let to = MatrixMut::dense(&mut scratch, terms.len(), right.columns);
        pack::copy_elements(right.block(terms.clone(), 0..right.columns), to);
        dispatch!(_ => for row in 0..left.rows {
            for (term, factors) in terms.clone().zip(scratch.chunks_exact(right.columns)) {
                let element = left.at(row, term);
                for (sum, &factor) in out.row(row).iter_mut().zip(factors) {
                    *sum = multiply_add(*sum, element, factor);
                }
            }
        });
    }
    Ok(())
}
