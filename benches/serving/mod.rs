//! A benchmark as a process that a script asks for one timing at a time.

use std::time::Instant;

use tensure::{Cpu, Result};

pub fn seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    work().map(|_| start.elapsed().as_secs_f64())
}

/// Answers each line, a word and some numbers, with a list.
pub fn serve(dev: &Cpu, answer: impl Fn(&str, &[i64]) -> Result<Vec<f64>>) -> Result<()> {
    println!("\"Tensure at {}\"", dev.simd_level());
    for line in std::io::stdin().lines().map_while(std::io::Result::ok) {
        let mut words = line.split(' ');
        let request = words.next().unwrap_or_default();
        let numbers = Vec::from_iter(words.map(|word| word.parse().expect("a whole number")));
        println!("{:?}", answer(request, &numbers)?);
    }
    Ok(())
}
