//! What the transformers share: heads, positions, the limit on their number, and the last layer.

use super::{AttentionWeights, Batch, ConfigFile, DecoderOnly, Mask, PerToken, Positions, Seq};
use crate::Result;
use crate::prelude::*;

/// Refuses the settings that transformers takes for any family, and that none of ours implements.
pub fn check_common_settings(config: &ConfigFile, is_causal: bool) -> Result<()> {
    config.expect("is_causal", is_causal)?;
    for key in ["per_layer_config", "quantization_config", "pruned_heads"] {
        ensure!(
            config.keys(key)?.is_empty(),
            Argument,
            "config.json has `{key}`, which is not supported"
        );
    }
    Ok(())
}

/// The share of `width` that each head gets.
pub fn head_width(width: impl Dim, heads: impl Dim) -> Result<usize> {
    let (width, heads) = (width.size(), heads.size());
    let divides = width.checked_rem(heads) == Some(0);
    ensure!(divides, Shape, "a width of {width} does not split into {heads} heads");
    Ok(width / heads)
}

/// Queries, keys or values, head by head.
type PerHead<Heads, E, D> = Tensor<(Batch, Heads, Seq, usize), E, D>;

pub fn split_heads<Width: Dim, Heads: Dim, E: Float, D: Device>(
    x: &PerToken<Width, E, D>,
    heads: Heads,
    each: usize,
) -> Result<PerHead<Heads, E, D>> {
    try_rearrange!("b t (h d) -> b h t d", x, h = heads, d = each)
}

pub fn join_heads<Heads: Dim, Width: Dim, E: Float, D: Device>(
    heads: &PerHead<Heads, E, D>,
    width: Width,
) -> Result<PerToken<Width, E, D>> {
    try_rearrange!("b h t d -> b t (h d)", heads, (h d) = width)
}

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
