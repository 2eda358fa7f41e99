//! What a sweep over the waiting nodes is for.

use tensure_kernels::ViewMut;

use super::node::Deferred;
use crate::context::Id;
use crate::error::Error;

/// What must have its elements after a sweep.
#[derive(Default)]
pub(super) struct Demand<'a> {
    /// In ascending order.
    pub roots: Vec<Id>,
    /// A node that is computed into a region, and gets no buffer.
    pub region: Option<(Id, ViewMut<'a>)>,
    /// Whether that node is added to what the region holds.
    pub adds: bool,
    /// The first failure of a kernel. Each node that it was to compute has it too.
    pub failure: Option<Error>,
}

impl Demand<'_> {
    pub fn has(&self, node: &Deferred) -> bool {
        self.roots.binary_search(&node.id).is_ok()
    }

    pub fn of(node: &Deferred) -> Self {
        Self { roots: vec![node.id], ..Self::default() }
    }
}
