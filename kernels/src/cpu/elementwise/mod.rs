//! Elementwise kernels on the CPU.
//!
//! One driver walks the operands of every function, and hands runs of elements to a small loop that
//! it looks up in the tables of `floats`, `exact` and `convert`.

mod contiguous;
mod convert;
mod cursor;
mod doubles;
mod driver;
mod exact;
mod floats;
mod fused;
mod halves;
mod lanes;
mod rows;
mod run;
mod special;
mod tape;

use super::Cpu;
use crate::traits::{ElementwiseKernel, Function, MAX_OPERANDS, Map, Operand};
use crate::{DType, Result, ViewMut};
pub(super) use fused::BlockEpilogue;
pub(super) use halves::{narrow_bf16, widen_bf16};
pub(super) use rows::{RowLoop, apply_by_copies};
use run::Loop;

/// A loop, and the types that it reads and writes.
struct Kernel {
    body: Loop,
    inputs: [DType; MAX_OPERANDS],
    output: DType,
    /// Whether the loop takes slices, and so no input that repeats or is the output.
    takes_slices: bool,
}

impl ElementwiseKernel for Cpu {
    fn map_elements(
        &self,
        map: Map,
        operands: &[Operand<'_>],
        mut target: ViewMut<'_>,
    ) -> Result<()> {
        if contiguous::attempt(map, operands, &mut target)? {
            return Ok(());
        }
        self.map_any(map, operands, target)
    }
}

impl Cpu {
    #[inline(never)]
    fn map_any(&self, map: Map, operands: &[Operand<'_>], target: ViewMut<'_>) -> Result<()> {
        let kernel = Kernel::find(map, map.check(operands, &target)?, target.buffer.dtype());
        driver::drive(self, &kernel, operands, target)
    }
}

impl Kernel {
    /// The kernel of a checked map, which is taken in `dtype`.
    fn find(map: Map, dtype: DType, result: DType) -> Self {
        match map {
            Map::Value(Function::Convert) => convert::kernel(dtype, result),
            // Choosing computes nothing, so halves need no widening.
            Map::Value(Function::Choose) => Kernel::new(map, dtype, exact::choose(dtype)),
            _ => {
                let wide = dtype.widened();
                match floats::find(map, wide) {
                    Some(body) => {
                        Kernel { takes_slices: wide == DType::F64, ..Kernel::new(map, wide, body) }
                    }
                    None => Kernel::new(map, wide, exact::find(map, wide).expect("it is defined")),
                }
            }
        }
    }

    #[inline]
    fn new(map: Map, dtype: DType, body: Loop) -> Self {
        let inputs = std::array::from_fn(|index| map.operand_type(index, dtype));
        Self { body, inputs, output: map.result_type(dtype), takes_slices: true }
    }
}
