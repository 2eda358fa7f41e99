//! Matrix products on the CPU.
//!
//! Other kernels use them inside their own tasks: [`multiply`] for one product of [`Matrix`] views,
//! and [`Packed`] for a right side that is used many times or an [`Indirect`] left side.
//!
//! `f32` goes from [`sgemm`], which shares the work between threads, through [`macrokernel`] and
//! [`pack`] to [`microkernel`]. The structure is BLIS's with the sides exchanged: a block of the
//! right side stays in the second-level cache, and a strip of the left in the first. A *term* is
//! an index along `k`. `f64` has the smaller [`dgemm`], and [`complex`] numbers use these two.

mod accumulator;
mod batch;
mod complex;
mod dgemm;
mod gemm;
mod gemv;
mod left;
mod macrokernel;
mod many;
mod matrix;
mod microkernel;
mod pack;
mod packed;
mod paired;
mod prefetch;
mod sgemm;
mod stored;
#[cfg(test)]
mod tests;
mod tiny;
mod widen;

pub(super) use accumulator::Accumulator;
pub(super) use gemm::{Gemm, multiply};
pub(super) use left::{Indirect, Left};
pub(super) use matrix::{Matrix, MatrixMut, Start};
pub(super) use packed::Packed;
pub(super) use stored::multiply_stored;

use self::batch::Batch;
use self::microkernel::Microkernel;
use self::sgemm::{Partition, Sgemm};
use self::tiny::{is_tiny, tiny};
use self::widen::FloatMatrix;
use super::Cpu;
use super::elementwise::BlockEpilogue;
use super::weight_cache::{Admission, WeightCache};
use crate::traits::{
    Epilogue, MatMulKernel, MemoryKernel, Precision, Product, SliceKernel, add_in_passes,
};
use crate::{Buffer, Complex32, Complex64, DType, Layout, Result, View};

/// The largest size in a product that is too small to plan for.
const SMALL: usize = 32;

impl MatMulKernel for Cpu {
    fn multiply_matrices(&self, product: &Product<'_>) -> Result<Buffer> {
        let dtype = product.dtype();
        ensure!(dtype != DType::Bool, DType, "cannot multiply matrices of {dtype}");
        let mut out = self.allocate(dtype.widened(), product.result.len())?;
        match dtype {
            DType::F32 if multiply_if_tiny(product, out.host_mut()?, Start::Zero) => {}
            DType::F32 => self.sgemm(product, out.host_mut()?, Start::Zero, None)?,
            DType::F16 | DType::BF16 => {
                self.multiply_halves(product, out.host_mut()?)?;
                return self.rounded(out, dtype);
            }
            DType::F64 => self.dgemm(product, out.host_mut()?)?,
            _ => {
                crate::with_element!(dtype, T => self.multiply_as::<T>(product, out.host_mut()?, Batch::compute)?;
                I32 i32, I64 i64, U8 u8, Complex32 Complex32, Complex64 Complex64)
            }
        }
        Ok(out)
    }

    fn multiply_with_epilogue(
        &self,
        product: &Product<'_>,
        mut epilogue: Epilogue<'_, '_>,
    ) -> Result<Buffer> {
        if product.dtype() != DType::F32 || product.dimensions().1 == 0 {
            return epilogue.after(self, self.multiply_matrices(product)?);
        }
        let mut out = self.allocate(DType::F32, product.result.len())?;
        let epilogue = BlockEpilogue::new(self, &mut epilogue, out.host()?)?;
        self.sgemm(product, out.host_mut()?, Start::Zero, Some(&epilogue))?;
        epilogue.finish().map(|()| out)
    }

    fn add_product(&self, product: &Product<'_>, sum: &mut Buffer) -> Result<()> {
        if product.dtype() == DType::F32
            && product.bias.is_none()
            && sum.len() == product.result.len()
        {
            let sum = sum.host_mut()?;
            return match multiply_if_tiny(product, sum, Start::Existing) {
                true => Ok(()),
                false => self.sgemm(product, sum, Start::Existing, None),
            };
        }
        add_in_passes(self, product, sum)
    }

    fn widens_right_sides(&self) -> bool {
        true
    }
}

