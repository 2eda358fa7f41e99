//! The inputs and the check that every side of a comparison computes alike.

/// 24 irregular bits.
pub fn bits(seed: u32, index: usize) -> u32 {
    let mut x = (index as u32).wrapping_add(seed.wrapping_mul(0x9E37_79B9));
    for multiplier in [0x85EB_CA6B, 0xC2B2_AE35] {
        x = (x ^ (x >> 15)).wrapping_mul(multiplier);
    }
    x >> 8
}

/// A value in [-1, 1).
pub fn value(seed: u32, index: usize) -> f32 {
    bits(seed, index) as f32 / 8_388_608.0 - 1.0
}

/// A weighted sum of squares, which changes if an element is wrong or out of place.
pub fn digest<'a>(values: impl IntoIterator<Item = &'a f32>) -> f64 {
    values
        .into_iter()
        .enumerate()
        .map(|(i, &value)| f64::from(value).powi(2) * (i % 7 + 1) as f64)
        .sum()
}
