//! Layer norm and its relatives, forward and backward.

use smallvec::SmallVec;

use super::real::{Real, sum, sum_pairs};
use super::rows::{BLOCK_ROWS, Cut, Reader, Spare, for_each_block, whole};
use crate::cpu::Cpu;
use crate::cpu::working::{fetch, fetch_to_write};
use crate::traits::{MemoryKernel, ReduceKernel, ReducePlan, RowNorm, Scaling, float_rows};
use crate::{Buffer, Result, View};

/// The fewest rows in a task that sums the gradients of a weight and a bias. It keeps the partial sums
/// small beside the rows themselves.
const ROWS_PER_SUM: usize = 16;

/// How far ahead, in elements, rows are fetched. Each is read in a burst and then worked on, which
/// the processor's own fetching does not keep up with.
const AHEAD: usize = 2048;

/// What to fetch during a row.
#[inline(always)]
fn after<T>(row: &[T]) -> (*const T, usize) {
    (row.as_ptr().wrapping_add(row.len().max(AHEAD)), row.len().min(AHEAD))
}

#[inline(always)]
fn fetch_after<T>(row: &[T]) {
    let (start, len) = after(row);
    fetch(start, len);
}

#[inline(always)]
fn fetch_to_write_after<T>(row: &[T]) {
    let (start, len) = after(row);
    fetch_to_write(start, len);
}

/// A row is normalised to `(x - mean) * scale`.
#[derive(Clone, Copy)]
struct Moments<T> {
    mean: T,
    scale: T,
    /// The derivative of `scale^-2` by the sum of the squares.
    slope: T,
}

/// Those of each row of a block.
type PerRow<T> = SmallVec<[Moments<T>; BLOCK_ROWS]>;

/// Each step goes over all rows, so that none waits for the divisions of the step before.
#[inline(never)]
fn find_moments<T: Real>(norm: &RowNorm<'_>, block: &[T], found: &mut PerRow<T>) {
    let (count, eps, zero) = (T::of(norm.len as f64), T::of(norm.eps), T::zero());
    found.resize(block.len() / norm.len, Moments { mean: zero, scale: zero, slope: count.recip() });
    let found = &mut found[..];
    dispatch!(for T, _ => {
        if norm.scaling == Scaling::Standard {
            for (moments, row) in found.iter_mut().zip(block.chunks_exact(norm.len)) {
                moments.mean = sum(row) / count;
            }
        }
        for (moments, row) in found.iter_mut().zip(block.chunks_exact(norm.len)) {
            fetch_after(row);
            let mean = moments.mean;
            let squares = sum_pairs(row, row, |x, _| (x - mean) * (x - mean));
            let (divisor, slope) = match norm.scaling {
                Scaling::Length if squares.sqrt() < eps => (eps, zero),
                Scaling::Length => (squares.sqrt(), T::one()),
                _ => ((squares / count + eps).sqrt(), moments.slope),
            };
            *moments = Moments { mean, scale: divisor.recip(), slope };
        }
    });
}

pub fn forward<T: Real>(cpu: &Cpu, norm: &RowNorm<'_>) -> Result<Buffer> {
    let &RowNorm { rows, len, .. } = norm;
    let mut result = cpu.allocate(norm.source.dtype(), rows * len)?;
    let source = Reader::new(cpu, norm.source)?;
    let [first, second] = &mut <[Spare<T>; 2]>::default();
    let weight = whole(norm.weight, T::one(), len, first)?;
    let bias = whole(norm.bias, T::neg_zero(), len, second)?;
    for_each_block::<T>(Cut::new(rows, len), Some(&mut result), (&mut [], 0), &|block| {
        let xs = source.read(block.positions, &mut block.spares[0])?;
        let mut moments = PerRow::new();
        find_moments(norm, xs, &mut moments);
        let rows = block.out.chunks_exact_mut(len).zip(xs.chunks_exact(len));
        dispatch!(for T, _ => for ((out, row), &Moments { mean, scale, .. }) in rows.zip(&moments) {
            fetch_to_write_after(out);
            for (((out, &x), &w), &b) in out.iter_mut().zip(row).zip(weight).zip(bias) {
                *out = (x - mean) * scale * w + b;
            }
        });
        Ok(())
    })?;
    Ok(result)
}

/// Sets `gradient`, or with `add` adds to it, which needs it to hold `T`. Gives the gradients of a
/// weight and a bias if `affine`.
///
/// The moments are computed again, from rows that are in the cache anyway.
pub fn backward<T: Real>(
    cpu: &Cpu,
    norm: &RowNorm<'_>,
    upstream: View<'_>,
    affine: bool,
    (gradient, add): (&mut Buffer, bool),
) -> Result<Option<Buffer>> {
    let ((rows, len), dtype) = (float_rows(norm.source, upstream)?, norm.source.dtype());
    let (source, upstream) = (Reader::new(cpu, norm.source)?, Reader::new(cpu, upstream)?);
    let spare = &mut Spare::default();
    let weight = whole(norm.weight, T::one(), len, spare)?;
    let mut cut = Cut::new(rows, len);
    let width = if affine { 2 * len } else { 0 };
    if affine {
        cut.per_task = cut.per_task.max(ROWS_PER_SUM);
    }
    let mut partial = cpu.allocate(T::DTYPE, cut.tasks().max(1) * width)?;
    if rows == 0 {
        partial.host_mut()?.fill(T::zero());
    }
    for_each_block::<T>(cut, Some(gradient), (partial.host_mut()?, width), &|block| {
        let [first, second, third] = block.spares;
        let weighted = third.get(len)?;
        let xs = source.read(block.positions.clone(), first)?;
        let gs = upstream.read(block.positions, second)?;
        if block.rows.start % cut.per_task == 0 {
            block.side.fill(T::zero());
        }
        let (of_weight, of_bias) = block.side.split_at_mut(width / 2);
        let mut moments = PerRow::new();
        find_moments(norm, xs, &mut moments);
        let rows =
            block.out.chunks_exact_mut(len).zip(xs.chunks_exact(len)).zip(gs.chunks_exact(len));
        dispatch!(for T, _ => for (((out, row), gs), &moments) in rows.zip(&moments) {
            let Moments { mean, scale, slope } = moments;
            fetch_after(gs);
            for (((w, b), &x), &g) in of_weight.iter_mut().zip(&mut *of_bias).zip(row).zip(gs) {
                (*w, *b) = (*w + g * ((x - mean) * scale), *b + g);
            }
            weighted.iter_mut().zip(gs).zip(weight).for_each(|((out, &g), &w)| *out = g * w);
            let drift = if norm.scaling == Scaling::Standard { sum(weighted) * slope } else { T::zero() };
            fetch_to_write_after(out);
            let stretch = sum_pairs(weighted, row, |g, x| g * ((x - mean) * scale)) * slope;
            for ((out, &g), &x) in out.iter_mut().zip(&*weighted).zip(row) {
                let before = if add { *out } else { T::neg_zero() };
                *out = before + (g - drift - (x - mean) * scale * stretch) * scale;
            }
        });
        Ok(())
    })?;
    Ok(match (affine, len) {
        (false, _) => None,
        (true, 0) => Some(cpu.allocate(dtype, 0)?),
        (true, _) => Some(cpu.reduce_planned(&ReducePlan::column_sums(&partial, width, dtype)?)?),
    })
}
