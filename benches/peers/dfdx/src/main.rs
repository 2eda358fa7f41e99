//! dfdx's side of `benches/compare.py`. Reading a gradient copies it, so only a check does that.

#[path = "../../../workloads/side.rs"]
mod side;

use std::hint::black_box;

use dfdx::data::OneHotEncode;
use dfdx::optim::Adam;
use dfdx::prelude::*;
use side::Run;

fn input<S: Shape>(dev: &Cpu, seed: u32, shape: S) -> Tensor<S, f32, Cpu> {
    dev.tensor_from_vec(side::values(seed, &[shape.num_elements()]), shape)
}

fn matmul(dev: &Cpu) -> Run {
    let [a, b] = [1, 2].map(|seed| input(dev, seed, Rank2::<1024, 1024>::default()));
    Box::new(move |check| {
        let product = black_box(a.clone().matmul(b.clone()));
        check.add(|| product.as_vec());
    })
}

fn slice(dev: &Cpu) -> Run {
    let x = input(dev, 1, Rank3::<64, 256, 256>::default());
    Box::new(move |check| {
        let loss = x.leaky_trace().slice((.., 32..224, 64..192)).square().sum();
        let gradients = black_box(loss.backward());
        check.add(|| gradients.get(&x).as_vec());
    })
}

fn concat(dev: &Cpu) -> Run {
    // Stable Rust cannot add two of dfdx's constant sizes.
    let [a, b] = [1, 2].map(|seed| input(dev, seed, (Const::<64>, Const::<256>, 256)));
    Box::new(move |check| {
        let loss = (a.leaky_trace(), b.leaky_trace()).concat_along(Axis::<2>).square().sum();
        let gradients = black_box(loss.backward());
        check.add(|| gradients.get(&a).as_vec());
        check.add(|| gradients.get(&b).as_vec());
    })
}

fn steps(dev: &Cpu) -> Run {
    let x = input(dev, 1, Rank3::<256, 32, 128>::default());
    Box::new(move |check| {
        let term =
            |step| x.leaky_trace().slice((step..step + 1, .., ..)).square().sum::<Rank0, _>();
        let loss = (0..256usize).map(term).reduce(|total, term| total + term).expect("256 terms");
        let gradients = black_box(loss.backward());
        check.add(|| gradients.get(&x).as_vec());
    })
}

fn tiny(dev: &Cpu) -> Run {
    // dfdx panics on the gradient of x·x, which is the sum of those of two copies.
    let [a, b] = [1, 1].map(|seed| input(dev, seed, Rank2::<4, 4>::default()));
    Box::new(move |check| {
        let gradients = |_| {
            let loss = a.leaky_trace().matmul(b.clone()).tanh().slice((1..3, ..)).square().sum();
            black_box(loss.backward())
        };
        let last = (0..1000).map(gradients).reduce(|_, last| last).expect("1000 gradients");
        check.add(|| (last.get(&a) + last.get(&b)).as_vec());
    })
}

fn linear<const I: usize, const O: usize>(
    dev: &Cpu,
    place: usize,
) -> modules::Linear<I, O, f32, Cpu> {
    modules::Linear {
        weight: dev.tensor(side::parameter(place, &[O, I])),
        bias: dev.tensor(side::parameter(place + 1, &[O])),
    }
}

fn mlp(dev: &Cpu) -> Run {
    let x = input(dev, 1, Rank2::<128, 784>::default());
    let labels = side::classes(2, 128, 10);
    let labels: [usize; 128] = std::array::from_fn(|row| labels[row] as usize);
    let labels = dev.one_hot_encode(Const::<10>, labels);
    let mut model = (
        linear::<784, 512>(dev, 0),
        ReLU,
        linear::<512, 256>(dev, 2),
        ReLU,
        linear::<256, 10>(dev, 4),
    );
    let weight_decay = Some(WeightDecay::Decoupled(0.01));
    let mut optimizer = Adam::new(&model, AdamConfig { weight_decay, ..Default::default() });
    let mut kept = Some(model.alloc_grads());
    Box::new(move |check| {
        let logits = model.forward(x.trace(kept.take().expect("each step puts them back")));
        let loss = cross_entropy_with_logits_loss(logits, labels.clone());
        let value = loss.array();
        let mut gradients = loss.backward();
        check.add(|| gradients.get(&model.0.weight).as_vec());
        check.add(|| gradients.get(&model.0.bias).as_vec());
        check.add(|| gradients.get(&model.2.weight).as_vec());
        check.add(|| gradients.get(&model.2.bias).as_vec());
        check.add(|| gradients.get(&model.4.weight).as_vec());
        check.add(|| gradients.get(&model.4.bias).as_vec());
        check.add(|| vec![value]);
        optimizer.update(&mut model, &gradients).expect("every parameter has a gradient");
        model.zero_grads(&mut gradients);
        kept = Some(gradients);
    })
}

fn main() {
    side::serve("0.13", |name| {
        let dev = Cpu::default();
        dev.enable_cache();
        match name {
            "matmul" => matmul(&dev),
            "slice" => slice(&dev),
            "concat" => concat(&dev),
            "steps" => steps(&dev),
            "tiny" => tiny(&dev),
            "mlp" => mlp(&dev),
            _ => panic!("there is no workload `{name}`"),
        }
    });
}
