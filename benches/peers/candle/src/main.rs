//! candle's side of `benches/compare.py`.

#[path = "../../../workloads/side.rs"]
mod side;

use std::hint::black_box;

use candle_core::{Device::Cpu, IndexOp, Module, Result, Tensor, Var};
use candle_nn::{AdamW, Conv2d, Conv2dConfig, Linear, Optimizer, loss};
use side::{Check, Run};

fn input(seed: u32, sizes: &[usize]) -> Result<Tensor> {
    Tensor::from_vec(side::values(seed, sizes), sizes, &Cpu)
}

fn tracked(seed: u32, sizes: &[usize]) -> Result<Var> {
    Var::from_tensor(&input(seed, sizes)?)
}

fn read(x: &Tensor) -> Vec<f32> {
    x.flatten_all().and_then(|x| x.to_vec1()).expect("the tensor holds f32")
}

fn run(mut body: impl FnMut(&mut Check) -> Result<()> + 'static) -> Result<Run> {
    Ok(Box::new(move |check| body(check).expect("the shapes fit")))
}

/// The gradients of the `inputs`, computed `times` over.
fn gradients<const N: usize>(
    times: usize,
    inputs: [Var; N],
    loss: impl Fn(&[Var; N]) -> Result<Tensor> + 'static,
) -> Result<Run> {
    run(move |check| {
        for _ in 1..times {
            black_box(loss(&inputs)?.backward()?);
        }
        let gradients = black_box(loss(&inputs)?.backward()?);
        for x in &inputs {
            check.add(|| read(gradients.get(x).expect("every input has a gradient")));
        }
        Ok(())
    })
}

/// A model's parameters, in PyTorch's order.
#[derive(Default)]
struct Parameters(Vec<Var>);

impl Parameters {
    fn next(&mut self, sizes: &[usize]) -> Result<Tensor> {
        let variable = Var::from_vec(side::parameter(self.0.len(), sizes), sizes, &Cpu)?;
        self.0.push(variable.clone());
        Ok(variable.into_inner())
    }

    fn linear(&mut self, inputs: usize, outputs: usize) -> Result<Linear> {
        Ok(Linear::new(self.next(&[outputs, inputs])?, Some(self.next(&[outputs])?)))
    }

    fn conv(&mut self, inputs: usize, outputs: usize) -> Result<Conv2d> {
        let config = Conv2dConfig { padding: 1, ..Default::default() };
        Ok(Conv2d::new(self.next(&[outputs, inputs, 3, 3])?, Some(self.next(&[outputs])?), config))
    }

    /// The check multiplies the first gradients by `corrections`.
    fn train(
        self,
        corrections: &'static [f32],
        forward: impl Fn() -> Result<Tensor> + 'static,
    ) -> Result<Run> {
        let labels = Tensor::from_vec(side::classes(2, 128, 10), 128, &Cpu)?;
        let mut optimizer = AdamW::new_lr(self.0.clone(), 1e-3)?;
        run(move |check| {
            let loss = loss::cross_entropy(&forward()?, &labels)?;
            let gradients = loss.backward()?;
            for (place, parameter) in self.0.iter().enumerate() {
                let gradient = gradients.get(parameter).expect("every parameter has a gradient");
                let factor = corrections.get(place).unwrap_or(&1.0);
                check.add(|| read(gradient).iter().map(|x| x * factor).collect());
            }
            check.add(|| read(&loss));
            optimizer.step(&gradients)
        })
    }
}

fn mlp() -> Result<Run> {
    let (x, mut all) = (input(1, &[128, 784])?, Parameters::default());
    let (first, second, output) =
        (all.linear(784, 512)?, all.linear(512, 256)?, all.linear(256, 10)?);
    all.train(&[], move || output.forward(&second.forward(&first.forward(&x)?.relu()?)?.relu()?))
}

fn cnn() -> Result<Run> {
    let (x, mut all) = (input(1, &[128, 1, 28, 28])?, Parameters::default());
    let (first, second) = (all.conv(1, 32)?, all.conv(32, 64)?);
    let (hidden, output) = (all.linear(3136, 128)?, all.linear(128, 10)?);
    // candle's gradient of a 2×2 max pool is a quarter of the true one. AdamW's step hides that.
    all.train(&[16.0, 16.0, 4.0, 4.0], move || {
        let x = first.forward(&x)?.relu()?.max_pool2d(2)?;
        let x = second.forward(&x)?.relu()?.max_pool2d(2)?;
        output.forward(&hidden.forward(&x.flatten_from(1)?)?.relu()?)
    })
}

fn prepare(name: &str) -> Result<Run> {
    let large = |seed| tracked(seed, &[64, 256, 256]);
    match name {
        "matmul" => {
            let (a, b) = (input(1, &[1024, 1024])?, input(2, &[1024, 1024])?);
            run(move |check| a.matmul(&b).map(|product| check.add(|| read(&product))))
        }
        "slice" => gradients(1, [large(1)?], |[x]| x.i((.., 32..224, 64..192))?.sqr()?.sum_all()),
        "concat" => gradients(1, [large(1)?, large(2)?], |[a, b]| {
            Tensor::cat(&[a.as_tensor(), b.as_tensor()], 2)?.sqr()?.sum_all()
        }),
        "steps" => gradients(1, [tracked(1, &[256, 32, 128])?], |[x]| {
            let term = |step: usize| x.i(step)?.sqr()?.sum_all();
            (1..256).try_fold(term(0)?, |total, step| total + term(step)?)
        }),
        "tiny" => gradients(1000, [tracked(1, &[4, 4])?], |[x]| {
            x.matmul(x)?.tanh()?.i(1..3)?.sqr()?.sum_all()
        }),
        "mlp" => mlp(),
        "cnn" => cnn(),
        _ => candle_core::bail!("there is no workload `{name}`"),
    }
}

fn main() {
    side::serve("0.11", |name| prepare(name).unwrap_or_else(|error| panic!("{error}")));
}