impl Cpu {
    /// The start that a product's bias gives, if it has one. `copy` is room for making it dense.
    #[inline]
    fn biased<'a, T: Gemm>(
        &self,
        product: &Product<'a>,
        copy: &'a mut Option<Buffer>,
    ) -> Result<Option<Start<'a, T>>> {
        let Some(bias) = product.bias.filter(|bias| !bias.layout().is_empty()) else {
            return Ok(None);
        };
        Ok(Some(Start::Bias(if bias.layout().is_contiguous() {
            &bias.buffer().host()?[bias.layout().offset()..][..bias.layout().len()]
        } else {
            copy.insert(self.copy_dense(bias)?).host()?
        })))
    }

    #[inline(never)]
    fn multiply_as<T: Gemm>(
        &self,
        product: &Product<'_>,
        out: &mut [T],
        compute: fn(&Batch, [&[T]; 2], MatrixMut<'_, T>, Start<'_, T>) -> Result<()>,
    ) -> Result<()> {
        let mut copy = None;
        let start = self.biased(product, &mut copy)?.unwrap_or(Start::Zero);
        let Some(out) = stacked(product, out, start) else { return Ok(()) };
        let Product { left, right, .. } = *product;
        let sides = [left.buffer().host()?, right.buffer().host()?];
        compute(&Batch::new(left.layout(), right.layout()), sides, out, start)
    }

    #[inline(never)]
    fn dgemm(&self, product: &Product<'_>, out: &mut [f64]) -> Result<()> {
        let layout = product.left.layout();
        // Otherwise each block of columns would gather the left side again.
        if product.dimensions().2 >= 384 && layout.inner_stride() != 1 && !layout.overlaps() {
            let (copy, layout) = (self.copy_dense(product.left)?, layout.densified());
            let product = Product { left: View::new(&copy, &layout)?, ..*product };
            return self.multiply_as(&product, out, Batch::compute_doubles);
        }
        self.multiply_as(product, out, Batch::compute_doubles)
    }

    /// Sets `out` to a product with an `f32` left side, plus its bias or else `start`.
    #[inline(never)]
    fn sgemm(
        &self,
        product: &Product<'_>,
        out: &mut [f32],
        start: Start<'_, f32>,
        epilogue: Option<&BlockEpilogue<'_, f32>>,
    ) -> Result<()> {
        let (mut copy, (m, k, n)) = (None, product.dimensions());
        let start = self.biased(product, &mut copy)?.unwrap_or(start);
        let Some(mut out) = stacked(product, out, start) else { return Ok(()) };
        if let Some(pairs) = paired::choose(product) {
            return paired::multiply(self, pairs, product, (out, start), epilogue);
        }
        let Product { left, right, .. } = *product;
        if m.max(k).max(n) <= SMALL
            && let (Some(left), Some(right)) = (Matrix::of_view(left), Matrix::of_view(right))
        {
            multiply(left, right, out.block(0..m, 0..n), start)?;
            epilogue.inspect(|epilogue| out.finish(epilogue));
            return Ok(());
        }
        let (batch, data) = (&Batch::new(left.layout(), right.layout()), right.buffer());
        let (f32s, bf16s, f16s) = match data.dtype() {
            DType::BF16 => (&[][..], data.host()?, &[][..]),
            DType::F16 => (&[][..], &[][..], data.host()?),
            _ => (data.host()?, &[][..], &[][..]),
        };
        let f32_sides = [left.buffer().host()?, f32s];
        if !f32s.is_empty() && many::multiply(batch, f32_sides, (&out, start), epilogue) {
            return Ok(());
        }
        let sides = &|index| match data.dtype() {
            DType::BF16 => FloatMatrix::Bf16(batch.right.matrix(bf16s, index)),
            DType::F16 => FloatMatrix::F16(batch.right.matrix(f16s, index)),
            _ => FloatMatrix::F32(batch.right.matrix(f32s, index)),
        };
        let (kernel, left) = (Microkernel::best(), left.buffer().host()?);
        let work = Sgemm { kernel, batch, left, right: sides, out, start, epilogue };
        let partition = work.partition();
        let packed = match (&partition, sides(0)) {
            (Partition::Tiles, FloatMatrix::F32(matrix))
                if product.is_frozen && work.gains_from_packed() =>
            {
                let (cache, bytes) = (WeightCache::of(right, (), 1)?, Packed::bytes(k, n));
                cache.get(0, bytes, Admission::SecondUse, || f32::pack(matrix))?
            }
            _ => None,
        };
        work.compute(partition, packed.as_deref())
    }

    /// Sums in `f32`. The right side is read as it is, so a vector goes on the left.
    #[inline(never)]
    fn multiply_halves(&self, product: &Product<'_>, out: &mut [f32]) -> Result<()> {
        let transposed = [product.right, product.left].map(|side| {
            let rank = side.layout().rank();
            side.layout().swap_axes(rank - 2, rank - 1)
        });
        let (left, right) = match (product.dimensions(), product.bias) {
            ((.., 1), None) => (
                View::new(product.right.buffer(), &transposed[0])?,
                View::new(product.left.buffer(), &transposed[1])?,
            ),
            _ => (product.left, product.right),
        };
        let widen = |view: View<'_>| -> Result<(Buffer, Layout)> {
            let layout = view.layout().densified();
            Ok((self.converted(view, DType::F32, &layout)?, layout))
        };
        let bias = product.bias.map(widen).transpose()?;
        let bias = bias.as_ref().map(|(buffer, layout)| View::new(buffer, layout)).transpose()?;
        // Pairing rounds no `bf16`, so these need no permission.
        if product.dtype() == DType::BF16 {
            let precision = match product.precision {
                Precision::Full => Precision::Bf16,
                asked => asked,
            };
            let product = Product { bias, precision, ..*product };
            if paired::choose(&product).is_some() {
                return self.sgemm(&product, out, Start::Zero, None);
            }
        }
        let left = widen(left)?;
        let widened = Product::new(View::new(&left.0, &left.1)?, right, bias)?;
        self.sgemm(&Product { precision: product.precision, ..widened }, out, Start::Zero, None)
    }
}

/// The results one under another, unless there is nothing to multiply and they are complete.
#[inline]
fn stacked<'a, T: Gemm>(
    product: &Product<'_>,
    out: &'a mut [T],
    start: Start<'_, T>,
) -> Option<MatrixMut<'a, T>> {
    let (_, k, n) = product.dimensions();
    let rows = out.len().checked_div(n).filter(|&rows| rows > 0)?;
    let mut out = MatrixMut::dense(out, rows, n);
    if k == 0 {
        out.begin(start);
    }
    (k > 0).then_some(out)
}

/// Computes a single tiny `f32` product with no bias, with as little ado as can be. Returns whether
/// this is one.
#[inline(always)]
fn multiply_if_tiny(product: &Product<'_>, out: &mut [f32], start: Start<'_, f32>) -> bool {
    if let (Some(left), Some(right)) =
        (Matrix::of_view(product.left), Matrix::of_view(product.right))
        && is_tiny(left.shape(), right.shape())
        && product.bias.is_none()
    {
        tiny(&left, &right, &mut MatrixMut::dense(out, left.rows, right.columns), start);
        return true;
    }
    false
}
