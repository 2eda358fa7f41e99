//! Times the `transformer` workload's training step on each rank of a job, and prints JSON.
//! `benches/distributed.py` runs it as one rank and as two, beside PyTorch.

#[path = "workloads/transformer.rs"]
mod transformer;

use std::collections::BTreeMap;
use std::time::Instant;

use tensure::distributed::{DataParallel, World};
use tensure::prelude::*;
use transformer::{Batch, Seq, transformer_model};

/// A name, the texts that a rank takes, and whether the ranks average their gradients. `apart`
/// makes their weights differ, which costs no time.
const MODES: [(&str, usize, bool); 3] =
    [("together", 16, true), ("split", 8, true), ("apart", 16, false)];

fn main() -> tensure::Result<()> {
    let steps = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1);
    World::run(|world| {
        let dev = Cpu::default();
        let mut model = transformer_model(&dev);
        let mut parallel = DataParallel::new(world, &dev, &mut model);
        let (mut optimizer, mut times) = (AdamW::new(1e-3), BTreeMap::<_, Vec<_>>::new());
        // The first step of each kind warms up.
        for step in 0..=steps {
            for &(mode, texts, averaged) in &MODES[..if world.size() > 1 { 3 } else { 1 }] {
                let tokens = dev.sample_like((Batch(texts), Seq(128)), 0..256);
                let labels = dev.sample_like((texts * 128,), 0..256);
                world.barrier();
                let start = Instant::now();
                let logits = model.forward(&tokens).reshape_like((texts * 128, Const::<256>));
                let loss = cross_entropy(&logits, &labels);
                drop(logits);
                let gradients =
                    if averaged { parallel.backward(loss, texts) } else { loss.backward() };
                optimizer.step(&mut model, &gradients)?;
                world.barrier();
                if step > 0 {
                    times.entry(mode).or_default().push(start.elapsed().as_secs_f64() * 1e3);
                }
            }
        }
        if world.rank() == 0 {
            println!("{}", serde_json::json!(times));
        }
        Ok(())
    })
}
