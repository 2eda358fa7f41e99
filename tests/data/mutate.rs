//! A seeded mutation fuzzer for the parsers. `TENSURE_FUZZ_CASES` sets the number of cases.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use tempfile::NamedTempFile;
use tensure_kernels::Draw;

/// A temporary file with these contents.
pub fn file(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents.as_ref()).unwrap();
    file
}

/// Gives `check` damaged copies of the samples, as a path and as bytes. It says whether the copy
/// could be read, and both answers must occur. `tokens` are what the format treats specially.
pub fn fuzz(samples: &[Vec<u8>], tokens: &[&[u8]], check: impl Fn(&Path, &[u8]) -> bool) {
    let cases = std::env::var("TENSURE_FUZZ_CASES").map_or(3000, |cases| cases.parse().unwrap());
    let mut read = 0;
    for number in 0..cases {
        let mut index = 0;
        let mut below = |bound: usize| {
            index += 1;
            Draw { seed: 0, number }.below(index, bound as u64) as usize
        };
        let mut bytes = samples[below(samples.len())].clone();
        for _ in 0..=below(3) {
            let start = below(bytes.len() + 1);
            let end = bytes.len().min(start + 1 + below(4));
            let token = tokens[below(tokens.len())].iter().copied();
            match below(12) {
                0 => bytes.truncate(start),
                1 | 2 => drop(bytes.drain(start..end)),
                3 | 4 => drop(bytes.splice(start..start, token)),
                5 => drop(bytes.splice(start..start, bytes[start..end].to_vec())),
                6..9 => bytes[start..].iter_mut().zip(token).for_each(|(old, new)| *old = new),
                _ => bytes[start..].iter_mut().take(1).for_each(|byte| *byte ^= 1 << below(8)),
            }
        }
        let file = file(&bytes);
        match catch_unwind(AssertUnwindSafe(|| check(file.path(), &bytes))) {
            Ok(was_read) => read += u64::from(was_read),
            Err(_) => panic!("case {number}: {}", bytes.escape_ascii()),
        }
    }
    assert!(0 < read && read < cases, "{read} of {cases} cases could be read");
}
