//! Random numbers on the CPU.

use num_traits::{Float, FloatConst};

use super::{Cpu, parallel};
use crate::traits::{Distribution, MemoryKernel, RandomKernel};
use crate::{Buffer, DType, Draw, Element, Result, Scalar};

/// Elements in a task: a whole number of blocks, and few, since each costs ten rounds.
const CHUNK: usize = parallel::GRAIN / 4;

impl RandomKernel for Cpu {
    fn draw_samples(
        &self,
        distribution: Distribution,
        draw: Draw,
        dtype: DType,
        len: usize,
    ) -> Result<Buffer> {
        let mut out = self.allocate(dtype, len)?;
        match (distribution, dtype) {
            (Distribution::Integer { low, span }, _) => {
                parallel::for_each_chunk(out.host_mut::<i64>()?, CHUNK, |start, chunk| {
                    for (index, value) in (start as u64..).zip(chunk) {
                        *value = low.wrapping_add_unsigned(draw.below(index, span));
                    }
                });
            }
            (_, DType::F64) => floats(distribution, draw, out.host_mut()?, |[a, b, c, d]| {
                [(a, b), (c, d)].map(|(low, high)| {
                    ((u64::from(high) << 32 | u64::from(low)) >> 11) as f64 / (1u64 << 53) as f64
                })
            }),
            _ => floats(distribution, draw, out.host_mut()?, |words| {
                words.map(|word| (word >> 8) as i32 as f32 / (1 << 24) as f32)
            }),
        }
        Ok(out)
    }
}

/// `units` turns a block into `N` numbers in [0, 1).
fn floats<T: Element + Float + FloatConst, const N: usize>(
    distribution: Distribution,
    draw: Draw,
    out: &mut [T],
    units: impl Fn([u32; 4]) -> [T; N] + Sync,
) {
    let number = |x: f64| T::from_scalar(Scalar::Float(x));
    parallel::for_each_chunk(out, CHUNK, |start, chunk| {
        // Whole blocks, so that the last element of an odd count has its partner.
        let mut all = [T::zero(); CHUNK];
        let all = &mut all[..chunk.len().next_multiple_of(N)];
        dispatch!(_ => {
            for (index, block) in all.as_chunks_mut().0.iter_mut().enumerate() {
                *block = units(draw.block((start / N + index) as u64));
            }
        });
        if let Distribution::Uniform { low, high } = distribution {
            let (low, high) = (number(low), number(high));
            for unit in all.iter_mut() {
                let value = low + (high - low) * *unit;
                *unit = if value < high { value } else { low };
            }
        } else if let Distribution::Normal { mean, std } = distribution {
            let (mean, std) = (number(mean), number(std));
            for [u, v] in all.as_chunks_mut().0 {
                let radius = std * (number(-2.0) * (T::one() - *u).ln()).sqrt();
                let (sin, cos) = (T::TAU() * *v).sin_cos();
                (*u, *v) = (mean + radius * cos, mean + radius * sin);
            }
        }
        chunk.copy_from_slice(&all[..chunk.len()]);
    });
}
