//! One block of a Llama, and its two parts.

use super::{FamilyOptions, LlamaConfig};
use crate::models::{Batch, BlockSettings, HeadWidth, PerToken, Positions, Seq};
use crate::nn::{HoldsKeys, RotaryTable};
use crate::prelude::*;
use crate::{Result, operation, try_fused};

dim!(
    /// The width of all heads of queries, side by side.
    pub QueryWidth,
    /// The width of all heads of keys, or of values, side by side.
    pub KeyWidth,
);

/// The rotary angles of some tokens, from [`Llama::angles`](super::Llama::angles).
pub type Angles<E = f32, D = Cpu> = RotaryTable<Seq, HeadWidth, E, D>;

type PerHead<Heads, E, D> = Tensor<(Batch, Heads, Seq, HeadWidth), E, D>;

/// Causal attention and a gated feed-forward layer, each after a norm.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Block<C: LlamaConfig, E: Float = f32, D: Device = Cpu> {
    /// The attention's norm.
    pub input_layernorm: RmsNormOf<C::Width, E, D>,
    /// The attention.
    pub self_attn: SelfAttention<C, E, D>,
    /// The feed-forward layer's norm.
    pub post_attention_layernorm: RmsNormOf<C::Width, E, D>,
    /// The feed-forward layer.
    pub mlp: Mlp<C, E, D>,
}

/// Causal attention with rotary positions, in which groups of query heads share their keys.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct SelfAttention<C: LlamaConfig, E: Float = f32, D: Device = Cpu> {
    /// The projection to queries.
    pub q_proj: LinearOf<C::Width, QueryWidth, E, D>,
    /// The projection to keys.
    pub k_proj: LinearOf<C::Width, KeyWidth, E, D>,
    /// The projection to values.
    pub v_proj: LinearOf<C::Width, KeyWidth, E, D>,
    /// The projection of the joined heads.
    pub o_proj: LinearOf<QueryWidth, C::Width, E, D>,
    /// The norm of each head of the queries, if the family has one.
    pub q_norm: Option<RmsNormOf<HeadWidth, E, D>>,
    /// The same for the keys.
    pub k_norm: Option<RmsNormOf<HeadWidth, E, D>>,
    /// The dropout of the attention's weights.
    pub dropout: Dropout,
    /// The most tokens that one sees, if it has a sliding window.
    pub window: Option<usize>,
    #[module(skip)]
    heads: (C::Heads, C::KeyHeads, HeadWidth),
}

/// `down_proj(activation(gate_proj(x)) * up_proj(x))`.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Mlp<C: LlamaConfig, E: Float = f32, D: Device = Cpu> {
    /// The projection to the gate.
    pub gate_proj: LinearOf<C::Width, C::Hidden, E, D>,
    /// The projection to what is gated.
    pub up_proj: LinearOf<C::Width, C::Hidden, E, D>,
    /// The projection back.
    pub down_proj: LinearOf<C::Hidden, C::Width, E, D>,
    /// The gate's activation.
    pub activation: Activation,
}

impl<C: LlamaConfig, E: Float, D: Device> Block<C, E, D> {
    pub(super) fn new(
        dev: &D,
        settings: &BlockSettings<C::Width, C::Hidden, C::Heads>,
        key_heads: C::KeyHeads,
        options: &FamilyOptions,
    ) -> Result<Self> {
        let BlockSettings { width, hidden, heads, head_width: each, .. } = *settings;
        let (queries, keys) = (QueryWidth(heads.size() * each), KeyWidth(key_heads.size() * each));
        let head_norm = || Ok(RmsNormOf::try_with_sizes(dev, HeadWidth(each))?.eps(settings.eps));
        let head_norm = || -> Result<_> { options.head_norms.then(head_norm).transpose() };
        Ok(Self {
            input_layernorm: settings.rms_norm(dev)?,
            self_attn: SelfAttention {
                q_proj: linear(dev, width, queries, options.qkv_bias)?,
                k_proj: linear(dev, width, keys, options.qkv_bias)?,
                v_proj: linear(dev, width, keys, options.qkv_bias)?,
                o_proj: linear(dev, queries, width, options.output_bias)?,
                q_norm: head_norm()?,
                k_norm: head_norm()?,
                dropout: settings.attention_dropout.clone(),
                window: options.window,
                heads: (heads, key_heads, HeadWidth(each)),
            },
            post_attention_layernorm: settings.rms_norm(dev)?,
            mlp: Mlp {
                gate_proj: linear(dev, width, hidden, options.mlp_bias)?,
                up_proj: linear(dev, width, hidden, options.mlp_bias)?,
                down_proj: linear(dev, hidden, width, options.mlp_bias)?,
                activation: settings.activation,
            },
        })
    }

