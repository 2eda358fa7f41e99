//! Evenly spaced numbers on an OpenCL device.

use super::OpenCl;
use super::launch::Source;
use crate::traits::{MemoryKernel, SequenceKernel};
use crate::{Buffer, DType, Result};

static SEQUENCE: Source = source!("sequence.cl");

impl SequenceKernel for OpenCl {
    fn count_up(&self, start: i64, step: i64, len: usize) -> Result<Buffer> {
        let out = self.allocate(DType::I64, len)?;
        self.kernel(&SEQUENCE, "count_up", &[DType::I64], &[])?
            .run(len, &[&len, &start, &step, &out])?;
        Ok(out)
    }
}
