//! The layers that BERT, RoBERTa, DistilBERT, ViT, T5 and Whisper are made of, for families of your
//! own too.
//!
//! Checkpoints of different families give the same layer different names, so each takes the names of
//! its parts when it is built. Its parameters then have the paths that they have in the checkpoint.

mod attention;
mod cache;
mod feed_forward;
mod renamed;

pub(super) use attention::hiding;
pub use attention::{AttentionLayer, Memory, PerHead, SelfCache};
pub use cache::DecoderCache;
pub use feed_forward::FeedForward;
pub use renamed::Renamed;

use crate::{Result, try_fused};

/// `first`, and then what each block makes of the state before.
pub(super) fn each_state<Block, State>(
    first: State,
    blocks: impl IntoIterator<Item = Block>,
    mut run: impl FnMut(Block, &State) -> Result<State>,
) -> Result<Vec<State>> {
    let mut states = vec![first];
    for block in blocks {
        states.push(try_fused(|| run(block, &states[states.len() - 1]))?);
    }
    Ok(states)
}

/// The states, with a last norm applied to the last of them.
pub(super) fn ending_with<State>(
    mut states: Vec<State>,
    norm: impl FnOnce(&State) -> Result<State>,
) -> Result<Vec<State>> {
    if let Some(last) = states.last_mut() {
        *last = norm(last)?;
    }
    Ok(states)
}
