//! The CPU kernels of this family.

impl crate::traits::ReduceKernel for super::Cpu {}
