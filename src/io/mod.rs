//! Tensors, modules and training runs in files.

mod dict;
mod disk;
mod entry;
mod source;
mod state;

pub use dict::StateDict;
pub(crate) use disk::{in_file, io_error, open_file, write_atomically};
pub use state::State;

pub(crate) mod prelude {
    pub use super::StateDict;
}
