//! A seeded mutation fuzzer for the file readers.
//!
//! `TENSURE_FUZZ_CASES` sets how many cases each test has, and `TENSURE_FUZZ_SEED` which.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tensure_kernels::Draw;

/// Gives `check` damaged copies of the samples. It says whether a copy could be read, and both
/// answers must occur. `tokens` are what the format treats specially.
pub fn fuzz(cases: u64, samples: &[Vec<u8>], tokens: &[&[u8]], check: impl Fn(&[u8]) -> bool) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, cases) = (setting("TENSURE_FUZZ_SEED", 0), setting("TENSURE_FUZZ_CASES", cases));
    let mut read = 0;
    for number in 0..cases {
        let bytes = mutate(samples, tokens, Draw { seed, number });
        match catch_unwind(AssertUnwindSafe(|| check(&bytes))) {
            Ok(was_read) => read += u64::from(was_read),
            Err(_) => panic!("seed {seed}, case {number}: {}", bytes.escape_ascii()),
        }
    }
    assert!(0 < read && read < cases, "{read} of {cases} cases could be read");
}

/// Up to three changes. Most keep the length, since a shift spoils every offset at once.
fn mutate(samples: &[Vec<u8>], tokens: &[&[u8]], draw: Draw) -> Vec<u8> {
    let mut count = 0;
    let mut below = |bound: usize| {
        count += 1;
        draw.below(count, bound as u64) as usize
    };
    let original = &samples[below(samples.len())];
    let mut bytes = original.clone();
    for _ in 0..=below(3) {
        let at = below(bytes.len() + 1);
        let old = bytes.get(at).copied().unwrap_or(0);
        let piece = match below(7) {
            0 => vec![old ^ (1 << below(8))],
            1 => vec![below(256) as u8],
            2 => vec![old.wrapping_add([1, 255][below(2)])],
            3..6 => tokens[below(tokens.len())].to_vec(),
            _ => original[below(original.len())..].iter().take(below(25)).copied().collect(),
        };
        let removed = match below(16) {
            0 => bytes.len(),
            1..3 => 0,
            3..5 => below(8),
            _ => piece.len(),
        };
        bytes.splice(at..bytes.len().min(at + removed), piece);
    }
    bytes
}
