//! BERT, an encoder of texts.

mod parts;
mod pooling;

use std::fmt::Debug;

pub use parts::{Block, Embeddings};
pub(super) use parts::{Settings, adapt_encoder, word_embeddings};
pub use pooling::Pooling;

pub use super::Mask;
use super::classifier::{TextEncoder, TextHead, head_dropout};
use super::layers::each_state;
use super::{AnySize, Batch, ConfigFile, PerToken, Pretrained, Source, Tokens};
use crate::prelude::*;
use crate::{Result, operation, try_fused};

/// The sizes of a [`Bert`], a [`Roberta`](super::Roberta) or a [`DistilBert`](super::DistilBert). A
/// `Const` is checked against `config.json`, and a `usize` read from it.
pub trait BertConfig: Clone + Debug + Send + Sync + 'static {
    /// The number of different tokens: `vocab_size`.
    type Vocab: Dim;
    /// The width of a token's state: `hidden_size`.
    type Width: Dim;
    /// The width inside a feed-forward layer: `intermediate_size`.
    type Hidden: Dim;
    /// The number of attention heads: `num_attention_heads`.
    type Heads: Dim;
    /// The number of blocks: `num_hidden_layers`.
    type Layers: Dim;
    /// The most tokens at once: `max_position_embeddings`.
    type Context: Dim;
}

/// The sizes of [`MiniLm`].
#[derive(Clone, Copy, Debug)]
pub struct MiniLmConfig;

impl BertConfig for MiniLmConfig {
    type Vocab = Const<30_522>;
    type Width = Const<384>;
    type Hidden = Const<1536>;
    type Heads = Const<12>;
    type Layers = Const<6>;
    type Context = Const<512>;
}

impl BertConfig for AnySize {
    type Vocab = usize;
    type Width = usize;
    type Hidden = usize;
    type Heads = usize;
    type Layers = usize;
    type Context = usize;
}

/// `sentence-transformers/all-MiniLM-L6-v2`.
pub type MiniLm<E = f32, D = Cpu> = Bert<MiniLmConfig, E, D>;

/// BERT's encoder. Its `forward` takes texts with no padding. The pooler is part of a
/// [`TextClassifier`](super::TextClassifier).
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Bert<C: BertConfig, E: Float = f32, D: Device = Cpu> {
    /// What turns tokens into the first states.
    pub embeddings: Embeddings<C, E, D>,
    /// The blocks, from first to last.
    #[module(rename = "encoder.layer")]
    pub layers: Vec<Block<C, E, D>>,
    /// A checkpoint whose pooling cannot be followed still encodes, so the error waits for `embed`.
    #[module(skip)]
    pooling: Result<Pooling>,
}

impl<C: BertConfig, E: Float, D: Device> Bert<C, E, D> {
    /// The last state of each token. Padding goes at the ends of the texts, and `mask` hides it.
    /// `segments` tells the parts of a pair of texts apart, and is 0 if left out.
    #[operation("Bert")]
    pub fn try_encode(
        &self,
        tokens: &Tokens<D>,
        mask: Option<&Mask<D>>,
        segments: Option<&Tokens<D>>,
    ) -> Result<PerToken<C::Width, E, D>> {
        let words = self.embeddings.word_embeddings.try_forward(tokens)?;
        let first = self.embeddings.try_forward(&{ words }, None, segments)?;
        self.layers.iter().try_fold(first, |x, block| try_fused(|| block.try_forward(&x, mask)))
    }

    /// The states before the first block and after each. It takes the words' vectors in place of
    /// tokens, as `embeddings.word_embeddings` gives them.
    #[operation("Bert")]
    pub fn try_hidden_states(
        &self,
        words: &PerToken<C::Width, E, D>,
        mask: Option<&Mask<D>>,
        segments: Option<&Tokens<D>>,
    ) -> Result<Vec<PerToken<C::Width, E, D>>> {
        let first = self.embeddings.try_forward(words, None, segments)?;
        each_state(first, &self.layers, |block, x| block.try_forward(x, mask))
    }

    /// A vector of length 1 for each text, pooled from its real tokens' states as the checkpoint's
    /// pooling file says. With no such file it is their normalised mean.
    #[operation("Bert")]
    pub fn try_embed(
        &self,
        tokens: &Tokens<D>,
        mask: &Mask<D>,
    ) -> Result<Tensor<(Batch, C::Width), E, D>> {
        let pooling = *self.pooling.as_ref().map_err(pooling::unknown)?;
        let states = self.try_encode(tokens, Some(mask), None)?;
        match const { E::DTYPE.is_half() } {
            true => pooling.apply::<f32, _, _, _>(&states, mask),
            false => pooling.apply::<E, _, _, _>(&states, mask),
        }
    }

    /// Sets how [`embed`](Self::embed) pools, whatever the checkpoint says.
    pub fn pooling(self, pooling: Pooling) -> Self {
        Self { pooling: Ok(pooling), ..self }
    }

    /// The most tokens that a text can have.
    pub fn context(&self) -> usize {
        self.embeddings.position_embeddings.weight.shape().0.size()
    }
}

impl<C: BertConfig, E: Float, D: Device> Forward<Tokens<D>> for Bert<C, E, D> {
    type Output = PerToken<C::Width, E, D>;

    #[operation("Bert")]
    fn try_forward(&self, tokens: &Tokens<D>) -> Result<Self::Output> {
        self.try_encode(tokens, None, None)
    }
}

impl<C: BertConfig, E: Float, D: Device> Pretrained<D> for Bert<C, E, D> {
    fn from_config(dev: &D, config: &ConfigFile) -> Result<Self> {
        let config = &config.family(&["bert"])?;
        let block = Block::<C, E, D>::settings(config)?;
        let embeddings = Embeddings::new(dev, config, &block)?;
        let layers =
            config.layers::<C::Layers, _>("num_hidden_layers", || Block::new(dev, &block))?;
        Ok(Self { embeddings, layers, pooling: Ok(Pooling::Mean) })
    }

    fn read_other_files(&mut self, source: &Source) -> Result<()> {
        self.pooling = Pooling::of(source);
        Ok(())
    }

    fn adapt(&self, weights: &mut StateDict) -> Result<()> {
        adapt_encoder(weights, Self::NAME, &["pooler.", "cls."])
    }
}

impl<C: BertConfig, E: Float, D: Device> TextEncoder for Bert<C, E, D> {
    const NAME: &'static str = "bert";
    type Width = C::Width;
    type Element = E;
    type Device = D;

    fn width(&self) -> C::Width {
        self.embeddings.norm.weight.shape().0
    }

    fn last_states(
        &self,
        tokens: &Tokens<D>,
        mask: Option<&Mask<D>>,
        segments: Option<&Tokens<D>>,
    ) -> Result<PerToken<C::Width, E, D>> {
        self.try_encode(tokens, mask, segments)
    }

    fn text_head<Classes: Dim>(
        &self,
        dev: &D,
        config: &ConfigFile,
        classes: Classes,
    ) -> Result<TextHead<C::Width, Classes, E, D>> {
        let mut head =
            TextHead::try_new(dev, self.width(), classes, "bert.pooler.dense", "classifier")?;
        head.dropout = head_dropout(config)?;
        Ok(head)
    }
}
