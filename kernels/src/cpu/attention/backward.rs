//! The gradients, from scores that are computed again a tile at a time.
//!
//! A unit of work has one key head and blocks of all the queries that use it, so it sums the
//! gradients of its keys and values alone. Where there are few key heads, several units deal out
//! one head's blocks, and their sums are added afterwards.

use super::heads::{Heads, HeadsMut, Products, all_finite};
use super::masks::Block;
use super::softmax::Finished;
use super::{BLOCK, Problem, TILE, carve, room_for};
use crate::cpu::Cpu;
use crate::cpu::matmul::{Matrix, MatrixMut, Start, multiply};
use crate::cpu::working::Working;
use crate::traits::{
    Attention, AttentionGradients, AttentionSaved, AttentionSizes, MemoryKernel, ReduceKernel,
    Reduction,
};
use crate::{Buffer, Layout, Result, View};

/// The number of units to aim for. It must not depend on the number of threads.
const UNITS: usize = 16;
/// The fewest blocks that pay for a unit's own sums.
const LEAST_BLOCKS: usize = 8;

pub fn gradients<T: Working>(
    cpu: &Cpu,
    attention: &Attention<'_>,
    saved: &AttentionSaved<'_>,
    upstream: View<'_>,
    of_scores: bool,
) -> Result<AttentionGradients> {
    let (sizes, layouts) = (attention.sizes, attention.gradient_layouts()?);
    let idle = attention.result.is_empty();
    let parts = if idle {
        1
    } else {
        let blocks = sizes.group() * sizes.queries.div_ceil(BLOCK);
        (UNITS / (sizes.batch * sizes.key_heads)).min(blocks / LEAST_BLOCKS).max(1)
    };
    let allocate = |len: usize, zeroed: bool| -> Result<Buffer> {
        let mut buffer = cpu.allocate(T::DTYPE, len)?;
        if zeroed {
            buffer.host_bytes_mut()?.fill(0);
        }
        Ok(buffer)
    };
    let mut of_queries = allocate(layouts[0].len(), idle)?;
    let mut of_keys = allocate(layouts[1].len().saturating_mul(parts), idle)?;
    let mut of_values = allocate(layouts[2].len().saturating_mul(parts), idle)?;
    let score_layout = of_scores.then(|| attention.score_layout()).transpose()?;
    let mut scores = score_layout.map(|layout| allocate(layout.len(), true)).transpose()?;
    if !idle {
        let pass = Pass::<T> {
            problem: Problem::new(cpu, attention)?,
            result: Heads::new(cpu, saved.result)?,
            upstream: Heads::new(cpu, upstream)?,
            statistics: saved.statistics.host()?.as_chunks().0,
            of_queries: HeadsMut::new(of_queries.host_mut()?, layouts[0]),
            of_keys: HeadsMut::new(of_keys.host_mut()?, stacked(&layouts[1], parts)?),
            of_values: HeadsMut::new(of_values.host_mut()?, stacked(&layouts[2], parts)?),
            of_scores: match scores.as_mut().zip(score_layout) {
                Some((scores, layout)) => Some(HeadsMut::new(scores.host_mut()?, layout)),
                None => None,
            },
        };
        pass.run(parts)?;
    }
    let total = |sums: Buffer| {
        if parts == 1 {
            return Ok(sums);
        }
        let layout = Layout::dense(&[parts, sums.len() / parts])?;
        cpu.reduce_axes(Reduction::Sum, View::new(&sums, &layout)?, &[0])
    };
    let round = |gradient| cpu.rounded(gradient, attention.dtype());
    Ok(AttentionGradients {
        operands: [round(of_queries)?, round(total(of_keys)?)?, round(total(of_values)?)?],
        scores: scores.map(round).transpose()?,
    })
}

/// `parts` copies of a layout one after another, as a longer batch.
fn stacked(layout: &Layout, parts: usize) -> Result<Layout> {
    Layout::strided(&layout.sizes().with(0, layout.sizes()[0] * parts), layout.strides(), 0)
}

struct Pass<'a, T> {
    problem: Problem<'a, T>,
    result: Heads<'a, T>,
    upstream: Heads<'a, T>,
    statistics: &'a [[T; 2]],
    of_queries: HeadsMut<'a, T>,
    of_keys: HeadsMut<'a, T>,
    of_values: HeadsMut<'a, T>,
    of_scores: Option<HeadsMut<'a, T>>,
}

