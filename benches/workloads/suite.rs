//! Finds a workload by its name, and times it or serves it to `benches/compare.py`.

mod cases;
#[cfg(feature = "models")]
mod pretrained;
mod side;
mod sweep;
mod training;
mod transformer;

use std::time::Duration;

use side::Run;
use tensure::Device;

const PLAIN: [&str; 8] =
    ["matmul", "slice", "concat", "steps", "tiny", "mlp", "cnn", "transformer"];
const PRETRAINED: &[&str] =
    if cfg!(feature = "models") { &["resnet18", "minilm", "gpt2"] } else { &[] };

/// A training step's name can end in a multiple of its batch, as in `cnn/10`.
fn prepare<D: Device>(dev: &D, name: &str) -> Run {
    let scaled = name.split_once('/').and_then(|(step, times)| Some((step, times.parse().ok()?)));
    match scaled.unwrap_or((name, 1usize)) {
        ("matmul", 1) => cases::matmul(dev),
        ("slice", 1) => cases::slice(dev),
        ("concat", 1) => cases::concat(dev),
        ("steps", 1) => cases::steps(dev),
        ("tiny", 1) => cases::tiny(dev),
        ("mlp", times) => training::mlp(dev, 128 * times),
        ("cnn", times) => training::cnn(dev, 128 * times),
        ("transformer", times) => training::transformer(dev, 16 * times),
        #[cfg(feature = "models")]
        ("resnet18", 1) => pretrained::resnet18(dev),
        #[cfg(feature = "models")]
        ("minilm", 1) => pretrained::minilm(dev),
        #[cfg(feature = "models")]
        ("gpt2", 1) => pretrained::gpt2(dev),
        _ => sweep::prepare(dev, name).unwrap_or_else(|| {
            eprintln!(
                "there is no workload `{name}`; the pretrained ones need `--features models`"
            );
            std::process::exit(2)
        }),
    }
}

/// The listed shapes that start with `name`, or else `name` itself.
fn expand(name: &str) -> Vec<&str> {
    let shapes = Vec::from_iter(sweep::listed().filter(|shape| shape.starts_with(name)));
    if shapes.is_empty() || shapes.contains(&name) { vec![name] } else { shapes }
}

pub fn main<D: Device>(dev: &D, about: &str) {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    if has("--serve") {
        return side::serve(about, |name| prepare(dev, name));
    }
    let given = arguments.iter().filter(|argument| !argument.starts_with('-'));
    let mut names = Vec::from_iter(given.flat_map(|name| expand(name)));
    if names.is_empty() {
        names = [&PLAIN, PRETRAINED].concat();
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
    }
}
