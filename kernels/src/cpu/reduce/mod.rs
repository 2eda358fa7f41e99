//! Reductions and other operations along axes, on the CPU.

mod axes;
mod lanes;
mod source;
mod summary;
mod tile;

use super::Cpu;
use crate::traits::{MemoryKernel, ReduceKernel, ReducePlan, Reduction};
use crate::{Buffer, Complex64, DType, Result};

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
}
