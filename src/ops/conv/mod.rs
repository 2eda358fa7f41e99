//! Convolutions in one and two dimensions, and their transposed forms.

mod computed;
pub(crate) mod erased;
pub(crate) mod rules;
mod settings;
mod stated;

pub(crate) mod public {
    pub use super::settings::{Conv, ConvSettings, Groups, PerAxis, Ungrouped};
}

pub(crate) mod prelude {
    pub use super::settings::Conv;
}