impl<T: Working> Pass<'_, T> {
    fn run(&self, parts: usize) -> Result<()> {
        let problem = &self.problem;
        let AttentionSizes { batch, key_heads, queries, keys, width, value_width, .. } =
            problem.sizes;
        let (group, blocks) = (problem.sizes.group(), queries.div_ceil(BLOCK));
        let for_block = room_for(&self.block_lengths());
        let lengths = [for_block, keys.saturating_mul(width), keys.saturating_mul(value_width)];
        let (units, rows) = (batch * key_heads * parts, group * blocks * BLOCK / parts);
        problem.for_each_unit(units, rows, room_for(&lengths), &|unit, room| {
            let (shared, part) = (unit / parts, unit % parts);
            let [room, of_keys, of_values] = carve(room, lengths);
            Products::attempt(|products| {
                of_keys.fill(T::zero());
                of_values.fill(T::zero());
                let mut finite = true;
                for number in (part..group * blocks).step_by(parts) {
                    let block = problem.block(shared * group + number / blocks, number % blocks);
                    finite &= self.add_block(&block, room, [of_keys, of_values], products)?;
                }
                Ok(finite && all_finite(of_keys) && all_finite(of_values))
            })?;
            let (entry, head) = (part * batch + shared / key_heads, shared % key_heads);
            dispatch!(_ => for key in 0..keys {
                // SAFETY: each key head of each part belongs to one unit.
                unsafe {
                    let index = [entry, head, key];
                    self.of_keys.write(index, &of_keys[key * width..][..width], problem.scale);
                    let row = &of_values[key * value_width..][..value_width];
                    self.of_values.write(index, row, T::one());
                }
            });
            Ok(())
        })
    }

    fn block_lengths(&self) -> [usize; 7] {
        let AttentionSizes { width, value_width, .. } = self.problem.sizes;
        [TILE, TILE, width, width, width, value_width, value_width].map(|n| n.saturating_mul(BLOCK))
    }

    /// Writes the gradient of a block's queries, and says whether it is finite. Adds to those of
    /// the keys, not yet scaled, and of the values.
    fn add_block(
        &self,
        block: &Block,
        room: &mut [T],
        [of_keys, of_values]: [&mut [T]; 2],
        products: Products,
    ) -> Result<bool> {
        let (problem, &Block { batch, head, ref queries }) = (&self.problem, block);
        let AttentionSizes { width, value_width, .. } = problem.sizes;
        let (count, key_head) = (queries.len(), problem.key_head(block));
        let [scores, gradients, query_columns, query_rows, sums, upstream_columns, upstream_rows] =
            carve(room, self.block_lengths());

        problem.load_queries(block, query_columns);
        self.upstream.transpose_block(batch, head, queries, upstream_columns);
        self.result.transpose_block(batch, head, queries, upstream_rows);
        let softmax = self.softmax(block, upstream_rows, upstream_columns);
        let query_rows = copied(problem.queries.rows(batch, head, queries), query_rows, count);
        let upstream_rows = copied(self.upstream.rows(batch, head, queries), upstream_rows, count);

        sums.fill(T::zero());
        for keys in problem.tiles(block) {
            let len = keys.len();
            let (scores, gradients) = (&mut scores[..len * BLOCK], &mut gradients[..len * BLOCK]);
            problem.score(block, &keys, query_columns, scores)?;
            multiply(
                problem.values.rows(batch, key_head, &keys),
                Matrix::dense(upstream_columns, value_width, BLOCK),
                MatrixMut::dense(gradients, len, BLOCK),
                Start::Zero,
            )?;
            softmax.differentiate(scores, gradients);

            let [weights, gradients] = [scores, gradients]
                .map(|tile| Matrix::dense(tile, len, BLOCK).block(0..len, 0..count));
            let add = |sizes, weights, rows, sums: &mut [T]| {
                products.weigh(sizes, weights, rows, sums, Start::Existing)
            };
            let of_values = &mut of_values[keys.start * value_width..];
            add([len, count, value_width], weights, upstream_rows, of_values)?;
            add([len, count, width], gradients, query_rows, &mut of_keys[keys.start * width..])?;
            let key_rows = problem.keys.rows(batch, key_head, &keys);
            add([count, len, width], gradients.transposed(), key_rows, sums)?;
            if let Some(of_scores) = &self.of_scores {
                for (i, query) in queries.clone().enumerate() {
                    // SAFETY: each block belongs to one unit.
                    let row = unsafe { of_scores.part([batch, head, query], keys.clone()) };
                    row.iter_mut().enumerate().for_each(|(j, to)| *to = gradients.at(j, i));
                }
            }
        }
        dispatch!(_ => for (i, query) in queries.clone().enumerate() {
            let row = &sums[i * width..][..width];
            // SAFETY: each block belongs to one unit.
            unsafe { self.of_queries.write([batch, head, query], row, problem.scale) };
        });
        Ok(all_finite(sums))
    }

    /// `result` and `upstream` have a column for each query.
    fn softmax(&self, block: &Block, result: &[T], upstream: &[T]) -> Finished<T> {
        let AttentionSizes { heads, queries, .. } = self.problem.sizes;
        let [mut shifts, mut factors, mut means] = [[T::zero(); BLOCK]; 3];
        let statistics = &self.statistics[(block.batch * heads + block.head) * queries..];
        for (i, found) in statistics[block.queries.clone()].iter().enumerate() {
            [shifts[i], factors[i]] = *found;
        }
        let rows = result.as_chunks::<BLOCK>().0.iter().zip(upstream.as_chunks::<BLOCK>().0);
        dispatch!(_ => for (result, upstream) in rows {
            for i in 0..BLOCK {
                means[i] += result[i] * upstream[i];
            }
        });
        Finished { shifts, factors, means }
    }
}

/// A dense copy of `count` rows, which products read in place. `room` is that of a whole block.
fn copied<'a, T: Working>(rows: Matrix<'_, T>, room: &'a mut [T], count: usize) -> Matrix<'a, T> {
    let width = room.len() / BLOCK;
    T::copy_matrix(rows, MatrixMut::dense(room, count, width));
    Matrix::dense(room, count, width)
}
