//! `benches/user_program.rs` in burn.

use burn::nn::loss::CrossEntropyLoss;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::relu;

const STEPS: usize = 100;

#[derive(Module, Debug)]
struct Mlp {
    first: Linear,
    second: Linear,
    output: Linear,
}

fn main() {
    let dev = Device::flex().autodiff();
    let linear = |inputs, outputs| LinearConfig::new(inputs, outputs).init(&dev);
    let mut model =
        Mlp { first: linear(784, 512), second: linear(512, 256), output: linear(256, 10) };
    let images = Tensor::<2>::random([128, 784], Distribution::Normal(0.0, 1.0), &dev);
    let labels =
        Tensor::<1, Int>::from_data(std::array::from_fn::<_, 128, _>(|row| row as i32 % 10), &dev);
    let cross_entropy = CrossEntropyLoss::new(None, &dev);
    let mut optimizer = AdamWConfig::new().init();
    for step in 0..STEPS {
        let hidden = relu(model.second.forward(relu(model.first.forward(images.clone()))));
        let loss = cross_entropy.forward(model.output.forward(hidden), labels.clone());
        println!("{step}: {}", loss.clone().into_scalar::<f32>());
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(1e-3, model, gradients);
    }
}
