//! GPT-2, a language model with learned positions.

mod block;

use std::fmt::Debug;

pub use self::block::{Block, Mlp, QkvWidth, SelfAttention};
use super::transformer::{attention_weights, head};
use super::{
    AnySize, AttentionWeights, Batch, BlockSettings, ConfigFile, DecoderOnly, GenerationConfig,
    HeadWidth, LanguageCache, LanguageModel, Mask, PerToken, Pretrained, Source, Tokens,
};
use crate::nn::HoldsKeys;
use crate::prelude::*;
use crate::{Result, operation};

/// The sizes of a [`Gpt2`]. A `Const` is checked against `config.json`, and a `usize` read from it.
pub trait Gpt2Config: Clone + Debug + Send + Sync + 'static {
    /// The number of different tokens: `vocab_size`.
    type Vocab: Dim;
    /// The width of a token's state: `n_embd`.
    type Width: Dim;
    /// The width inside a feed-forward layer: `n_inner`.
    type Hidden: Dim;
    /// The number of attention heads: `n_head`.
    type Heads: Dim;
    /// The number of blocks: `n_layer`.
    type Layers: Dim;
    /// The most tokens at once: `n_positions`.
    type Context: Dim;
}

/// The sizes of [`Gpt2Small`].
#[derive(Clone, Copy, Debug)]
pub struct Gpt2SmallConfig;

impl Gpt2Config for Gpt2SmallConfig {
    type Vocab = Const<50_257>;
    type Width = Const<768>;
    type Hidden = Const<3072>;
    type Heads = Const<12>;
    type Layers = Const<12>;
    type Context = Const<1024>;
}

impl Gpt2Config for AnySize {
    type Vocab = usize;
    type Width = usize;
    type Hidden = usize;
    type Heads = usize;
    type Layers = usize;
    type Context = usize;
}

/// `openai-community/gpt2`.
pub type Gpt2Small<E = f32, D = Cpu> = Gpt2<Gpt2SmallConfig, E, D>;

/// GPT-2. Its `forward` gives the logits of the token after each, and [`DecoderOnly`] opens it.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Gpt2<C: Gpt2Config, E: Float = f32, D: Device = Cpu> {
    /// The tokens' vectors.
    pub wte: EmbeddingOf<C::Vocab, C::Width, E, D>,
    /// The positions' vectors.
    pub wpe: EmbeddingOf<C::Context, C::Width, E, D>,
    /// The dropout of the sum of the two.
    pub dropout: Dropout,
    /// The blocks, from first to last.
    ///
    /// Checkpoints have them under `h`, with their matrices transposed. They are saved under another
    /// name, so that the two layouts are never confused.
    pub layers: Vec<Block<C, E, D>>,
    /// The last norm.
    pub ln_f: LayerNormOf<C::Width, E, D>,
    /// The layer that scores tokens, which is usually tied to `wte`.
    pub lm_head: LinearOf<C::Width, C::Vocab, E, D>,
    /// What the checkpoint says about generating.
    pub generation: GenerationConfig,
}

impl<C: Gpt2Config, E: Float, D: Device> Gpt2<C, E, D> {
    /// The attention weights of each block for these [embeddings](DecoderOnly::embeddings).
    #[operation("Gpt2")]
    pub fn try_attention_weights(
        &self,
        embeddings: &PerToken<C::Width, E, D>,
        mask: Option<&Mask<D>>,
    ) -> Result<Vec<AttentionWeights<C::Heads, E, D>>> {
        attention_weights(self, embeddings, mask, |number, x, positions| {
            let Block { ln_1, attn, .. } = &self.layers[number];
            let [queries, keys, _] = attn.try_project(&ln_1.try_forward(x)?)?;
            let settings = positions.try_attention(queries.shape().1, None)?;
            let keys: Tensor<(Batch, C::Heads, Cached, HeadWidth), E, D> = keys.try_realize()?;
            queries.try_attention_weights(&keys, settings)
        })
    }
}

impl<C: Gpt2Config, E: Float, D: Device> Forward<Tokens<D>> for Gpt2<C, E, D> {
    type Output = PerToken<C::Vocab, E, D>;

    #[operation("Gpt2")]
    fn try_forward(&self, tokens: &Tokens<D>) -> Result<Self::Output> {
        self.try_forward_cached(tokens, &mut LanguageCache::new())
    }
}

impl<C: Gpt2Config, E: Float, D: Device> LanguageModel<E, D> for Gpt2<C, E, D> {
    type Vocab = C::Vocab;
    type Width = C::Width;

    fn context(&self) -> usize {
        self.wpe.weight.shape().0.size()
    }

