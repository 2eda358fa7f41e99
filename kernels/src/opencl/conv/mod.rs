//! The OpenCL kernels of this family.

impl crate::traits::ConvKernel for super::OpenCl {}
