//! `cargo bench --bench workloads [NAME...]` times the workloads on the CPU. A name can also be a
//! shape in the form of `benches/shapes.txt`, or the start of some that it lists.
//!
//! With `--serve` it is one side of `benches/compare.py`.

#[path = "suite.rs"]
mod suite;

fn main() {
    let dev = tensure::Cpu::default();
    suite::main(&dev, &format!("{}, {} threads", dev.simd_level(), rayon::current_num_threads()));
}
