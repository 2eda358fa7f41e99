//! Fused layers against plain operations in `f64`, and against plain operations bit for bit.

use tensure_kernels::cpu::Cpu;
use tensure_kernels::traits::Function;
use tensure_kernels::{AnyDevice, DType, Device, Elements};

use super::{Affine, feed_forward, linear, matmul};
use crate::autograd::{Var, backward};
use crate::ops::elementwise::{binary, cast, raw, unary};
use crate::ops::view;
use crate::raw::RawTensor;

fn devices() -> Vec<AnyDevice> {
    #[allow(unused_mut, reason = "only OpenCL adds a device")]
    let mut all = vec![Cpu::default().erase()];
    #[cfg(feature = "opencl")]
    match tensure_kernels::opencl::OpenCl::try_default() {
        Ok(device) => all.push(device.erase()),
        Err(error) => eprintln!("SKIPPED on OpenCL: {error}"),
    }
    all
}

/// Multiples of 1/16. Their sums of products are exact, so no rounding crosses ReLU's kink.
fn grid(device: &AnyDevice, dtype: DType, seed: u32, sizes: &[usize]) -> RawTensor {
    let mix = |x: u32| (x ^ x >> 15).wrapping_mul(0x2c1b_3c6d);
    let value = |index: u32| (mix(mix(mix(seed) ^ index)) >> 16) % 17;
    let count = sizes.iter().product::<usize>() as u32;
    let values: Vec<_> = (0..count).map(|index| value(index) as f32 / 16.0 - 0.5).collect();
    raw::cast(&RawTensor::upload(device, Elements::new(&values), sizes).unwrap(), dtype).unwrap()
}

fn numbers(x: &RawTensor) -> Vec<f64> {
    let wide = raw::cast(&x.to_host().unwrap(), DType::F64).unwrap();
    wide.to_host().unwrap().as_slice().unwrap().to_vec()
}

#[derive(Clone, Copy, Debug)]
struct Case {
    /// The batch, the rows, and the widths before, between and after the layers.
    sizes: [usize; 5],
    activation: Option<Function>,
    has_second: bool,
    has_residual: bool,
    has_bias: bool,
    /// Whether the input, the weights and the residual are stored transposed.
    is_turned: bool,
    /// A bit for each of the input, the two weights, the biases and the residual.
    tracked: u32,
    /// The type of the weights that are not tracked.
    frozen_type: DType,
}

impl Case {
    /// The result and the gradients. The layers are used twice, so gradients add up.
    fn run(self, device: &AnyDevice, dtype: DType, is_fused: bool) -> Vec<Vec<f64>> {
        let [batch, rows, first, hidden, second] = self.sizes;
        let last = if self.has_second { second } else { hidden };
        let leaf = |seed: u32, bit: u32, sizes: &[usize]| {
            let is_tracked = self.tracked >> bit & 1 == 1;
            let is_narrow = dtype == DType::F32 && !is_tracked && matches!(bit, 1 | 2);
            let (dtype, mut turned) =
                (if is_narrow { self.frozen_type } else { dtype }, sizes.to_vec());
            let var = Var::from(if self.is_turned && sizes.len() > 1 {
                turned.swap(sizes.len() - 2, sizes.len() - 1);
                grid(device, dtype, seed, &turned).transposed()
            } else {
                grid(device, dtype, seed, sizes)
            });
            if is_tracked { var.traced() } else { var }
        };
        let (x, residual) = (leaf(1, 0, &[batch, rows, first]), leaf(2, 4, &[batch, rows, last]));
        let weights = [leaf(3, 1, &[hidden, first]), leaf(4, 2, &[second, hidden])];
        let biases = [leaf(5, 3, &[hidden]), leaf(6, 3, &[second])];
        let layers = [0, 1]
            .map(|i| Affine { weight: &weights[i], bias: self.has_bias.then_some(&biases[i]) });
        let added = self.has_residual.then_some(&residual);
        let plain = |x: &Var, Affine { weight, bias }: Affine<'_>| {
            matmul(x, &view::transpose(&cast(weight, dtype)?)?, bias)
        };
        let forward = || match self.activation {
            Some(function) if is_fused && self.has_second => {
                feed_forward(&x, layers, function, added)
            }
            _ if is_fused => linear(&x, layers[0], self.activation, added),
            _ => {
                let mut y = plain(&x, layers[0])?;
                if let Some(function) = self.activation {
                    y = unary(function, y)?;
                }
                if self.has_second {
                    y = plain(&y, layers[1])?;
                }
                if let Some(added) = added { binary(Function::Add, y, added) } else { Ok(y) }
            }
        };
        let results = [forward().unwrap(), forward().unwrap()];
        let both = view::concat(&results.each_ref(), 0).unwrap();
        let mut found = vec![numbers(&both)];
        if both.is_tracked() {
            let upstream = grid(device, dtype, 7, both.sizes());
            let gradients = backward(both, upstream).unwrap();
            let leaves = [&x, &residual].into_iter().chain(&weights).chain(&biases);
            found.extend(leaves.map(|leaf| gradients.find(leaf.id()).map_or(vec![], numbers)));
        }
        found
    }
}

fn cases() -> impl Iterator<Item = Case> {
    use Function::*;
    // Tiny, few rows, tiles with two blocks of terms, long sums, and empty.
    let sizes = [
        [1, 3, 4, 5, 2],
        [1, 2, 70, 530, 37],
        [2, 29, 530, 75, 50],
        [1, 9, 2100, 33, 20],
        [2, 0, 3, 4, 5],
    ];
    let sizes = sizes.into_iter().chain([[1, 3, 0, 4, 0]]);
    let activations =
        [None, Some(Relu), Some(Gelu), Some(FastGelu), Some(Silu), Some(Tanh), Some(Sigmoid)];
    let pairs = sizes.flat_map(move |sizes| activations.map(|activation| (sizes, activation)));
    (0..).zip(pairs).flat_map(|(number, (sizes, activation))| {
        [false, true].map(|is_pair| Case {
            sizes,
            activation,
            has_second: is_pair && activation.is_some(),
            has_residual: number % 3 != 1,
            has_bias: number % 5 != 4,
            is_turned: number % 4 == 3,
            tracked: [31, 0, 31, 1, 31, 4, 30, 16, 31, 3, 8]
                [(2 * number + usize::from(is_pair)) % 11],
            frozen_type: [DType::F32, DType::BF16, DType::F32, DType::F16, DType::F32][number % 5],
        })
    })
}

#[test]
fn fused_layers_match_plain_operations_in_f64() {
    let devices = devices();
    for case in cases() {
        let expected = case.run(&devices[0], DType::F64, false);
        for device in &devices {
            let found = case.run(device, DType::F32, true);
            assert_eq!(found.len(), expected.len(), "{case:?}");
            for (found, expected) in found.iter().zip(&expected) {
                let scale = expected.iter().fold(1.0, |most, x| x.abs().max(most));
                let is_close =
                    found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-5 * scale);
                assert!(is_close && found.len() == expected.len(), "{case:?} on {device:?}");
            }
        }
    }
}

#[test]
fn fusing_changes_no_bit_of_a_result() {
    for device in devices() {
        for case in cases().filter(|case| case.frozen_type == DType::F32) {
            let [fused, plain] = [true, false].map(|fused| case.run(&device, DType::F32, fused));
            assert!(fused[0] == plain[0], "{case:?} on {device:?}");
        }
    }
}
