//! T5's encoder and decoder, and their blocks.

use super::settings::Settings;
use super::{RelativePositions, T5Config};
use crate::models::layers::{
    AttentionLayer, DecoderCache, FeedForward, Memory, SelfCache, each_state, ending_with, hiding,
};
use crate::models::{ConfigFile, Mask, PerToken, Seq};
use crate::nn::Cached;
use crate::prelude::*;
use crate::{Result, operation, try_fused};

/// The encoder.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Encoder<C: T5Config, E: Float = f32, D: Device = Cpu> {
    /// The bias that all blocks share.
    #[module(rename = "block.0.layer.0.SelfAttention.relative_attention_bias")]
    pub positions: RelativePositions<C::Heads, E, D>,
    /// The blocks, from first to last.
    #[module(rename = "block")]
    pub layers: Vec<EncoderBlock<C, E, D>>,
    /// The last norm.
    #[module(rename = "final_layer_norm")]
    pub norm: RmsNormOf<C::Width, E, D>,
    /// The dropout of the first and the last states.
    pub dropout: Dropout,
}

/// Attention and a feed-forward network, each after a norm.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct EncoderBlock<C: T5Config, E: Float = f32, D: Device = Cpu> {
    /// The norm before attention.
    #[module(rename = "layer.0.layer_norm")]
    pub attention_norm: RmsNormOf<C::Width, E, D>,
    /// Self attention.
    #[module(rename = "layer.0.SelfAttention")]
    pub attention: AttentionLayer<C::Width, C::Heads, E, D>,
    /// The norm before the feed-forward network.
    #[module(rename = "layer.1.layer_norm")]
    pub feed_forward_norm: RmsNormOf<C::Width, E, D>,
    /// The feed-forward network.
    #[module(rename = "layer.1.DenseReluDense")]
    pub feed_forward: FeedForward<C::Width, C::Hidden, E, D>,
    /// The dropout of the results of both.
    pub dropout: Dropout,
}

/// The decoder.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Decoder<C: T5Config, E: Float = f32, D: Device = Cpu> {
    /// The bias that the self attention of all blocks shares.
    #[module(rename = "block.0.layer.0.SelfAttention.relative_attention_bias")]
    pub positions: RelativePositions<C::Heads, E, D>,
    /// The blocks, from first to last.
    #[module(rename = "block")]
    pub layers: Vec<DecoderBlock<C, E, D>>,
    /// The last norm.
    #[module(rename = "final_layer_norm")]
    pub norm: RmsNormOf<C::Width, E, D>,
    /// The dropout of the first and the last states.
    pub dropout: Dropout,
}

/// Causal attention, attention to the encoder's states and a feed-forward network, each after a norm.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct DecoderBlock<C: T5Config, E: Float = f32, D: Device = Cpu> {
    /// The norm before self attention.
    #[module(rename = "layer.0.layer_norm")]
    pub attention_norm: RmsNormOf<C::Width, E, D>,
    /// Self attention.
    #[module(rename = "layer.0.SelfAttention")]
    pub attention: AttentionLayer<C::Width, C::Heads, E, D>,
    /// The norm before cross attention.
    #[module(rename = "layer.1.layer_norm")]
    pub cross_attention_norm: RmsNormOf<C::Width, E, D>,
    /// Attention to the encoder's states.
    #[module(rename = "layer.1.EncDecAttention")]
    pub cross_attention: AttentionLayer<C::Width, C::Heads, E, D>,
    /// The norm before the feed-forward network.
    #[module(rename = "layer.2.layer_norm")]
    pub feed_forward_norm: RmsNormOf<C::Width, E, D>,
    /// The feed-forward network.
    #[module(rename = "layer.2.DenseReluDense")]
    pub feed_forward: FeedForward<C::Width, C::Hidden, E, D>,
    /// The dropout of the results of all three.
    pub dropout: Dropout,
}

impl<C: T5Config, E: Float, D: Device> EncoderBlock<C, E, D> {
    /// The next states. `bias` comes from the encoder's `positions`, and `mask` hides padding.
    #[operation("T5")]
    pub fn try_forward(
        &self,
        x: &PerToken<C::Width, E, D>,
        bias: &Tensor<(C::Heads, Seq, Seq), E, D>,
        mask: Option<&Mask<D>>,
    ) -> Result<PerToken<C::Width, E, D>> {
        let normed = self.attention_norm.try_forward(x)?;
        let attended = self.attention.try_attend(&normed, &normed, hiding(mask).bias(bias))?;
        let x = self.dropout.try_forward(&{ attended })?.try_add(x)?;
        let mixed = self.feed_forward.try_forward(&self.feed_forward_norm.try_forward(&x)?)?;
        self.dropout.try_forward(&{ mixed })?.try_add(x)
    }
}

impl<C: T5Config, E: Float, D: Device> DecoderBlock<C, E, D> {
    /// The next states of new tokens, which join the cache. `bias` comes from the decoder's `positions`.
    #[operation("T5")]
    pub fn try_forward(
        &self,
        x: &PerToken<C::Width, E, D>,
        bias: &Tensor<(C::Heads, Seq, Cached), E, D>,
        cache: &mut SelfCache<C::Heads, E, D>,
        memory: &Memory<C::Heads, E, D>,
    ) -> Result<PerToken<C::Width, E, D>> {
        let (normed, settings) = (self.attention_norm.try_forward(x)?, Attention::new().causal());
        let attended = self.attention.try_attend_cached(&normed, cache, settings.bias(bias))?;
        let x = self.dropout.try_forward(&{ attended })?.try_add(x)?;
        let normed = self.cross_attention_norm.try_forward(&x)?;
        let attended = self.cross_attention.try_attend_to(&normed, memory)?;
        let x = self.dropout.try_forward(&{ attended })?.try_add(x)?;
        let mixed = self.feed_forward.try_forward(&self.feed_forward_norm.try_forward(&x)?)?;
        self.dropout.try_forward(&{ mixed })?.try_add(x)
    }
}

