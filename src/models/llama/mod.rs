//! Llama, a language model with rotary positions, grouped queries and gated feed-forward layers.

mod block;
mod family;
mod rope;

use std::fmt::Debug;

pub use self::block::{Angles, Block, KeyWidth, Mlp, QueryWidth, SelfAttention};
pub use self::family::{Family, FamilyOptions, Variant};
use super::transformer::{attention_weights, head};
use super::{
    AnySize, AttentionWeights, Batch, BlockSettings, ConfigFile, DecoderOnly, GenerationConfig,
    HeadWidth, LanguageCache, LanguageModel, Mask, PerToken, Positions, Pretrained, Source, Tokens,
};
use crate::nn::HoldsKeys;
use crate::prelude::*;
use crate::{Result, operation};

/// The sizes of a [`Llama`]. A `Const` is checked against `config.json`, and a `usize` read from it.
pub trait LlamaConfig: Clone + Debug + Send + Sync + 'static {
    /// The number of different tokens: `vocab_size`.
    type Vocab: Dim;
    /// The width of a token's state: `hidden_size`.
    type Width: Dim;
    /// The width inside a feed-forward layer: `intermediate_size`.
    type Hidden: Dim;
    /// The number of attention heads: `num_attention_heads`.
    type Heads: Dim;
    /// The number of heads of keys and values: `num_key_value_heads`.
    type KeyHeads: Dim;
    /// The number of blocks: `num_hidden_layers`.
    type Layers: Dim;
    /// The most tokens at once, before any `linear` scaling: `max_position_embeddings`.
    type Context: Dim;

    /// The choices of its family, which is Llama's own unless it is a [`Variant`].
    fn options(config: &ConfigFile) -> Result<FamilyOptions> {
        config.family(&["llama"])?.expect("rope_interleaved", false)?;
        let bias = config.flag("attention_bias")? == Some(true);
        let mlp_bias = config.flag("mlp_bias")? == Some(true);
        Ok(FamilyOptions {
            qkv_bias: bias,
            output_bias: bias,
            mlp_bias,
            ..FamilyOptions::default()
        })
    }
}

/// The sizes of [`SmolLm2`].
#[derive(Clone, Copy, Debug)]
pub struct SmolLm2Config;

impl LlamaConfig for SmolLm2Config {
    type Vocab = Const<49_152>;
    type Width = Const<576>;
    type Hidden = Const<1536>;
    type Heads = Const<9>;
    type KeyHeads = Const<3>;
    type Layers = Const<30>;
    type Context = Const<8192>;
}

impl LlamaConfig for AnySize {
    type Vocab = usize;
    type Width = usize;
    type Hidden = usize;
    type Heads = usize;
    type KeyHeads = usize;
    type Layers = usize;
    type Context = usize;
}

/// `HuggingFaceTB/SmolLM2-135M-Instruct`.
pub type SmolLm2<E = f32, D = Cpu> = Llama<SmolLm2Config, E, D>;

/// Llama. Its `forward` gives the logits of the token after each, and [`DecoderOnly`] opens it.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Llama<C: LlamaConfig, E: Float = f32, D: Device = Cpu> {
    /// The tokens' vectors.
    #[module(rename = "model.embed_tokens")]
    pub embed_tokens: EmbeddingOf<C::Vocab, C::Width, E, D>,
    /// The blocks, from first to last.
    #[module(rename = "model.layers")]
    pub layers: Vec<Block<C, E, D>>,
    /// The last norm.
    #[module(rename = "model.norm")]
    pub norm: RmsNormOf<C::Width, E, D>,
    /// The layer that scores tokens, which may be tied to `embed_tokens`.
    pub lm_head: LinearOf<C::Width, C::Vocab, E, D>,
    /// How queries and keys are turned.
    pub rotary: Rotary,
    /// What the checkpoint says about generating.
    pub generation: GenerationConfig,
    head_width: usize,
    context: usize,
}

impl<C: LlamaConfig, E: Float, D: Device> Llama<C, E, D> {
    /// The rotary angles at these positions, which all blocks share.
    #[operation("Llama")]
    pub fn try_angles(&self, positions: &Positions<D>) -> Result<Angles<E, D>> {
        positions.try_angles(&self.rotary, HeadWidth(self.head_width))
    }

    /// The attention weights of each block for these [embeddings](DecoderOnly::embeddings).
    #[operation("Llama")]
    pub fn try_attention_weights(
        &self,
        embeddings: &PerToken<C::Width, E, D>,
        mask: Option<&Mask<D>>,
    ) -> Result<Vec<AttentionWeights<C::Heads, E, D>>> {
        attention_weights(self, embeddings, mask, |number, x, positions| {
            let Block { input_layernorm, self_attn, .. } = &self.layers[number];
            let angles = self.try_angles(positions)?;
            let (queries, keys, _) =
                self_attn.try_project(&input_layernorm.try_forward(x)?, &angles)?;
            let settings = positions.try_attention(queries.shape().1, self_attn.window)?;
            let keys: Tensor<(Batch, C::KeyHeads, Cached, HeadWidth), E, D> = keys.try_realize()?;
            queries.try_attention_weights(&keys, settings)
        })
    }
}

