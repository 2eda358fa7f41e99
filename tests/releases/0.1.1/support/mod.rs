//! Comparing numbers, with room for another order of rounding.

use tensure::prelude::*;

#[track_caller]
pub fn close<S: Shape, E: Element, D: Device>(x: &Tensor<S, E, D>, expected: &[f32]) {
    let found = x.to_dtype::<f32>().to_vec();
    let near = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-3 * (1.0 + b.abs());
    let same = found.len() == expected.len() && found.iter().zip(expected).all(near);
    assert!(same, "found {found:?}, expected {expected:?}");
}
