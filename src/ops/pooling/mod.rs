//! This family of operations.

pub(crate) mod public {}

pub(crate) mod prelude {}
