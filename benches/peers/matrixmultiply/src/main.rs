//! matrixmultiply's side of `benches/compare.py`, through ndarray's safe wrapper of its `sgemm`.

use std::time::Instant;

use ndarray::Array2;
use ndarray::linalg::general_mat_mul;

#[path = "../../../workloads/bits.rs"]
mod bits;

fn main() {
    let matrix =
        |seed| Array2::from_shape_fn((1024, 1024), |(i, j)| bits::value(seed, 1024 * i + j));
    let (a, b, mut product) = (matrix(1), matrix(2), Array2::zeros((1024, 1024)));
    println!("[\"matmul\"]");
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let seconds =
            line.split_once(' ').and_then(|(_, seconds)| seconds.parse().ok()).expect("seconds");
        let (start, mut samples) = (Instant::now(), Vec::new());
        while samples.len() < 3 || start.elapsed().as_secs_f64() < seconds {
            let before = Instant::now();
            general_mat_mul(1.0, &a, &b, 0.0, &mut product);
            samples.push(before.elapsed().as_secs_f64() * 1e3);
        }
        let check = [bits::digest(&product); 3];
        println!("{{\"check\": {check:?}, \"milliseconds\": {samples:?}}}");
    }
}
