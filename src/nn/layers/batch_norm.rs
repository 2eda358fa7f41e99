//! Normalisation of each channel over a batch.

use super::init;
use super::input::{BatchNormInput, Erased, erased, vector};
use crate::nn::{Buffer, Forward, Mode, Module, Param};
use crate::ops::{self, Create};
use crate::shapes::{Const, ConstDim, Dim};
use crate::{Cpu, Device, Float, Result, Tensor, operation, try_fused};

/// Normalises each channel of `(batch, CHANNELS, ..)`, of any rank, then applies a learned scale
/// and shift. In training it uses the batch's statistics and records them; in eval mode it uses
/// the running ones. Threads can share it, and each one's batch is recorded.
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
            weight: init::ones(dev, (channels,))?,
            bias: init::zeros(dev, (channels,))?,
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

    fn normalise(&self, x: Erased<E, D>) -> Result<Erased<E, D>> {
        if !self.mode.is_training() || x.numel() == 0 {
            let running = |buffer: &Buffer<_, E, D>| buffer.try_tensor()?.try_realize::<(usize,)>();
            let statistics = [&running(&self.running_mean)?, &running(&self.running_var)?];
            return ops::try_batch_norm_with(
                &x,
                statistics,
                &vector(&self.weight)?,
                &vector(&self.bias)?,
                self.eps,
            );
        }
        let momentum = self.momentum;
        let is_share = (0.0..=1.0).contains(&momentum);
        ensure!(is_share, Argument, "the momentum must be between 0 and 1, not {momentum}");
        match const { E::DTYPE.is_half() } {
            true => self.by_batch::<f32>(&x),
            false => self.by_batch::<E>(&x),
        }
    }

    /// Normalises with the batch's statistics and records them, computing in `Wide`.
    fn by_batch<Wide: Float>(&self, x: &Erased<E, D>) -> Result<Erased<E, D>> {
        let (weight, bias) = (vector(&self.weight)?, vector(&self.bias)?);
        let (y, [mean, variance]) = ops::try_batch_norm(
            &x.try_to_dtype::<Wide>()?,
            &weight.try_to_dtype()?,
            &bias.try_to_dtype()?,
            self.eps,
        )?;
        let count = (x.numel() / mean.numel()) as f64;
        let statistics =
            [(&self.running_mean, mean, 1.0), (&self.running_var, variance, count / (count - 1.0))];
        try_fused(|| {
            statistics.into_iter().try_for_each(|(running, batch, factor)| {
                let added = batch.try_mul(self.momentum * factor)?.try_realize::<(Channels,)>()?;
                running.try_update(|old| {
                    let kept = old.try_to_dtype::<Wide>()?.try_mul(1.0 - self.momentum)?;
                    added.try_add(kept)?.try_to_dtype()
                })
            })
        })?;
        self.num_batches_tracked.try_update(|batches| batches.try_add(1))?;
        y.try_to_dtype()
    }
}

impl<S: BatchNormInput<Channels>, Channels: Dim, E: Float, D: Device> Forward<Tensor<S, E, D>>
    for BatchNormOf<Channels, E, D>
{
    type Output = Tensor<S, E, D>;

    #[operation("BatchNorm", opaque)]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        self.normalise(erased(input))?.try_realize_from(input)
    }
}
