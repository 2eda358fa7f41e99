//! RoBERTa and XLM-RoBERTa: BERT's network, with positions that pass over padding.

use super::bert::{BertConfig, Block, Embeddings, Mask, adapt_encoder};
use super::classifier::{TextEncoder, TextHead, head_dropout};
use super::layers::each_state;
use super::transformer::check_context;
use super::{ConfigFile, PerToken, Pretrained, Seq, Tokens};
use crate::prelude::*;
use crate::{Result, operation, try_fused};

/// The sizes of [`RobertaBase`].
#[derive(Clone, Copy, Debug)]
pub struct RobertaBaseConfig;

impl BertConfig for RobertaBaseConfig {
    type Vocab = Const<50_265>;
    type Width = Const<768>;
    type Hidden = Const<3072>;
    type Heads = Const<12>;
    type Layers = Const<12>;
    type Context = Const<514>;
}

/// `FacebookAI/roberta-base`.
pub type RobertaBase<E = f32, D = Cpu> = Roberta<RobertaBaseConfig, E, D>;

/// RoBERTa's encoder. Its `forward` takes texts with no padding.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Roberta<C: BertConfig, E: Float = f32, D: Device = Cpu> {
    /// What turns tokens into the first states.
    pub embeddings: Embeddings<C, E, D>,
    /// The blocks, from first to last.
    #[module(rename = "encoder.layer")]
    pub layers: Vec<Block<C, E, D>>,
    /// The padding token. It is the position of padding too, and real tokens count on from it.
    padding: i64,
}

impl<C: BertConfig, E: Float, D: Device> Roberta<C, E, D> {
    /// The last state of each token. `mask` hides padding, and `segments` is 0 if left out.
    #[operation("Roberta")]
    pub fn try_encode(
        &self,
        tokens: &Tokens<D>,
        mask: Option<&Mask<D>>,
        segments: Option<&Tokens<D>>,
    ) -> Result<PerToken<C::Width, E, D>> {
        let places = self.places(&tokens.try_ne(self.padding)?)?;
        let words = self.embeddings.word_embeddings.try_forward(tokens)?;
        let first = self.embeddings.try_forward(&{ words }, Some(&places), segments)?;
        self.layers.iter().try_fold(first, |x, block| try_fused(|| block.try_forward(&x, mask)))
    }

    /// The states before the first block and after each. It takes the words' vectors in place of
    /// tokens, as `embeddings.word_embeddings` gives them, and so knows padding by `mask` alone.
    #[operation("Roberta")]
    pub fn try_hidden_states(
        &self,
        words: &PerToken<C::Width, E, D>,
        mask: Option<&Mask<D>>,
        segments: Option<&Tokens<D>>,
    ) -> Result<Vec<PerToken<C::Width, E, D>>> {
        let (batch, seq, _) = words.shape();
        let all = || words.device().try_full_like((batch, seq), true);
        let places = self.places(&mask.cloned().map_or_else(all, Ok)?)?;
        let first = self.embeddings.try_forward(words, Some(&places), segments)?;
        each_state(first, &self.layers, |block, x| block.try_forward(x, mask))
    }

    /// The most tokens that a text can have.
    pub fn context(&self) -> usize {
        self.embeddings.position_embeddings.weight.shape().0.size() - self.padding as usize - 1
    }

    fn places(&self, is_real: &Mask<D>) -> Result<Tokens<D>> {
        check_context(is_real.shape().1.0, self.context())?;
        let real = is_real.try_to_dtype::<i64>()?;
        real.try_cumsum(real.axis(Seq))?.try_mul(&real)?.try_add(self.padding)
    }
}

impl<C: BertConfig, E: Float, D: Device> Forward<Tokens<D>> for Roberta<C, E, D> {
    type Output = PerToken<C::Width, E, D>;

    #[operation("Roberta")]
    fn try_forward(&self, tokens: &Tokens<D>) -> Result<Self::Output> {
        self.try_encode(tokens, None, None)
    }
}

impl<C: BertConfig, E: Float, D: Device> Pretrained<D> for Roberta<C, E, D> {
    fn from_config(dev: &D, config: &ConfigFile) -> Result<Self> {
        let config = &config.family(&["roberta", "xlm-roberta"])?.with_default("pad_token_id", 1);
        let block = Block::<C, E, D>::settings(config)?;
        let mut embeddings = Embeddings::new(dev, config, &block)?;
        let padding = config.integer("pad_token_id")?.unwrap_or_default();
        let rows = config.size::<C::Context>("max_position_embeddings")?.size();
        ensure!(
            (0..rows as i64).contains(&padding),
            Format,
            "config.json has {padding} for `pad_token_id`, which is not one of the {rows} positions"
        );
        embeddings.position_embeddings =
            embeddings.position_embeddings.try_padding_idx(padding as usize)?;
        let layers =
            config.layers::<C::Layers, _>("num_hidden_layers", || Block::new(dev, &block))?;
        Ok(Self { embeddings, layers, padding })
    }

    fn adapt(&self, weights: &mut StateDict) -> Result<()> {
        adapt_encoder(weights, Self::NAME, &["pooler.", "lm_head."])
    }
}

impl<C: BertConfig, E: Float, D: Device> TextEncoder for Roberta<C, E, D> {
    const NAME: &'static str = "roberta";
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
        let mut head = TextHead::try_new(
            dev,
            self.width(),
            classes,
            "classifier.dense",
            "classifier.out_proj",
        )?;
        (head.input_dropout, head.dropout) = (head_dropout(config)?, head_dropout(config)?);
        Ok(head)
    }
}
