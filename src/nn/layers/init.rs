//! PyTorch's ways to start a parameter.

use tensure_kernels::{Device, Float, Scalar};
use tensure_shapes::Shape;

use crate::error::Result;
use crate::nn::Param;
use crate::ops::{Create, Sample, Uniform};

/// Uniform within ±1/√`fan_in`, which keeps the scale of a sum of `fan_in` terms.
pub fn by_fan_in<S: Shape, E: Float, D: Device>(
    dev: &D,
    shape: S,
    fan_in: usize,
) -> Result<Param<S, E, D>> {
    within(dev, shape, if fan_in == 0 { 0.0 } else { (fan_in as f64).sqrt().recip() })
}

/// Uniform within ±`bound`.
pub fn within<S: Shape, E: Float, D: Device>(
    dev: &D,
    shape: S,
    bound: f64,
) -> Result<Param<S, E, D>> {
    Ok(Param::new(&dev.try_sample_like(shape, Uniform::new(-bound, bound))?))
}

pub fn constant<S: Shape, E: Float, D: Device>(
    dev: &D,
    shape: S,
    value: f64,
) -> Result<Param<S, E, D>> {
    Ok(Param::new(&dev.try_full_like(shape, E::from_scalar(Scalar::Float(value)))?))
}
