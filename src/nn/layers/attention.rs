//! Multi-head attention.

use tensure_kernels::cpu::Cpu;
use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::{Const, ConstDim, Dim};

use super::input::{Sequence, SequenceShape};
use super::linear::{LinearOf, linear};
use super::{KvCache, Rotary, init};
use crate::autograd::Var;
use crate::error::Result;
use crate::nn::{Forward, Module, Param};
use crate::ops::{Attention, view};
use crate::tensor::Tensor;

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
    pub in_proj_weight: Param<(usize, Width), E, D>,
    /// Their biases, if the layer has any.
    pub in_proj_bias: Option<Param<(usize,), E, D>>,
    /// The projection of the joined heads.
    pub out_proj: LinearOf<Width, Width, E, D>,
    #[module(skip)]
    heads: Heads,
    causal: bool,
    rotary: Option<Rotary>,
}

/// `(batch, tokens, width)`.
pub(super) type Tokens<B, Seq, Width, E, D> = Tensor<(B, Seq, Width), E, D>;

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
        out_proj.bias = Some(init::constant(dev, (width,), 0.0)?);
        let in_proj_bias = Some(init::constant(dev, (rows,), 0.0)?);
        Ok(Self { in_proj_weight, in_proj_bias, out_proj, heads, causal: false, rotary: None })
    }

    /// Hides later tokens from each token. The last query sees the last key.
    pub fn causal(self) -> Self {
        Self { causal: true, ..self }
    }

    /// Turns queries and keys by their positions.
    pub fn rotary(self, rotary: Rotary) -> Self {
        Self { rotary: Some(rotary), ..self }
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
    #[operation("MultiHeadAttention")]
    pub fn try_attend<B: Dim, Queries: Dim, Keys: Dim>(
        &self,
        x: &Tokens<B, Queries, Width, E, D>,
        memory: &Tokens<B, Keys, Width, E, D>,
        settings: Attention<(B, Heads, Queries, Keys), E, D>,
    ) -> Result<Tokens<B, Queries, Width, E, D>> {
        let (queries, keys_and_values) = if x.var.id() == memory.var.id() {
            let [queries, keys, values] = self.project(&x.var, 0, 0)?;
            (queries, [keys, values])
        } else {
            let [queries] = self.project(&x.var, 0, 0)?;
            (queries, self.project(&memory.var, 1, 0)?)
        };
        self.finish(queries, keys_and_values, settings)
    }

    /// Self attention from new tokens to those in the cache and to themselves. They join the cache.
    #[operation("MultiHeadAttention")]
    pub fn try_forward_cached<B: Dim, Seq: Dim>(
        &self,
        x: &Tokens<B, Seq, Width, E, D>,
        cache: &mut KvCache<E, D>,
    ) -> Result<Tokens<B, Seq, Width, E, D>> {
        let [queries, keys, values] = self.project(&x.var, 0, cache.len())?;
        self.finish::<B, Seq, usize>(
            queries,
            cache.store.append([&keys, &values])?,
            Attention::new(),
        )
    }

    /// [`attend`](Self::attend) to a memory that stays the same from call to call. An empty cache
    /// takes its keys and values, and later calls use those. Queries count their positions from 0.
    #[operation("MultiHeadAttention")]
    pub fn try_attend_cached<B: Dim, Queries: Dim, Keys: Dim>(
        &self,
        x: &Tokens<B, Queries, Width, E, D>,
        memory: &Tokens<B, Keys, Width, E, D>,
        settings: Attention<(B, Heads, Queries, Keys), E, D>,
        cache: &mut KvCache<E, D>,
    ) -> Result<Tokens<B, Queries, Width, E, D>> {
        let [queries] = self.project(&x.var, 0, 0)?;
        let keys_and_values = match cache.store.contents()?.filter(|_| !cache.is_empty()) {
            Some(contents) => contents,
            None => cache.store.append(self.project(&memory.var, 1, 0)?.each_ref())?,
        };
        self.finish(queries, keys_and_values, settings)
    }

    /// `N` of the query, key and value projections, from number `first`, in one product.
    fn project<const N: usize>(&self, x: &Var, first: usize, start: usize) -> Result<[Var; N]> {
        let (weight, bias) =
            (self.in_proj_weight.var(), self.in_proj_bias.as_ref().map(Param::var));
        let mut parts = project(x, &weight, bias.as_ref(), first..first + N, self.heads.size())?;
        if let Some(rotary) = &self.rotary {
            for part in parts.iter_mut().take(2 - first) {
                *part = rotary.apply(part, start)?;
            }
        }
        Ok(parts.try_into().ok().expect("one part for each projection"))
    }

    fn finish<B: Dim, Queries: Dim, Keys: Dim>(
        &self,
        queries: Var,
        [keys, values]: [Var; 2],
        settings: Attention<(B, Heads, Queries, Keys), E, D>,
    ) -> Result<Tokens<B, Queries, Width, E, D>> {
        let queries = Tensor::<(B, Heads, Queries, usize), E, D>::wrap(queries);
        let (keys, values) =
            (Tensor::checked(keys)?, Tensor::<(B, Heads, Keys, usize), E, D>::checked(values)?);
        let heads = queries.try_scaled_dot_product_attention(
            &keys,
            &values,
            if self.causal { settings.causal() } else { settings },
        )?;
        self.out_proj.apply(&join_heads(&heads.var)?).map(Tensor::wrap)
    }
}

impl<S: SequenceShape<Width>, Width: Dim, Heads: Dim, E: Float, D: Device> Forward<Tensor<S, E, D>>
    for MultiHeadAttentionOf<Width, Heads, E, D>
{
    type Output = Tensor<S, E, D>;

    #[operation("MultiHeadAttention")]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        let x = Tensor::<Sequence<S, Width>, E, D>::wrap(input.var.clone());
        Ok(Tensor::wrap(self.try_attend(&x, &x, Attention::new())?.var))
    }
}

#[track_caller]
pub(super) const fn check_heads(width: usize, heads: usize) {
    assert!(heads > 0 && width.is_multiple_of(heads), "the number of heads must divide the width");
}

/// Some of the three projections of `x`, each as `(batch, heads, tokens, width / heads)`.
fn project(
    x: &Var,
    weight: &Var,
    bias: Option<&Var>,
    parts: std::ops::Range<usize>,
    heads: usize,
) -> Result<Vec<Var>> {
    let (sizes, width) = (x.sizes(), weight.sizes()[1]);
    let rows = |all: &Var| view::narrow(all, 0, parts.start * width, parts.len() * width);
    let projected = linear(x, &rows(weight)?, bias.map(rows).transpose()?.as_ref())?;
    let split =
        view::reshape(&projected, &[sizes[0], sizes[1], parts.len(), heads, width / heads])?;
    (0..parts.len())
        .map(|part| view::region(&split, |layout| Ok(layout.select(2, part)?.swap_axes(1, 2))))
        .collect()
}

fn join_heads(heads: &Var) -> Result<Var> {
    let sizes = heads.sizes();
    view::reshape(&view::permute(heads, &[0, 2, 1, 3])?, &[sizes[0], sizes[2], sizes[1] * sizes[3]])
}
