//! The inside of a language model: embeddings and padding in, hidden states out.

use super::{LanguageCache, LanguageCacheOf, LanguageModel};
use crate::models::{Batch, HeadWidth, Mask, PerToken, Tokens};
use crate::nn::HoldsKeys;
use crate::prelude::*;
use crate::{Result, operation};

/// A transformer that predicts the next token, opened: it takes embeddings and padded batches, gives
/// its hidden states, and has a cache with its sizes in its type.
///
/// A `mask` is false for padding, which may stand anywhere. The results there mean nothing.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::models::{AnySize, Batch, DecoderOnly, Llama, Seq};
///
/// # let (dev, folder) = (Cpu::default(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/models/llama"));
/// let model = Llama::<AnySize>::pretrained(&dev, folder)?;
/// let embeddings = model.embeddings(&dev.tensor_from_vec([1, 5, 9], (Batch(1), Seq(3))));
/// assert_eq!(model.hidden_states(&embeddings, None).len(), model.layers.len() + 1);
///
/// let mut cache = model.cache();
/// let logits = model.lm_head.forward(&model.decode(&embeddings, None, &mut cache));
/// assert_eq!((logits.shape().1, cache.len()), (Seq(3), 3));
/// # Ok::<(), tensure::Error>(())
/// ```
///
/// Another model's cache does not compile:
///
/// ```compile_fail,E0277
/// use tensure::models::{DecoderOnly, Gpt2Small, SmolLm2, Tokens};
///
/// fn mix_up(gpt2: &Gpt2Small, llama: &SmolLm2, tokens: &Tokens) {
///     let _ = llama.logits(tokens, None, &mut gpt2.cache());
/// }
/// ```
pub trait DecoderOnly<E: Float, D: Device>: LanguageModel<E, D> {
    /// The number of heads of keys and values.
    type KeyHeads: Dim;

    /// The table of the tokens' vectors.
    fn token_table(&self) -> &EmbeddingOf<Self::Vocab, Self::Width, E, D>;

    /// Runs the blocks and the last norm at the cache's [positions](LanguageCache::positions), and
    /// shows `inspect` the input of each block. Implement this, and call [`decode`](Self::decode).
    fn run_blocks<Sizes: HoldsKeys<Batch, Self::KeyHeads, HeadWidth>>(
        &self,
        embeddings: &PerToken<Self::Width, E, D>,
        cache: &mut LanguageCache<E, D, Sizes>,
        inspect: &mut dyn FnMut(&PerToken<Self::Width, E, D>),
    ) -> Result<PerToken<Self::Width, E, D>>;

    /// An empty cache for this model.
    fn cache(&self) -> LanguageCacheOf<Self::KeyHeads, E, D> {
        LanguageCache::new().realize()
    }

    /// The tokens' vectors, without positions: transformers' `inputs_embeds`.
    #[operation]
    fn try_embeddings(&self, tokens: &Tokens<D>) -> Result<PerToken<Self::Width, E, D>> {
        self.token_table().try_forward(tokens)
    }

    /// The last states for new [embeddings](Self::embeddings), which join the cache. After an error
    /// the cache is as it was.
    #[operation]
    fn try_decode<Sizes: HoldsKeys<Batch, Self::KeyHeads, HeadWidth>>(
        &self,
        embeddings: &PerToken<Self::Width, E, D>,
        mask: Option<&Mask<D>>,
        cache: &mut LanguageCache<E, D, Sizes>,
    ) -> Result<PerToken<Self::Width, E, D>> {
        let (batch, seq, _) = embeddings.shape();
        let run = |cache: &mut _| self.run_blocks(embeddings, cache, &mut |_| ());
        cache.extend((batch, seq), mask, self.context(), run)
    }

    /// The logits of the token after each new one, given those in the cache, which they join.
    #[operation]
    fn try_logits<Sizes: HoldsKeys<Batch, Self::KeyHeads, HeadWidth>>(
        &self,
        tokens: &Tokens<D>,
        mask: Option<&Mask<D>>,
        cache: &mut LanguageCache<E, D, Sizes>,
    ) -> Result<PerToken<Self::Vocab, E, D>> {
        self.head().try_forward(&self.try_decode(&self.try_embeddings(tokens)?, mask, cache)?)
    }

    /// The input of each block, and then the last states, as transformers lists them.
    #[operation]
    fn try_hidden_states(
        &self,
        embeddings: &PerToken<Self::Width, E, D>,
        mask: Option<&Mask<D>>,
    ) -> Result<Vec<PerToken<Self::Width, E, D>>> {
        let ((batch, seq, _), mut all) = (embeddings.shape(), Vec::new());
        let run = |cache: &mut _| self.run_blocks(embeddings, cache, &mut |x| all.push(x.clone()));
        let last = self.cache().extend((batch, seq), mask, self.context(), run)?;
        all.push(last);
        Ok(all)
    }
}
