//! Element types, layouts, the kernel traits and their backends: everything in Tensure that touches
//! memory.
//!
//! Nothing here knows a shape type. A kernel takes [`View`]s, each a [`Buffer`] read through a
//! run-time [`Layout`], so kernels are compiled once, in this crate.
//!
//! This crate is a part of `tensure`. Only what `tensure` re-exports is stable.

#[macro_use]
mod error;

mod activity;
mod buffer;
pub mod cpu;
mod device;
mod distinct;
mod dtype;
mod element;
pub mod host_io;
mod layout;
#[cfg(feature = "opencl")]
pub mod opencl;
mod pool;
pub mod quantized;
mod stream;
mod text;
pub mod traits;
mod usage;

pub use activity::{Activity, Launch};
pub use buffer::{Buffer, View, ViewMut};
pub use device::{AnyDevice, Backend, Device};
pub use distinct::Distinct;
pub use dtype::{DType, Scalar};
pub use element::*;
pub use error::{Error, ErrorKind, Result};
pub use layout::{Layout, MAX_RANK, Offsets, Sizes, Tuple};
pub use stream::{Draw, RandomStream};
pub use text::interned;
pub use usage::Usage;

mod sealed {
    /// Keeps other crates from implementing a trait, so that the trait can grow.
    pub trait Sealed {}
}
