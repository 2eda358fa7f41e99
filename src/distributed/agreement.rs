//! The check that begins every collective.
//!
//! If ranks make different calls of MPI, they hang or get wrong numbers. So each first describes
//! what it is about to do, or why it cannot. Either all go on, or all get an error and are still
//! in step.

use std::hash::{DefaultHasher, Hasher};

use super::wire::Wire;
use crate::error::{Error, Result};

/// Starts the text of a rank that has failed. No description starts with it.
const FAILED: char = '!';

/// Compares the ranks' descriptions, and gives every rank's `words`, which ride along.
///
/// A description's first line names the call. Each further line is one thing that the call works on.
pub(super) fn agree(
    wire: &dyn Wire,
    description: Result<String>,
    words: [u64; 2],
) -> Result<Vec<[u64; 2]>> {
    let text = description.as_ref().map_or_else(|error| format!("{FAILED}{error}"), String::clone);
    let mut hasher = DefaultHasher::new();
    hasher.write(text.as_bytes());
    let hash = hasher.finish();
    let headers = wire.gather_words(&[hash, words[0], words[1]]);
    let headers = headers.as_chunks::<3>().0;
    let differ = headers.iter().any(|header| header[0] != hash);
    let texts = if differ { wire.gather_bytes(text.as_bytes()) } else { Vec::new() };
    description?;
    let texts = Vec::from_iter(texts.iter().map(|text| String::from_utf8_lossy(text)));
    match fault(&Vec::from_iter(texts.iter().map(|text| &**text))) {
        Some(error) => Err(error),
        None => Ok(headers.iter().map(|&[_, first, second]| [first, second]).collect()),
    }
}

/// The first failure among the ranks' texts, or else the first difference from rank 0's.
fn fault(texts: &[&str]) -> Option<Error> {
    let ranks = || texts.iter().enumerate();
    let failed = ranks().find_map(|(rank, text)| Some((rank, text.strip_prefix(FAILED)?)));
    if let Some((rank, message)) = failed {
        return Some(error!(Distributed, "rank {rank} failed: {message}"));
    }
    let (rank, other) = ranks().find(|(_, text)| **text != texts[0])?;
    let lines = |text| str::split(text, '\n').chain(["nothing more"]);
    let mut pairs = lines(texts[0]).zip(lines(other)).enumerate();
    let (line, (first, other)) = pairs.find(|(_, (first, other))| first != other)?;
    Some(match line {
        0 => error!(
            Distributed,
            "the ranks are out of step: rank 0 is at {first}, and rank {rank} at {other}"
        ),
        _ => error!(
            Distributed,
            "the ranks differ: rank 0 has {first}, where rank {rank} has {other}"
        ),
    })
}
