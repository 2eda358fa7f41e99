//! DistilBERT: BERT's blocks, with no segments and no pooler.

use super::bert::{BertConfig, Block, Mask, Settings, adapt_encoder, word_embeddings};
use super::classifier::{TextEncoder, TextHead};
use super::layers::{AttentionLayer, FeedForward, Renamed, each_state};
use super::transformer::{check_context, positions};
use super::{ConfigFile, PerToken, Pretrained, Tokens};
use crate::prelude::*;
use crate::{Result, operation, try_fused};

/// The sizes of [`DistilBertBase`].
#[derive(Clone, Copy, Debug)]
pub struct DistilBertBaseConfig;

impl BertConfig for DistilBertBaseConfig {
    type Vocab = Const<30_522>;
    type Width = Const<768>;
    type Hidden = Const<3072>;
    type Heads = Const<12>;
    type Layers = Const<6>;
    type Context = Const<512>;
}

/// `distilbert/distilbert-base-uncased`.
pub type DistilBertBase<E = f32, D = Cpu> = DistilBert<DistilBertBaseConfig, E, D>;

/// DistilBERT's encoder. Its `forward` takes texts with no padding.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct DistilBert<C: BertConfig, E: Float = f32, D: Device = Cpu> {
    /// What turns tokens into the first states.
    pub embeddings: Embeddings<C, E, D>,
    /// The blocks, from first to last.
    #[module(rename = "transformer.layer")]
    pub layers: Vec<Block<C, E, D>>,
}

/// The normalised sum of a token's and its position's vectors.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Embeddings<C: BertConfig, E: Float = f32, D: Device = Cpu> {
    /// The tokens' vectors.
    pub word_embeddings: EmbeddingOf<C::Vocab, C::Width, E, D>,
    /// The positions' vectors.
    pub position_embeddings: EmbeddingOf<C::Context, C::Width, E, D>,
    /// The norm of the sum.
    #[module(rename = "LayerNorm")]
    pub norm: LayerNormOf<C::Width, E, D>,
    /// The dropout of the result.
    pub dropout: Dropout,
}

/// The first states, from the words' vectors.
impl<C: BertConfig, E: Float, D: Device> Forward<PerToken<C::Width, E, D>> for Embeddings<C, E, D> {
    type Output = PerToken<C::Width, E, D>;

    #[operation("DistilBert")]
    fn try_forward(&self, words: &PerToken<C::Width, E, D>) -> Result<Self::Output> {
        let (table, seq) = (&self.position_embeddings, words.shape().1);
        check_context(seq.0, table.weight.shape().0.size())?;
        let sum = positions(table, words.device(), 0, seq)?.try_add(words)?;
        self.dropout.try_forward(&self.norm.try_forward(&sum)?)
    }
}

impl<C: BertConfig, E: Float, D: Device> DistilBert<C, E, D> {
    /// The last state of each token. Padding goes at the ends of the texts, and `mask` hides it.
    #[operation("DistilBert")]
    pub fn try_encode(
        &self,
        tokens: &Tokens<D>,
        mask: Option<&Mask<D>>,
    ) -> Result<PerToken<C::Width, E, D>> {
        let words = self.embeddings.word_embeddings.try_forward(tokens)?;
        let first = self.embeddings.try_forward(&{ words })?;
        self.layers.iter().try_fold(first, |x, block| try_fused(|| block.try_forward(&x, mask)))
    }

    /// The states before the first block and after each. It takes the words' vectors in place of
    /// tokens, as `embeddings.word_embeddings` gives them.
    #[operation("DistilBert")]
    pub fn try_hidden_states(
        &self,
        words: &PerToken<C::Width, E, D>,
        mask: Option<&Mask<D>>,
    ) -> Result<Vec<PerToken<C::Width, E, D>>> {
        let first = self.embeddings.try_forward(words)?;
        each_state(first, &self.layers, |block, x| block.try_forward(x, mask))
    }

    /// The most tokens that a text can have.
    pub fn context(&self) -> usize {
        self.embeddings.position_embeddings.weight.shape().0.size()
    }
}

impl<C: BertConfig, E: Float, D: Device> Forward<Tokens<D>> for DistilBert<C, E, D> {
    type Output = PerToken<C::Width, E, D>;

    #[operation("DistilBert")]
    fn try_forward(&self, tokens: &Tokens<D>) -> Result<Self::Output> {
        self.try_encode(tokens, None)
    }
}

impl<C: BertConfig, E: Float, D: Device> Pretrained<D> for DistilBert<C, E, D> {
    fn from_config(dev: &D, config: &ConfigFile) -> Result<Self> {
        let config = &(config.family(&["distilbert"])?)
            .with_key("hidden_size", "dim")
            .with_key("intermediate_size", "hidden_dim")
            .with_key("num_attention_heads", "n_heads")
            .with_key("hidden_act", "activation")
            .with_key("hidden_dropout_prob", "dropout")
            .with_key("attention_probs_dropout_prob", "attention_dropout");
        let mut block = Block::<C, E, D>::settings(config)?;
        // transformers takes no other, whatever the file says.
        block.eps = 1e-12;
        let context = config.size("max_position_embeddings")?;
        let embeddings = Embeddings {
            word_embeddings: word_embeddings(dev, config, block.width)?,
            position_embeddings: EmbeddingOf::try_with_sizes(dev, context, block.width)?,
            norm: block.layer_norm(dev)?,
            dropout: block.dropout.clone(),
        };
        let layers = config.layers::<C::Layers, _>("n_layers", || new_block(dev, &block))?;
        Ok(Self { embeddings, layers })
    }

    fn adapt(&self, weights: &mut StateDict) -> Result<()> {
        adapt_encoder(weights, Self::NAME, &["vocab_", "pre_classifier."])
    }
}

fn new_block<C: BertConfig, E: Float, D: Device>(
    dev: &D,
    block: &Settings<C>,
) -> Result<Block<C, E, D>> {
    let names = ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin"];
    Ok(Block {
        attention: AttentionLayer::try_new(dev, block, names)?,
        attention_output_dropout: Dropout::try_new(0.0)?,
        attention_norm: Renamed::new("sa_layer_norm", block.layer_norm(dev)?),
        feed_forward: FeedForward::try_new(dev, block, "ffn.lin1", "ffn.lin2")?,
        output_dropout: block.dropout.clone(),
        output_norm: Renamed::new("output_layer_norm", block.layer_norm(dev)?),
    })
}

impl<C: BertConfig, E: Float, D: Device> TextEncoder for DistilBert<C, E, D> {
    const NAME: &'static str = "distilbert";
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
        _segments: Option<&Tokens<D>>,
    ) -> Result<PerToken<C::Width, E, D>> {
        self.try_encode(tokens, mask)
    }

    fn text_head<Classes: Dim>(
        &self,
        dev: &D,
        config: &ConfigFile,
        classes: Classes,
    ) -> Result<TextHead<C::Width, Classes, E, D>> {
        let mut head =
            TextHead::try_new(dev, self.width(), classes, "pre_classifier", "classifier")?;
        head.activation = Activation::Relu;
        head.dropout = config.dropout("seq_classif_dropout", 0.2)?;
        Ok(head)
    }
}
