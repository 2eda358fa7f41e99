//! `fused` against the same code outside it.
#[path = "../common/mod.rs"]
mod common;

mod epilogues;
#[cfg(feature = "opencl")]
mod launches;
mod programs;
mod scope;
#[cfg(feature = "opencl")]
mod single_rows;

use tensure::prelude::*;

/// The names of the kernels that did the work of several operations.
fn kernels<D: Device, T>(dev: &D, body: impl FnOnce() -> T) -> (T, Vec<&'static str>) {
    let (value, report) = tensure::profile(dev, body);
    let names = report.costs().iter().map(|cost| cost.operation);
    let mut names = Vec::from_iter(names.filter(|name| name.starts_with("fused(")));
    names.sort();
    (value, names)
}

/// The OpenCL device with the kernels for GPUs, if there is one.
#[cfg(feature = "opencl")]
fn gpu() -> Option<OpenCl> {
    common::both_families().pop()
}

fn numbers<S: Shape, E: Float, D: Device>(x: &Tensor<S, E, D>) -> Vec<f64> {
    x.to_device(&Cpu::default()).to_dtype::<f64>().to_vec()
}

/// Each pair differs by at most `tolerance` times the greatest size among them.
#[track_caller]
fn assert_near(found: &[f64], expected: &[f64], tolerance: f64, what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    let limit = tolerance * expected.iter().fold(0.0, |most, x| x.abs().max(most));
    let is_near =
        |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= limit || a.is_nan() && b.is_nan();
    if let Some(at) = found.iter().zip(expected).position(|pair| !is_near(pair)) {
        panic!("{what}: element {at} is {} and not {}", found[at], expected[at]);
    }
}
