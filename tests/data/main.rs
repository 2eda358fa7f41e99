//! Datasets, loaders and the file readers.

#[path = "../common/mod.rs"]
mod common;

#[cfg(feature = "csv")]
mod csv;
#[cfg(feature = "idx")]
mod idx;
mod loader;
#[cfg(any(feature = "idx", feature = "csv"))]
mod mutate;
mod prefetch;
