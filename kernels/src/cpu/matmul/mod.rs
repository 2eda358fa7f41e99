//! Matrix products on the CPU.

use super::Cpu;
use crate::traits::{MatMulKernel, Product};
use crate::{Buffer, Result};

impl MatMulKernel for Cpu {
    fn multiply_matrices(&self, product: &Product<'_>) -> Result<Buffer> {
        bail!(DType, "the CPU cannot multiply matrices of {}", product.dtype())
    }
}
