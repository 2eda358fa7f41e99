//! Checks every OpenCL kernel against the CPU, then measures the device.
//!
//! ```sh
//! cargo run --release --features opencl --example opencl_check
//! ```
//!
//! The binary needs no toolchain and no files, so it can be copied to the machine with the GPU.
#![cfg_attr(not(feature = "opencl"), allow(dead_code))]

mod attention;
mod conv;
mod elementwise;
mod fused;
mod indexing;
mod matmul;
mod memory;
mod pooling;
#[cfg(feature = "quantized")]
mod quantized;
mod reduce;
#[cfg(feature = "opencl")]
mod run;
#[cfg(feature = "opencl")]
mod speed;
mod trial;

use std::process::ExitCode;

use tensure::Device;
use trial::Trial;

fn all_cases<D: Device>(trial: &mut Trial<D>) {
    trial.group("memory", memory::cases);
    trial.group("matmul", matmul::cases);
    trial.group("elementwise", elementwise::cases);
    trial.group("reduce", reduce::cases);
    trial.group("fused", fused::cases);
    trial.group("indexing", indexing::cases);
    trial.group("conv", conv::cases);
    trial.group("pooling", pooling::cases);
    #[cfg(feature = "quantized")]
    trial.group("quantized", quantized::cases);
    trial.group("attention", attention::cases);
}

fn main() -> ExitCode {
    #[cfg(feature = "opencl")]
    let outcome = run::main();
    #[cfg(not(feature = "opencl"))]
    let outcome = Err::<bool, _>("this program needs `--features opencl`");
    match outcome {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::FAILURE
}
