//! Convolutions on the CPU.

impl crate::traits::ConvKernel for super::Cpu {}
