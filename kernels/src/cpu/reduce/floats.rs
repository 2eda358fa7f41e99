//! The summaries of floats.

use smallvec::SmallVec;

use super::lanes;
use super::real::Real;
use super::summary::{
    Summary, Term, extremes, fold, greater, join_each, join_extremes, lesser, positions,
    seeks_greatest,
};
use super::tile::{LONGEST_LINE, Tile};
use crate::traits::Reduction;

impl<T: Real> Term for T {
    type Value = f64;

    fn summarise(op: Reduction, tile: &Tile<'_, T>, work: [&mut [T]; 2], out: &mut [Summary<f64>]) {
        let [values, extras] = work;
        let (zero, add) = (T::zero(), |a: T, b: T| a + b);
        match op {
            Reduction::Sum | Reduction::Mean => fold!(tile, values, extras, zero, |x, _| x, add),
            Reduction::Prod => tile.fold(values, extras, T::one(), |x, _| x, |a, b| a * b),
            Reduction::Variance { .. } => return spread(tile, [values, extras], out),
            Reduction::Norm(order) => powers(order, tile, [values, extras]),
            Reduction::LogSumExp => {
                extremes(
                    Reduction::Max,
                    tile,
                    [extras, values],
                    [T::neg_infinity(), T::infinity()],
                );
                exponentials(tile, extras, values);
            }
            _ => extremes(op, tile, [values, extras], [T::neg_infinity(), T::infinity()]),
        }
        if op.finds_position() {
            positions(tile, values, extras);
        }
        for ((out, value), extra) in out.iter_mut().zip(values).zip(extras) {
            *out = Summary { value: value.as_(), extra: extra.as_() };
        }
    }

    fn join(
        op: Reduction,
        earlier: &mut [Summary<f64>],
        later: &[Summary<f64>],
        counts: [usize; 2],
    ) {
        join_floats(op, earlier, later, counts);
    }

    fn finish(op: Reduction, summaries: &mut [Summary<f64>], count: f64, repeats: usize) {
        finish_floats(op, summaries, count, repeats as f64);
    }
}

/// `x - top`, which is zero where both are the same infinity.
#[inline(always)]
fn gap<T: Real>(x: T, top: T) -> T {
    if x == top { T::zero() } else { x - top }
}

/// Sums `exp(x - top)` for each result.
fn exponentials<T: Real>(tile: &Tile<'_, T>, tops: &[T], sums: &mut [T]) {
    let mut powers = SmallVec::<[T; LONGEST_LINE]>::new();
    powers.resize(tile.len, T::zero());
    let powers = &mut powers[..];
    sums.fill(T::zero());
    dispatch!(for T, _ => for (index, &start) in tile.starts.iter().enumerate() {
        let pairs = powers.iter_mut().zip(&tile.data[start..]);
        if tile.across {
            pairs.zip(tops).for_each(|((power, &x), &top)| *power = gap(x, top));
            T::exp_non_positive(powers);
            sums.iter_mut().zip(&*powers).for_each(|(sum, &power)| *sum = *sum + power);
        } else {
            let top = tops[index];
            pairs.for_each(|(power, &x)| *power = gap(x, top));
            T::exp_non_positive(powers);
            sums[index] = lanes::fold(powers, T::zero(), |x| x, |a, b| a + b);
        }
    });
}

/// The mean of each result and the sum of the squared distances from it.
///
/// The mean is taken about the first term, so that it is accurate where the terms are large and close.
fn spread<T: Real>(tile: &Tile<'_, T>, [sums, centres]: [&mut [T]; 2], out: &mut [Summary<f64>]) {
    let (count, add) = (tile.terms() as f64, |a: T, b: T| a + b);
    centres.iter_mut().enumerate().for_each(|(result, centre)| *centre = tile.first(result));
    fold!(tile, sums, centres, T::zero(), |x, centre| x - centre, add);
    for ((out, sum), centre) in out.iter_mut().zip(&*sums).zip(&mut *centres) {
        out.extra = centre.as_() + sum.as_() / count;
        *centre = T::of(out.extra);
    }
    fold!(tile, sums, centres, T::zero(), |x, centre| (x - centre) * (x - centre), add);
    for ((out, sum), centre) in out.iter_mut().zip(sums).zip(centres) {
        out.value = greater(0.0, sum.as_() - count * (out.extra - centre.as_()).powi(2));
    }
}

/// What a norm of this order takes the root of.
fn powers<T: Real>(order: f64, tile: &Tile<'_, T>, [out, unused]: [&mut [T]; 2]) {
    let (zero, add) = (T::zero(), |a: T, b: T| a + b);
    match order {
        2.0 => fold!(tile, out, unused, zero, |x, _| x * x, add),
        1.0 => fold!(tile, out, unused, zero, |x, _| x.abs(), add),
        0.0 => tile.fold(out, unused, zero, |x, _| if x == zero { zero } else { T::one() }, add),
        f64::INFINITY => fold!(tile, out, unused, zero, |x, _| x.abs(), greater),
        f64::NEG_INFINITY => tile.fold(out, unused, T::infinity(), |x, _| x.abs(), lesser),
        _ => tile.fold(out, unused, zero, |x, _| x.abs().powf(T::of(order)), add),
    }
}

fn join_floats(
    op: Reduction,
    earlier: &mut [Summary<f64>],
    later: &[Summary<f64>],
    counts: [usize; 2],
) {
    match op {
        Reduction::Norm(order) if order.is_infinite() => {
            join_extremes(order > 0.0, earlier, later, 0)
        }
        Reduction::Sum | Reduction::Mean | Reduction::Norm(_) => {
            join_each(earlier, later, |a, b| a.value += b.value);
        }
        Reduction::Prod => join_each(earlier, later, |a, b| a.value *= b.value),
        Reduction::Variance { .. } => {
            let [before, added] = counts.map(|count| count as f64);
            let share = added / (before + added);
            join_each(earlier, later, |a, b| {
                let step = b.extra - a.extra;
                a.value += b.value + step * step * before * share;
                a.extra += step * share;
            });
        }
        Reduction::LogSumExp => join_each(earlier, later, |a, b| {
            let (high, low) = if b.extra > a.extra { (b, *a) } else { (*a, b) };
            let value = high.value + low.value * gap(low.extra, high.extra).exp();
            *a = Summary { value, ..high };
        }),
        _ => join_extremes(seeks_greatest(op), earlier, later, counts[0]),
    }
}

fn finish_floats(op: Reduction, summaries: &mut [Summary<f64>], count: f64, repeats: f64) {
    let each = summaries.iter_mut();
    match op {
        Reduction::Sum | Reduction::Norm(0.0 | 1.0) => each.for_each(|s| s.value *= repeats),
        Reduction::Mean => each.for_each(|s| s.value /= count),
        Reduction::Variance { correction, root } => {
            let scale = repeats / (count * repeats - correction as f64).max(0.0);
            each.for_each(|s| {
                s.value = if root { (s.value * scale).sqrt() } else { s.value * scale }
            });
        }
        Reduction::Norm(2.0) => each.for_each(|s| s.value = (s.value * repeats).sqrt()),
        Reduction::Norm(order) if !order.is_infinite() => {
            each.for_each(|s| s.value = (s.value * repeats).powf(order.recip()));
        }
        Reduction::LogSumExp => each.for_each(|s| s.value = (s.value * repeats).ln() + s.extra),
        _ => {}
    }
}
