//! The fused cells against plain operations, at sizes that fill vectors and threads.

use tensure::nn::NamedParam;
use tensure::prelude::*;

use crate::common::{Arrangement, assert_close, noise, tolerance};
use crate::on_every_device;

on_every_device!(cells_agree_with_plain_operations, a_batch_can_be_empty);

type Matrix<E, D> = Tensor<(usize, usize), E, D>;
type Three<E, D> = Tensor<(usize, usize, usize), E, D>;

const BATCH: usize = 70;
const STEPS: usize = 2;
const INPUTS: usize = 3;
const HIDDEN: usize = 37;

/// The outputs of a layer with these weights, where `start` is each of its states.
fn by_operations<D: Device>(
    weights: &[Tensor<DynShape, f64, D>],
    x: &Three<f64, D>,
    start: &Three<f64, D>,
) -> Three<f64, D> {
    let project = |x: &Matrix<f64, D>, source: usize| {
        let (weight, bias) = (weights[source].realize::<(usize, usize)>(), &weights[2 + source]);
        let all = x.matmul(&weight.transpose()) + bias.realize::<(usize,)>();
        let part = |gate| all.narrow(Axis::<1>, gate * HIDDEN, HIDDEN);
        Vec::from_iter((0..bias.numel() / HIDDEN).map(part))
    };
    let (mut hidden, mut cell) = (start.select(Axis::<0>, 0), start.select(Axis::<0>, 0));
    let outputs: [_; STEPS] = std::array::from_fn(|step| {
        let (a, b) = (project(&x.select(Axis::<1>, step as isize), 0), project(&hidden, 1));
        let gate = |number: usize| (&a[number] + &b[number]).sigmoid();
        if a.len() == 4 {
            cell = gate(1) * &cell + gate(0) * (&a[2] + &b[2]).tanh();
            hidden = gate(3) * cell.tanh();
        } else {
            hidden = (1.0 - gate(1)) * (&a[2] + gate(0) * &b[2]).tanh() + gate(1) * &hidden;
        }
        hidden.unsqueeze(Axis::<1>).realize::<(usize, usize, usize)>()
    });
    outputs.concat_along(Axis::<1>)
}

fn check<E: Float, D: Device, M: Module>(
    dev: &D,
    way: Arrangement,
    layer: M,
    run: fn(&M, &Three<E, D>, &Three<E, D>) -> Three<E, D>,
) {
    let input = |seed, sizes: [usize; 3]| -> Three<E, D> {
        way.tensor(dev, &noise::<E>(seed, sizes.iter().product()), &sizes)
    };
    let (x, start) =
        (input(1, [BATCH, STEPS, INPUTS]).trace(), input(2, [1, BATCH, HIDDEN]).trace());
    let weight = |weight: NamedParam| weight.tensor::<DynShape, E, D>().to_dtype::<f64>();
    let weights = Vec::from_iter(layer.named_parameters().into_iter().map(weight));
    let outcome = |outputs: Three<f64, D>| {
        let values = outputs.detach();
        let gradients = outputs.backward_with(&input(3, [BATCH, STEPS, HIDDEN]).to_dtype());
        [values, gradients.get(&x).to_dtype(), gradients.get(&start).to_dtype()].map(|x| x.to_vec())
    };
    let expected = outcome(by_operations(&weights, &x.to_dtype(), &start.to_dtype()));
    let (allowed, what) = (4.0 * tolerance(E::DTYPE), (way, E::DTYPE, weights[0].sizes()[0]));
    for (found, expected) in outcome(run(&layer, &x, &start).to_dtype()).iter().zip(&expected) {
        assert_close(found, expected, allowed, what);
    }
    let untracked = no_grad(|| run(&layer, &x, &start)).to_dtype::<f64>();
    assert_close(&untracked.to_vec(), &expected[0], allowed, what);
}

fn check_both<E: Float, D: Device>(dev: &D, way: Arrangement) {
    check::<E, D, _>(dev, way, LstmOf::with_sizes(dev, INPUTS, HIDDEN, 1), |lstm, x, start| {
        lstm.forward_from(x, Some(&(start.clone(), start.clone()))).0
    });
    check::<E, D, _>(dev, way, GruOf::with_sizes(dev, INPUTS, HIDDEN, 1), |gru, x, start| {
        gru.forward_from(x, Some(start)).0
    });
}

fn cells_agree_with_plain_operations<D: Device>(dev: &D) {
    Arrangement::ALL.into_iter().for_each(|way| check_both::<f32, D>(dev, way));
    check_both::<f64, D>(dev, Arrangement::Dense);
    check_both::<bf16, D>(dev, Arrangement::Dense);
}

fn a_batch_can_be_empty<D: Device>(dev: &D) {
    let x: Three<f32, D> = dev.zeros_like((0, STEPS, INPUTS)).trace();
    let outputs = LstmOf::<_, _, _, f32, D>::with_sizes(dev, INPUTS, HIDDEN, 1).forward(&x);
    assert_eq!(outputs.sizes(), [0, STEPS, HIDDEN]);
    assert_eq!(outputs.sum().backward().get(&x).sizes(), x.sizes());
}
