//! What training holds in memory. One test, so that nothing else in the process allocates meanwhile.
mod common;

use tensure::ops::checkpointed;
use tensure::prelude::*;

/// The process's resident memory in megabytes, on a system that tells.
fn resident() -> Option<f64> {
    common::memory("VmRSS").map(|bytes| bytes as f64 / f64::from(1 << 20))
}

fn growth(work: impl FnOnce()) -> f64 {
    let before = resident().unwrap();
    work();
    resident().unwrap() - before
}

/// 10,000 steps on batches of changing sizes, with the logits kept through each step.
fn training_stays_flat<D: Device>(dev: &D) {
    let block = EncoderBlock::<16, 2, 32, f32, D>::new(dev).causal().dropout(0.0);
    let mut model =
        (Embedding::<20, 16, f32, D>::new(dev), block, Linear::<16, 20, f32, D>::new(dev));
    let mut optimizer = AdamW::new(1e-3);
    let mut train = |steps: std::ops::Range<usize>| {
        for step in steps {
            let tokens = dev.sample_like((1 + step % 7, 1 + step * 31 % 23), 0..20);
            let logits = model.forward(&tokens);
            optimizer.step(&mut model, &cross_entropy(&logits, &tokens).backward()).unwrap();
            assert!(logits.max().item().is_finite());
        }
    };
    train(0..1000);
    // One step's graph is about 100 kB, so keeping even a hundredth of each would show.
    let grown = growth(|| train(1000..10_000));
    assert!(grown < 4.0, "{dev:?} grew by {grown} MB");
}

/// 32 operations on 4 MB, each of which keeps its result for its gradient.
fn checkpointing_holds_one_part_at_a_time() {
    let dev = Cpu::default();
    let x = dev.sample_normal::<Rank2<1024, 1024>, f32>().trace();
    let part = |x: &Tensor<Rank2<1024, 1024>>| (0..8).fold(x.clone(), |x, _| x.tanh());
    let held = |forward: &dyn Fn(&Tensor<Rank2<1024, 1024>>) -> Tensor<Rank2<1024, 1024>>| {
        dev.empty_cache();
        growth(|| drop((0..4).fold(x.clone(), |x, _| forward(&x)).sum().backward()))
    };
    let (lean, plain) = (held(&|x| checkpointed(x, part)), held(&part));
    assert!(lean < 64.0 && plain > 64.0, "{lean} MB with checkpoints, {plain} MB without");
}

#[test]
fn memory_is_bounded() {
    if resident().is_none() {
        return common::skip("this system has no /proc/self/status");
    }
    checkpointing_holds_one_part_at_a_time();
    training_stays_flat(&Cpu::default());
    #[cfg(feature = "opencl")]
    if let Some(dev) = common::opencl() {
        training_stays_flat(&dev);
    }
}
