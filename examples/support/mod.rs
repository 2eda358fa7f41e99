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
    #[allow(dead_code, reason = "an example with several ranks starts in `World::run`")]
    fn main(&self, backend: Backend) -> ExitCode {
        exit_code(self.run_on(backend))
    }

    fn run_on(&self, backend: Backend) -> Outcome {
        match backend {
            Backend::Cpu => self.run(&Cpu::try_default()?),
            #[cfg(feature = "opencl")]
            Backend::Opencl => self.run(&OpenCl::try_default()?),
            #[cfg(not(feature = "opencl"))]
            Backend::Opencl => {
                Err("this build has no OpenCL: give cargo `--features opencl`".into())
            }
        }
    }
}

/// Prints the error, if there is one.
pub fn exit_code(outcome: Outcome) -> ExitCode {
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// A bar of `steps` steps on standard error, shown only on a terminal.
#[allow(dead_code, reason = "not every example has steps")]
pub fn progress(label: String, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {bar:30} {pos}/{len} {msg} ({eta} left)")
        .expect("a valid template");
    ProgressBar::new(steps as u64).with_style(style).with_prefix(label)
}
