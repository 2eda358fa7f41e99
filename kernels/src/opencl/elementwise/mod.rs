//! The OpenCL kernels of this family.

impl crate::traits::ElementwiseKernel for super::OpenCl {}