    fn device(&self) -> D {
        self.ln_f.weight.tensor().device().clone()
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

impl<C: Gpt2Config, E: Float, D: Device> DecoderOnly<E, D> for Gpt2<C, E, D> {
    type KeyHeads = C::Heads;

    fn token_table(&self) -> &EmbeddingOf<C::Vocab, C::Width, E, D> {
        &self.wte
    }

    fn run_blocks<Sizes: HoldsKeys<Batch, C::Heads, HeadWidth>>(
        &self,
        embeddings: &PerToken<C::Width, E, D>,
        cache: &mut LanguageCache<E, D, Sizes>,
        inspect: &mut dyn FnMut(&PerToken<C::Width, E, D>),
    ) -> Result<PerToken<C::Width, E, D>> {
        let (batch, seq, _) = embeddings.shape();
        let positions = cache.try_positions(embeddings.device(), (batch, seq))?;
        let places = self.wpe.try_forward(&positions.try_numbers()?)?;
        let mut x = self.dropout.try_forward(&embeddings.try_add(places)?)?;
        for (number, block) in self.layers.iter().enumerate() {
            inspect(&x);
            x = block.try_forward(&x, &positions, cache.layer(number))?;
        }
        self.ln_f.try_forward(&x)
    }
}

impl<C: Gpt2Config, E: Float, D: Device> Pretrained<D> for Gpt2<C, E, D> {
    fn from_config(dev: &D, config: &ConfigFile) -> Result<Self> {
        let mut config = (config.family(&["gpt2"])?)
            .with_key("intermediate_size", "n_inner")
            .with_key("layer_norm_eps", "layer_norm_epsilon")
            .with_key("hidden_act", "activation_function")
            .with_key("hidden_dropout_prob", "resid_pdrop")
            .with_key("attention_probs_dropout_prob", "attn_pdrop")
            .with_default("hidden_act", "gelu_new")
            .with_default("resid_pdrop", 0.1)
            .with_default("attn_pdrop", 0.1);
        config.expect("is_causal", true)?;
        config.expect("scale_attn_weights", true)?;
        config.expect("scale_attn_by_inverse_layer_idx", false)?;
        // transformers also takes the other families' names for these sizes, and prefers them.
        for (common, own) in [
            ("hidden_size", "n_embd"),
            ("num_attention_heads", "n_head"),
            ("num_hidden_layers", "n_layer"),
            ("max_position_embeddings", "n_positions"),
        ] {
            if !config.contains(common) {
                config = config.with_key(common, own);
            }
        }
        let settings = BlockSettings::<C::Width, C::Hidden, C::Heads>::read(&config)?;
        let (width, context) = (settings.width, config.size("max_position_embeddings")?);
        config.expect("head_dim", width.size() as f64 / settings.heads.size() as f64)?;

        let wte = EmbeddingOf::try_with_sizes(dev, config.size("vocab_size")?, width)?;
        let wpe = EmbeddingOf::try_with_sizes(dev, context, width)?;
        let layers =
            config.layers::<C::Layers, _>("num_hidden_layers", || Block::new(dev, &settings))?;
        let lm_head = head(dev, &wte, config.flag("tie_word_embeddings")?.unwrap_or(true))?;
        Ok(Self {
            wte,
            wpe,
            dropout: config.dropout("embd_pdrop", 0.1)?,
            layers,
            ln_f: settings.layer_norm(dev)?,
            lm_head,
            generation: GenerationConfig::from_config(&config),
        })
    }

    fn read_other_files(&mut self, source: &Source) -> Result<()> {
        self.generation.read(source);
        Ok(())
    }

    fn peft_path(&self, path: &str) -> String {
        match path.strip_prefix("layers.") {
            Some(rest) => format!("transformer.h.{rest}"),
            None if path.starts_with("lm_head") => path.into(),
            None => format!("transformer.{path}"),
        }
    }

    fn adapt(&self, weights: &mut StateDict) -> Result<()> {
        weights.rename(|name| name.strip_prefix("transformer.").unwrap_or(name).into())?;
        // These hold the causal mask.
        weights
            .retain(|name| !name.ends_with(".attn.bias") && !name.ends_with(".attn.masked_bias"));
        let is_matrix = |name: &&str| {
            name.starts_with("h.") && name.contains(".c_") && name.ends_with(".weight")
        };
        let matrices: Vec<_> = weights.names().filter(is_matrix).map(String::from).collect();
        matrices.iter().try_for_each(|name| weights.transpose(name))?;
        weights.rename(|name| {
            name.strip_prefix("h.").map_or(name.into(), |rest| format!("layers.{rest}"))
        })
    }
}
