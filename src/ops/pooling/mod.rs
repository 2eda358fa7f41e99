//! Pooling in one and two dimensions, and resizing images.

mod adaptive;
pub(crate) mod erased;
mod resize;
pub(crate) mod rules;
mod settings;
mod sliding;

pub(crate) mod public {
    pub use super::resize::Interpolation;
    pub use super::settings::{Pool, PoolSettings};
}

pub(crate) mod prelude {
    pub use super::resize::Interpolation;
    pub use super::settings::Pool;
}
