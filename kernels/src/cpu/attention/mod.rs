//! Fused attention on the CPU.

impl crate::traits::AttentionKernel for super::Cpu {}
