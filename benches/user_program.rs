//! A small training program, whose build `benches/compare.py` times in a crate of its own. Each Rust
//! peer has the same in `benches/peers/*/examples/`. Cargo finds it here too, so it is kept compiling.

use tensure::prelude::*;

const STEPS: usize = 100;

fn main() -> tensure::Result<()> {
    let dev = Cpu::default();
    let mut model = (
        (Linear::<784, 512>::new(&dev), Relu),
        (Linear::<512, 256>::new(&dev), Relu),
        Linear::<256, 10>::new(&dev),
    );
    let images: Tensor<Rank2<128, 784>> = dev.sample_normal();
    let labels =
        dev.tensor_from_vec(Vec::from_iter((0..128i64).map(|row| row % 10)), (Const::<128>,));
    let mut optimizer = AdamW::new(1e-3);
    for step in 0..STEPS {
        let loss = cross_entropy(&model.forward(&images), &labels);
        println!("{step}: {}", loss.item());
        optimizer.step(&mut model, &loss.backward())?;
    }
    Ok(())
}
