//! Cross entropy, forward and backward.

use super::real::{Real, sum, sum_pairs};
use super::rows::{Cut, Reader, Spare, for_each_block, whole};
use super::softmax::{Scales, exponentiate};
use crate::cpu::Cpu;
use crate::cpu::block::Scratch;
use crate::traits::{CrossEntropy, MemoryKernel};
use crate::{Buffer, Elements, Result, View};

/// The labels and class weights of a loss.
struct Targets<'a, T> {
    loss: &'a CrossEntropy<'a>,
    labels: &'a [i64],
    /// Empty if there are no weights and no smoothing.
    weights: &'a [T],
    /// What the label keeps of its probability.
    kept: T,
    /// What smoothing gives to each class.
    spread: T,
}

impl<'a, T: Real> Targets<'a, T> {
    fn new(
        loss: &'a CrossEntropy<'a>,
        labels: &'a Reader<'a>,
        spares: &'a mut (Spare<i64>, Spare<T>),
    ) -> Result<Self> {
        let classes = loss.classes;
        let labels = labels.read(0..loss.rows, &mut spares.0)?;
        let is_bad = |&label: &i64| label as u64 >= classes as u64 && Some(label) != loss.ignored;
        if let Some(row) = labels.iter().position(is_bad) {
            bail!(
                Index,
                "label {} at position {row} is out of bounds for {classes} classes",
                labels[row]
            );
        }
        let needed = if loss.weights.is_some() || loss.smoothing > 0.0 { classes } else { 0 };
        let weights = whole(loss.weights, T::one(), needed, &mut spares.1)?;
        let [kept, spread] = [1.0 - loss.smoothing, loss.smoothing / classes as f64].map(T::of);
        Ok(Self { loss, labels, weights, kept, spread })
    }

    /// A row's class and the weight of that class, unless the row is ignored.
    #[inline(always)]
    fn of(&self, row: usize) -> Option<(usize, T)> {
        let class = self.labels[row] as usize;
        (Some(self.labels[row]) != self.loss.ignored)
            .then(|| (class, self.weights.get(class).copied().unwrap_or(T::one())))
    }
}

pub fn forward<T: Real>(cpu: &Cpu, loss: &CrossEntropy<'_>) -> Result<(Buffer, Buffer)> {
    let &CrossEntropy { rows, classes, .. } = loss;
    let (logits, labels) = (Reader::new(cpu, loss.logits)?, Reader::new(cpu, loss.labels)?);
    let spares = &mut Default::default();
    let targets = Targets::<T>::new(loss, &labels, spares)?;
    let (cut, mut losses) = (Cut::new(rows, classes), Scratch::<T>::new(rows)?);
    for_each_block(cut, None, (&mut losses, cut.per_task), &|block| {
        let (xs, mut scales) = (logits.read(block.positions, &mut block.spares[0])?, Scales::new());
        exponentiate(xs, classes, block.out, &mut scales);
        let losses = &mut block.side[block.rows.start % cut.per_task..];
        for (((row, xs), &(top, total)), out) in
            block.rows.zip(xs.chunks_exact(classes)).zip(&scales).zip(losses)
        {
            let shift = total.ln();
            *out = targets.of(row).map_or(T::zero(), |(class, weight)| {
                let own = targets.kept * weight * (top - xs[class] + shift);
                if loss.smoothing == 0.0 {
                    return own;
                }
                own + targets.spread * sum_pairs(xs, targets.weights, |x, w| w * (top - x + shift))
            });
        }
        Ok(())
    })?;

    let (mut divisor, mut mean) = (T::one(), [T::zero()]);
    if loss.averaged {
        let weights = (0..rows).filter_map(|row| targets.of(row));
        divisor = T::of(weights.map(|(_, weight)| weight.as_()).fold(0.0, |a, b| a + b));
        mean[0] = sum(&losses) / divisor;
    }
    let values = if loss.averaged { &mean } else { &*losses };
    let mut result = cpu.allocate(loss.logits.dtype(), values.len())?;
    T::narrow(values, result.dtype(), result.host_bytes_mut()?);
    Ok((result, cpu.upload(Elements::new(&[divisor]))?))
}

pub fn backward<T: Real>(
    cpu: &Cpu,
    loss: &CrossEntropy<'_>,
    divisor: &Buffer,
    upstream: View<'_>,
) -> Result<Buffer> {
    loss.check_backward(divisor, upstream)?;
    let (&CrossEntropy { rows, classes, .. }, divisor) = (loss, divisor.host::<T>()?[0]);
    let (logits, labels) = (Reader::new(cpu, loss.logits)?, Reader::new(cpu, loss.labels)?);
    let (upstream, spares) = (Reader::new(cpu, upstream)?, &mut Default::default());
    let targets = Targets::<T>::new(loss, &labels, spares)?;
    let smoothed = if loss.smoothing > 0.0 { targets.weights } else { &[] };
    let all_spread = targets.spread * sum(smoothed);
    let mut gradient = cpu.allocate(loss.logits.dtype(), rows * classes)?;
    for_each_block::<T>(Cut::new(rows, classes), Some(&mut gradient), (&mut [], 0), &|block| {
        let ([first, second, _], mut scales) = (block.spares, Scales::new());
        exponentiate(logits.read(block.positions, first)?, classes, block.out, &mut scales);
        let gs = upstream.read(block.rows.clone(), second)?;
        let rows = block.rows.zip(block.out.chunks_exact_mut(classes)).zip(&scales).zip(gs);
        dispatch!(for T, _ => for (((row, out), &(_, total)), &g) in rows {
            let Some((class, weight)) = targets.of(row) else {
                out.fill(T::zero());
                continue;
            };
            let (own, g) = (targets.kept * weight, g / divisor);
            let (scale, spread) = ((own + all_spread) * g / total, targets.spread * g);
            out.iter_mut().for_each(|out| *out = *out * scale);
            out.iter_mut().zip(smoothed).for_each(|(out, &w)| *out = *out - spread * w);
            out[class] = out[class] - own * g;
        });
        Ok(())
    })?;
    Ok(gradient)
}
