//! `cargo bench [NAME...]` times the workloads on the CPU.
//!
//! With `--serve` it is one side of `benches/compare.py`, which describes the protocol.

mod cases;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cases::Run;
use tensure::Cpu;

/// Milliseconds for each run that starts within `budget`, and for three at least.
fn time(run: &mut Run, budget: Duration) -> Vec<f64> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < 3 || start.elapsed() < budget {
        let before = Instant::now();
        run(false);
        samples.push(before.elapsed().as_secs_f64() * 1e3);
    }
    samples
}

fn serve(dev: &Cpu) {
    let (workloads, mut prepared) = (HashMap::from(cases::all()), HashMap::new());
    println!("{}", serde_json::json!(Vec::from_iter(cases::all::<Cpu>().map(|(name, _)| name))));
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let (name, seconds) = line.split_once(' ').expect("a workload and a number of seconds");
        let (run, check) = prepared.entry(name.to_owned()).or_insert_with(|| {
            let mut run = workloads[name](dev);
            let check = [(); 3].map(|()| run(true));
            (run, check)
        });
        let samples =
            time(run, Duration::from_secs_f64(seconds.parse().expect("a number of seconds")));
        println!("{}", serde_json::json!({ "check": check, "milliseconds": samples }));
    }
}

fn main() {
    let dev = Cpu::default();
    let (flags, names): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|argument| argument.starts_with('-'));
    if flags.iter().any(|flag| flag == "--serve") {
        return serve(&dev);
    }
    // `cargo test --benches` passes no `--bench`, and only wants to see each workload run.
    let budget =
        Duration::from_millis(if flags.iter().any(|flag| flag == "--bench") { 1000 } else { 0 });
    println!("{} threads, {}; milliseconds", rayon::current_num_threads(), dev.simd_level());
    println!("{:12} {:>9} {:>9} {:>9}", "workload", "median", "p10", "p90");
    for (name, prepare) in cases::all() {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            let mut run = prepare(&dev);
            time(&mut run, budget / 4);
            let mut samples = time(&mut run, budget);
            samples.sort_by(f64::total_cmp);
            let [median, low, high] =
                [50, 10, 90].map(|percent| samples[samples.len() * percent / 100]);
            println!("{name:12} {median:9.3} {low:9.3} {high:9.3}");
        }
    }
}
