//! The OpenCL kernels of this family.

impl crate::traits::IndexKernel for super::OpenCl {}
