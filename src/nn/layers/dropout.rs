//! Zeroing random elements in training.

use crate::nn::{BuildModule, Forward, Generator, Mode, Module};
use crate::ops::{Attention, Bernoulli};
use crate::shapes::{Axis, Dim, Shape};
use crate::{Device, Float, Result, Tensor, operation};

/// In training, zeroes each element with a probability, and scales the rest to keep the mean. In
/// eval mode it does nothing. It draws from its model's random stream, as [`Generator`] describes.
///
/// ```
/// # use tensure::prelude::*;
/// let x: Tensor<Rank1<100>> = Cpu::default().ones();
/// let mut dropout = Dropout::new(0.5);
/// assert!(dropout.forward(&x).iter().all(|&y| y == 0. || y == 2.));
/// dropout.eval();
/// assert_eq!(dropout.forward(&x).array(), x.array());
/// ```
#[derive(Clone, Debug, Module)]
#[module(stateless)]
pub struct Dropout {
    probability: f64,
    mode: Mode,
    generator: Generator,
}

impl Dropout {
    /// A layer that zeroes with this probability, from 0 to 1.
    #[operation("Dropout::new")]
    pub fn try_new(probability: f64) -> Result<Self> {
        ensure!(
            (0.0..=1.0).contains(&probability),
            Argument,
            "probability {probability} is not between 0 and 1"
        );
        Ok(Self { probability, mode: Mode::default(), generator: Generator::new() })
    }

    /// Whether it changes anything now: it is in training, with a probability above 0.
    pub fn is_active(&self) -> bool {
        self.mode.is_training() && self.probability != 0.0
    }

    /// [Attention](Tensor::grouped_query_attention) that drops out its weights. While the layer is
    /// [active](Self::is_active), it holds a weight for every pair of a query and a key.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x: Tensor<Rank4<1, 50, 1, 1>> = Cpu::default().ones();
    /// assert!(Dropout::new(0.5).attend(&x, &x, &x, Attention::new()).iter().all(|&y| y == 0. || y == 2.));
    /// ```
    #[operation("Dropout::attend")]
    pub fn try_attend<B, Heads, KeyHeads, Queries, Keys, Width, ValueWidth, E, D>(
        &self,
        queries: &Tensor<(B, Heads, Queries, Width), E, D>,
        keys: &Tensor<(B, KeyHeads, Keys, Width), E, D>,
        values: &Tensor<(B, KeyHeads, Keys, ValueWidth), E, D>,
        settings: Attention<(B, Heads, Queries, Keys), E, D>,
    ) -> Result<Tensor<(B, Heads, Queries, ValueWidth), E, D>>
    where
        B: Dim,
        Heads: Dim,
        KeyHeads: Dim,
        Queries: Dim,
        Keys: Dim,
        Width: Dim,
        ValueWidth: Dim,
        E: Float,
        D: Device,
    {
        if !self.is_active() {
            return queries.try_grouped_query_attention(keys, values, settings);
        }
        let (of_keys, of_values) = (keys.shape().to_dyn(), values.shape().to_dyn());
        ensure!(
            of_keys[..3] == of_values[..3],
            Shape,
            "keys of shape {of_keys} do not go with values of shape {of_values}"
        );
        let weights = self.try_forward(&queries.try_attention_weights(keys, settings)?)?;
        let ((batch, heads, count, _), width) = (queries.shape(), values.shape().3);
        weighted_sums(&weights.try_realize()?, &values.try_realize()?)?
            .try_reshape_like((batch, heads, count, width))
    }
}

type PerHead<E, D> = Tensor<(usize, usize, usize, usize), E, D>;

/// The query heads that share a key head are the rows of one product.
fn weighted_sums<E: Float, D: Device>(
    weights: &PerHead<E, D>,
    values: &PerHead<E, D>,
) -> Result<PerHead<E, D>> {
    let ((batch, heads, queries, keys), key_heads) = (weights.shape(), values.shape().1);
    let rows = heads / key_heads.max(1) * queries;
    let weights = weights.try_reshape_like((batch, key_heads, rows, keys))?;
    // A hidden value may hold anything, and must not turn a zero weight into NaN.
    let is_unseen = weights.detach().try_sum_along(Axis::<2>)?.try_eq(0.0)?;
    let is_unseen = is_unseen.try_unsqueeze(Axis::<3>)?.try_expand(values)?;
    weights.try_matmul(&values.try_masked_fill(&is_unseen, 0.0)?)
}

impl<D: Device> BuildModule<D> for Dropout {
    fn try_build(dev: &D) -> Result<Self> {
        Ok(Self { generator: Generator::try_build(dev)?, ..Self::try_new(0.5)? })
    }
}

impl<S: Shape, E: Float, D: Device> Forward<Tensor<S, E, D>> for Dropout {
    type Output = Tensor<S, E, D>;

    #[operation("Dropout", opaque)]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        if !self.is_active() {
            return Ok(input.clone());
        }
        let kept = 1.0 - self.probability;
        let mask: Tensor<S, bool, D> =
            self.generator.try_sample_like(input.device(), input, Bernoulli::new(kept))?;
        // A choice and not a product, so that a dropped infinity gives zero.
        let mut output: Tensor<S, E, D> = mask.try_choose(input, 0.0)?;
        output.try_mul_assign(if kept == 0.0 { 0.0 } else { kept.recip() })?;
        Ok(output)
    }
}
