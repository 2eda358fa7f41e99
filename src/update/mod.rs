//! What turns an update rule into an optimizer: groups, schedules, state and the one-pass kernels.
//!
//! It reaches below the typed API, which [`optim`](crate::optim) does not. Users find it there.

mod engine;
mod group;
mod master;
mod optimizer;
mod rows;
mod rule;
mod schedule;
mod scratch;
mod state;
mod step;
mod together;

pub use engine::Engine;
pub use group::ParamGroup;
pub(crate) use master::MASTER;
pub use optimizer::Optimizer;
pub use rows::ZeroRows;
pub use rule::UpdateRule;
pub use schedule::Schedule;
pub(crate) use state::{Snapshot, State as SavedState};
pub use step::Step;
