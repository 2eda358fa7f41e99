//! Multi-head attention.

use std::any::Any;
use std::ops::Range;

use super::cache::KvCache;
use super::dropout::Dropout;
use super::init;
use super::input::AttentionInput;
use super::linear::LinearOf;
use super::rotary::Rotary;
use crate::nn::{Forward, Module, Param};
use crate::ops::{self, Attention};
use crate::shapes::{Axes4, Axis, Const, ConstDim, Dim, Shape};
use crate::{Cpu, Device, Float, Result, Tensor, operation};

/// Self or cross attention over `(batch, tokens, WIDTH)`, with `HEADS` heads.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let layer = MultiHeadAttention::<8, 2>::new(&dev).causal();
/// let x: Tensor<Rank3<1, 3, 8>> = dev.sample_normal();
///
/// let mut cache = KvCache::new();
/// let _ = layer.forward_cached(&x.slice(s![.., ..2, ..]), &mut cache);
/// let last = layer.forward_cached(&x.slice(s![.., 2.., ..]), &mut cache);
/// assert!((last - layer.forward(&x).slice(s![.., 2.., ..])).abs().max().item() < 1e-6);
/// ```
pub type MultiHeadAttention<const WIDTH: usize, const HEADS: usize, E = f32, D = Cpu> =
    MultiHeadAttentionOf<Const<WIDTH>, Const<HEADS>, E, D>;

/// [`MultiHeadAttention`] for any dimensions.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct MultiHeadAttentionOf<Width: Dim, Heads: Dim, E: Float = f32, D: Device = Cpu> {
    /// The projections of queries, keys and values, one below the other.
    #[module(linear)]
    pub in_proj_weight: Param<(usize, Width), E, D>,
    /// Their biases, if the layer has any.
    pub in_proj_bias: Option<Param<(usize,), E, D>>,
    /// The projection of the joined heads.
    pub out_proj: LinearOf<Width, Width, E, D>,
    #[module(skip)]
    heads: Heads,
    causal: bool,
    rotary: Option<Rotary>,
    dropout: Option<Dropout>,
}

/// `(batch, tokens, width)`.
pub(super) type Tokens<B, Seq, Width, E, D> = Tensor<(B, Seq, Width), E, D>;

/// Queries, keys or values, head by head.
type PerHead<B, Heads, Seq, E, D> = Tensor<(B, Heads, Seq, usize), E, D>;

impl<Width: Dim, Heads: Dim, E: Float, D: Device> MultiHeadAttentionOf<Width, Heads, E, D> {
    /// A layer that starts as PyTorch's does: Xavier's uniform input projections, and zero biases.
    #[operation("MultiHeadAttention::new")]
    pub fn try_new(dev: &D) -> Result<Self>
    where
        Width: ConstDim,
        Heads: ConstDim,
    {
        const { check_heads(Width::SIZE, Heads::SIZE) };
        Self::try_with_sizes(dev, Width::default(), Heads::default())
    }

    /// [`new`](Self::new) with the sizes as values.
    #[operation("MultiHeadAttention::with_sizes")]
    pub fn try_with_sizes(dev: &D, width: Width, heads: Heads) -> Result<Self> {
        let (size, count) = (width.size(), heads.size());
        ensure!(
            size > 0 && size.checked_rem(count) == Some(0),
            Shape,
            "a width of {size} does not split into {count} heads"
        );
        let rows = size.saturating_mul(3);
        let in_proj_weight = init::within(dev, (rows, width), (1.5 / size as f64).sqrt())?;
        let mut out_proj = LinearOf::try_with_sizes(dev, width, width)?;
        out_proj.bias = Some(init::zeros(dev, (width,))?);
        let in_proj_bias = Some(init::zeros(dev, (rows,))?);
        Ok(Self {
            in_proj_weight,
            in_proj_bias,
            out_proj,
            heads,
            causal: false,
            rotary: None,
            dropout: None,
        })
    }