    /// Runs new tokens, which join this layer's cache.
    #[operation("llama::Block")]
    pub fn try_forward<Sizes: HoldsKeys<Batch, C::KeyHeads, HeadWidth>>(
        &self,
        x: &PerToken<C::Width, E, D>,
        positions: &Positions<D>,
        angles: &Angles<E, D>,
        cache: &mut KvCache<E, D, Sizes>,
    ) -> Result<PerToken<C::Width, E, D>> {
        try_fused(|| {
            let normed = self.input_layernorm.try_forward(x)?;
            let x = self.self_attn.try_forward(&normed, positions, angles, cache)?.try_add(x)?;
            self.mlp.try_forward(&self.post_attention_layernorm.try_forward(&x)?)?.try_add(x)
        })
    }
}

impl<C: LlamaConfig, E: Float, D: Device> SelfAttention<C, E, D> {
    /// Attends from new tokens to those in the cache and to themselves. They join the cache.
    #[operation("llama::SelfAttention")]
    pub fn try_forward<Sizes: HoldsKeys<Batch, C::KeyHeads, HeadWidth>>(
        &self,
        x: &PerToken<C::Width, E, D>,
        positions: &Positions<D>,
        angles: &Angles<E, D>,
        cache: &mut KvCache<E, D, Sizes>,
    ) -> Result<PerToken<C::Width, E, D>> {
        let (queries, keys, values) = self.try_project(x, angles)?;
        let settings = positions.try_attention(self.heads.0, self.window)?;
        let heads = cache.try_attend_with(&self.dropout, &queries, &keys, &values, settings)?;
        let width = self.o_proj.weight.shape().1;
        self.o_proj.try_forward(&try_rearrange!("b h t d -> b t (h d)", heads, (h d) = width)?)
    }

    /// The queries, the keys and the values, head by head, and the first two turned by the angles.
    #[operation("llama::SelfAttention")]
    pub fn try_project(
        &self,
        x: &PerToken<C::Width, E, D>,
        angles: &Angles<E, D>,
    ) -> Result<(PerHead<C::Heads, E, D>, PerHead<C::KeyHeads, E, D>, PerHead<C::KeyHeads, E, D>)>
    {
        let (heads, key_heads, each) = self.heads;
        let queries = split(&self.q_proj.try_forward(x)?, heads, each, &self.q_norm)?;
        let keys = split(&self.k_proj.try_forward(x)?, key_heads, each, &self.k_norm)?;
        let values = split(&self.v_proj.try_forward(x)?, key_heads, each, &None)?;
        Ok((angles.try_forward(&queries)?, angles.try_forward(&keys)?, values))
    }
}

impl<C: LlamaConfig, E: Float, D: Device> Forward<PerToken<C::Width, E, D>> for Mlp<C, E, D> {
    type Output = PerToken<C::Width, E, D>;

    #[operation("llama::Mlp")]
    fn try_forward(&self, x: &PerToken<C::Width, E, D>) -> Result<Self::Output> {
        let gate = self.activation.try_forward(&self.gate_proj.try_forward(x)?)?;
        let hidden = { gate }.try_mul(self.up_proj.try_forward(x)?)?;
        self.down_proj.try_forward(&hidden)
    }
}

fn split<Width: Dim, Heads: Dim, E: Float, D: Device>(
    x: &PerToken<Width, E, D>,
    heads: Heads,
    each: HeadWidth,
    norm: &Option<RmsNormOf<HeadWidth, E, D>>,
) -> Result<PerHead<Heads, E, D>> {
    // The norm reads the heads as they lie in memory.
    let mut x = try_rearrange!("b t (h d) -> b t h d", x, h = heads, d = each)?;
    if let Some(norm) = norm {
        x = norm.try_forward(&x)?;
    }
    try_rearrange!("b t h d -> b h t d", x)
}

fn linear<In: Dim, Out: Dim, E: Float, D: Device>(
    dev: &D,
    inputs: In,
    outputs: Out,
    bias: bool,
) -> Result<LinearOf<In, Out, E, D>> {
    let layer = LinearOf::try_with_sizes(dev, inputs, outputs)?;
    Ok(if bias { layer } else { layer.without_bias() })
}
