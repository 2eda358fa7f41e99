//! The tokens of one text, drawn from the device's own random stream.

use std::fmt;

use super::{CachedDecoder, Decoder, LanguageModel, Sampling};
use crate::Result;
use crate::prelude::*;

/// The tokens that continue a prompt, from [`LanguageModel::generate`]. It ends after an error.
#[must_use = "a token is computed only when it is asked for"]
pub struct Generation<'a, M, E = f32, D = Cpu> {
    decoder: CachedDecoder<'a, M, E, D>,
    /// The tokens that the decoder has not seen.
    fresh: Vec<i64>,
    left: usize,
    sampling: Sampling,
    ends: Vec<i64>,
}

impl<'a, M: LanguageModel<E, D>, E: Float, D: Device> Generation<'a, M, E, D> {
    pub(super) fn new(
        model: &'a M,
        prompt: &[i64],
        left: usize,
        sampling: Sampling,
    ) -> Result<Self> {
        let decoder = CachedDecoder::new(model);
        sampling.check()?;
        decoder.check(prompt, left)?;
        Ok(Self { decoder, fresh: prompt.to_vec(), left, sampling, ends: Vec::new() })
    }

    /// Ends the text at any of these tokens, which is left out. The checkpoint's are
    /// [`end_tokens`](LanguageModel::end_tokens).
    pub fn until(self, ends: impl IntoIterator<Item = i64>) -> Self {
        Self { ends: ends.into_iter().collect(), ..self }
    }

    /// Holds the keys and values [in `f16`](KvCache::in_f16). After the first token it is too late,
    /// and changes nothing.
    pub fn cache_in_f16(self) -> Self {
        Self { decoder: self.decoder.cache_in_f16(), ..self }
    }

    fn step(&mut self) -> Result<i64> {
        let logits = match self.decoder.batch() {
            0 => self.decoder.start(&[&self.fresh], self.left)?,
            _ => self.decoder.advance(&self.fresh)?,
        };
        let token = self.sampling.choose(&logits.try_select(Axis::<0>, 0)?)?;
        self.fresh = vec![token];
        Ok(token)
    }
}

impl<M: LanguageModel<E, D>, E: Float, D: Device> Iterator for Generation<'_, M, E, D> {
    type Item = Result<i64>;

    fn next(&mut self) -> Option<Result<i64>> {
        self.left = self.left.checked_sub(1)?;
        let token = no_grad(|| self.step());
        let ended = token.as_ref().is_ok_and(|token| self.ends.contains(token));
        if ended || token.is_err() {
            self.left = 0;
        }
        (!ended).then_some(token)
    }
}

impl<M, E, D> fmt::Debug for Generation<'_, M, E, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Generation(left={}, {:?})", self.left, self.sampling)
    }
}