    /// Hides later tokens from each token. The last query sees the last key.
    pub fn causal(self) -> Self {
        Self { causal: true, ..self }
    }

    /// Turns queries and keys by their positions.
    pub fn rotary(self, rotary: Rotary) -> Self {
        Self { rotary: Some(rotary), ..self }
    }

    /// In training, [drops out](Dropout::attend) the attention's weights with this probability.
    #[operation("MultiHeadAttention::dropout")]
    pub fn try_dropout(self, probability: f64) -> Result<Self> {
        Ok(Self { dropout: Some(Dropout::try_new(probability)?), ..self })
    }

    /// The layer with no biases.
    pub fn without_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// Attention from the tokens of `x` to those of `memory`, which may be `x` itself, with masks.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let layer = MultiHeadAttention::<4, 2>::new(&dev);
    /// let (x, memory): (Tensor<Rank3<1, 5, 4>>, Tensor<Rank3<1, 3, 4>>) = (dev.sample_normal(), dev.sample_normal());
    /// let padded = layer.attend(&x, &memory, Attention::new().key_mask(&dev.tensor([[true, true, false]])));
    /// let cut = layer.attend(&x, &memory.slice(s![.., ..2, ..]), Attention::new());
    /// assert!((padded - cut).abs().max().item() < 1e-6);
    /// ```
    #[operation("MultiHeadAttention", opaque)]
    pub fn try_attend<B: Dim, Queries: Dim, Keys: Dim>(
        &self,
        x: &Tokens<B, Queries, Width, E, D>,
        memory: &Tokens<B, Keys, Width, E, D>,
        settings: Attention<(B, Heads, Queries, Keys), E, D>,
    ) -> Result<Tokens<B, Queries, Width, E, D>> {
        self.out_proj.try_forward(&self.try_heads(x, memory, settings)?)
    }

    /// The weights that [`attend`](Self::attend) gives to each token of `memory`, head by head and
    /// before any dropout.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let x: Tensor<Rank3<1, 3, 8>> = dev.sample_normal();
    /// let weights = MultiHeadAttention::<8, 2>::new(&dev).causal().weights(&x, &x, Attention::new());
    /// assert_eq!(weights.array()[0][1][0], [1., 0., 0.]);
    /// ```
    #[operation("MultiHeadAttention", opaque)]
    pub fn try_weights<B: Dim, Queries: Dim, Keys: Dim>(
        &self,
        x: &Tokens<B, Queries, Width, E, D>,
        memory: &Tokens<B, Keys, Width, E, D>,
        settings: Attention<(B, Heads, Queries, Keys), E, D>,
    ) -> Result<Tensor<(B, Heads, Queries, Keys), E, D>> {
        let (queries, keys) = (self.split(x, 0..1, 0)?, self.split(memory, 1..2, 0)?);
        queries[0].try_attention_weights(&keys[0], self.with_own_mask(settings))
    }

    /// Self attention from new tokens to those in the cache and to themselves. They join the cache.
    #[operation("MultiHeadAttention", opaque)]
    pub fn try_forward_cached<B: Dim, Seq: Dim>(
        &self,
        x: &Tokens<B, Seq, Width, E, D>,
        cache: &mut KvCache<E, D>,
    ) -> Result<Tokens<B, Seq, Width, E, D>> {
        self.out_proj.try_forward(&self.try_heads_cached(x, cache)?)
    }

    /// [`attend`](Self::attend) to a memory that stays the same from call to call. An empty cache
    /// takes its keys and values, and later calls use those. Queries count their positions from 0.
    #[operation("MultiHeadAttention", opaque)]
    pub fn try_attend_cached<B: Dim, Queries: Dim, Keys: Dim>(
        &self,
        x: &Tokens<B, Queries, Width, E, D>,
        memory: &Tokens<B, Keys, Width, E, D>,
        settings: Attention<(B, Heads, Queries, Keys), E, D>,
        cache: &mut KvCache<E, D>,
    ) -> Result<Tokens<B, Queries, Width, E, D>> {
        self.out_proj.try_forward(&self.try_heads_from_memory(x, memory, settings, cache)?)
    }

