//! Whisper's decoder of text.

use super::{Settings, WhisperConfig};
use crate::models::bert::word_embeddings;
use crate::models::layers::{
    AttentionLayer, DecoderCache, FeedForward, Memory, SelfCache, ending_with,
};
use crate::models::transformer::{check_context, positions};
use crate::models::{ConfigFile, PerToken};
use crate::prelude::*;
use crate::{Result, operation};

/// The decoder.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Decoder<C: WhisperConfig, E: Float = f32, D: Device = Cpu> {
    /// The tokens' vectors.
    pub embed_tokens: EmbeddingOf<C::Vocab, C::Width, E, D>,
    /// The positions' vectors.
    pub embed_positions: EmbeddingOf<C::TextContext, C::Width, E, D>,
    /// The dropout of the first states.
    pub dropout: Dropout,
    /// The blocks, from first to last.
    pub layers: Vec<DecoderBlock<C, E, D>>,
    /// The last norm.
    #[module(rename = "layer_norm")]
    pub norm: LayerNormOf<C::Width, E, D>,
}

/// Causal attention, attention to the encoder's states and a feed-forward network, each after a norm.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct DecoderBlock<C: WhisperConfig, E: Float = f32, D: Device = Cpu> {
    /// The norm before self attention.
    #[module(rename = "self_attn_layer_norm")]
    pub attention_norm: LayerNormOf<C::Width, E, D>,
    /// Self attention.
    #[module(rename = "self_attn")]
    pub attention: AttentionLayer<C::Width, C::Heads, E, D>,
    /// The norm before cross attention.
    #[module(rename = "encoder_attn_layer_norm")]
    pub cross_attention_norm: LayerNormOf<C::Width, E, D>,
    /// Attention to the encoder's states.
    #[module(rename = "encoder_attn")]
    pub cross_attention: AttentionLayer<C::Width, C::Heads, E, D>,
    /// The norm before the feed-forward network.
    #[module(rename = "final_layer_norm")]
    pub feed_forward_norm: LayerNormOf<C::Width, E, D>,
    /// The feed-forward network.
    #[module(rename = "")]
    pub feed_forward: FeedForward<C::Width, C::Hidden, E, D>,
    /// The dropout of the results of all three.
    pub dropout: Dropout,
}

impl<C: WhisperConfig, E: Float, D: Device> DecoderBlock<C, E, D> {
    /// The next states of new tokens, which join the cache.
    #[operation("Whisper")]
    pub fn try_forward(
        &self,
        x: &PerToken<C::Width, E, D>,
        cache: &mut SelfCache<C::Heads, E, D>,
        memory: &Memory<C::Heads, E, D>,
    ) -> Result<PerToken<C::Width, E, D>> {
        let normed = self.attention_norm.try_forward(x)?;
        let attended =
            self.attention.try_attend_cached(&normed, cache, Attention::new().causal())?;
        let x = self.dropout.try_forward(&{ attended })?.try_add(x)?;
        let normed = self.cross_attention_norm.try_forward(&x)?;
        let attended = self.cross_attention.try_attend_to(&normed, memory)?;
        let x = self.dropout.try_forward(&{ attended })?.try_add(x)?;
        let mixed = self.feed_forward.try_forward(&self.feed_forward_norm.try_forward(&x)?)?;
        self.dropout.try_forward(&{ mixed })?.try_add(x)
    }
}

impl<C: WhisperConfig, E: Float, D: Device> Decoder<C, E, D> {
    pub(super) fn new(dev: &D, config: &ConfigFile, settings: &Settings<C>) -> Result<Self> {
        let (block, context) = (&settings.block, config.size("max_target_positions")?);
        let layers = config.layers::<C::DecoderLayers, _>("decoder_layers", || {
            Ok(DecoderBlock {
                attention_norm: block.layer_norm(dev)?,
                attention: settings.attention(dev)?,
                cross_attention_norm: block.layer_norm(dev)?,
                cross_attention: settings.attention(dev)?,
                feed_forward_norm: block.layer_norm(dev)?,
                feed_forward: settings.feed_forward(dev)?,
                dropout: block.dropout.clone(),
            })
        })?;
        Ok(Self {
            embed_tokens: word_embeddings(dev, config, block.width)?,
            embed_positions: EmbeddingOf::try_with_sizes(dev, context, block.width)?,
            dropout: block.dropout.clone(),
            layers,
            norm: block.layer_norm(dev)?,
        })
    }

    /// The most tokens that it can see at once.
    pub fn context(&self) -> usize {
        self.embed_positions.weight.shape().0.size()
    }

    /// A cache with no tokens yet, for decoding from the encoder's states.
    #[operation("Whisper")]
    pub fn try_cache(
        &self,
        states: &PerToken<C::Width, E, D>,
    ) -> Result<DecoderCache<C::Heads, E, D>> {
        let each = self.layers.iter().map(|block| block.cross_attention.try_remember(states, None));
        DecoderCache::try_new(each.collect::<Result<_>>()?)
    }

    /// The last states, from the vectors of new tokens, which join the cache.
    #[operation("Whisper")]
    pub fn try_forward(
        &self,
        words: &PerToken<C::Width, E, D>,
        cache: &mut DecoderCache<C::Heads, E, D>,
    ) -> Result<PerToken<C::Width, E, D>> {
        Ok(self.try_hidden_states(words, cache)?.swap_remove(self.layers.len()))
    }

    /// The states before the first block and after each. The last are [`forward`](Self::forward)'s.
    #[operation("Whisper")]
    pub fn try_hidden_states(
        &self,
        words: &PerToken<C::Width, E, D>,
        cache: &mut DecoderCache<C::Heads, E, D>,
    ) -> Result<Vec<PerToken<C::Width, E, D>>> {
        let seq = words.shape().1;
        check_context(cache.len() + seq.0, self.context())?;
        let places = positions(&self.embed_positions, words.device(), cache.len(), seq)?;
        let first = self.dropout.try_forward(&words.try_add(places)?)?;
        let states = cache.run(first, &self.layers, DecoderBlock::try_forward)?;
        ending_with(states, |x| self.norm.try_forward(x))
    }
}
