//! Matrix products on an OpenCL device.

use super::OpenCl;
use crate::traits::{MatMulKernel, Product};
use crate::{Buffer, Result};

impl MatMulKernel for OpenCl {
    fn multiply_matrices(&self, _: &Product<'_>) -> Result<Buffer> {
        bail!(Device, "{self:?} has no matrix product")
    }
}