    /// The joined heads of [`attend`](Self::attend), before the last projection.
    #[operation("MultiHeadAttention", opaque)]
    pub(super) fn try_heads<B: Dim, Queries: Dim, Keys: Dim>(
        &self,
        x: &Tokens<B, Queries, Width, E, D>,
        memory: &Tokens<B, Keys, Width, E, D>,
        settings: Attention<(B, Heads, Queries, Keys), E, D>,
    ) -> Result<Tokens<B, Queries, Width, E, D>> {
        if !std::ptr::addr_eq(x, memory) {
            let (queries, rest) = (self.split(x, 0..1, 0)?, self.split(memory, 1..3, 0)?);
            return self.attend_heads(&queries[0], &rest[0], &rest[1], settings);
        }
        // Self attention takes one product for all three projections.
        let settings: &Attention<(B, Heads, Queries, Queries), E, D> =
            (&settings as &dyn Any).downcast_ref().expect("one tensor has one type");
        if self.rotary.is_some() || self.dropout.as_ref().is_some_and(Dropout::is_active) {
            let all = self.split(x, 0..3, 0)?;
            return self.attend_heads(&all[0], &all[1], &all[2], settings.clone());
        }
        let packed =
            self.project(x, 0..3)?.try_realize::<(B, Queries, Const<3>, Heads, usize)>()?;
        let heads = ops::try_packed_attention(&packed, self.with_own_mask(settings.clone()))?;
        self.join(&heads)
    }

    /// The joined heads of [`forward_cached`](Self::forward_cached).
    #[operation("MultiHeadAttention", opaque)]
    pub(super) fn try_heads_cached<B: Dim, Seq: Dim>(
        &self,
        x: &Tokens<B, Seq, Width, E, D>,
        cache: &mut KvCache<E, D>,
    ) -> Result<Tokens<B, Seq, Width, E, D>> {
        let new = self.split(x, 0..3, cache.len())?;
        let settings = self.with_own_mask(Attention::new());
        self.join(&match &self.dropout {
            Some(dropout) => cache.try_attend_with(dropout, &new[0], &new[1], &new[2], settings)?,
            None => cache.try_attend(&new[0], &new[1], &new[2], settings)?,
        })
    }

    /// The joined heads of [`attend_cached`](Self::attend_cached).
    #[operation("MultiHeadAttention", opaque)]
    pub(super) fn try_heads_from_memory<B: Dim, Queries: Dim, Keys: Dim>(
        &self,
        x: &Tokens<B, Queries, Width, E, D>,
        memory: &Tokens<B, Keys, Width, E, D>,
        settings: Attention<(B, Heads, Queries, Keys), E, D>,
        cache: &mut KvCache<E, D>,
    ) -> Result<Tokens<B, Queries, Width, E, D>> {
        let queries = &self.split(x, 0..1, 0)?[0];
        if cache.is_empty() {
            let new = self.split(memory, 1..3, 0)?;
            _ = cache.try_append(&new[0], &new[1])?;
        }
        let [keys, values] = cache.contents()?;
        let (batch, heads, _, each) = queries.shape();
        let (held, wanted) =
            (keys.shape().to_dyn(), (batch, heads, memory.shape().1, each).to_dyn());
        ensure!(
            held == wanted,
            Shape,
            "the cache holds shape {held}, and the memory gives {wanted}"
        );
        self.attend_heads(
            queries,
            &keys.try_realize_from(memory)?,
            &values.try_realize_from(memory)?,
            settings,
        )
    }

