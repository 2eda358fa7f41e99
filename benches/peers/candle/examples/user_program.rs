//! `benches/user_program.rs` in candle.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Activation, AdamW, Optimizer, VarBuilder, VarMap, linear, loss, seq};

const STEPS: usize = 100;

fn main() -> Result<()> {
    let (dev, variables) = (Device::Cpu, VarMap::new());
    let builder = VarBuilder::from_varmap(&variables, DType::F32, &dev);
    let model = seq()
        .add(linear(784, 512, builder.pp("first"))?)
        .add(Activation::Relu)
        .add(linear(512, 256, builder.pp("second"))?)
        .add(Activation::Relu)
        .add(linear(256, 10, builder.pp("output"))?);
    let images = Tensor::randn(0f32, 1.0, (128, 784), &dev)?;
    let labels = Tensor::from_iter((0..128u32).map(|row| row % 10), &dev)?;
    let mut optimizer = AdamW::new_lr(variables.all_vars(), 1e-3)?;
    for step in 0..STEPS {
        let loss = loss::cross_entropy(&model.forward(&images)?, &labels)?;
        println!("{step}: {}", loss.to_scalar::<f32>()?);
        optimizer.backward_step(&loss)?;
    }
    Ok(())
}
