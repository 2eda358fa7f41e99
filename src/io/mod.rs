//! Tensors, modules and training runs in files.

mod dict;
mod disk;
mod entry;
mod formats;
mod rearrange;
mod source;
mod state;

pub use dict::StateDict;
pub(crate) use disk::{in_file, io_error, open_file, write_atomically};
#[cfg(feature = "npy")]
pub use formats::{NpyOptions, load_npy, save_npy};
pub use state::State;

pub(crate) mod prelude {
    pub use super::StateDict;
    #[cfg(feature = "npy")]
    pub use super::{NpyOptions, load_npy, save_npy};
}