    fn join<B: Dim, Seq: Dim>(
        &self,
        heads: &PerHead<B, Heads, Seq, E, D>,
    ) -> Result<Tokens<B, Seq, Width, E, D>> {
        crate::try_rearrange!("b h t d -> b t (h d)", heads, (h d) = self.in_proj_weight.shape().1)
    }

    /// The caller's settings with the layer's own.
    fn with_own_mask<B: Dim, Queries: Dim, Keys: Dim>(
        &self,
        settings: Attention<(B, Heads, Queries, Keys), E, D>,
    ) -> Attention<(B, Heads, Queries, Keys), E, D> {
        if self.causal { settings.causal() } else { settings }
    }

    /// Attends, and joins the heads.
    fn attend_heads<B: Dim, Queries: Dim, Keys: Dim>(
        &self,
        queries: &PerHead<B, Heads, Queries, E, D>,
        keys: &PerHead<B, Heads, Keys, E, D>,
        values: &PerHead<B, Heads, Keys, E, D>,
        settings: Attention<(B, Heads, Queries, Keys), E, D>,
    ) -> Result<Tokens<B, Queries, Width, E, D>> {
        let settings = self.with_own_mask(settings);
        self.join(&match &self.dropout {
            Some(dropout) => dropout.try_attend(queries, keys, values, settings)?,
            None => queries.try_scaled_dot_product_attention(keys, values, settings)?,
        })
    }

    /// Some of the query, key and value projections in one product, as
    /// `(batch, tokens, parts, heads, width / heads)`.
    fn project<B: Dim, Seq: Dim>(
        &self,
        x: &Tokens<B, Seq, Width, E, D>,
        parts: Range<usize>,
    ) -> Result<Tensor<(B, Seq, usize, Heads, usize), E, D>> {
        let (mut weight, width) =
            (self.in_proj_weight.try_as_weight()?, self.in_proj_weight.shape().1.size());
        let mut bias = self.in_proj_bias.as_ref().map(Param::try_tensor).transpose()?;
        if parts.len() < 3 {
            let (start, len) = (parts.start * width, parts.len() * width);
            weight = weight.try_rows(start, len)?;
            bias = bias.map(|bias| bias.try_narrow(Axis::<0>, start, len)).transpose()?;
        }
        let projected = ops::try_linear(x, &weight, bias.as_ref())?;
        projected.try_unflatten(Axis::<2>, (parts.len(), self.heads, width / self.heads.size()))
    }

    /// Each of those projections head by head, with queries and keys turned from position `start`.
    fn split<B: Dim, Seq: Dim>(
        &self,
        x: &Tokens<B, Seq, Width, E, D>,
        parts: Range<usize>,
        start: usize,
    ) -> Result<Vec<PerHead<B, Heads, Seq, E, D>>> {
        let all = self.project(x, parts.clone())?;
        let (_, tokens, _, _, each) = all.shape();
        let table = self.rotary.map(|rotary| rotary.try_table(x.device(), start, (tokens, each)));
        let (table, mut split) = (table.transpose()?, Vec::new());
        for (index, part) in parts.enumerate() {
            let heads = all.try_select(Axis::<2>, index)?.try_permute(Axes4::<0, 2, 1, 3>)?;
            split.push(match &table {
                Some(table) if part < 2 => table.try_forward(&heads)?,
                _ => heads,
            });
        }
        Ok(split)
    }
}

impl<S: AttentionInput<Width>, Width: Dim, Heads: Dim, E: Float, D: Device> Forward<Tensor<S, E, D>>
    for MultiHeadAttentionOf<Width, Heads, E, D>
{
    type Output = Tensor<S, E, D>;

    #[operation("MultiHeadAttention", opaque)]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        let x = input.try_realize::<(S::Batch, S::Length, Width)>()?;
        self.try_attend(&x, &x, Attention::new())?.try_realize()
    }
}

#[track_caller]
pub(super) const fn check_heads(width: usize, heads: usize) {
    assert!(heads > 0 && width.is_multiple_of(heads), "the number of heads must divide the width");
}