impl<C: T5Config, E: Float, D: Device> Encoder<C, E, D> {
    pub(super) fn new(dev: &D, config: &ConfigFile, settings: &Settings<C>) -> Result<Self> {
        let block = &settings.block;
        let layers = config.layers::<C::EncoderLayers, _>("num_layers", || {
            Ok(EncoderBlock {
                attention_norm: block.rms_norm(dev)?,
                attention: settings.attention(dev)?,
                feed_forward_norm: block.rms_norm(dev)?,
                feed_forward: settings.feed_forward(dev)?,
                dropout: block.dropout.clone(),
            })
        })?;
        let positions = RelativePositions::new(dev, config, block.heads, true)?;
        Ok(Self { positions, layers, norm: block.rms_norm(dev)?, dropout: block.dropout.clone() })
    }

    /// The last states, from the tokens' vectors. `mask` hides padding.
    #[operation("T5")]
    pub fn try_forward(
        &self,
        words: &PerToken<C::Width, E, D>,
        mask: Option<&Mask<D>>,
    ) -> Result<PerToken<C::Width, E, D>> {
        let bias = self.positions.try_bias(words.device(), words.shape().1, words.shape().1)?;
        let mut x = self.dropout.try_forward(words)?;
        for block in &self.layers {
            x = try_fused(|| block.try_forward(&x, &bias, mask))?;
        }
        self.dropout.try_forward(&self.norm.try_forward(&x)?)
    }

    /// The states before the first block and after each. The last are [`forward`](Self::forward)'s.
    #[operation("T5")]
    pub fn try_hidden_states(
        &self,
        words: &PerToken<C::Width, E, D>,
        mask: Option<&Mask<D>>,
    ) -> Result<Vec<PerToken<C::Width, E, D>>> {
        let bias = self.positions.try_bias(words.device(), words.shape().1, words.shape().1)?;
        let first = self.dropout.try_forward(words)?;
        let states = each_state(first, &self.layers, |block, x| block.try_forward(x, &bias, mask))?;
        ending_with(states, |x| self.dropout.try_forward(&self.norm.try_forward(x)?))
    }
}

impl<C: T5Config, E: Float, D: Device> Decoder<C, E, D> {
    pub(super) fn new(dev: &D, config: &ConfigFile, settings: &Settings<C>) -> Result<Self> {
        let (block, own) = (&settings.block, "num_decoder_layers");
        let key = if config.contains(own) { own } else { "num_layers" };
        let layers = config.layers::<C::DecoderLayers, _>(key, || {
            Ok(DecoderBlock {
                attention_norm: block.rms_norm(dev)?,
                attention: settings.attention(dev)?,
                cross_attention_norm: block.rms_norm(dev)?,
                cross_attention: settings.attention(dev)?,
                feed_forward_norm: block.rms_norm(dev)?,
                feed_forward: settings.feed_forward(dev)?,
                dropout: block.dropout.clone(),
            })
        })?;
        let positions = RelativePositions::new(dev, config, block.heads, false)?;
        Ok(Self { positions, layers, norm: block.rms_norm(dev)?, dropout: block.dropout.clone() })
    }

    /// A cache with no tokens yet, for decoding from the encoder's states. `mask` hides their padding.
    #[operation("T5")]
    pub fn try_cache(
        &self,
        states: &PerToken<C::Width, E, D>,
        mask: Option<&Mask<D>>,
    ) -> Result<DecoderCache<C::Heads, E, D>> {
        let each = self.layers.iter().map(|block| block.cross_attention.try_remember(states, mask));
        DecoderCache::try_new(each.collect::<Result<_>>()?)
    }

    /// The last states, from the vectors of new tokens, which join the cache.
    #[operation("T5")]
    pub fn try_forward(
        &self,
        words: &PerToken<C::Width, E, D>,
        cache: &mut DecoderCache<C::Heads, E, D>,
    ) -> Result<PerToken<C::Width, E, D>> {
        Ok(self.try_hidden_states(words, cache)?.swap_remove(self.layers.len()))
    }

    /// The states before the first block and after each. The last are [`forward`](Self::forward)'s.
    #[operation("T5")]
    pub fn try_hidden_states(
        &self,
        words: &PerToken<C::Width, E, D>,
        cache: &mut DecoderCache<C::Heads, E, D>,
    ) -> Result<Vec<PerToken<C::Width, E, D>>> {
        let seq = words.shape().1;
        let bias = self.positions.try_bias(words.device(), seq, Cached(cache.len() + seq.0))?;
        let first = self.dropout.try_forward(words)?;
        let states = cache.run(first, &self.layers, |block, x, own, memory| {
            block.try_forward(x, &bias, own, memory)
        })?;
        ending_with(states, |x| self.dropout.try_forward(&self.norm.try_forward(x)?))
    }
}
