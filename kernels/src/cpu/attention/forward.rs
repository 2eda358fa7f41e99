//! The result, a block of queries at a time.

use std::ops::Range;

use super::heads::{HeadsMut, Products, all_finite, scale};
use super::masks::Block;
use super::softmax::Running;
use super::{BLOCK, Problem, TILE, carve, room_for};
use crate::Result;
use crate::cpu::matmul::{Matrix, MatrixMut, Start, multiply};
use crate::cpu::parallel::Disjoint;
use crate::cpu::working::Working;
use crate::traits::AttentionSizes;

pub fn attend<T: Working>(
    problem: &Problem<'_, T>,
    out: &HeadsMut<'_, T>,
    statistics: Option<&mut [T]>,
) -> Result<()> {
    let AttentionSizes { batch, heads, queries, width, value_width, .. } = problem.sizes;
    let statistics = statistics.map(|all| Disjoint::new(all.as_chunks_mut::<2>().0));
    let blocks = queries.div_ceil(BLOCK);
    let lengths = [TILE, width, value_width].map(|rows| rows.saturating_mul(BLOCK));
    problem.for_each_unit(batch * heads * blocks, BLOCK, room_for(&lengths), &|unit, room| {
        // Under a causal mask the last block is the longest, so it starts first.
        let block = problem.block(unit / blocks, blocks - 1 - unit % blocks);
        let [scores, columns, sums] = carve(room, lengths);
        problem.load_queries(&block, columns);
        Products::attempt(|products| {
            let softmax = weigh_values(problem, &block, columns, scores, sums, products)?;
            let sums = &sums[..block.queries.len() * value_width];
            dispatch!(_ => for (i, sums) in sums.chunks_exact(value_width).enumerate() {
                let (query, found) = (block.queries.start + i, softmax.statistics(i));
                // SAFETY: each query of each head belongs to one unit.
                unsafe {
                    out.write([block.batch, block.head, query], sums, found[1]);
                    if let Some(statistics) = &statistics {
                        *statistics.at(unit / blocks * queries + query) = found;
                    }
                }
            });
            Ok(all_finite(sums))
        })
    })
}

/// Sets `sums` to the values under weights that are not yet divided by their sum.
fn weigh_values<T: Working>(
    problem: &Problem<'_, T>,
    block: &Block,
    columns: &[T],
    scores: &mut [T],
    sums: &mut [T],
    products: Products,
) -> Result<Running<T>> {
    let (count, width) = (block.queries.len(), problem.sizes.value_width);
    let (mut softmax, mut start) = (Running::new(), Start::Zero);
    for keys in problem.tiles(block) {
        let scores = &mut scores[..keys.len() * BLOCK];
        problem.score(block, &keys, columns, scores)?;
        let factors = softmax.absorb(scores);
        if let Start::Existing = start {
            for (sums, factor) in sums.chunks_exact_mut(width).zip(factors).take(count) {
                if factor.is_zero() {
                    sums.fill(factor);
                } else if factor != T::one() {
                    scale(sums, factor);
                }
            }
        }
        let weights = Matrix::dense(scores, keys.len(), BLOCK).block(0..keys.len(), 0..count);
        let values = problem.values.rows(block.batch, problem.key_head(block), &keys);
        products.weigh([count, keys.len(), width], weights.transposed(), values, sums, start)?;
        start = Start::Existing;
    }
    if let Start::Zero = start {
        sums.fill(T::zero());
    }
    Ok(softmax)
}

impl<T: Working> Problem<'_, T> {
    /// A block of a head, where the heads are counted across the batch.
    pub(super) fn block(&self, head: usize, number: usize) -> Block {
        let AttentionSizes { heads, queries, .. } = self.sizes;
        let queries = number * BLOCK..queries.min((number + 1) * BLOCK);
        Block { batch: head / heads, head: head % heads, queries }
    }

    pub(super) fn key_head(&self, block: &Block) -> usize {
        block.head / self.sizes.group()
    }

    /// The tiles of the keys that a block may see.
    pub(super) fn tiles(&self, block: &Block) -> impl Iterator<Item = Range<usize>> {
        let keys = self.masks.reach(block.batch, block.queries.end - 1);
        keys.clone().step_by(TILE).map(move |start| start..keys.end.min(start + TILE))
    }

    /// Fills `columns` with a block's queries, scaled.
    pub(super) fn load_queries(&self, block: &Block, columns: &mut [T]) {
        self.queries.transpose_block(block.batch, block.head, &block.queries, columns);
        scale(columns, self.scale);
    }

    /// Fills a tile with masked scores.
    pub(super) fn score(
        &self,
        block: &Block,
        keys: &Range<usize>,
        columns: &[T],
        scores: &mut [T],
    ) -> Result<()> {
        multiply(
            self.keys.rows(block.batch, self.key_head(block), keys),
            Matrix::dense(columns, self.sizes.width, BLOCK),
            MatrixMut::dense(scores, keys.len(), BLOCK),
            Start::Zero,
        )?;
        self.masks.apply(block, keys, scores, BLOCK);
        Ok(())
    }
}
