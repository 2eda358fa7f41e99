//! Cases for copying, sequences, random numbers and optimizer steps.

use tensure::prelude::*;
use tensure_kernels::traits::{Distribution, Step, Update};
use tensure_kernels::{Buffer, Draw, Elements, Layout, View};

use crate::trial::{Case, Trial};

pub fn cases<D: Device>(t: &mut Trial<D>) {
    t.case("copy bool", copy::<bool, D>);
    t.case("copy f16", copy::<f16, D>);
    t.case("copy f32", copy::<f32, D>);
    t.case("copy i64", copy::<i64, D>);
    t.case("copy Complex64", copy::<Complex64, D>);
    t.case("slice and join f32", slice_and_join::<f32, D>);
    t.case("slice and join bf16", slice_and_join::<bf16, D>);
    t.case("slice and join Complex32", slice_and_join::<Complex32, D>);
    t.case("arange", |t| t.values(&t.dev.arange_by(-7i64, t.size(50, 100_000) as i64, 3)));

    let uniform = Distribution::Uniform { low: -1.0, high: 3.0 };
    let normal = Distribution::Normal { mean: 1.0, std: 2.0 };
    for distribution in [uniform, normal] {
        t.case(format!("f32 {distribution:?}"), |t| samples::<f32, D>(t, distribution));
        t.case(format!("f64 {distribution:?}"), |t| samples::<f64, D>(t, distribution));
    }
    t.case("integers", |t| samples::<i64, D>(t, Distribution::Integer { low: -5, span: 1 << 40 }));

    let sgd = |momentum, nesterov| Update::Sgd { rate: 0.1, momentum, nesterov, decay: 0.01 };
    let (betas, eps) = ([0.9, 0.999], 1e-8);
    let adam = Update::Adam { rate: 0.1, betas, scale: 3.0, eps, decay: 0.0, shrink: 0.99 };
    for (name, update) in [("sgd", sgd(0.0, false)), ("nesterov", sgd(0.9, true)), ("adam", adam)] {
        t.case(format!("{name} f32"), |t| steps::<f32, D>(t, update));
    }
    for (momentum, centered) in [(0.0, false), (0.9, true)] {
        let update =
            Update::RmsProp { rate: 0.1, alpha: 0.9, eps, decay: 0.01, momentum, centered };
        t.case(format!("rmsprop with momentum {momentum}"), |t| steps::<f32, D>(t, update));
    }
    t.case("adam f64", |t| steps::<f64, D>(t, adam));
    t.case("adam on several weights", |t| {
        let mut norm = LayerNormOf::<usize, f32, D>::with_sizes(&t.dev, t.size(5, 9001));
        let x = t.data::<_, f32>((2, t.size(5, 9001)));
        let gradients = norm.forward(&x).backward_with(&t.data(x.shape()));
        Adam::new(0.1).eps(1.0).step(&mut norm, &gradients).expect("the kernel runs");
        t.values(&norm.forward(&x));
    });
}

fn copy<E: Element, D: Device>(t: &mut Case<D>) {
    let shape = (t.size(5, 301), t.size(19, 203));
    t.values(&t.data::<_, E>(shape).transpose().contiguous());
    t.values(&t.dev.ones_like::<_, E>(shape));
}

fn slice_and_join<E: Differentiable, D: Device>(t: &mut Case<D>) {
    let x = t.input::<_, E>((3, t.size(4, 111), t.size(11, 270)));
    t.gradients((&x.slice(s![.., 1.., ..;2]), &x.slice(s![.., 1.., 2..])).concat_along(Axis::<2>));
}

fn samples<E: Element, D: Device>(t: &Case<D>, distribution: Distribution) {
    let draw = Draw { seed: 0x1234_5678_9abc_def0, number: 1 << 33 };
    let samples = t.dev.draw_samples(distribution, draw, E::DTYPE, t.size(21, 100_001));
    compare::<E, D>(t, &samples.expect("the kernel runs"));
}

/// One step in place, and one into a new buffer.
fn steps<E: Float, D: Device>(t: &Case<D>, update: Update) {
    let len = t.size(37, 50_001);
    let upload = |x: Tensor<_, E, D>| t.dev.upload(Elements::new(&x.to_vec())).expect("memory");
    let [mut first, mut second, gradient] = [(); 3].map(|()| upload(t.data((len,))));
    let mut states: Vec<_> =
        (0..update.states()).map(|_| upload(t.dev.zeros_like((len,)))).collect();
    let mut step = |weight: &mut Buffer, previous: Option<&Buffer>| {
        let step =
            Step { weight, previous, gradient: &gradient, states: states.iter_mut().collect() };
        t.dev.update_weight(&update, step).expect("the kernel runs");
    };
    step(&mut first, None);
    step(&mut second, Some(&first));
    states.iter().chain([&first, &second]).for_each(|buffer| compare::<E, D>(t, buffer));
}

fn compare<E: Element, D: Device>(t: &Case<D>, buffer: &Buffer) {
    let read = || {
        let host = t.dev.download(View::new(buffer, &Layout::dense(&[buffer.len()])?)?)?;
        t.dev.try_tensor_from_vec(host.host::<E>()?, (buffer.len(),))
    };
    t.values(&read().expect("the buffer can be read"));
}
