//! The command line.

use std::time::Duration;

use clap::{Parser, ValueEnum};
use tensure::opencl::{DeviceChoice, KernelFamily, Options};
use tensure::prelude::*;

use crate::trial::{Selection, Trial};
use crate::{all_cases, speed};

/// Checks every OpenCL kernel against the CPU, then measures the device.
#[derive(Parser)]
struct Arguments {
    /// Run only the cases with one of these in their name, such as `matmul/`
    filters: Vec<String>,
    /// List the devices and stop
    #[arg(long)]
    list: bool,
    /// An index from --list, or a part of a name [default: the best GPU]
    #[arg(long)]
    device: Option<String>,
    /// Check only this family of kernels [default: both]
    #[arg(long)]
    kernels: Option<Family>,
    /// Use small sizes and measure nothing, for a simulator such as Oclgrind
    #[arg(long)]
    small: bool,
    /// Only measure, and check nothing
    #[arg(long, conflicts_with_all = ["filters", "small", "kernels"])]
    speed: bool,
    /// Print each case with its time
    #[arg(long)]
    verbose: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Family {
    Gpu,
    Cpu,
}

/// Whether every case passed.
pub fn main() -> tensure::Result<bool> {
    let Arguments { filters, list, device, kernels, small, speed, verbose } = Arguments::parse();
    if list {
        OpenCl::devices()?.iter().for_each(|info| println!("{info}"));
        return Ok(true);
    }
    let options = match device.map(|text| text.parse().map_err(|_| text)) {
        Some(Ok(index)) => Options::default().device(DeviceChoice::Index(index)),
        Some(Err(name)) => Options::default().device(DeviceChoice::Name(name)),
        None => Options::default(),
    };
    let device = OpenCl::with_options(options.clone())?;
    println!("device {}", device.info());
    if speed {
        return speed::report(&device).map(|()| true);
    }

    // A case that panics is reported with its name, by the trial.
    std::panic::set_hook(Box::new(|_| {}));
    let is_whole = filters.is_empty();
    let selection = Selection { filters, small, verbose, slack: 1.0 };
    let mut reference = Trial::new(Cpu::try_default()?, selection.clone(), None);
    all_cases(&mut reference);
    let expected = reference.into_record();

    let mut passed = true;
    for (choice, family) in [(Family::Gpu, KernelFamily::Gpu), (Family::Cpu, KernelFamily::Cpu)] {
        if kernels.is_none_or(|only| only == choice) {
            println!("kernels of the {family:?} family");
            let device = OpenCl::with_options(options.clone().family(family))?;
            let mut trial = Trial::new(device, selection.clone(), Some(expected.clone()));
            all_cases(&mut trial);
            passed &= trial.passed();
        }
    }
    let halves = Selection { filters: vec!["matmul/f16".into()], slack: 4.0, ..selection };
    if is_whole && device.info().fp16 && kernels != Some(Family::Cpu) {
        println!("half arithmetic");
        let device = OpenCl::with_options(options.family(KernelFamily::Gpu).fp16(true))?;
        let mut trial = Trial::new(device, halves, Some(expected));
        all_cases(&mut trial);
        passed &= trial.passed();
    }
    drop(std::panic::take_hook());
    if is_whole && small {
        // This only launches its kernels, for a simulator to watch.
        device.measure_peak(Duration::ZERO)?;
    } else if is_whole {
        speed::report(&device)?;
    }
    println!("{}", if passed { "PASSED" } else { "FAILED, or no case matched" });
    Ok(passed)
}
