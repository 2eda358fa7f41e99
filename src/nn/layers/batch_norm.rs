//! Normalisation of each channel over a batch.

use tensure_kernels::cpu::Cpu;
use tensure_kernels::traits::Reduction;
use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::{Axis, Const, ConstDim, Dim};

use super::init;
use super::input::HasSize;
use super::norm::per_channel;
use crate::autograd::Var;
use crate::error::Result;
use crate::nn::{Buffer, Forward, Mode, Module, Param};
use crate::ops::Create;
use crate::ops::elementwise::{Function, binary, cast, raw, unary};
use crate::ops::reduce::reduce;
use crate::raw::RawTensor;
use crate::tensor::Tensor;

/// Normalises each channel of `(batch, CHANNELS, ..)`, of any rank, then applies a learned scale
/// and shift. In training it uses the batch's statistics and records them; in eval mode it uses
/// the running ones.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let norm = BatchNorm::<1>::new(&dev);
/// let y = norm.forward(&dev.tensor([[1.], [2.], [3.], [4.]]));
/// assert!(y.mean().item().abs() < 1e-6);
/// assert!((norm.running_var.tensor().item() - 1.0667).abs() < 1e-4);
/// ```
pub type BatchNorm<const CHANNELS: usize, E = f32, D = Cpu> = BatchNormOf<Const<CHANNELS>, E, D>;

/// [`BatchNorm`] for any dimension.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct BatchNormOf<Channels: Dim, E: Float = f32, D: Device = Cpu> {
    /// The scale, which starts at 1.
    pub weight: Param<(Channels,), E, D>,
    /// The shift, which starts at 0.
    pub bias: Param<(Channels,), E, D>,
    /// The running mean, which starts at 0.
    pub running_mean: Buffer<(Channels,), E, D>,
    /// The running unbiased variance, which starts at 1.
    pub running_var: Buffer<(Channels,), E, D>,
    /// How many batches the running statistics have seen.
    pub num_batches_tracked: Buffer<(), i64, D>,
    momentum: f64,
    eps: f64,
    mode: Mode,
}

impl<Channels: Dim, E: Float, D: Device> BatchNormOf<Channels, E, D> {
    /// A layer with a momentum of 0.1 and an `eps` of 1e-5.
    #[operation("BatchNorm::new")]
    pub fn try_new(dev: &D) -> Result<Self>
    where
        Channels: ConstDim,
    {
        Self::try_with_sizes(dev, Channels::default())
    }

    /// [`new`](Self::new) with the size as a value.
    #[operation("BatchNorm::with_sizes")]
    pub fn try_with_sizes(dev: &D, channels: Channels) -> Result<Self> {
        Ok(Self {
            weight: init::constant(dev, (channels,), 1.0)?,
            bias: init::constant(dev, (channels,), 0.0)?,
            running_mean: Buffer::new(&dev.try_zeros_like((channels,))?),
            running_var: Buffer::new(&dev.try_ones_like((channels,))?),
            num_batches_tracked: Buffer::new(&dev.try_zeros()?),
            momentum: 0.1,
            eps: 1e-5,
            mode: Mode::default(),
        })
    }

    /// Sets each batch's share in the running statistics.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Sets what is added to the variance.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }
}

impl<S: HasSize<Axis<1>, Channels>, Channels: Dim, E: Float, D: Device> Forward<Tensor<S, E, D>>
    for BatchNormOf<Channels, E, D>
{
    type Output = Tensor<S, E, D>;

    #[operation("BatchNorm")]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        let (affine, running) = (
            [self.weight.var(), self.bias.var()],
            [self.running_mean.var(), self.running_var.var()],
        );
        let (output, next) = batch_norm(
            &input.var,
            affine,
            running,
            self.mode.is_training().then_some(self.momentum),
            self.eps,
        )?;
        if let Some([mean, variance]) = next {
            self.running_mean.try_set(&Tensor::wrap(mean))?;
            self.running_var.try_set(&Tensor::wrap(variance))?;
            self.num_batches_tracked.try_set(&self.num_batches_tracked.tensor().try_add(1)?)?;
        }
        Ok(Tensor::wrap(output))
    }
}

/// The result and, given a momentum as in training, the next running mean and variance.
fn batch_norm(
    x: &Var,
    affine: [Var; 2],
    running: [Var; 2],
    momentum: Option<f64>,
    eps: f64,
) -> Result<(Var, Option<[RawTensor; 2]>)> {
    ensure!(eps >= 0.0, Argument, "eps must be at least 0, not {eps}");
    let (sizes, dtype) = (x.sizes(), x.dtype());
    let wide = dtype.widened();
    let (x, spread) = (cast(x, wide)?, |vector: &Var| per_channel(&cast(vector, wide)?, sizes));
    let (weight, bias) = (spread(&affine[0])?, spread(&affine[1])?);
    let scale = |variance: &Var| {
        binary(
            Function::Mul,
            unary(Function::Rsqrt, binary(Function::Add, spread(variance)?, eps)?)?,
            &weight,
        )
    };

    let Some(momentum) = momentum.filter(|_| !x.layout().is_empty()) else {
        let scale = scale(&running[1])?;
        let shift =
            binary(Function::Sub, &bias, binary(Function::Mul, spread(&running[0])?, &scale)?)?;
        return Ok((
            cast(&binary(Function::Add, binary(Function::Mul, x, scale)?, shift)?, dtype)?,
            None,
        ));
    };
    ensure!(
        (0.0..=1.0).contains(&momentum),
        Argument,
        "the momentum must be between 0 and 1, not {momentum}"
    );
    let count = (x.layout().len() / sizes[1]) as f64;
    ensure!(
        count > 1.0,
        Shape,
        "shape {sizes} has one value for each channel, and training needs more; use `eval` or a larger batch"
    );
    let axes: Vec<_> = (0..sizes.len() as isize).filter(|&axis| axis != 1).collect();
    let mean = reduce(&x, Reduction::Mean, &axes, false)?;
    let variance = reduce(&x, Reduction::Variance { correction: 0, root: false }, &axes, false)?;
    let centred = binary(Function::Sub, x, spread(&mean)?)?;
    let output = binary(Function::Add, binary(Function::Mul, centred, scale(&variance)?)?, &bias)?;

    let blend = |old: &RawTensor, new: &RawTensor, factor: f64| {
        let kept = raw::binary(Function::Mul, raw::cast(old, wide)?, 1.0 - momentum)?;
        raw::cast(
            &raw::binary(Function::Add, kept, raw::binary(Function::Mul, new, momentum * factor)?)?,
            dtype,
        )
    };
    let next =
        [blend(&running[0], &mean, 1.0)?, blend(&running[1], &variance, count / (count - 1.0))?];
    Ok((cast(&output, dtype)?, Some(next)))
}
