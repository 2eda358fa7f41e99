//! The OpenCL kernels of this family.

impl crate::traits::PoolKernel for super::OpenCl {}
