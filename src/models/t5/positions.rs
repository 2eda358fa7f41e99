//! T5's positions: a learned bias on attention's scores, by the distance from query to key.

use crate::models::{ConfigFile, Seq};
use crate::prelude::*;
use crate::{Result, operation};

/// A bias for each head and each bucket of distances. Near distances have a bucket each, and the
/// buckets of far ones grow with the logarithm.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct RelativePositions<Heads: Dim, E: Float = f32, D: Device = Cpu> {
    /// One row for each bucket.
    #[module(rename = "")]
    pub table: EmbeddingOf<usize, Heads, E, D>,
    /// From this distance on, all share the last bucket.
    max_distance: usize,
    /// Whether later keys have half of the buckets. A decoder never sees those.
    is_two_way: bool,
}

impl<Heads: Dim, E: Float, D: Device> RelativePositions<Heads, E, D> {
    pub(super) fn new(
        dev: &D,
        config: &ConfigFile,
        heads: Heads,
        is_two_way: bool,
    ) -> Result<Self> {
        let buckets: usize = config.size_or("relative_attention_num_buckets", 32)?;
        let max_distance = config.size_or("relative_attention_max_distance", 128)?;
        ensure!(
            buckets >= 4 && max_distance > buckets / 2,
            Argument,
            "`relative_attention_num_buckets` is {buckets}, but must be at least 4 and less than \
             twice `relative_attention_max_distance`, which is {max_distance}"
        );
        Ok(Self {
            table: EmbeddingOf::try_with_sizes(dev, buckets, heads)?,
            max_distance,
            is_two_way,
        })
    }

    /// The bias on the scores of `queries` that are the last of `keys`.
    #[operation("RelativePositions")]
    pub fn try_bias<Keys: Dim>(
        &self,
        dev: &D,
        queries: Seq,
        keys: Keys,
    ) -> Result<Tensor<(Heads, Seq, Keys), E, D>> {
        let (heads, count) = (self.table.weight.shape().1, keys.size());
        ensure!(queries.0 <= count, Shape, "{} queries are not among {count} keys", queries.0);
        if queries.0 == 0 {
            return dev.try_zeros_like((heads, queries, keys));
        }
        // Each diagonal has one distance, so the result is a view of one row for each head.
        let distances = 1 - count as i64..queries.0 as i64;
        let buckets = Vec::from_iter(distances.map(|distance| self.bucket(distance)));
        let buckets = dev.try_tensor_from_vec(&buckets, (buckets.len(),))?;
        let rows = self.table.try_forward(&buckets)?.try_transpose()?.try_contiguous()?;
        rows.try_windows(Axis::<1>, count, 1)?.try_flip(Axis::<1>)?.try_realize()
    }

    /// The bucket of a key that is `distance` tokens after the query.
    fn bucket(&self, distance: i64) -> i64 {
        let all = self.table.weight.shape().0 as i64;
        let (first, count, distance) = match self.is_two_way {
            true => (if distance > 0 { all / 2 } else { 0 }, all / 2, distance.abs()),
            false => (0, all, (-distance).max(0)),
        };
        let exact = count / 2;
        if distance < exact {
            return first + distance;
        }
        // In `f32`, whose rounding chose the edges of the buckets in training.
        let span = (self.max_distance as f64 / exact as f64).ln() as f32;
        let share = (distance as f32 / exact as f32).ln() / span;
        first + (exact + (share * (count - exact) as f32) as i64).min(count - 1)
    }
}
