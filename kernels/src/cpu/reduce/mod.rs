//! Reductions and other operations along axes, on the CPU.

mod axes;
mod cell;
mod entropy;
mod floats;
mod lanes;
mod norm;
mod order;
mod real;
mod rows;
mod softmax;
mod source;
mod summary;
mod tile;

pub(super) use axes::try_for_each_chunk;
pub(super) use real::{Real, with_real};
pub(super) use rows::{Reader, Spare};

use super::Cpu;
use crate::traits::{
    Cell, CrossEntropy, MemoryKernel, ReduceKernel, ReducePlan, Reduction, RowNorm,
    add_norm_gradient_in_passes,
};
use crate::{Buffer, Complex64, DType, Result, View};

impl ReduceKernel for Cpu {
    fn reduce_planned(&self, plan: &ReducePlan<'_>) -> Result<Buffer> {
        let mut out = self.allocate(plan.result, plan.kept.len())?;
        let bytes = out.host_bytes_mut()?;
        let picks = !matches!(plan.op, Reduction::Sum | Reduction::Prod);
        match plan.source.dtype() {
            DType::F32 | DType::F16 | DType::BF16 => axes::reduce::<f32>(plan, bytes),
            DType::F64 => axes::reduce::<f64>(plan, bytes),
            DType::Complex32 | DType::Complex64 => axes::reduce::<Complex64>(plan, bytes),
            DType::U8 | DType::Bool if picks && !plan.op.finds_position() => {
                axes::reduce::<u8>(plan, bytes)
            }
            DType::U8 | DType::Bool | DType::I32 | DType::I64 => axes::reduce::<i64>(plan, bytes),
        }?;
        Ok(out)
    }

    fn softmax_rows(&self, source: View<'_>, log: bool) -> Result<Buffer> {
        with_real!(source.dtype(), T => softmax::forward::<T>(self, source, log))
    }

    fn softmax_rows_backward(
        &self,
        result: View<'_>,
        upstream: View<'_>,
        log: bool,
    ) -> Result<Buffer> {
        with_real!(result.dtype(), T => softmax::backward::<T>(self, result, upstream, log))
    }

    fn norm_rows(&self, norm: &RowNorm<'_>) -> Result<Buffer> {
        with_real!(norm.source.dtype(), T => norm::forward::<T>(self, norm))
    }

    fn norm_rows_backward(
        &self,
        norm: &RowNorm<'_>,
        upstream: View<'_>,
        affine: bool,
    ) -> Result<(Buffer, Option<Buffer>)> {
        let mut gradient = self.allocate(norm.source.dtype(), norm.rows * norm.len)?;
        let target = (&mut gradient, false);
        let sums = with_real!(norm.source.dtype(), T => {
            norm::backward::<T>(self, norm, upstream, affine, target)
        })?;
        Ok((gradient, sums))
    }

    fn add_norm_gradient(
        &self,
        norm: &RowNorm<'_>,
        upstream: View<'_>,
        affine: bool,
        sum: &mut Buffer,
    ) -> Result<Option<Buffer>> {
        let dtype = norm.source.dtype();
        if dtype != dtype.widened() || (sum.dtype(), sum.len()) != (dtype, norm.rows * norm.len) {
            return add_norm_gradient_in_passes(self, norm, upstream, affine, sum);
        }
        with_real!(dtype, T => norm::backward::<T>(self, norm, upstream, affine, (sum, true)))
    }

    fn cross_entropy_rows(&self, loss: &CrossEntropy<'_>) -> Result<(Buffer, Buffer)> {
        with_real!(loss.logits.dtype(), T => entropy::forward::<T>(self, loss))
    }

    fn cross_entropy_rows_backward(
        &self,
        loss: &CrossEntropy<'_>,
        divisor: &Buffer,
        upstream: View<'_>,
    ) -> Result<Buffer> {
        with_real!(loss.logits.dtype(), T => entropy::backward::<T>(self, loss, divisor, upstream))
    }

    fn cell_rows(&self, cell: Cell, operands: [View<'_>; 3]) -> Result<Buffer> {
        with_real!(operands[2].dtype(), T => cell::step::<T>(self, cell, operands, false))
    }

    fn cell_rows_backward(&self, cell: Cell, operands: [View<'_>; 3]) -> Result<Buffer> {
        with_real!(operands[2].dtype(), T => cell::step::<T>(self, cell, operands, true))
    }

    fn cumsum_rows(&self, source: View<'_>) -> Result<Buffer> {
        order::cumsum(self, source)
    }

    fn argsort_rows(&self, source: View<'_>, descending: bool, count: usize) -> Result<Buffer> {
        order::argsort(self, source, descending, count)
    }
}
