//! The graph of operations, and the walk back through it. Nothing here is generic over a shape.
//!
//! Each step of a computation is a [`Primitive`], and runs through [`apply`]. A tracked result holds
//! a node: the primitive, the ghosts and nodes of its inputs, and only the buffers that its rule
//! needs. There is no tape; a node lives while something refers to it.

mod backward;
mod gradients;
mod inputs;
pub(crate) mod linear;
mod node;
mod primitive;
mod sparse;
mod splits;
mod var;

pub(crate) use backward::{
    backward, backward_tracked, backward_watched, depends_on_others, last_uses, pullback,
};
pub use gradients::Gradients;
pub(crate) use inputs::Inputs;
pub(crate) use node::Ghost;
pub(crate) use primitive::{Call, Input, Primitive, Saves, apply};
pub(crate) use sparse::{Rows, Sparse, index_of, spread};
pub(crate) use splits::Splits;
pub(crate) use var::Var;

pub(crate) use crate::context::Id;
