//! The three training steps.

use tensure::prelude::*;

use super::cases::{classes, finish, input};
use super::side::{self, Run};
use super::transformer::{Batch, Seq, transformer_model};

#[derive(Module)]
struct Mlp<D: Device> {
    first: Linear<784, 512, f32, D>,
    second: Linear<512, 256, f32, D>,
    output: Linear<256, 10, f32, D>,
}

pub fn mlp<D: Device>(dev: &D, batch: usize) -> Run {
    let x = input(dev, 1, (Batch(batch), Const::<784>));
    let model = Mlp { first: Linear::new(dev), second: Linear::new(dev), output: Linear::new(dev) };
    training(dev, model, classes(dev, 2, 10, (Batch(batch),)), move |model| {
        model.output.forward(&model.second.forward(&model.first.forward(&x).relu()).relu())
    })
}

pub fn cnn<D: Device>(dev: &D, batch: usize) -> Run {
    let x = input(dev, 1, (Batch(batch), Const::<1>, Const::<28>, Const::<28>));
    let model = (
        (Conv2d::<1, 32, 3, 1, 1, f32, D>::new(dev), Relu, MaxPool2d::<2>::new()),
        (Conv2d::<32, 64, 3, 1, 1, f32, D>::new(dev), Relu, MaxPool2d::<2>::new()),
        (Flatten, Linear::<3136, 128, f32, D>::new(dev), Relu, Linear::<128, 10, f32, D>::new(dev)),
    );
    training(dev, model, classes(dev, 2, 10, (Batch(batch),)), move |model| model.forward(&x))
}

pub fn transformer<D: Device>(dev: &D, batch: usize) -> Run {
    let tokens = classes(dev, 1, 256, (Batch(batch), Seq(128)));
    let rows = batch * 128;
    training(dev, transformer_model(dev), classes(dev, 2, 256, (rows,)), move |model| {
        model.forward(&tokens).reshape_like((rows, Const::<256>))
    })
}

/// Forward, cross entropy, backward and AdamW. The results are the loss and every gradient.
fn training<M: Module + 'static, Rows: Dim, Classes: Dim, D: Device>(
    dev: &D,
    mut model: M,
    labels: Tensor<(Rows,), i64, D>,
    forward: impl Fn(&M) -> Tensor<(Rows, Classes), f32, D> + 'static,
) -> Run {
    for (place, mut parameter) in model.named_parameters().into_iter().enumerate() {
        let values = side::parameter(place, parameter.sizes());
        parameter.set(&dev.tensor_from_vec(values, DynShape::new(parameter.sizes())));
    }
    let mut optimizer = AdamW::new(1e-3);
    let parameters = model.named_parameters();
    Box::new(move |check| {
        let loss = cross_entropy(&forward(&model), &labels);
        let value = loss.detach();
        let gradients = loss.backward();
        for parameter in &parameters {
            check.add(|| gradients.get(&parameter.tensor::<DynShape, f32, D>()).to_vec());
        }
        optimizer.step(&mut model, &gradients).expect("every parameter has a gradient");
        finish(check, &value);
    })
}
