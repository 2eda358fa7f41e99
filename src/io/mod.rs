//! Tensors, modules and training runs in files.
//!
//! A [`StateDict`] holds named tensors, and is read from and written to each format. A module is
//! saved and loaded through [`ModuleFiles`], and a whole run through [`Checkpoint`]. Every save is
//! atomic and synced, and a damaged file gives an error that names the cause.

mod checkpoint;
mod dict;
mod disk;
mod entry;
mod formats;
mod lora;
mod module;
mod quantized;
mod rearrange;
mod source;
mod state;

pub use checkpoint::Checkpoint;
pub use dict::StateDict;
#[cfg(feature = "download")]
pub(crate) use disk::Partial;
#[cfg(any(feature = "csv", feature = "download", feature = "idx"))]
pub(crate) use disk::open_file;
pub(crate) use disk::{in_file, io_error, write_atomically};
#[cfg(feature = "models")]
pub(crate) use formats::gguf::{Gguf, split_names};
#[cfg(feature = "npy")]
pub use formats::{NpyOptions, load_npy, save_npy};
pub use lora::LoraAdapter;
pub use module::{LoadOptions, LoadReport, ModuleFiles};
pub use state::State;

pub(crate) mod prelude {
    pub use super::{Checkpoint, LoadOptions, ModuleFiles, StateDict};
    #[cfg(feature = "npy")]
    pub use super::{NpyOptions, load_npy, save_npy};
}
