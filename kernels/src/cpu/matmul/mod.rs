//! Matrix products on the CPU.
//!
//! Other kernels use them inside their own tasks: [`multiply`] for one product of [`Matrix`] views,
//! and [`Packed`] for a right side that is used many times or a [`Gathered`] left side.

mod batch;
mod matrix;
mod multiply;
mod pack;
mod packed;
#[cfg(test)]
mod tests;
mod thin;
mod tile;
mod tiled;

pub(super) use matrix::{Matrix, MatrixMut, Start};
pub(super) use multiply::{Multiply, multiply};
pub(super) use packed::{Accumulator, Gathered, Packed};
pub(super) use tile::{load, store};

use self::batch::Batch;
use super::Cpu;
use crate::traits::{MatMulKernel, MemoryKernel, Product, SliceKernel};
use crate::{Buffer, Complex32, Complex64, DType, Result, View, bf16, f16};

impl MatMulKernel for Cpu {
    fn multiply_matrices(&self, product: &Product<'_>) -> Result<Buffer> {
        let dtype = product.dtype();
        ensure!(dtype != DType::Bool, DType, "cannot multiply matrices of {dtype}");
        let mut out = self.allocate(dtype, product.result.len())?;
        match dtype {
            _ if out.is_empty() => {}
            DType::F32 => {
                self.multiply_as::<f32>(product, &mut out, |batch| batch.compute_tiled())?
            }
            _ => {
                crate::with_element!(dtype, T => self.multiply_as::<T>(product, &mut out, |batch| batch.compute())?;
                F64 f64, F16 f16, BF16 bf16, I32 i32, I64 i64, U8 u8, Complex32 Complex32, Complex64 Complex64)
            }
        }
        Ok(out)
    }
}

impl Cpu {
    fn multiply_as<T: Multiply>(
        &self,
        product: &Product<'_>,
        out: &mut Buffer,
        compute: fn(&Batch<'_, T>) -> Result<()>,
    ) -> Result<()> {
        let ((m, k, n), out) = (product.dimensions(), out.host_mut::<T>()?);
        let dense_bias;
        let start = match product.bias {
            None => Start::Zero,
            Some(bias) if bias.layout().is_contiguous() => {
                Start::Bias(&bias.buffer().host()?[bias.layout().offset()..][..n])
            }
            Some(bias) => {
                dense_bias = self.copy_dense(bias)?;
                Start::Bias(dense_bias.host()?)
            }
        };
        if k == 0 {
            MatrixMut::dense(out, product.result.len() / n, n).begin(start);
            return Ok(());
        }
        let (left, right) = (product.left, product.right);
        if product.result.rank() == 2 && m.max(k).max(n) <= 32 {
            return multiply(matrix(left)?, matrix(right)?, MatrixMut::dense(out, m, n), start);
        }
        compute(&Batch::new(
            (left.buffer().host()?, left.layout()),
            (right.buffer().host()?, right.layout()),
            start,
            out,
        ))
    }
}

/// A view of rank 2.
#[inline(always)]
fn matrix<T: Multiply>(view: View<'_>) -> Result<Matrix<'_, T>> {
    let (layout, data) = (view.layout(), view.buffer().host()?);
    let (sizes, strides) = (layout.sizes(), layout.strides());
    Ok(Matrix::new(data, layout.offset(), [sizes[0], sizes[1]], [strides[0], strides[1]]))
}
