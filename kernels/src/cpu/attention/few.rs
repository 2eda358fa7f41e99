//! The result for a few queries, as in decoding from a cache, at the speed of reading the cache.
//!
//! The heads that share a key head are the rows of one product, so they read it once.

use std::sync::atomic::{AtomicBool, Ordering};

use super::heads::{Block, HeadsMut};
use super::softmax::weigh_row;
use super::{Problem, carve, room_for};
use crate::Result;
use crate::cpu::matmul::{Matrix, MatrixMut, Start, multiply};
use crate::cpu::working::{MOST_LANES, Working};
use crate::traits::AttentionSizes;

/// Writes the result, and says whether it is finite. If not, a hidden key may have spoiled it.
pub fn attend<T: Working>(problem: &Problem<'_, T>, out: &HeadsMut<'_, T>) -> Result<bool> {
    let AttentionSizes { batch, key_heads, queries, keys, width, value_width, .. } = problem.sizes;
    let group = problem.sizes.group();
    let lengths = [keys.next_multiple_of(MOST_LANES), width, value_width, 1];
    let lengths = lengths.map(|len| len.saturating_mul(group));
    // Waiting for memory costs more than the arithmetic does.
    let (rows, finite) = (group + 3, AtomicBool::new(true));
    problem.for_each_unit(
        batch * key_heads * queries,
        rows,
        room_for(&lengths),
        &|unit, room| {
            let (query, key_head) = (unit % queries, unit / queries % key_heads);
            let (batch, heads) =
                (unit / queries / key_heads, key_head * group..(key_head + 1) * group);
            let queries = |head| Block { batch, head, rows: query..query + 1 };
            let visible = problem.masks.visible(&queries(heads.start));
            let keys = Block { batch, head: key_head, rows: visible.keys.clone() };
            let (count, stride) = (keys.rows.len(), keys.rows.len().next_multiple_of(MOST_LANES));
            let [scores, scaled, sums, factors] = carve(room, lengths);

            let to = MatrixMut::dense(scaled, group, width);
            T::copy_matrix(problem.queries.across(batch, &heads, query), to);
            scaled.iter_mut().for_each(|element| *element *= problem.scale);
            multiply(
                Matrix::dense(scaled, group, width),
                problem.keys.rows(&keys).transposed(),
                MatrixMut::new(scores, [group, count], stride),
                Start::Zero,
            )?;
            for (i, head) in heads.clone().enumerate() {
                let row = &mut scores[i * stride..][..stride];
                problem.masks.apply(&queries(head), &visible, &keys.rows, row, 1);
                row[count..].fill(T::neg_infinity());
                factors[i] = weigh_row(row);
            }

            let weights = Matrix::new(scores, 0, [group, count], [stride as isize, 1]);
            let values = problem.values.rows(&keys);
            multiply(weights, values, MatrixMut::dense(sums, group, value_width), Start::Zero)?;
            for ((head, sums), &factor) in heads.zip(sums.chunks_exact(value_width)).zip(&*factors)
            {
                // SAFETY: each query of each head belongs to one unit.
                if !unsafe { out.write(&queries(head), (sums, 0), &[factor], false) } {
                    finite.store(false, Ordering::Relaxed);
                }
            }
            Ok(())
        },
    )?;
    Ok(finite.into_inner())
}
