//! Getting data to a model: datasets, batches, file readers and downloads.
//!
//! A [`Loader`] cuts a [`Dataset`] into batches. The features `idx`, `csv` and `download` each add
//! the part of that name.

mod dataset;
mod epoch;
#[cfg(any(feature = "idx", feature = "csv"))]
mod file;
#[cfg(feature = "idx")]
mod idx;
mod loader;
mod plan;
mod prefetch;

pub use dataset::{Dataset, Rows};
pub use epoch::{Epoch, TryEpoch};
#[cfg(feature = "idx")]
pub use idx::read_idx;
pub use loader::Loader;
pub use plan::Position;

pub(crate) mod prelude {
    pub use super::{Dataset, Loader};
}
