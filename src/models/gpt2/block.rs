//! One block of a GPT-2, and its two parts.

use super::Gpt2Config;
use crate::models::{Batch, BlockSettings, HeadWidth, PerToken, Positions, Seq};
use crate::nn::HoldsKeys;
use crate::prelude::*;
use crate::{Result, operation, try_fused};

dim!(
    /// The width of the queries, the keys and the values, side by side.
    pub QkvWidth
);

type PerHead<Heads, E, D> = Tensor<(Batch, Heads, Seq, HeadWidth), E, D>;

/// Causal attention and a feed-forward layer, each after a norm.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Block<C: Gpt2Config, E: Float = f32, D: Device = Cpu> {
    /// The attention's norm.
    pub ln_1: LayerNormOf<C::Width, E, D>,
    /// The attention.
    pub attn: SelfAttention<C, E, D>,
    /// The feed-forward layer's norm.
    pub ln_2: LayerNormOf<C::Width, E, D>,
    /// The feed-forward layer.
    pub mlp: Mlp<C, E, D>,
    /// The dropout of each part's result.
    pub dropout: Dropout,
}

/// Causal attention.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct SelfAttention<C: Gpt2Config, E: Float = f32, D: Device = Cpu> {
    /// The projection to queries, keys and values.
    pub c_attn: LinearOf<C::Width, QkvWidth, E, D>,
    /// The projection of the joined heads.
    pub c_proj: LinearOf<C::Width, C::Width, E, D>,
    /// The dropout of the attention's weights.
    pub dropout: Dropout,
    #[module(skip)]
    heads: (C::Heads, HeadWidth),
}

/// `c_proj(activation(c_fc(x)))`.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Mlp<C: Gpt2Config, E: Float = f32, D: Device = Cpu> {
    /// The first layer.
    pub c_fc: LinearOf<C::Width, C::Hidden, E, D>,
    /// The second.
    pub c_proj: LinearOf<C::Hidden, C::Width, E, D>,
    /// The activation between them.
    pub activation: Activation,
}

impl<C: Gpt2Config, E: Float, D: Device> Block<C, E, D> {
    pub(super) fn new(
        dev: &D,
        settings: &BlockSettings<C::Width, C::Hidden, C::Heads>,
    ) -> Result<Self> {
        let BlockSettings { width, hidden, heads, head_width, .. } = *settings;
        Ok(Self {
            ln_1: settings.layer_norm(dev)?,
            attn: SelfAttention {
                c_attn: LinearOf::try_with_sizes(dev, width, QkvWidth(3 * width.size()))?,
                c_proj: LinearOf::try_with_sizes(dev, width, width)?,
                dropout: settings.attention_dropout.clone(),
                heads: (heads, HeadWidth(head_width)),
            },
            ln_2: settings.layer_norm(dev)?,
            mlp: Mlp {
                c_fc: LinearOf::try_with_sizes(dev, width, hidden)?,
                c_proj: LinearOf::try_with_sizes(dev, hidden, width)?,
                activation: settings.activation,
            },
            dropout: settings.dropout.clone(),
        })
    }

    /// Runs new tokens, which join this layer's cache.
    #[operation("gpt2::Block")]
    pub fn try_forward<Sizes: HoldsKeys<Batch, C::Heads, HeadWidth>>(
        &self,
        x: &PerToken<C::Width, E, D>,
        positions: &Positions<D>,
        cache: &mut KvCache<E, D, Sizes>,
    ) -> Result<PerToken<C::Width, E, D>> {
        try_fused(|| {
            let attended = self.attn.try_forward(&self.ln_1.try_forward(x)?, positions, cache)?;
            let x = self.dropout.try_forward(&{ attended })?.try_add(x)?;
            self.dropout
                .try_forward(&self.mlp.try_forward(&self.ln_2.try_forward(&x)?)?)?
                .try_add(x)
        })
    }
}

impl<C: Gpt2Config, E: Float, D: Device> SelfAttention<C, E, D> {
    /// Attends from new tokens to those in the cache and to themselves. They join the cache.
    #[operation("gpt2::SelfAttention")]
    pub fn try_forward<Sizes: HoldsKeys<Batch, C::Heads, HeadWidth>>(
        &self,
        x: &PerToken<C::Width, E, D>,
        positions: &Positions<D>,
        cache: &mut KvCache<E, D, Sizes>,
    ) -> Result<PerToken<C::Width, E, D>> {
        let [queries, keys, values] = self.try_project(x)?;
        let settings = positions.try_attention(self.heads.0, None)?;
        let heads = cache.try_attend_with(&self.dropout, &queries, &keys, &values, settings)?;
        self.c_proj
            .try_forward(&try_rearrange!("b h t d -> b t (h d)", heads, (h d) = x.shape().2)?)
    }

    /// The queries, the keys and the values, head by head.
    #[operation("gpt2::SelfAttention")]
    pub fn try_project(
        &self,
        x: &PerToken<C::Width, E, D>,
    ) -> Result<[PerHead<C::Heads, E, D>; 3]> {
        let ((heads, each), all) = (self.heads, self.c_attn.try_forward(x)?);
        let all =
            try_rearrange!("b t (p h d) -> p b h t d", all, p = Const::<3>, h = heads, d = each)?;
        let [queries, keys, values] = [0, 1, 2].map(|part| all.try_select(Axis::<0>, part));
        Ok([queries?, keys?, values?])
    }
}

impl<C: Gpt2Config, E: Float, D: Device> Forward<PerToken<C::Width, E, D>> for Mlp<C, E, D> {
    type Output = PerToken<C::Width, E, D>;

    #[operation("gpt2::Mlp")]
    fn try_forward(&self, x: &PerToken<C::Width, E, D>) -> Result<Self::Output> {
        let hidden = self.activation.try_forward(&self.c_fc.try_forward(x)?)?;
        self.c_proj.try_forward(&hidden)
    }
}
