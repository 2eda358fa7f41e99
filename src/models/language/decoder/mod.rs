//! What generation needs of a model.

mod batch;
mod beams;
mod draft;

pub use self::batch::Completions;
pub use self::beams::Beams;
use super::text::Text;
use super::{Completion, Delta, Finish, LogProbs, Request};
use crate::Result;
use crate::models::Batch;
use crate::prelude::*;

/// For each row of a batch, the logit of each token that could come next.
pub type NextLogits<D = Cpu> = Tensor<(Batch, usize), f32, D>;

/// A model together with the state of the batch that it is continuing, such as its caches and an
/// encoder's output. Implement it to get batches, streaming, penalties, stop strings and beam search.
///
/// A [`LanguageModel`](super::LanguageModel) needs none of its own: it has [`CachedDecoder`](super::CachedDecoder).
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::Result;
/// use tensure::models::{Batch, Decoder, NextLogits, Request};
///
/// /// Counts on from the last token. It has no state, so `reorder` has nothing to move.
/// struct Counter;
///
/// impl Decoder<Cpu> for Counter {
///     fn check(&self, _prompt: &[i64], _count: usize) -> Result<()> {
///         Ok(())
///     }
///
///     fn start(&mut self, prompts: &[&[i64]], _count: usize) -> Result<NextLogits> {
///         self.advance(&Vec::from_iter(prompts.iter().map(|prompt| *prompt.last().unwrap_or(&0))))
///     }
///
///     fn advance(&mut self, tokens: &[i64]) -> Result<NextLogits> {
///         let logits = tokens.iter().flat_map(|last| (0..10).map(move |next| f32::from(next == last + 1)));
///         Cpu::default().try_tensor_from_vec(Vec::from_iter(logits), (Batch(tokens.len()), 10))
///     }
///
///     fn reorder(&mut self, _rows: &[usize]) -> Result<()> {
///         Ok(())
///     }
/// }
///
/// let texts = Counter.generate([Request::new(&[4], 2), Request::new(&[9, 1], 3)])?.finish()?;
/// assert_eq!((&*texts[0].tokens, &*texts[1].tokens), (&[5, 6][..], &[2, 3, 4][..]));
/// # Ok::<(), tensure::Error>(())
/// ```
pub trait Decoder<D: Device>: Sized {
    /// Refuses a prompt that it cannot continue by `count` tokens. All are checked before any is run.
    fn check(&self, prompt: &[i64], count: usize) -> Result<()>;

    /// Runs the prompts, one for each row. Their lengths differ, and none will get more than `count`
    /// tokens. An encoder-decoder model encodes here, and gives its decoder the start token.
    fn start(&mut self, prompts: &[&[i64]], count: usize) -> Result<NextLogits<D>>;

    /// Adds one token to each row.
    fn advance(&mut self, tokens: &[i64]) -> Result<NextLogits<D>>;

    /// Makes row `i` of all of its state what row `rows[i]` was. This drops the rows that have
    /// finished, and repeats those that several beams continue.
    fn reorder(&mut self, rows: &[usize]) -> Result<()>;

    /// The tokens that end a text, unless its request [names others](Request::until).
    fn end_tokens(&self) -> Result<Vec<i64>> {
        Ok(Vec::new())
    }

    /// The tokens that the repetition penalty and the hooks see before the new ones: the prompt, or
    /// for an encoder-decoder model what its decoder starts from.
    fn history(&self, prompt: &[i64]) -> Vec<i64> {
        prompt.to_vec()
    }

    /// Applies the model's own rules to a row's logits, given its new tokens so far. It comes after
    /// the repetition penalty and before the hooks.
    fn adjust(&self, _generated: &[i64], _logits: &mut [f32]) {}

    /// Continues all of the requests as one batch. Each step is computed when it is asked for.
    ///
    /// # Errors
    ///
    /// If a request has a setting out of range, or fails the [`check`](Self::check).
    fn generate<'a>(
        self,
        requests: impl IntoIterator<Item = Request<'a>>,
    ) -> Result<Completions<'a, Self, D>> {
        Completions::new(self, Vec::from_iter(requests)).map_err(|error| error.during("generate"))
    }

    /// The best continuations of each request, from the first down: as many as there are beams, or
    /// fewer if no more are possible. Penalties and hooks see log probabilities in place of logits.
    ///
    /// # Errors
    ///
    /// Those of [`generate`](Self::generate) and of the model, or if a request is not greedy.
    fn beam_search<'a>(
        self,
        requests: impl IntoIterator<Item = Request<'a>>,
        beams: Beams,
    ) -> Result<Vec<Vec<Completion>>> {
        no_grad(|| beams::search(self, Vec::from_iter(requests), beams))
            .map_err(|error| error.during("beam_search"))
    }
}