impl<C: LlamaConfig, E: Float, D: Device> Forward<Tokens<D>> for Llama<C, E, D> {
    type Output = PerToken<C::Vocab, E, D>;

    #[operation("Llama")]
    fn try_forward(&self, tokens: &Tokens<D>) -> Result<Self::Output> {
        self.try_forward_cached(tokens, &mut LanguageCache::new())
    }
}

impl<C: LlamaConfig, E: Float, D: Device> LanguageModel<E, D> for Llama<C, E, D> {
    type Vocab = C::Vocab;
    type Width = C::Width;

    fn context(&self) -> usize {
        self.context
    }

    fn device(&self) -> D {
        self.norm.weight.tensor().device().clone()
    }

    fn head(&self) -> &LinearOf<C::Width, C::Vocab, E, D> {
        &self.lm_head
    }

    fn run_layers(
        &self,
        tokens: &Tokens<D>,
        cache: &mut LanguageCache<E, D>,
    ) -> Result<PerToken<C::Width, E, D>> {
        self.run_blocks(&self.try_embeddings(tokens)?, cache, &mut |_| ())
    }

    fn takes_padding(&self) -> bool {
        true
    }

    fn end_tokens(&self) -> Result<Vec<i64>> {
        self.generation.end_tokens()
    }
}

impl<C: LlamaConfig, E: Float, D: Device> DecoderOnly<E, D> for Llama<C, E, D> {
    type KeyHeads = C::KeyHeads;

    fn token_table(&self) -> &EmbeddingOf<C::Vocab, C::Width, E, D> {
        &self.embed_tokens
    }

    fn run_blocks<Sizes: HoldsKeys<Batch, C::KeyHeads, HeadWidth>>(
        &self,
        embeddings: &PerToken<C::Width, E, D>,
        cache: &mut LanguageCache<E, D, Sizes>,
        inspect: &mut dyn FnMut(&PerToken<C::Width, E, D>),
    ) -> Result<PerToken<C::Width, E, D>> {
        let (batch, seq, _) = embeddings.shape();
        let positions = cache.try_positions(embeddings.device(), (batch, seq))?;
        let (angles, mut x) = (self.try_angles(&positions)?, embeddings.clone());
        for (number, block) in self.layers.iter().enumerate() {
            inspect(&x);
            x = block.try_forward(&x, &positions, &angles, cache.layer(number))?;
        }
        self.norm.try_forward(&x)
    }
}

impl<C: LlamaConfig, E: Float, D: Device> Pretrained<D> for Llama<C, E, D> {
    fn from_config(dev: &D, config: &ConfigFile) -> Result<Self> {
        let options = C::options(config)?;
        config.expect("is_causal", true)?;
        let mut config = (config.clone())
            .with_key("layer_norm_eps", "rms_norm_eps")
            .with_key("attention_probs_dropout_prob", "attention_dropout")
            .with_default("layer_norm_eps", 1e-6)
            .with_default("hidden_act", "silu");
        if let Some(head_width) = options.head_width {
            config = config.with_default("head_dim", head_width);
        }
        let settings = BlockSettings::<C::Width, C::Hidden, C::Heads>::read(&config)?;
        // Unlike other families, a Llama has no default for it.
        let _: C::Hidden = config.size("intermediate_size")?;
        let key_heads = config.size_or("num_key_value_heads", settings.heads.size())?;

        let embed_tokens =
            EmbeddingOf::try_with_sizes(dev, config.size("vocab_size")?, settings.width)?;
        let block = || Block::new(dev, &settings, key_heads, &options);
        let mut layers = config.layers::<C::Layers, _>("num_hidden_layers", block)?;
        for &number in &options.full_layers {
            layers.get_mut(number).into_iter().for_each(|block| block.self_attn.window = None);
        }
        let lm_head = head(dev, &embed_tokens, config.flag("tie_word_embeddings")? == Some(true))?;
        let trained: C::Context = config.size("max_position_embeddings")?;
        let (rotary, context) = rope::rotary(&config, trained.size())?;
        Ok(Self {
            embed_tokens,
            layers,
            norm: settings.rms_norm(dev)?,
            lm_head,
            rotary,
            generation: GenerationConfig::from_config(&config),
            head_width: settings.head_width,
            context,
        })
    }

    fn adapt(&self, weights: &mut StateDict) -> Result<()> {
        weights.retain(|name| !name.ends_with("rotary_emb.inv_freq"));
        Ok(())
    }

    fn read_other_files(&mut self, source: &Source) -> Result<()> {
        self.generation.read(source);
        Ok(())
    }
}
