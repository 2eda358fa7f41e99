//! What the transformers share: heads, positions, and the limit on their number.

use super::{Batch, PerToken, Seq};
use crate::Result;
use crate::prelude::*;

/// Queries, keys or values, head by head.
pub type PerHead<Heads, Width, E, D> = Tensor<(Batch, Heads, Seq, Width), E, D>;

/// The share of `width` that each head gets.
pub fn head_width(width: impl Dim, heads: impl Dim) -> Result<usize> {
    let (width, heads) = (width.size(), heads.size());
    let divides = width.checked_rem(heads) == Some(0);
    ensure!(divides, Shape, "a width of {width} does not split into {heads} heads");
    Ok(width / heads)
}

/// Gives each head its share of the last axis.
pub fn split_heads<Width: Dim, Heads: Dim, E: Float, D: Device>(
    x: &PerToken<Width, E, D>,
    heads: Heads,
) -> Result<PerHead<Heads, usize, E, D>> {
    let parts = (heads, head_width(x.shape().2, heads)?);
    x.try_unflatten(Axis::<2>, parts)?.try_permute(Axes4::<0, 2, 1, 3>)
}

/// Undoes [`split_heads`].
pub fn join_heads<Width: Dim, Heads: Dim, E: Float, D: Device>(
    x: &PerHead<Heads, usize, E, D>,
) -> Result<PerToken<Width, E, D>> {
    let (batch, heads, seq, each) = x.shape();
    let joined = (batch, seq, heads.size() * each);
    x.try_permute(Axes4::<0, 2, 1, 3>)?.try_flatten_as(Axes2::<2, 3>, joined)?.try_realize()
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
