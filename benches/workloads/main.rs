//! `cargo bench --bench workloads [NAME...]` times the workloads on the CPU. A name can also be a
//! shape in the form of `benches/shapes.txt`, or the start of some that it lists.
//!
//! `NAME/10` has ten times the batch, `NAME@unfused` runs outside `fused`, and `NAME@bf16` multiplies
//! in `bf16`. `--profile` prints a profile of each.
//! With `--serve` it is one side of `benches/compare.py`.

#[path = "suite.rs"]
mod suite;

type Dev = tensure::Cpu;

fn main() {
    let dev = Dev::default();
    suite::main(&dev, &format!("{}, {} threads", dev.simd_level(), rayon::current_num_threads()));
}
