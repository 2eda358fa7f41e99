//! `cargo bench --features opencl --bench opencl [NAME...]` times workloads on the OpenCL device
//! beside the CPU backend, and `matmul` beside CLBlast too. The sides take turns within one run.
//!
//! Without names it runs `matmul` and `mlp`.

#[path = "workloads/cases.rs"]
mod cases;

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use cases::Run;
use tensure::prelude::*;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The side of the matrices in the `matmul` workload.
const SIDE: usize = 1024;

/// How many turns each side gets, and how long a turn lasts.
struct Effort {
    rounds: usize,
    turn: Duration,
}

/// Adds the milliseconds of each run in a turn. The first only wakes the threads and the caches.
fn take_turn(run: &mut Run, effort: &Effort, samples: &mut Vec<f64>) {
    run(false);
    let start = Instant::now();
    loop {
        let before = Instant::now();
        run(false);
        samples.push(before.elapsed().as_secs_f64() * 1e3);
        if start.elapsed() >= effort.turn {
            return;
        }
    }
}

/// Prints one side's times, and returns their median.
fn summarise(name: &str, side: &str, mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    let [median, low, high] = [50, 10, 90].map(|percent| samples[samples.len() * percent / 100]);
    println!("{name:12} {side:8} {median:9.3} {low:9.3} {high:9.3}");
    median
}

fn against_cpu(name: &str, mut sides: [Run; 2], effort: &Effort) -> Result<()> {
    for _ in 0..3 {
        let [ours, expected] = sides.each_mut().map(|run| run(true));
        let agree = (ours - expected).abs() <= 1e-3 * (1.0 + expected.abs());
        if !agree {
            return Err(format!("{name} gives {ours} on OpenCL and {expected} on the CPU").into());
        }
    }
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..effort.rounds {
        sides
            .iter_mut()
            .zip(&mut samples)
            .for_each(|(run, samples)| take_turn(run, effort, samples));
    }
    let [device, cpu] = samples;
    let ratio = summarise(name, "OpenCL", device) / summarise(name, "CPU", cpu);
    println!("{name:12} takes {ratio:.2} times the CPU backend's time");
    Ok(())
}

fn against_clblast(dev: &OpenCl, effort: &Effort) -> Result<()> {
    // Whole numbers, as in clblast.py, so that both products are exact.
    let [left, right] = [13, 17].map(|period| {
        let values = (0..SIDE * SIDE).map(|i| (i % period) as f32 - (period / 2) as f32);
        dev.tensor_from_vec(Vec::from_iter(values), (SIDE, SIDE))
    });
    let weighted = |(i, x): (usize, f32)| f64::from(x) * (i % 7 + 1) as f64;
    let expected: f64 = left.matmul(&right).to_vec().into_iter().enumerate().map(weighted).sum();
    let mut ours: Run = Box::new(move |_| {
        left.matmul(&right).device().synchronize().expect("the device works");
        0.0
    });

    let mut helper = Command::new("python3")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/clblast.py"))
        .args([&dev.info().name, &SIDE.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|error| format!("cannot start python3, which runs CLBlast: {error}"))?;
    let mut replies = BufReader::new(helper.stdout.take().ok_or("no pipe")?).lines();
    let mut theirs = || -> Result<f64> {
        writeln!(helper.stdin.as_mut().ok_or("no pipe")?)?;
        let reply = replies.next().ok_or("CLBlast did not run")??;
        let (seconds, sum) = reply.split_once(' ').ok_or("a reply has two numbers")?;
        if sum.parse::<f64>()? != expected {
            return Err(format!("CLBlast's product sums to {sum}, and ours to {expected}").into());
        }
        Ok(seconds.parse::<f64>()? * 1e3)
    };
    theirs()?;
    let (mut our_times, mut their_times) = (Vec::new(), Vec::new());
    for _ in 0..effort.rounds {
        take_turn(&mut ours, effort, &mut our_times);
        their_times.push(theirs()?);
    }
    helper.wait()?;
    let time = summarise("matmul", "OpenCL", our_times);
    let ratio = summarise("matmul", "CLBlast", their_times) / time;
    let rate = 2e-6 * (SIDE as f64).powi(3) / time;
    println!("{:12} is {ratio:.1} times as fast as CLBlast, at {rate:.0} GFLOP/s", "matmul");
    Ok(())
}

fn main() -> Result<()> {
    let (flags, mut names): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|argument| argument.starts_with('-'));
    if names.is_empty() {
        names = vec!["matmul".into(), "mlp".into()];
    }
    // `cargo test --benches` passes no `--bench`, and only wants to see each side run.
    let effort = match flags.iter().any(|flag| flag == "--bench") {
        true => Effort { rounds: 7, turn: Duration::from_millis(100) },
        false => Effort { rounds: 1, turn: Duration::ZERO },
    };
    let (dev, cpu) = (OpenCl::try_default()?, Cpu::try_default()?);
    println!("device {}; milliseconds", dev.info());
    println!("{:12} {:8} {:>9} {:>9} {:>9}", "workload", "side", "median", "p10", "p90");
    for name in &names {
        let mut workloads = cases::all().into_iter().zip(cases::all());
        let ((_, on_device), (_, on_cpu)) = workloads
            .find(|((known, _), _)| known == name)
            .ok_or_else(|| format!("there is no workload named {name}"))?;
        against_cpu(name, [on_device(&dev), on_cpu(&cpu)], &effort)?;
        if name == "matmul" {
            against_clblast(&dev, &effort)?;
        }
    }
    Ok(())
}
