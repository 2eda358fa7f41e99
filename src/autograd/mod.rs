//! The graph of operations, and the walk back through it. Nothing here is generic over a shape.
//!
//! A tracked result holds a node: the ghosts of its inputs, their nodes, and a rule that owns only
//! the buffers it needs. There is no tape; a node lives while something refers to it.

mod backward;
mod ghost;
mod gradients;
mod mode;
mod node;
mod var;

pub(crate) use backward::{Inputs, backward, backward_watched, last_uses};
pub(crate) use ghost::{Ghost, Id};
pub use gradients::Gradients;
pub use mode::no_grad;
pub(crate) use mode::{is_recording, is_replaying, isolated, replay, with_flag, with_recording};
pub(crate) use var::Var;
