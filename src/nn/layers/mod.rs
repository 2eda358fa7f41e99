//! The layers. Each is generic over its dimensions, and has an alias for `const` sizes.

mod linear;

pub use linear::{Linear, LinearOf};

pub(super) mod prelude {
    pub use super::{Linear, LinearOf};
}
