//! What every model that predicts the next token can do.

mod cache;
mod cached;
mod config;
mod decoder;
mod decoder_only;
mod positions;
mod request;
mod sampling;
mod single;
mod text;

pub use self::cache::{LanguageCache, LanguageCacheOf};
pub use self::cached::CachedDecoder;
pub use self::config::GenerationConfig;
pub use self::decoder::{Beams, Completions, Decoder, NextLogits};
pub use self::decoder_only::DecoderOnly;
pub use self::positions::Positions;
pub use self::request::{Completion, Delta, Finish, LogProbs, Request};
pub use self::sampling::Sampling;
pub use self::single::Generation;
pub use self::text::Detokenizer;
use super::transformer::check_context;
use super::{PerToken, Tokens};
use crate::prelude::*;
use crate::{Result, operation};

/// A model that scores each possible next token.
pub trait LanguageModel<E: Float, D: Device>: Sized {
    /// The number of different tokens.
    type Vocab: Dim;
    /// The width of a token's state.
    type Width: Dim;

    /// The most tokens that it can see at once.
    fn context(&self) -> usize;

    /// The device of its weights.
    fn device(&self) -> D;

    /// The layer from states to scores.
    fn head(&self) -> &LinearOf<Self::Width, Self::Vocab, E, D>;

    /// Runs the layers on tokens that follow the `cache.len()` before, and appends to each
    /// [layer's](LanguageCache::layer) cache. Implement this, and call [`states`](Self::states).
    fn run_layers(
        &self,
        tokens: &Tokens<D>,
        cache: &mut LanguageCache<E, D>,
    ) -> Result<PerToken<Self::Width, E, D>>;

    /// Whether [`run_layers`](Self::run_layers) takes its positions and its masks from
    /// [`LanguageCache::positions`]. Prompts of different lengths then share each pass.
    fn takes_padding(&self) -> bool {
        false
    }

    /// The tokens that end a text, as the checkpoint [lists them](GenerationConfig::end_tokens).
    fn end_tokens(&self) -> Result<Vec<i64>> {
        Ok(Vec::new())
    }

    /// The last layer's states for new tokens, which join the cache. After an error the cache is as
    /// it was.
    #[operation]
    fn try_states(
        &self,
        tokens: &Tokens<D>,
        cache: &mut LanguageCache<E, D>,
    ) -> Result<PerToken<Self::Width, E, D>> {
        cache.extend(tokens.shape(), None, self.context(), |cache| self.run_layers(tokens, cache))
    }

    /// The logits of the token after each new one, given those in the cache, which they join.
    #[operation]
    fn try_forward_cached(
        &self,
        tokens: &Tokens<D>,
        cache: &mut LanguageCache<E, D>,
    ) -> Result<PerToken<Self::Vocab, E, D>> {
        self.head().try_forward(&self.try_states(tokens, cache)?)
    }

    /// Up to `count` tokens that continue the prompt, each computed when it is asked for.
    ///
    /// It is an error if the prompt is empty, or if it and its continuation outgrow the context.
    fn generate(
        &self,
        prompt: &[i64],
        count: usize,
        sampling: Sampling,
    ) -> Result<Generation<'_, Self, E, D>> {
        Generation::new(self, prompt, count, sampling).map_err(|error| error.during("generate"))
    }

    /// The whole continuation of one request.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// use tensure::models::{AnySize, Finish, LanguageModel, Llama, Request};
    ///
    /// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/models/llama");
    /// let model = Llama::<AnySize>::pretrained(&Cpu::default(), folder)?;
    /// let answer = model.complete(Request::new(&[1, 5, 9], 4).until([]))?;
    /// assert_eq!((answer.tokens.len(), answer.finish), (4, Finish::Length));
    /// # Ok::<(), tensure::Error>(())
    /// ```
    fn complete(&self, request: Request<'_>) -> Result<Completion> {
        Ok(self.generate_batch([request])?.finish()?.remove(0))
    }

    /// [Continues](Decoder::generate) several requests at once. Each gives what it gives alone, and
    /// leaves the batch when it has finished.
    fn generate_batch<'a>(
        &self,
        requests: impl IntoIterator<Item = Request<'a>>,
    ) -> Result<Completions<'a, CachedDecoder<'_, Self, E, D>, D>> {
        CachedDecoder::new(self).generate(requests)
    }

    /// The best continuations of each request, by [beam search](Decoder::beam_search).
    fn beam_search<'a>(
        &self,
        requests: impl IntoIterator<Item = Request<'a>>,
        beams: Beams,
    ) -> Result<Vec<Vec<Completion>>> {
        CachedDecoder::new(self).beam_search(requests, beams)
    }
}
