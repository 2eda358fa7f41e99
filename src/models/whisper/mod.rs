//! Whisper, an encoder of sound and a decoder of text, which writes down speech.

mod decoder;
mod decoding;
mod encoder;
mod languages;

use std::fmt::Debug;

pub use decoder::{Decoder, DecoderBlock};
pub use decoding::{Decoding, Transcription};
pub use encoder::{Encoder, EncoderBlock};

use super::layers::{AttentionLayer, DecoderCache, FeedForward};
use super::transformer::head;
use super::{
    AnySize, Batch, BlockSettings, ConfigFile, GenerationConfig, PerToken, Pretrained, Source,
    Tokens,
};
use crate::prelude::*;
use crate::{Result, operation};

/// The sizes of a [`Whisper`]. A `Const` is checked against `config.json`, and a `usize` read from it.
pub trait WhisperConfig: Clone + Debug + Send + Sync + 'static {
    /// The number of bands in a spectrogram: `num_mel_bins`.
    type Mels: Dim;
    /// The number of different tokens: `vocab_size`.
    type Vocab: Dim;
    /// The width of a state: `d_model`.
    type Width: Dim;
    /// The width inside a feed-forward layer: `encoder_ffn_dim` and `decoder_ffn_dim`.
    type Hidden: Dim;
    /// The number of attention heads: `encoder_attention_heads` and `decoder_attention_heads`.
    type Heads: Dim;
    /// The number of the encoder's blocks: `encoder_layers`.
    type EncoderLayers: Dim;
    /// The number of the decoder's: `decoder_layers`.
    type DecoderLayers: Dim;
    /// The number of the encoder's states, one for two frames: `max_source_positions`.
    type AudioContext: Dim;
    /// The most tokens at once: `max_target_positions`.
    type TextContext: Dim;
}

/// The sizes of [`WhisperTiny`].
#[derive(Clone, Copy, Debug)]
pub struct WhisperTinyConfig;

impl WhisperConfig for WhisperTinyConfig {
    type Mels = Const<80>;
    type Vocab = Const<51_865>;
    type Width = Const<384>;
    type Hidden = Const<1536>;
    type Heads = Const<6>;
    type EncoderLayers = Const<4>;
    type DecoderLayers = Const<4>;
    type AudioContext = Const<1500>;
    type TextContext = Const<448>;
}

impl WhisperConfig for AnySize {
    type Mels = usize;
    type Vocab = usize;
    type Width = usize;
    type Hidden = usize;
    type Heads = usize;
    type EncoderLayers = usize;
    type DecoderLayers = usize;
    type AudioContext = usize;
    type TextContext = usize;
}

/// `openai/whisper-tiny`.
pub type WhisperTiny<E = f32, D = Cpu> = Whisper<WhisperTinyConfig, E, D>;

/// Log-mel spectrograms. The released models take 3,000 frames, which are 30 seconds.
pub type Spectrograms<Mels, Frames, E = f32, D = Cpu> = Tensor<(Batch, Mels, Frames), E, D>;

/// Whisper. [`transcribe`](Self::transcribe) gives the tokens of speech, and
/// [`forward`](Self::forward) scores a known text.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Whisper<C: WhisperConfig, E: Float = f32, D: Device = Cpu> {
    /// The encoder.
    #[module(rename = "model.encoder")]
    pub encoder: Encoder<C, E, D>,
    /// The decoder.
    #[module(rename = "model.decoder")]
    pub decoder: Decoder<C, E, D>,
    /// The layer that scores tokens, which is usually tied to the decoder's `embed_tokens`.
    pub proj_out: LinearOf<C::Width, C::Vocab, E, D>,
    /// The checkpoint's settings for generation.
    pub generation: GenerationConfig,
}

