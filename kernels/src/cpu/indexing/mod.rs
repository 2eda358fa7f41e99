//! Reading and writing elements at run-time indices on the CPU.

impl crate::traits::IndexKernel for super::Cpu {}
