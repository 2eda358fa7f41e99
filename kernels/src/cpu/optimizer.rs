//! Optimizer steps on the CPU, each one pass over memory.

use num_traits::Float;

use super::Cpu;
use super::parallel::{self, Disjoint, GRAIN};
use crate::traits::{OptimizerKernel, Step, Update};
use crate::{DType, Element, Result, Scalar};

impl OptimizerKernel for Cpu {
    fn update_weight(&self, update: &Update, step: Step<'_>) -> Result<()> {
        step.check(update)?;
        if step.weight.dtype() == DType::F64 {
            apply::<f64>(update, step)
        } else {
            apply::<f32>(update, step)
        }
    }
}

fn apply<T: Element + Float>(update: &Update, step: Step<'_>) -> Result<()> {
    let number = |x: f64| T::from_scalar(Scalar::Float(x));
    match *update {
        Update::Sgd { rate, momentum, nesterov, decay } => {
            let [rate, momentum, decay] = [rate, momentum, decay].map(number);
            if step.states.is_empty() {
                return sweep(
                    step,
                    #[inline(always)]
                    move |w, g, []| (w - rate * penalised(g, decay, w), []),
                );
            }
            sweep(
                step,
                #[inline(always)]
                move |w, g, [b]| {
                    let g = penalised(g, decay, w);
                    let b = flushed(momentum * b + g);
                    (w - rate * if nesterov { g + momentum * b } else { b }, [b])
                },
            )
        }
        Update::Adam { rate, betas: [first, second], scale, eps, decay, shrink } => {
            let [rate, pull, keep, add, scale, eps, decay, shrink] =
                [rate, 1.0 - first, second, 1.0 - second, scale, eps, decay, shrink].map(number);
            sweep(
                step,
                #[inline(always)]
                move |w, g, [m, v]| {
                    let g = penalised(g, decay, w);
                    let (m, v) = (flushed(m + pull * (g - m)), flushed(keep * v + add * g * g));
                    (shrink * w - rate * m / (v.sqrt() * scale + eps), [m, v])
                },
            )
        }
        Update::RmsProp { rate, alpha, eps, decay, momentum, centered } => {
            let numbers = [rate, alpha, 1.0 - alpha, eps, decay, momentum].map(number);
            match (centered, momentum != 0.0) {
                (false, false) => rms_prop::<T, 1, false>(step, numbers),
                (false, true) => rms_prop::<T, 2, false>(step, numbers),
                (true, false) => rms_prop::<T, 2, true>(step, numbers),
                (true, true) => rms_prop::<T, 3, true>(step, numbers),
            }
        }
    }
}

fn rms_prop<T: Element + Float, const N: usize, const CENTERED: bool>(
    step: Step<'_>,
    numbers: [T; 6],
) -> Result<()> {
    let [rate, keep, add, eps, decay, momentum] = numbers;
    sweep(
        step,
        #[inline(always)]
        move |w, g, mut states: [T; N]| {
            let g = penalised(g, decay, w);
            states[0] = flushed(keep * states[0] + add * g * g);
            let mut spread = states[0];
            if let (true, [_, mean, ..]) = (CENTERED, states.as_mut_slice()) {
                *mean = flushed(*mean + add * (g - *mean));
                spread = spread - *mean * *mean;
            }
            let mut change = g / (spread.sqrt() + eps);
            if let Some(velocity) = states.get_mut(1 + usize::from(CENTERED)) {
                change = flushed(momentum * *velocity + change);
                *velocity = change;
            }
            (w - rate * change, states)
        },
    )
}

/// Without a penalty, an infinite weight must not make its gradient NaN.
#[inline(always)]
fn penalised<T: Float>(gradient: T, decay: T, weight: T) -> T {
    if decay == T::zero() { gradient } else { gradient + decay * weight }
}

#[inline(always)]
fn flushed<T: Float>(state: T) -> T {
    if state.abs() < T::min_positive_value() { T::zero() } else { state }
}

/// Replaces each weight and its `N` states with `rule(weight, gradient, states)`.
fn sweep<T: Element, const N: usize>(
    step: Step<'_>,
    rule: impl Fn(T, T, [T; N]) -> (T, [T; N]) + Sync + Copy,
) -> Result<()> {
    let gradient = step.gradient.host::<T>()?;
    let previous = step.previous.map(|buffer| buffer.host::<T>()).transpose()?;
    let states = step.states.iter_mut().map(|state| state.host_mut().map(Disjoint::new));
    let states = states.collect::<Result<smallvec::SmallVec<[_; 3]>>>()?;
    parallel::for_each_chunk(step.weight.host_mut::<T>()?, GRAIN / 2, |start, weight| {
        let range = start..start + weight.len();
        if let Some(previous) = previous {
            // The chunk stays in the cache, so this is no second pass over memory.
            weight.copy_from_slice(&previous[range.clone()]);
        }
        // SAFETY: each task has its own range, of the states as of the weight.
        let states = std::array::from_fn(|i| unsafe { states[i].slice(range.clone()) });
        dispatch!(_ => sweep_chunk(weight, &gradient[range], states, rule));
    });
    Ok(())
}

#[inline(always)]
fn sweep_chunk<T: Copy, const N: usize>(
    weight: &mut [T],
    gradient: &[T],
    states: [&mut [T]; N],
    rule: impl Fn(T, T, [T; N]) -> (T, [T; N]),
) {
    let len = weight.len();
    assert!(gradient.len() == len && states.iter().all(|state| state.len() == len));
    for i in 0..len {
        let next;
        (weight[i], next) = rule(weight[i], gradient[i], std::array::from_fn(|s| states[s][i]));
        for s in 0..N {
            states[s][i] = next[s];
        }
    }
}
