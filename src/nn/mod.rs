//! This module.

pub(crate) mod prelude {}
