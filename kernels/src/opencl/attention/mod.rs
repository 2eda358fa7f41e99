//! The OpenCL kernels of this family.

impl crate::traits::AttentionKernel for super::OpenCl {}
