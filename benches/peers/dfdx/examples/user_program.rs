//! `benches/user_program.rs` in dfdx.

use dfdx::data::OneHotEncode;
use dfdx::optim::Adam;
use dfdx::prelude::*;

const STEPS: usize = 100;

type Mlp = ((Linear<784, 512>, ReLU), (Linear<512, 256>, ReLU), Linear<256, 10>);

fn main() {
    let dev = Cpu::default();
    let mut model = dev.build_module::<Mlp, f32>();
    let images: Tensor<Rank2<128, 784>, f32, _> = dev.sample_normal();
    let labels = dev.one_hot_encode(Const::<10>, std::array::from_fn::<_, 128, _>(|row| row % 10));
    let weight_decay = Some(WeightDecay::Decoupled(0.01));
    let mut optimizer = Adam::new(&model, AdamConfig { weight_decay, ..Default::default() });
    let mut gradients = model.alloc_grads();
    for step in 0..STEPS {
        let logits = model.forward(images.trace(gradients));
        let loss = cross_entropy_with_logits_loss(logits, labels.clone());
        println!("{step}: {}", loss.array());
        gradients = loss.backward();
        optimizer.update(&mut model, &gradients).expect("every parameter has a gradient");
        model.zero_grads(&mut gradients);
    }
}
