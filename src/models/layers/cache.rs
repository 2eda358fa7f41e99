//! What the decoder of an encoder-decoder model keeps from step to step.

use super::{Memory, SelfCache, each_state};
use crate::models::Batch;
use crate::prelude::*;
use crate::{Result, operation};

/// For each block of a decoder, the keys and values of its own tokens and of the encoder's states.
/// A clone is a fork.
#[derive(Clone, Debug)]
pub struct DecoderCache<Heads: Dim, E: Float = f32, D: Device = Cpu> {
    layers: Vec<(SelfCache<Heads, E, D>, Memory<Heads, E, D>)>,
    /// For each row, the row of the encoder's states that it attends to.
    sources: Vec<usize>,
}

impl<Heads: Dim, E: Float, D: Device> DecoderCache<Heads, E, D> {
    /// A cache with no tokens, from each block's memory.
    #[operation("DecoderCache::new")]
    pub fn try_new(memories: Vec<Memory<Heads, E, D>>) -> Result<Self> {
        let rows = memories.first().map_or(0, |memory| memory.keys.shape().0.0);
        let layers = memories.into_iter().map(|memory| Ok((KvCache::new().try_realize()?, memory)));
        Ok(Self { layers: layers.collect::<Result<_>>()?, sources: (0..rows).collect() })
    }

    /// The number of the decoder's tokens in it.
    pub fn len(&self) -> usize {
        self.layers.first().map_or(0, |(own, _)| own.len())
    }

    /// Whether it has none of the decoder's tokens.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of rows.
    pub fn batch(&self) -> Batch {
        Batch(self.sources.len())
    }

    /// Each block's part.
    pub fn layers(&mut self) -> &mut [(SelfCache<Heads, E, D>, Memory<Heads, E, D>)] {
        &mut self.layers
    }

    /// Forgets all but the first `len` of the decoder's tokens.
    pub fn truncate(&mut self, len: usize) {
        self.layers.iter_mut().for_each(|(own, _)| own.truncate(len));
    }

    /// Makes row `i` what row `rows[i]` was, which can drop rows and repeat them.
    #[operation("DecoderCache::reorder")]
    pub fn try_reorder(&mut self, rows: &[usize]) -> Result<()> {
        let count = self.sources.len();
        if let Some(row) = rows.iter().find(|&&row| row >= count) {
            bail!(Index, "a cache of {count} rows has no row {row}");
        }
        let sources = Vec::from_iter(rows.iter().map(|&row| self.sources[row]));
        for (own, memory) in &mut self.layers {
            own.try_reorder(rows)?;
            // Beams that change places share their memory, which is much the larger part.
            if sources != self.sources {
                let index = Vec::from_iter(rows.iter().map(|&row| row as i64));
                let index =
                    memory.keys.device().try_tensor_from_vec(index, (Batch(rows.len()),))?;
                memory.keys = memory.keys.try_index_select(Axis::<0>, &index)?;
                memory.values = memory.values.try_index_select(Axis::<0>, &index)?;
                if let Some(mask) = &mut memory.mask {
                    *mask = mask.try_index_select(Axis::<0>, &index)?;
                }
            }
        }
        self.sources = sources;
        Ok(())
    }

    /// `first`, and then what each block makes of the state before, given its part of the cache.
    ///
    /// # Errors
    ///
    /// Those of `run`, or if the cache is for another number of blocks. The cache is then as it was.
    pub fn run<Block, State>(
        &mut self,
        first: State,
        blocks: &[Block],
        run: impl Fn(&Block, &State, &mut SelfCache<Heads, E, D>, &Memory<Heads, E, D>) -> Result<State>,
    ) -> Result<Vec<State>> {
        let (len, held, count) = (self.len(), self.layers.len(), blocks.len());
        ensure!(
            held == count,
            Shape,
            "the cache is for {held} blocks, and the decoder has {count}"
        );
        let parts = blocks.iter().zip(&mut self.layers);
        each_state(first, parts, |(block, (own, memory)), x| run(block, x, own, memory))
            .inspect_err(|_| self.truncate(len))
    }
}
