//! The shape rule of each operation: a trait that holds for the shapes that the operation accepts,
//! with the result's shape as `Out`.
//!
//! Impls are marked `do_not_recommend` wherever a failure inside them should be reported as a
//! failure of the rule, in the rule's own words.

mod axis;
mod join;
mod matmul;

pub use axis::{HasAxis, ReduceShape, ResizeAxis};
pub use join::JoinShape;
pub use matmul::{MatMulShape, TransposeShape};
