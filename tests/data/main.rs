//! Datasets, loaders and the file readers.

#[path = "../common/mod.rs"]
mod common;

#[cfg(feature = "csv")]
mod csv;
#[cfg(feature = "idx")]
mod idx;
mod loader;
mod prefetch;

/// A temporary file with these contents.
#[cfg(any(feature = "idx", feature = "csv"))]
fn file(contents: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}
