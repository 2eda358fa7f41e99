//! What the examples share: choosing a device, a progress bar, and ending with an error.

use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressStyle};
use tensure::prelude::*;

/// Any error that an example can meet.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// The values of `--device`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Backend {
    Cpu,
    /// Needs `--features opencl`; TENSURE_OPENCL_DEVICE chooses among several
    Opencl,
}

/// A program that is generic over its device.
pub trait Program {
    fn run<D: Device>(&self, dev: &D) -> Outcome;

    /// Runs it on a backend, and prints the error if it fails.
    fn main(&self, backend: Backend) -> ExitCode {
        let outcome = || match backend {
            Backend::Cpu => self.run(&Cpu::try_default()?),
            #[cfg(feature = "opencl")]
            Backend::Opencl => self.run(&OpenCl::try_default()?),
            #[cfg(not(feature = "opencl"))]
            Backend::Opencl => {
                Err("this build has no OpenCL: give cargo `--features opencl`".into())
            }
        };
        outcome()
            .inspect_err(|error| eprintln!("error: {error}"))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
    }
}

/// A bar of `steps` steps on standard error, shown only on a terminal.
#[allow(dead_code, reason = "not every example has steps")]
pub fn progress(label: String, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {bar:30} {pos}/{len} {msg} ({eta} left)")
        .expect("a valid template");
    ProgressBar::new(steps as u64).with_style(style).with_prefix(label)
}
