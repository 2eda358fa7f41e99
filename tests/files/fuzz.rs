//! Seeded mutations of good files. Each must be read or refused, and never cause a panic.
//!
//! `TENSURE_FUZZ_ROUNDS` sets how many there are of each file, and `TENSURE_FUZZ_SEED` which.

use tensure::ErrorKind;
use tensure::prelude::*;
use tensure_kernels::Draw;

use crate::support::{elements, fixture, scratch};

/// Numbers at the edges, and pieces of the formats' grammars.
const TOKENS: [&[u8]; 16] = [
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\0\0\0\0",
    b"\0\0\0\0\0\0\0\x80",
    b"18446744073709551615",
    b"4294967296",
    b"0,",
    b"-1",
    b"[(",
    b"\xc3\xa9",
    b"\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f",
    b"K\0",
    b"h\x01",
    b"2\x86",
    b"PK\x05\x06",
    b"PK\x06\x07",
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Up to three changes. Most keep the length, since a shift spoils every offset at once.
fn mutate(original: &[u8], draw: Draw) -> Vec<u8> {
    let mut count = 0;
    let mut below = |bound: usize| {
        count += 1;
        draw.below(count, bound as u64) as usize
    };
    let mut bytes = original.to_vec();
    for _ in 0..=below(3) {
        let at = below(bytes.len());
        let piece = match below(5) {
            0 => vec![bytes[at] ^ (1 << below(8))],
            1 => vec![below(256) as u8],
            2 => vec![bytes[at].wrapping_add([1, 255][below(2)])],
            3 => TOKENS[below(TOKENS.len())].to_vec(),
            _ => original[below(original.len())..].iter().take(1 + below(24)).copied().collect(),
        };
        let removed = if below(4) == 0 { below(8) } else { piece.len() };
        bytes.splice(at..bytes.len().min(at + removed), piece);
    }
    bytes
}

/// `wrap` makes a file of each mutation of `original`.
fn fuzz(original: &[u8], wrap: impl Fn(Vec<u8>) -> Vec<u8>) {
    let (seed, rounds) = (setting("TENSURE_FUZZ_SEED", 0), setting("TENSURE_FUZZ_ROUNDS", 500));
    let (dev, (_folder, path), mut read) = (Cpu::default(), scratch("mutant"), 0);
    for number in 0..rounds {
        std::fs::write(&path, wrap(mutate(original, Draw { seed, number }))).unwrap();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            match StateDict::open_with_limit(&path, 1 << 20) {
                Ok(state) => state.names().map(|name| elements(&state, name, &dev).err()).collect(),
                Err(error) => vec![Some(error)],
            }
        }));
        let errors = outcome.unwrap_or_else(|_| panic!("seed {seed}, round {number}"));
        read += u64::from(errors.iter().any(Option::is_none));
        for error in errors.into_iter().flatten() {
            let blames_file =
                matches!(error.kind(), ErrorKind::Format | ErrorKind::DType | ErrorKind::Shape);
            let names_file = error.to_string().contains("mutant: ");
            assert!(blames_file && names_file, "seed {seed}, round {number}: {error}");
        }
    }
    assert!(0 < read && read < rounds, "{read} of {rounds} mutations were read");
}

fn fuzz_fixtures(names: &[&str]) {
    names.iter().for_each(|name| fuzz(&std::fs::read(fixture(name)).unwrap(), |bytes| bytes));
}

#[test]
fn safetensors() {
    let bytes = std::fs::read(fixture("types.safetensors")).unwrap();
    fuzz(&bytes, |bytes| bytes);
    // The header alone, with its length kept true.
    let len = u64::from_le_bytes(*bytes.first_chunk().unwrap());
    let (header, data) = bytes[8..].split_at(len as usize);
    fuzz(header, |header| crate::safetensors::file(&String::from_utf8_lossy(&header), data));
}

#[test]
#[cfg(feature = "npy")]
fn npy() {
    fuzz_fixtures(&["fortran.npy", "version2.npy"]);
}

#[test]
#[cfg(feature = "npy")]
fn npz() {
    fuzz_fixtures(&["unusual.npz", "types_big_fortran.npz"]);
}

#[test]
#[cfg(feature = "pytorch")]
fn pytorch_archives() {
    fuzz_fixtures(&["views.pt", "views_big.pt"]);
}

/// The legacy format has no checksums, so every mutation reaches the pickle's reader.
#[test]
#[cfg(feature = "pytorch")]
fn pickles() {
    fuzz_fixtures(&["views_legacy.pt", "types_legacy.pt", "nested_legacy.pt"]);
}

/// A later protocol has other instructions.
#[test]
#[cfg(feature = "pytorch")]
fn pickles_of_protocol_5() {
    fuzz_fixtures(&["nested_protocol5.pt"]);
}
