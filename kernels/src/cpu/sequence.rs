//! Evenly spaced numbers on the CPU.

use super::{Cpu, parallel};
use crate::traits::{MemoryKernel, SequenceKernel};
use crate::{Buffer, DType, Result};

impl SequenceKernel for Cpu {
    fn count_up(&self, start: i64, step: i64, len: usize) -> Result<Buffer> {
        let mut out = self.allocate(DType::I64, len)?;
        parallel::for_each_chunk(out.host_mut::<i64>()?, parallel::GRAIN, |first, chunk| {
            let mut next = start.wrapping_add(step.wrapping_mul(first as i64));
            dispatch!(_ => for value in chunk {
                (*value, next) = (next, next.wrapping_add(step));
            });
        });
        Ok(out)
    }
}
