//! burn's side of `benches/compare.py`.

#[path = "../../../workloads/side.rs"]
mod side;

use std::hint::black_box;

use burn::module::Param;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLoss;
use burn::nn::pool::MaxPool2dConfig;
use burn::nn::{Linear, PaddingConfig2d};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::activation::relu;
use side::Run;

fn device() -> Device {
    Device::flex().autodiff()
}

fn input<const D: usize>(dev: &Device, seed: u32, sizes: [usize; D]) -> Tensor<D> {
    Tensor::from_data(TensorData::new(side::values(seed, &sizes), sizes), dev)
}

fn read<const D: usize>(x: Tensor<D>) -> Vec<f32> {
    x.try_into_vec_as().expect("the tensor holds f32")
}

/// The gradients of `N` inputs of these sizes, computed `times` over.
fn gradients<const N: usize, const D: usize>(
    times: usize,
    sizes: [usize; D],
    loss: fn([Tensor<D>; N]) -> Tensor<1>,
) -> Run {
    let inputs =
        std::array::from_fn(|place| input(&device(), place as u32 + 1, sizes).require_grad());
    Box::new(move |check| {
        let each = (0..times).map(|_| black_box(loss(inputs.clone()).backward()));
        let last = each.reduce(|_, last| last).expect("at least one time");
        for x in &inputs {
            check.add(|| read(x.grad(&last).expect("every input has a gradient")));
        }
    })
}

fn parameter<const D: usize>(place: usize, sizes: [usize; D]) -> Param<Tensor<D>> {
    Param::from_data(TensorData::new(side::parameter(place, &sizes), sizes), &device())
}

/// burn stores the transpose of PyTorch's weight.
fn linear(place: usize, inputs: usize, outputs: usize) -> Linear {
    let rows = side::parameter(place, &[outputs, inputs]);
    let columns =
        Vec::from_iter((0..rows.len()).map(|at| rows[at % outputs * inputs + at / outputs]));
    let weight = Param::from_data(TensorData::new(columns, [inputs, outputs]), &device());
    Linear { weight, bias: Some(parameter(place + 1, [outputs])) }
}

fn conv(place: usize, inputs: usize, outputs: usize) -> Conv2d {
    let config = Conv2dConfig::new([inputs, outputs], [3, 3]).with_padding(PaddingConfig2d::Same);
    let (weight, bias) =
        (parameter(place, [outputs, inputs, 3, 3]), parameter(place + 1, [outputs]));
    Conv2d { weight, bias: Some(bias), ..config.init(&device()) }
}

/// Blocks of convolution, ReLU and pooling, and then linear layers with ReLU between them.
#[derive(Module, Debug)]
struct Net {
    convs: Vec<Conv2d>,
    linears: Vec<Linear>,
}

impl Net {
    fn features(&self, images: Tensor<4>) -> Tensor<2> {
        let pool = MaxPool2dConfig::new([2, 2]).init();
        self.convs.iter().fold(images, |x, conv| pool.forward(relu(conv.forward(x)))).flatten(1, 3)
    }

    fn logits(&self, features: Tensor<2>) -> Tensor<2> {
        let first = self.linears[0].forward(features);
        self.linears[1..].iter().fold(first, |x, layer| layer.forward(relu(x)))
    }
}

fn train(net: Net, features: impl Fn(&Net) -> Tensor<2> + 'static) -> Run {
    let labels =
        Tensor::<1, Int>::from_data(TensorData::new(side::classes(2, 128, 10), [128]), &device());
    let cross_entropy = CrossEntropyLoss::new(None, &device());
    let mut optimizer = AdamWConfig::new().with_epsilon(1e-8).with_weight_decay(0.01).init();
    let mut kept = Some(net);
    Box::new(move |check| {
        let net = kept.take().expect("each step puts it back");
        let loss = cross_entropy.forward(net.logits(features(&net)), labels.clone());
        let gradients = loss.backward();
        let of_bias = |bias: &Option<Param<Tensor<1>>>| {
            read(bias.as_ref().and_then(|bias| bias.grad(&gradients)).expect("a bias's gradient"))
        };
        for conv in &net.convs {
            check.add(|| read(conv.weight.grad(&gradients).expect("a weight's gradient")));
            check.add(|| of_bias(&conv.bias));
        }
        for layer in &net.linears {
            check.add(|| {
                read(layer.weight.grad(&gradients).expect("a weight's gradient").transpose())
            });
            check.add(|| of_bias(&layer.bias));
        }
        check.add(|| read(loss));
        let gradients = GradientsParams::from_grads(gradients, &net);
        kept = Some(optimizer.step(1e-3, net, gradients));
    })
}

fn prepare(name: &str) -> Run {
    match name {
        "matmul" => {
            let [a, b] = [1, 2].map(|seed| input(&Device::flex(), seed, [1024, 1024]));
            Box::new(move |check| {
                let product = black_box(a.clone().matmul(b.clone()));
                check.add(|| read(product));
            })
        }
        "slice" => {
            gradients(1, [64, 256, 256], |[x]| x.slice(s![.., 32..224, 64..192]).square().sum())
        }
        "concat" => {
            gradients(1, [64, 256, 256], |[a, b]| Tensor::cat(vec![a, b], 2).square().sum())
        }
        "steps" => gradients(1, [256, 32, 128], |[x]| {
            let terms = (0..256).map(|step| x.clone().narrow(0, step, 1).square().sum());
            terms.reduce(|total, term| total + term).expect("256 terms")
        }),
        "tiny" => {
            gradients(1000, [4, 4], |[x]| x.clone().matmul(x).tanh().narrow(0, 1, 2).square().sum())
        }
        "mlp" => {
            let x = input(&device(), 1, [128, 784]);
            let linears = vec![linear(0, 784, 512), linear(2, 512, 256), linear(4, 256, 10)];
            train(Net { convs: Vec::new(), linears }, move |_| x.clone())
        }
        "cnn" => {
            let x = input(&device(), 1, [128, 1, 28, 28]);
            let convs = vec![conv(0, 1, 32), conv(2, 32, 64)];
            let linears = vec![linear(4, 3136, 128), linear(6, 128, 10)];
            train(Net { convs, linears }, move |net| net.features(x.clone()))
        }
        _ => panic!("there is no workload `{name}`"),
    }
}

fn main() {
    side::serve("0.22", prepare);
}
