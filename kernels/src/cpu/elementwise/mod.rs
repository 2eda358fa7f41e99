//! The CPU kernels of this family.

impl crate::traits::ElementwiseKernel for super::Cpu {}
