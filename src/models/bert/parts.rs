//! BERT's embeddings and blocks, which RoBERTa and DistilBERT use too.

use super::{BertConfig, Mask};
use crate::models::layers::{AttentionLayer, FeedForward, Renamed, hiding};
use crate::models::transformer::{check_context, positions};
use crate::models::{BlockSettings, ConfigFile, PerToken, Seq, Tokens};
use crate::prelude::*;
use crate::{Result, operation};

pub type Settings<C> =
    BlockSettings<<C as BertConfig>::Width, <C as BertConfig>::Hidden, <C as BertConfig>::Heads>;

/// The normalised sum of a token's, its position's and its segment's vectors.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Embeddings<C: BertConfig, E: Float = f32, D: Device = Cpu> {
    /// The tokens' vectors.
    pub word_embeddings: EmbeddingOf<C::Vocab, C::Width, E, D>,
    /// The positions' vectors.
    pub position_embeddings: EmbeddingOf<C::Context, C::Width, E, D>,
    /// The segments' vectors.
    pub token_type_embeddings: EmbeddingOf<usize, C::Width, E, D>,
    /// The norm of the sum.
    #[module(rename = "LayerNorm")]
    pub norm: LayerNormOf<C::Width, E, D>,
    /// The dropout of the result.
    pub dropout: Dropout,
}

impl<C: BertConfig, E: Float, D: Device> Embeddings<C, E, D> {
    pub(in crate::models) fn new(
        dev: &D,
        config: &ConfigFile,
        block: &Settings<C>,
    ) -> Result<Self> {
        let context = config.size("max_position_embeddings")?;
        let segments = config.size_or("type_vocab_size", 2)?;
        Ok(Self {
            word_embeddings: word_embeddings(dev, config, block.width)?,
            position_embeddings: EmbeddingOf::try_with_sizes(dev, context, block.width)?,
            token_type_embeddings: EmbeddingOf::try_with_sizes(dev, segments, block.width)?,
            norm: block.layer_norm(dev)?,
            dropout: block.dropout.clone(),
        })
    }

    /// The first states, from the words' vectors. Left out, `places` count from 0 and `segments` are 0.
    #[operation("Bert")]
    pub fn try_forward(
        &self,
        words: &PerToken<C::Width, E, D>,
        places: Option<&Tokens<D>>,
        segments: Option<&Tokens<D>>,
    ) -> Result<PerToken<C::Width, E, D>> {
        let (dev, seq, kinds) = (words.device(), words.shape().1, &self.token_type_embeddings);
        let sum = match places {
            Some(places) => self.position_embeddings.try_forward(places)?.try_add(words)?,
            None => {
                check_context(seq.0, self.position_embeddings.weight.shape().0.size())?;
                positions(&self.position_embeddings, dev, 0, seq)?.try_add(words)?
            }
        };
        let sum = match segments {
            Some(segments) => sum.try_add(kinds.try_forward(segments)?)?,
            None => sum.try_add(positions(kinds, dev, 0, Seq(1))?.try_select(Axis::<0>, 0)?)?,
        };
        self.dropout.try_forward(&self.norm.try_forward(&sum)?)
    }
}

/// Attention and a feed-forward network, each followed by a norm.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Block<C: BertConfig, E: Float = f32, D: Device = Cpu> {
    /// Self attention.
    #[module(rename = "")]
    pub attention: AttentionLayer<C::Width, C::Heads, E, D>,
    /// The dropout of its result.
    pub attention_output_dropout: Dropout,
    /// The norm after it.
    #[module(rename = "")]
    pub attention_norm: Renamed<LayerNormOf<C::Width, E, D>>,
    /// The feed-forward network.
    #[module(rename = "")]
    pub feed_forward: FeedForward<C::Width, C::Hidden, E, D>,
    /// The dropout of its result.
    pub output_dropout: Dropout,
    /// The norm after it.
    #[module(rename = "")]
    pub output_norm: Renamed<LayerNormOf<C::Width, E, D>>,
}

impl<C: BertConfig, E: Float, D: Device> Block<C, E, D> {
    pub(in crate::models) fn settings(config: &ConfigFile) -> Result<Settings<C>> {
        config.expect("position_embedding_type", "absolute")?;
        config.expect("is_causal", false)?;
        config.expect("is_decoder", false)?;
        let config = (config.clone().with_default("layer_norm_eps", 1e-12))
            .with_default("hidden_dropout_prob", 0.1)
            .with_default("attention_probs_dropout_prob", 0.1);
        BlockSettings::read(&config)
    }

    pub(in crate::models) fn new(dev: &D, block: &Settings<C>) -> Result<Self> {
        let names = [
            "attention.self.query",
            "attention.self.key",
            "attention.self.value",
            "attention.output.dense",
        ];
        Ok(Self {
            attention: AttentionLayer::try_new(dev, block, names)?,
            attention_output_dropout: block.dropout.clone(),
            attention_norm: Renamed::new("attention.output.LayerNorm", block.layer_norm(dev)?),
            feed_forward: FeedForward::try_new(dev, block, "intermediate.dense", "output.dense")?,
            output_dropout: block.dropout.clone(),
            output_norm: Renamed::new("output.LayerNorm", block.layer_norm(dev)?),
        })
    }

    /// The next states. `mask` hides padding.
    #[operation("Bert")]
    pub fn try_forward(
        &self,
        x: &PerToken<C::Width, E, D>,
        mask: Option<&Mask<D>>,
    ) -> Result<PerToken<C::Width, E, D>> {
        let attended = self.attention.try_attend(x, x, hiding(mask))?;
        let x = self.attention_output_dropout.try_forward(&{ attended })?.try_add(x)?;
        let x = self.attention_norm.try_forward(&{ x })?;
        let x = self.output_dropout.try_forward(&self.feed_forward.try_forward(&x)?)?.try_add(x)?;
        self.output_norm.try_forward(&x)
    }
}

/// The table of tokens, in which `pad_token_id` gets no gradient.
pub fn word_embeddings<Vocab: Dim, Width: Dim, E: Float, D: Device>(
    dev: &D,
    config: &ConfigFile,
    width: Width,
) -> Result<EmbeddingOf<Vocab, Width, E, D>> {
    let vocab: Vocab = config.size("vocab_size")?;
    let table = EmbeddingOf::try_with_sizes(dev, vocab, width)?;
    let padding = config.integer("pad_token_id")?.and_then(|token| usize::try_from(token).ok());
    match padding.filter(|&token| token < vocab.size()) {
        Some(token) => table.try_padding_idx(token),
        None => Ok(table),
    }
}

/// Takes an encoder out of a checkpoint that may have it under `name`, beside the heads of tasks.
pub fn adapt_encoder(weights: &mut StateDict, name: &str, heads: &[&str]) -> Result<()> {
    let prefix = format!("{name}.");
    weights.rename(|name| {
        let name = name.strip_prefix(&prefix).unwrap_or(name);
        name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
    })?;
    let unused =
        ["embeddings.position_ids", "embeddings.token_type_ids", "classifier.", "qa_outputs."];
    weights.retain(|name| !unused.iter().chain(heads).any(|start| name.starts_with(start)));
    Ok(())
}
