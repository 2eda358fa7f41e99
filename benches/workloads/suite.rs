//! Finds a workload by its name, and times it or serves it to `benches/compare.py`.

mod cases;
mod images;
mod kinds;
mod own;
#[cfg(feature = "models")]
mod pretrained;
mod sequences;
mod sets;
mod setup;
mod side;
mod sweep;
mod training;
mod transformer;

use std::time::Duration;

use setup::*;
use tensure::{Precision, with_precision};

/// A name on the command line can be that of a group.
const GROUPS: &[(&str, &[Workload])] = &[
    ("cases", cases::ALL),
    ("training", training::ALL),
    #[cfg(feature = "models")]
    ("pretrained", pretrained::ALL),
    ("own", own::ALL),
    ("kinds", kinds::ALL),
    ("images", images::ALL),
    ("sequences", sequences::ALL),
    ("sets", sets::ALL),
];

fn workloads() -> impl Iterator<Item = &'static Workload> {
    GROUPS.iter().flat_map(|(_, group)| *group)
}

/// A name can end in a multiple of the batch, as in `cnn/10`.
fn find(dev: &Dev, name: &str) -> Option<Run> {
    let scaled = name.split_once('/').and_then(|(name, times)| Some((name, times.parse().ok()?)));
    let (wanted, scale) = scaled.unwrap_or((name, 1));
    match workloads().find(|(name, _)| *name == wanted) {
        Some((_, prepare)) => Some(prepare(Setup::new(dev, scale))),
        None => sweep::prepare(dev, name),
    }
}

/// Each run is one `fused` scope, unless the name ends in `@unfused`. With `@bf16` it multiplies in that.
fn prepare(dev: &Dev, name: &str) -> Run {
    let (unfused, paired) = (name.strip_suffix("@unfused"), name.strip_suffix("@bf16"));
    let Some(mut run) = find(dev, unfused.or(paired).unwrap_or(name)) else {
        eprintln!("there is no workload `{name}`; the pretrained ones need `--features models`");
        std::process::exit(2)
    };
    let (dev, is_fused) = (dev.clone(), unfused.is_none());
    let precision = if paired.is_some() { Precision::Bf16 } else { Precision::Full };
    Box::new(move |check| {
        with_precision(precision, || if is_fused { fused(|| run(check)) } else { run(check) });
        dev.synchronize().expect("the device works");
    })
}

/// A group's workloads, or the listed shapes that start with `name`, or else `name` itself.
fn expand(name: &str) -> Vec<&str> {
    if let Some((_, group)) = GROUPS.iter().find(|(group, _)| *group == name) {
        return group.iter().map(|(name, _)| *name).collect();
    }
    let shapes = Vec::from_iter(sweep::listed().filter(|shape| shape.starts_with(name)));
    if shapes.is_empty() || shapes.contains(&name) { vec![name] } else { shapes }
}

pub fn main(dev: &Dev, about: &str) {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    if has("--serve") {
        return side::serve(about, |name| prepare(dev, name));
    }
    let given = arguments.iter().filter(|argument| !argument.starts_with('-'));
    let mut names = Vec::from_iter(given.flat_map(|name| expand(name)));
    if names.is_empty() {
        names = workloads().map(|(name, _)| *name).collect();
        names.extend(["product/", "conv/", "convgrad/"].map(|kind| expand(kind)[0]));
    }
    let width = names.iter().map(|name| name.len()).fold(8, usize::max);
    println!("{about}; milliseconds");
    println!("{:width$} {:>10} {:>10} {:>10}", "workload", "median", "p10", "p90");
    for name in names {
        let mut run = prepare(dev, name);
        // `cargo test` passes no `--bench`, and only wants to see each workload run.
        let mut turn = Duration::ZERO;
        if has("--bench") {
            turn = Duration::from_millis(if name.contains('/') { 100 } else { 1000 });
            side::time(&mut run, turn / 4);
        }
        let mut samples = side::time(&mut run, turn);
        samples.sort_by(f64::total_cmp);
        let [median, low, high] = [50, 10, 90].map(|share| samples[samples.len() * share / 100]);
        println!("{name:width$} {median:10.4} {low:10.4} {high:10.4}");
        if has("--profile") {
            println!("\n{}\n", tensure::profile(dev, || run(&mut side::Check::default())).1);
        }
    }
}
