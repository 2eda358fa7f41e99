//! Pooling and resizing on the CPU.

impl crate::traits::PoolKernel for super::Cpu {}
