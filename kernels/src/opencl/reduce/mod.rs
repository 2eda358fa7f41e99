//! The OpenCL kernels of this family.

impl crate::traits::ReduceKernel for super::OpenCl {}
