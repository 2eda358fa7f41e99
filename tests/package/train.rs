//! The program of the new project that `tests/package/run` makes. It uses each of the four crates.

use tensure::prelude::*;

dim!(Batch);

#[derive(Module)]
struct Xor {
    hidden: Linear<2, 16>,
    output: Linear<16, 2>,
}

impl Xor {
    fn new(dev: &Cpu) -> Self {
        Self { hidden: Linear::new(dev), output: Linear::new(dev) }
    }

    fn forward(&self, bits: &Tensor<(Batch, Const<2>)>) -> Tensor<(Batch, Const<2>)> {
        self.output.forward(&self.hidden.forward(bits).tanh())
    }
}

fn main() -> tensure::Result<()> {
    let dev = Cpu::default();
    let rows = [0i64, 0, 0, 0, 1, 1, 1, 0, 1, 1, 1, 0];
    let table = dev.tensor_from_vec(rows.repeat(8), (Batch(32), Const::<3>));
    let (bits, labels) = (table.slice(s![.., ..2]).to_dtype(), table.slice(s![.., 2]));

    let (mut model, mut optimizer) = (Xor::new(&dev), AdamW::new(0.05));
    for _ in 0..100 {
        let loss = cross_entropy(&model.forward(&bits), &labels);
        optimizer.step(&mut model, &loss.backward())?;
    }
    model.save("xor.safetensors")?;

    let mut loaded = Xor::new(&dev);
    loaded.load("xor.safetensors")?;
    let loss = cross_entropy(&loaded.forward(&bits), &labels).item();
    assert!(loss < 0.01, "the loss is still {loss}");
    println!("loss {loss:.4}");
    Ok(())
}
