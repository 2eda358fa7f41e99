//! The benchmark workloads, as ordinary user code. `benches/peers/pytorch.py` has the same.

#[path = "bits.rs"]
mod bits;

use tensure::prelude::*;

dim!(Batch, Seq);

/// One run of a workload. Asked to, it also reduces its result to a number that every side of a
/// comparison must agree on; that part is not timed.
pub type Run = Box<dyn FnMut(bool) -> f64>;

/// Makes a workload's inputs on a device.
pub type Prepare<D> = fn(&D) -> Run;

pub fn all<D: Device>() -> [(&'static str, Prepare<D>); 8] {
    [
        ("matmul", matmul),
        ("slice", slice),
        ("concat", concat),
        ("steps", steps),
        ("tiny", tiny),
        ("mlp", mlp),
        ("cnn", cnn),
        ("transformer", transformer),
    ]
}

/// Values in [-1, 1).
fn input<S: Shape, D: Device>(dev: &D, seed: u32, shape: S) -> Tensor<S, f32, D> {
    let count = shape.to_dyn().iter().product();
    dev.tensor_from_vec(Vec::from_iter((0..count).map(|i| bits::value(seed, i))), shape)
}

/// Numbers below `count`.
fn classes<S: Shape, D: Device>(dev: &D, seed: u32, count: usize, shape: S) -> Tensor<S, i64, D> {
    let class = |index| i64::from(bits::bits(seed, index)) % count as i64;
    dev.tensor_from_vec(Vec::from_iter((0..shape.to_dyn().iter().product()).map(class)), shape)
}

/// Waits for a result, and reduces it to the check if that is wanted.
fn digest<S: Shape, D: Device>(wanted: bool, x: &Tensor<S, f32, D>) -> f64 {
    if !wanted {
        x.device().synchronize().expect("the device works");
        return 0.0;
    }
    bits::digest(&x.to_vec())
}

fn matmul<D: Device>(dev: &D) -> Run {
    let [a, b] = [1, 2].map(|seed| input(dev, seed, Rank2::<1024, 1024>::default()));
    Box::new(move |check| digest(check, &a.matmul(&b)))
}

fn slice<D: Device>(dev: &D) -> Run {
    let x = input(dev, 1, Rank3::<64, 256, 256>::default()).trace();
    Box::new(move |check| {
        let loss = x.slice(s![.., 32..224, 64..192]).square().sum();
        digest(check, &loss.backward().get(&x))
    })
}

fn concat<D: Device>(dev: &D) -> Run {
    let [a, b] = [1, 2].map(|seed| input(dev, seed, Rank3::<64, 256, 256>::default()).trace());
    Box::new(move |check| {
        let loss = (&a, &b).concat_along(Axis::<2>).square().sum();
        let gradients = loss.backward();
        digest(check, &gradients.get(&a)) + digest(check, &gradients.get(&b))
    })
}

fn steps<D: Device>(dev: &D) -> Run {
    let x = input(dev, 1, Rank3::<256, 32, 128>::default()).trace();
    Box::new(move |check| {
        let terms = (0..256).map(|step| x.select(Axis::<0>, step).square().sum());
        let loss = terms.reduce(|total, term| total + term).expect("256 terms");
        digest(check, &loss.backward().get(&x))
    })
}

fn tiny<D: Device>(dev: &D) -> Run {
    let x = input(dev, 1, Rank2::<4, 4>::default()).trace();
    Box::new(move |check| {
        let gradient = |_| {
            let loss = x.matmul(&x).tanh().slice(s![1..3, ..]).square().sum();
            std::hint::black_box(loss.backward().get(&x))
        };
        digest(check, &(0..1000).map(gradient).reduce(|_, last| last).expect("1000 gradients"))
    })
}

#[derive(Module)]
struct Mlp<D: Device> {
    first: Linear<784, 512, f32, D>,
    second: Linear<512, 256, f32, D>,
    output: Linear<256, 10, f32, D>,
}

fn mlp<D: Device>(dev: &D) -> Run {
    let x = input(dev, 1, (Batch(128), Const::<784>));
    let model = Mlp { first: Linear::new(dev), second: Linear::new(dev), output: Linear::new(dev) };
    training(dev, model, move |model| {
        model.output.forward(&model.second.forward(&model.first.forward(&x).relu()).relu())
    })
}

fn cnn<D: Device>(dev: &D) -> Run {
    let x = input(dev, 1, (Batch(128), Const::<1>, Const::<28>, Const::<28>));
    let model = (
        (Conv2d::<1, 32, 3, 1, 1, f32, D>::new(dev), Relu, MaxPool2d::<2>::new()),
        (Conv2d::<32, 64, 3, 1, 1, f32, D>::new(dev), Relu, MaxPool2d::<2>::new()),
        (Flatten, Linear::<3136, 128, f32, D>::new(dev), Relu, Linear::<128, 10, f32, D>::new(dev)),
    );
    training(dev, model, move |model| model.forward(&x))
}

fn transformer<D: Device>(dev: &D) -> Run {
    let tokens = classes(dev, 1, 256, (Batch(16), Seq(128)));
    let block = || {
        EncoderBlock::<256, 4, 1024, f32, D>::new(dev)
            .pre_norm()
            .causal()
            .activation(Activation::Gelu)
            .dropout(0.0)
    };
    let model = (
        Embedding::<256, 256, f32, D>::new(dev),
        [block(), block(), block(), block()],
        LayerNorm::<256, f32, D>::new(dev),
        Linear::<256, 256, f32, D>::new(dev),
    );
    training(dev, model, move |model| model.forward(&tokens).reshape_like((2048, Const::<256>)))
}

/// Forward, cross entropy, backward and AdamW. The check is the loss, which after the first step
/// depends on every gradient.
fn training<M: Module + 'static, Rows: Dim, Classes: Dim, D: Device>(
    dev: &D,
    mut model: M,
    forward: impl Fn(&M) -> Tensor<(Rows, Classes), f32, D> + 'static,
) -> Run {
    for (seed, mut parameter) in (10..).zip(model.named_parameters()) {
        let fan_in = parameter.numel() / parameter.sizes()[0];
        let scale = if fan_in == 1 { 0.1 } else { (fan_in as f64).sqrt().recip() };
        parameter.set(&(input(dev, seed, DynShape::new(parameter.sizes())) * scale));
    }
    let (rows, count) = forward(&model).shape();
    let labels = classes(dev, 2, count.size(), (rows,));
    let mut optimizer = AdamW::new(1e-3);
    Box::new(move |check| {
        let loss = cross_entropy(&forward(&model), &labels);
        let value = loss.detach();
        optimizer.step(&mut model, &loss.backward()).expect("every parameter has a gradient");
        digest(check, &value)
    })
}
