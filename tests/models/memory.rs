//! The peak memory of loading, measured in a process of its own.
#![cfg(target_os = "linux")]

use std::process::Command;

use tensure::models::*;
use tensure::prelude::*;

use crate::fetched;
use crate::real::{GPT2, MINILM, SMOLLM2};

const CASE: &str = "TENSURE_MEMORY_CASE";
const CASES: [&str; 6] = ["resnet18", "resnet50", "minilm", "gpt2", "smollm2", "smollm2 in bf16"];

#[test]
#[ignore = "downloads 1 GB"]
fn loading_peaks_near_the_size_of_the_weights() {
    let Ok(case) = std::env::var(CASE) else {
        let backends = if cfg!(feature = "opencl") { &["cpu", "opencl"][..] } else { &["cpu"] };
        let passed = backends.iter().flat_map(|backend| CASES.map(|case| run_alone(backend, case)));
        return assert_eq!(passed.filter(|passed| !passed).count(), 0);
    };
    match case.split_once('/').unwrap() {
        #[cfg(feature = "opencl")]
        ("opencl", case) => crate::common::opencl().iter().for_each(|dev| measure(dev, case)),
        (_, case) => measure(&Cpu::default(), case),
    }
}

fn run_alone(backend: &str, case: &str) -> bool {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--ignored", "--nocapture", "--quiet", "loading_peaks"]);
    child.env(CASE, format!("{backend}/{case}")).status().unwrap().success()
}

/// The greatest resident size so far, in megabytes.
fn peak() -> f64 {
    crate::common::memory("VmHWM").unwrap() as f64 * 1e-6
}

fn measure<D: Device>(dev: &D, case: &str) {
    fn load<M: Pretrained<D>, D: Device>(dev: &D, name: &str, options: LoadOptions) -> Option<f64> {
        let model = M::from_pretrained_with(dev, fetched(name, &[])?, options).unwrap();
        let parameters = model.named_parameters();
        Some(parameters.iter().map(|p| (p.numel() * p.held_dtype().size()) as f64 * 1e-6).sum())
    }
    // An OpenCL driver's own memory, its compiler's above all, is no part of the loading.
    let _ = dev.ones::<Rank1<4>, bf16>().to_dtype::<f32>().to_vec();
    let (before, plain) = (peak(), LoadOptions::new());
    let weights = match case {
        "resnet18" => load::<ResNet18<f32, D>, D>(dev, "timm/resnet18.a1_in1k", plain),
        "resnet50" => load::<ResNet50<f32, D>, D>(dev, "timm/resnet50.a1_in1k", plain),
        "minilm" => load::<MiniLm<f32, D>, D>(dev, MINILM, plain),
        "gpt2" => load::<Gpt2Small<f32, D>, D>(dev, GPT2, plain),
        "smollm2" => load::<SmolLm2<f32, D>, D>(dev, SMOLLM2, plain),
        _ => load::<SmolLm2<f32, D>, D>(dev, SMOLLM2, plain.keep_half()),
    };
    let (Some(weights), after) = (weights, peak()) else { return };
    let backend = std::any::type_name::<D>();
    println!(
        "{case} on {backend}: weights {weights:.0} MB, peak from {before:.0} to {after:.0} MB"
    );
    assert!(after - before <= 1.3 * weights + 100.0);
}
