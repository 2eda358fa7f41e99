//! The operations that layers are made of, where one does the work of several.

mod attention;
mod cells;
mod conv;
mod linear;
mod low_rank;
mod norm;

pub(crate) use low_rank::LowRank;

pub(crate) mod public {
    pub use super::attention::*;
    pub use super::cells::*;
    pub use super::conv::*;
    pub use super::linear::*;
    pub use super::norm::*;
}
