//! What the transformers share: positions, the limit on their number, and the last layer.

use super::{AttentionWeights, DecoderOnly, Mask, PerToken, Positions, Seq};
use crate::Result;
use crate::prelude::*;

/// The rows of a table of positions for `seq` tokens from `start`.
pub fn positions<Context: Dim, Width: Dim, E: Float, D: Device>(
    table: &EmbeddingOf<Context, Width, E, D>,
    dev: &D,
    start: usize,
    seq: Seq,
) -> Result<Tensor<(Seq, Width), E, D>> {
    let positions: Tensor<(Seq,), i64, D> = dev.try_arange_like((seq,))?;
    table.try_forward(&positions.try_add(start as i64)?)
}

pub fn check_context(tokens: usize, context: usize) -> Result<()> {
    ensure!(
        tokens <= context,
        Shape,
        "{tokens} tokens do not fit the model's context of {context}"
    );
    Ok(())
}

/// Refuses an empty prompt, and one with a token that the model does not have.
pub fn check_tokens(prompt: &[i64], vocab: usize) -> Result<()> {
    ensure!(!prompt.is_empty(), Argument, "the prompt has no tokens");
    if let Some(token) = prompt.iter().find(|token| !(0..vocab as i64).contains(token)) {
        bail!(Index, "token {token} is outside the vocabulary of {vocab}");
    }
    Ok(())
}

/// [`check_tokens`], and that the context has room for `count` more.
pub fn check_prompt(prompt: &[i64], count: usize, vocab: usize, context: usize) -> Result<()> {
    check_tokens(prompt, vocab)?;
    check_context(prompt.len(), context)?;
    // The last token is never fed back.
    let room = context - prompt.len() + 1;
    ensure!(
        count <= room,
        Shape,
        "after a prompt of {} tokens, the model's context of {context} allows {room} more, not {count}",
        prompt.len()
    );
    Ok(())
}

/// The layer that scores the tokens of a table, with the table's own weights if it is `tied`.
pub fn head<Vocab: Dim, Width: Dim, E: Float, D: Device>(
    dev: &D,
    table: &EmbeddingOf<Vocab, Width, E, D>,
    tied: bool,
) -> Result<LinearOf<Width, Vocab, E, D>> {
    let (vocab, width) = table.weight.shape();
    let mut head = LinearOf::try_with_sizes(dev, width, vocab)?.without_bias();
    if tied {
        head.weight = table.weight.tie();
    }
    Ok(head)
}

/// The attention weights of each of a model's blocks, which `weigh` finds from its number and input.
pub fn attention_weights<M: DecoderOnly<E, D>, Heads: Dim, E: Float, D: Device>(
    model: &M,
    embeddings: &PerToken<M::Width, E, D>,
    mask: Option<&Mask<D>>,
    weigh: impl Fn(
        usize,
        &PerToken<M::Width, E, D>,
        &Positions<D>,
    ) -> Result<AttentionWeights<Heads, E, D>>,
) -> Result<Vec<AttentionWeights<Heads, E, D>>> {
    let ((batch, seq, _), mut inputs) =
        (embeddings.shape(), model.try_hidden_states(embeddings, mask)?);
    inputs.pop();
    model.cache().extend((batch, seq), mask, model.context(), |cache| {
        let positions = cache.try_positions(embeddings.device(), (batch, seq))?;
        inputs.iter().enumerate().map(|(number, x)| weigh(number, x, &positions)).collect()
    })
}
