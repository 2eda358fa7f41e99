//! Making tensors. These are methods of every device.

mod values;

pub(crate) mod public {
    pub use super::values::Create;
}

pub(crate) use public as prelude;
