//! The workloads on plain tensors, as ordinary user code.

use tensure::prelude::*;

use super::side::{self, Check, Run};

/// Values in [-1, 1).
pub fn input<S: Shape, D: Device>(dev: &D, seed: u32, shape: S) -> Tensor<S, f32, D> {
    dev.tensor_from_vec(side::values(seed, &shape.to_dyn()), shape)
}

/// Numbers below `kinds`.
pub fn classes<S: Shape, D: Device>(
    dev: &D,
    seed: u32,
    kinds: usize,
    shape: S,
) -> Tensor<S, i64, D> {
    dev.tensor_from_vec(side::classes(seed, shape.to_dyn().iter().product(), kinds), shape)
}

/// Waits for a result, and hands it to the check.
pub fn finish<S: Shape, D: Device>(check: &mut Check, result: &Tensor<S, f32, D>) {
    result.device().synchronize().expect("the device works");
    check.add(|| std::hint::black_box(result).to_vec());
}

pub fn matmul<D: Device>(dev: &D) -> Run {
    let [a, b] = [1, 2].map(|seed| input(dev, seed, Rank2::<1024, 1024>::default()));
    Box::new(move |check| finish(check, &a.matmul(&b)))
}

pub fn slice<D: Device>(dev: &D) -> Run {
    let x = input(dev, 1, Rank3::<64, 256, 256>::default()).trace();
    Box::new(move |check| {
        let loss = x.slice(s![.., 32..224, 64..192]).square().sum();
        finish(check, &loss.backward().get(&x));
    })
}

pub fn concat<D: Device>(dev: &D) -> Run {
    let [a, b] = [1, 2].map(|seed| input(dev, seed, Rank3::<64, 256, 256>::default()).trace());
    Box::new(move |check| {
        let loss = (&a, &b).concat_along(Axis::<2>).square().sum();
        let gradients = loss.backward();
        finish(check, &gradients.get(&a));
        finish(check, &gradients.get(&b));
    })
}

pub fn steps<D: Device>(dev: &D) -> Run {
    let x = input(dev, 1, Rank3::<256, 32, 128>::default()).trace();
    Box::new(move |check| {
        let terms = (0..256).map(|step| x.select(Axis::<0>, step).square().sum());
        let loss = terms.reduce(|total, term| total + term).expect("256 terms");
        finish(check, &loss.backward().get(&x));
    })
}

pub fn tiny<D: Device>(dev: &D) -> Run {
    let x = input(dev, 1, Rank2::<4, 4>::default()).trace();
    Box::new(move |check| {
        let gradient = |_| {
            let loss = x.matmul(&x).tanh().slice(s![1..3, ..]).square().sum();
            std::hint::black_box(loss.backward().get(&x))
        };
        finish(check, &(0..1000).map(gradient).reduce(|_, last| last).expect("1000 gradients"));
    })
}
