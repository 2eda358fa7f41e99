//! Softmax and its logarithm, forward and backward.

use smallvec::SmallVec;

use super::lanes;
use super::real::{Real, sum, sum_pairs};
use super::rows::{BLOCK_ROWS, Cut, Reader, for_each_block};
use crate::cpu::Cpu;
use crate::traits::{MemoryKernel, float_rows};
use crate::{Buffer, Result, View};

/// For each row of a block, its greatest element and the sum of `exp(x - greatest)`.
pub type Scales<T> = SmallVec<[(T, T); BLOCK_ROWS]>;

/// Writes `exp(x - greatest)` for each row of `len`. The exponential runs over the whole block at
/// once, so that short rows fill its vectors too.
pub fn exponentiate<T: Real>(block: &[T], len: usize, out: &mut [T], scales: &mut Scales<T>) {
    dispatch!(for T, _ => {
        for (row, out) in block.chunks_exact(len).zip(out.chunks_exact_mut(len)) {
            // A NaN need not win here, since it reaches the sum anyway.
            let top = lanes::fold(row, T::neg_infinity(), |x| x, |a, b| if b > a { b } else { a });
            out.iter_mut().zip(row).for_each(|(out, &x)| *out = x - top);
            scales.push((top, T::zero()));
        }
        T::exp_non_positive(out);
        for (row, scale) in out.chunks_exact(len).zip(scales) {
            scale.1 = sum(row);
        }
    });
}

pub fn forward<T: Real>(cpu: &Cpu, source: View<'_>, log: bool) -> Result<Buffer> {
    let (rows, len) = float_rows(source, source)?;
    let mut result = cpu.allocate(source.dtype(), rows * len)?;
    let source = Reader::new(cpu, source)?;
    for_each_block::<T>(Cut::new(rows, len), Some(&mut result), (&mut [], 0), &|block| {
        let (xs, mut scales) = (source.read(block.positions, &mut block.spares[0])?, Scales::new());
        exponentiate(xs, len, block.out, &mut scales);
        let rows = block.out.chunks_exact_mut(len).zip(xs.chunks_exact(len));
        dispatch!(for T, _ => for ((out, row), &(top, total)) in rows.zip(&scales) {
            if log {
                let shift = total.ln();
                out.iter_mut().zip(row).for_each(|(out, &x)| *out = x - top - shift);
            } else {
                let scale = total.recip();
                out.iter_mut().for_each(|out| *out = *out * scale);
            }
        });
        Ok(())
    })?;
    Ok(result)
}

pub fn backward<T: Real>(
    cpu: &Cpu,
    result: View<'_>,
    upstream: View<'_>,
    log: bool,
) -> Result<Buffer> {
    let (rows, len) = float_rows(result, upstream)?;
    let mut gradient = cpu.allocate(result.dtype(), rows * len)?;
    let (result, upstream) = (Reader::new(cpu, result)?, Reader::new(cpu, upstream)?);
    for_each_block::<T>(Cut::new(rows, len), Some(&mut gradient), (&mut [], 0), &|block| {
        let [first, second, _] = block.spares;
        let ys = result.read(block.positions.clone(), first)?;
        let gs = upstream.read(block.positions, second)?;
        if log {
            block.out.copy_from_slice(ys);
            T::exp_non_positive(block.out);
        }
        let rows =
            block.out.chunks_exact_mut(len).zip(ys.chunks_exact(len)).zip(gs.chunks_exact(len));
        dispatch!(for T, _ => for ((out, ys), gs) in rows {
            if log {
                let total = sum(gs);
                out.iter_mut().zip(gs).for_each(|(out, &g)| *out = g - *out * total);
            } else {
                let dot = sum_pairs(ys, gs, |y, g| y * g);
                out.iter_mut().zip(ys).zip(gs).for_each(|((out, &y), &g)| *out = y * (g - dot));
            }
        });
        Ok(())
    })?;
    Ok(gradient)
}
