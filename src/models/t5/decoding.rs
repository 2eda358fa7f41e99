//! Generating with T5.

use std::fmt;

use super::{T5, T5Config};
use crate::Result;
use crate::models::layers::DecoderCache;
use crate::models::transformer::check_tokens;
use crate::models::{Batch, Decoder, Mask, NextLogits, Seq};
use crate::prelude::*;

/// A [`T5`] as a [`Decoder`]: each request's prompt goes to the encoder, and the decoder answers.
pub struct Decoding<'a, C: T5Config, E: Float = f32, D: Device = Cpu> {
    model: &'a T5<C, E, D>,
    cache: Option<DecoderCache<C::Heads, E, D>>,
}

impl<C: T5Config, E: Float, D: Device> T5<C, E, D> {
    /// The model, ready to [generate](Decoder::generate) or to [search](Decoder::beam_search).
    ///
    /// ```
    /// use tensure::models::{AnySize, Decoder, Request, T5};
    ///
    /// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/models/families/t5");
    /// let model = T5::<AnySize>::pretrained(&tensure::Cpu::default(), folder)?;
    /// let answers = model.decoding().generate([Request::new(&[7, 4, 1], 5)])?.finish()?;
    /// assert!(answers[0].tokens.len() <= 5);
    /// # Ok::<(), tensure::Error>(())
    /// ```
    pub fn decoding(&self) -> Decoding<'_, C, E, D> {
        Decoding { model: self, cache: None }
    }
}

impl<C: T5Config, E: Float, D: Device> Decoding<'_, C, E, D> {
    fn device(&self) -> D {
        self.model.decoder.norm.weight.tensor().device().clone()
    }

    fn cache(&mut self) -> Result<&mut DecoderCache<C::Heads, E, D>> {
        self.cache.as_mut().ok_or_else(|| error!(Argument, "the decoding has not started"))
    }
}

impl<C: T5Config, E: Float, D: Device> Decoder<D> for Decoding<'_, C, E, D> {
    fn check(&self, prompt: &[i64], _count: usize) -> Result<()> {
        let vocab = self.model.shared.weight.shape().0.size();
        check_tokens(prompt, vocab)?;
        check_tokens(&[self.model.start_token()?], vocab)
    }

    fn start(&mut self, prompts: &[&[i64]], _count: usize) -> Result<NextLogits<D>> {
        let (model, dev) = (self.model, self.device());
        let longest = prompts.iter().map(|prompt| prompt.len()).max().unwrap_or(0);
        let shape = (Batch(prompts.len()), Seq(longest));
        let places = || prompts.iter().flat_map(|prompt| (0..longest).map(|at| prompt.get(at)));
        let tokens = Vec::from_iter(places().map(|token| token.copied().unwrap_or(0)));
        let is_real = Vec::from_iter(places().map(|token| token.is_some()));
        let mask: Option<Mask<D>> = is_real
            .contains(&false)
            .then(|| dev.try_tensor_from_vec(&is_real, shape))
            .transpose()?;
        let states = model.try_encode(&dev.try_tensor_from_vec(tokens, shape)?, mask.as_ref())?;
        self.cache = Some(model.decoder.try_cache(&states, mask.as_ref())?);
        self.advance(&vec![model.start_token()?; prompts.len()])
    }

    fn advance(&mut self, tokens: &[i64]) -> Result<NextLogits<D>> {
        let tokens = self.device().try_tensor_from_vec(tokens, (Batch(tokens.len()), Seq(1)))?;
        let logits = self.model.try_forward_cached(&tokens, self.cache()?)?;
        logits.try_select(logits.axis(Seq), 0)?.try_to_dtype()?.try_realize()
    }

    fn reorder(&mut self, rows: &[usize]) -> Result<()> {
        self.cache()?.try_reorder(rows)
    }

    fn end_tokens(&self) -> Result<Vec<i64>> {
        self.model.generation.end_tokens()
    }

    fn history(&self, _prompt: &[i64]) -> Vec<i64> {
        self.model.start_token().into_iter().collect()
    }
}

impl<C: T5Config, E: Float, D: Device> fmt::Debug for Decoding<'_, C, E, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Decoding(len={})", self.cache.as_ref().map_or(0, DecoderCache::len))
    }
}
