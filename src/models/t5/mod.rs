//! T5, an encoder and a decoder that turn one text into another.

mod decoding;
mod positions;
mod settings;
mod stacks;

use std::fmt::Debug;

pub use decoding::Decoding;
pub use positions::RelativePositions;
pub use stacks::{Decoder, DecoderBlock, Encoder, EncoderBlock};

use super::layers::DecoderCache;
use super::transformer::head;
use super::{AnySize, ConfigFile, GenerationConfig, Mask, PerToken, Pretrained, Source, Tokens};
use crate::prelude::*;
use crate::{Result, operation};

/// The sizes of a [`T5`]. A `Const` is checked against `config.json`, and a `usize` read from it.
pub trait T5Config: Clone + Debug + Send + Sync + 'static {
    /// Whether the model is of version 1.1, as Flan-T5 is, where `config.json` does not say. That has
    /// gated feed-forward layers and a head of its own.
    const IS_GATED: bool = false;
    /// The number of different tokens: `vocab_size`.
    type Vocab: Dim;
    /// The width of a token's state: `d_model`.
    type Width: Dim;
    /// The width inside a feed-forward layer: `d_ff`.
    type Hidden: Dim;
    /// The number of attention heads: `num_heads`.
    type Heads: Dim;
    /// The number of the encoder's blocks: `num_layers`.
    type EncoderLayers: Dim;
    /// The number of the decoder's: `num_decoder_layers`.
    type DecoderLayers: Dim;
}

/// The sizes of [`T5Small`].
#[derive(Clone, Copy, Debug)]
pub struct T5SmallConfig;

impl T5Config for T5SmallConfig {
    type Vocab = Const<32_128>;
    type Width = Const<512>;
    type Hidden = Const<2048>;
    type Heads = Const<8>;
    type EncoderLayers = Const<6>;
    type DecoderLayers = Const<6>;
}

/// The sizes of [`FlanT5Small`].
#[derive(Clone, Copy, Debug)]
pub struct FlanT5SmallConfig;

impl T5Config for FlanT5SmallConfig {
    const IS_GATED: bool = true;
    type Vocab = Const<32_128>;
    type Width = Const<512>;
    type Hidden = Const<1024>;
    type Heads = Const<6>;
    type EncoderLayers = Const<8>;
    type DecoderLayers = Const<8>;
}

impl T5Config for AnySize {
    type Vocab = usize;
    type Width = usize;
    type Hidden = usize;
    type Heads = usize;
    type EncoderLayers = usize;
    type DecoderLayers = usize;
}

/// `google-t5/t5-small`.
pub type T5Small<E = f32, D = Cpu> = T5<T5SmallConfig, E, D>;

/// `google/flan-t5-small`.
pub type FlanT5Small<E = f32, D = Cpu> = T5<FlanT5SmallConfig, E, D>;

/// T5. [`decoding`](Self::decoding) generates text, and [`forward`](Self::forward) scores a known answer.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct T5<C: T5Config, E: Float = f32, D: Device = Cpu> {
    /// The tokens' vectors, for both the encoder and the decoder.
    pub shared: EmbeddingOf<C::Vocab, C::Width, E, D>,
    /// The encoder.
    pub encoder: Encoder<C, E, D>,
    /// The decoder.
    pub decoder: Decoder<C, E, D>,
    /// The layer that scores tokens, which may be tied to `shared`.
    pub lm_head: LinearOf<C::Width, C::Vocab, E, D>,
    /// The checkpoint's settings for generation.
    pub generation: GenerationConfig,
    /// Whether the states are divided by the root of the width before the head.
    is_scaled: bool,
}

impl<C: T5Config, E: Float, D: Device> T5<C, E, D> {
    /// The encoder's last state of each token. `mask` hides padding.
    #[operation("T5")]
    pub fn try_encode(
        &self,
        tokens: &Tokens<D>,
        mask: Option<&Mask<D>>,
    ) -> Result<PerToken<C::Width, E, D>> {
        self.encoder.try_forward(&self.shared.try_forward(tokens)?, mask)
    }

    /// The logits of the token after each of `answer`, which begins with the
    /// [start token](Self::start_token). `mask` hides the padding of `input`.
    #[operation("T5")]
    pub fn try_forward(
        &self,
        input: &Tokens<D>,
        mask: Option<&Mask<D>>,
        answer: &Tokens<D>,
    ) -> Result<PerToken<C::Vocab, E, D>> {
        let mut cache = self.decoder.try_cache(&self.try_encode(input, mask)?, mask)?;
        self.try_forward_cached(answer, &mut cache)
    }

    /// The logits of the token after each new one, given those in the cache, which they join.
    #[operation("T5")]
    pub fn try_forward_cached(
        &self,
        tokens: &Tokens<D>,
        cache: &mut DecoderCache<C::Heads, E, D>,
    ) -> Result<PerToken<C::Vocab, E, D>> {
        self.try_logits(&self.decoder.try_forward(&self.shared.try_forward(tokens)?, cache)?)
    }

    /// The logits for the decoder's last states.
    #[operation("T5")]
    pub fn try_logits(
        &self,
        states: &PerToken<C::Width, E, D>,
    ) -> Result<PerToken<C::Vocab, E, D>> {
        let root = (states.shape().2.size() as f64).sqrt();
        match self.is_scaled {
            true => self.lm_head.try_forward(&states.try_mul(root.recip())?),
            false => self.lm_head.try_forward(states),
        }
    }

    /// The token that an answer begins with: `decoder_start_token_id`, or 0.
    ///
    /// # Errors
    ///
    /// If the checkpoint's settings for generation could not be read.
    pub fn start_token(&self) -> Result<i64> {
        Ok(self.generation.settings()?.integer("decoder_start_token_id")?.unwrap_or(0))
    }
}

impl<C: T5Config, E: Float, D: Device> Pretrained<D> for T5<C, E, D> {
    fn from_config(dev: &D, config: &ConfigFile) -> Result<Self> {
        let config = &config.family(&["t5"])?.with_default("eos_token_id", 1);
        let settings = settings::Settings::<C>::read(config)?;
        let shared =
            EmbeddingOf::try_with_sizes(dev, config.size("vocab_size")?, settings.block.width)?;
        // From version 5, transformers writes `true` for the tie and tells the versions apart by the scale.
        let is_tied = config.flag("tie_word_embeddings")?.unwrap_or(!C::IS_GATED);
        let is_scaled = config.flag("scale_decoder_outputs")?.unwrap_or(is_tied);
        Ok(Self {
            encoder: Encoder::new(dev, config, &settings)?,
            decoder: Decoder::new(dev, config, &settings)?,
            lm_head: head(dev, &shared, is_tied && is_scaled)?,
            shared,
            generation: GenerationConfig::from_config(config),
            is_scaled,
        })
    }

    fn adapt(&self, weights: &mut StateDict) -> Result<()> {
        // A checkpoint has the table under one or more of these names.
        let names = ["shared", "encoder.embed_tokens", "decoder.embed_tokens"];
        let table =
            names.iter().map(|name| weights.part(name)).find(|part| part.contains("weight"));
        weights.retain(|name| {
            !name.contains(".embed_tokens.") && !name.contains("EncDecAttention.relative_")
        });
        if let Some(table) = table {
            if !self.lm_head.weight.is_tied_to(&self.shared.weight)
                && !weights.contains("lm_head.weight")
            {
                weights.insert_part("lm_head", table.clone());
            }
            weights.insert_part("shared", table);
        }
        Ok(())
    }

    fn read_other_files(&mut self, source: &Source) -> Result<()> {
        self.generation.read(source);
        Ok(())
    }
}