impl<C: WhisperConfig, E: Float, D: Device> Whisper<C, E, D> {
    /// The logits of the token after each of `text`, which begins with a [prompt](Decoding::prompts).
    #[operation("Whisper")]
    pub fn try_forward<Frames: Dim>(
        &self,
        sound: &Spectrograms<C::Mels, Frames, E, D>,
        text: &Tokens<D>,
    ) -> Result<PerToken<C::Vocab, E, D>> {
        let mut cache = self.decoder.try_cache(&self.encoder.try_forward(sound)?)?;
        self.try_forward_cached(text, &mut cache)
    }

    /// The logits of the token after each new one, given those in the cache, which they join.
    #[operation("Whisper")]
    pub fn try_forward_cached(
        &self,
        tokens: &Tokens<D>,
        cache: &mut DecoderCache<C::Heads, E, D>,
    ) -> Result<PerToken<C::Vocab, E, D>> {
        let words = self.decoder.embed_tokens.try_forward(tokens)?;
        self.proj_out.try_forward(&self.decoder.try_forward(&words, cache)?)
    }

    /// The number of bands in a spectrogram.
    pub fn mels(&self) -> C::Mels {
        self.encoder.conv1.weight.shape().1
    }
}

impl<C: WhisperConfig, E: Float, D: Device> Pretrained<D> for Whisper<C, E, D> {
    fn from_config(dev: &D, config: &ConfigFile) -> Result<Self> {
        let config = &config.family(&["whisper"])?;
        let encoder = Encoder::new(dev, config, &Settings::read(config, "encoder")?)?;
        let decoder = Decoder::<C, E, D>::new(dev, config, &Settings::read(config, "decoder")?)?;
        let is_tied = config.flag("tie_word_embeddings")?.unwrap_or(true);
        let proj_out = head(dev, &decoder.embed_tokens, is_tied)?;
        Ok(Self { encoder, decoder, proj_out, generation: GenerationConfig::from_config(config) })
    }

    fn adapt(&self, weights: &mut StateDict) -> Result<()> {
        let is_bare = |name: &str| name.starts_with("encoder.") || name.starts_with("decoder.");
        weights.rename(|name| if is_bare(name) { format!("model.{name}") } else { name.into() })
    }

    fn read_other_files(&mut self, source: &Source) -> Result<()> {
        self.generation.read(source);
        Ok(())
    }
}

/// What the blocks of the encoder or of the decoder are built from.
struct Settings<C: WhisperConfig> {
    block: BlockSettings<C::Width, C::Hidden, C::Heads>,
    activation_dropout: Dropout,
}

impl<C: WhisperConfig> Settings<C> {
    fn read(config: &ConfigFile, side: &str) -> Result<Self> {
        let config = (config.clone())
            .with_key("hidden_size", "d_model")
            .with_key("intermediate_size", &format!("{side}_ffn_dim"))
            .with_key("num_attention_heads", &format!("{side}_attention_heads"))
            .with_key("hidden_act", "activation_function")
            .with_key("hidden_dropout_prob", "dropout")
            .with_key("attention_probs_dropout_prob", "attention_dropout");
        // transformers takes no other `eps`, whatever the file says.
        let mut block = BlockSettings::read(&config)?;
        block.eps = 1e-5;
        Ok(Self { block, activation_dropout: config.dropout("activation_dropout", 0.0)? })
    }

    fn attention<E: Float, D: Device>(
        &self,
        dev: &D,
    ) -> Result<AttentionLayer<C::Width, C::Heads, E, D>> {
        let names = ["q_proj", "k_proj", "v_proj", "out_proj"];
        let mut layer = AttentionLayer::try_new(dev, &self.block, names)?;
        layer.key.bias = None;
        Ok(layer)
    }

    fn feed_forward<E: Float, D: Device>(
        &self,
        dev: &D,
    ) -> Result<FeedForward<C::Width, C::Hidden, E, D>> {
        let mut layer = FeedForward::try_new(dev, &self.block, "fc1", "fc2")?;
        layer.dropout = self.activation_dropout.clone();
        Ok(layer)
    }
}
