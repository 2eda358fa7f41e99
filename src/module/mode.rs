//! Whether a layer is training.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Conversion, FromModule, Module, Visitor};
use crate::context::{Id, remembered};
use crate::error::Result;

/// A field for a layer that acts differently in training, as dropout does.
/// [`Module::train`] and [`Module::eval`] set it. It starts as training.
pub struct Mode {
    id: Id,
    evaluating: AtomicBool,
}

impl Mode {
    pub(super) fn new(is_training: bool) -> Self {
        Self { id: Id::fresh(), evaluating: (!is_training).into() }
    }

    /// Whether the layer is training.
    pub fn is_training(&self) -> bool {
        remembered(self.id, || !self.evaluating.load(Relaxed))
    }
}

impl Default for Mode {
    fn default() -> Self {
        Self::new(true)
    }
}

impl fmt::Debug for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mode").field("evaluating", &self.evaluating).finish()
    }
}

impl Clone for Mode {
    fn clone(&self) -> Self {
        Self::new(self.is_training())
    }
}

impl Module for Mode {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.mode(&self.evaluating);
    }
}

impl FromModule<Mode> for Mode {
    fn from_module(source: &Mode, _: &mut Conversion) -> Result<Self> {
        Ok(source.clone())
    }
}
