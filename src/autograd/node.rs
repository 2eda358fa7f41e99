//! One recorded operation.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use smallvec::SmallVec;

use super::{Ghost, Id, Inputs};
use crate::error::Result;
use crate::raw::RawTensor;

/// Turns the gradient of a result into gradients of its inputs.
pub(super) type Rule = dyn Fn(RawTensor, &mut Inputs<'_>) -> Result<()> + Send + Sync;

pub(super) struct Node<R: ?Sized = Rule> {
    /// The id of the result.
    pub id: Id,
    /// Whether the result's gradient stays in the store after use.
    pub retained: AtomicBool,
    /// The operation that made it, if that was during a profile.
    pub operation: Option<&'static str>,
    pub edges: Edges,
    pub rule: R,
}

/// Where a tracked tensor's gradient goes.
pub(super) struct Edge {
    pub ghost: Ghost,
    /// `None` for a tensor that no recorded operation made.
    pub node: Option<Arc<Node>>,
}

/// One entry for each input: `None` where it is not tracked.
pub(super) struct Edges(pub SmallVec<[Option<Edge>; 2]>);

impl Edges {
    /// Moves out the nodes that nothing else holds, and lets go of the others.
    fn release(&mut self, orphans: &mut Vec<Arc<Node>>) {
        for edge in self.0.iter_mut().flatten() {
            if let Some(node) = edge.node.take().filter(|node| Arc::strong_count(node) == 1) {
                orphans.push(node);
            }
        }
    }
}

/// A loop, because recursion would overflow the stack on a long chain.
impl Drop for Edges {
    #[inline(never)]
    fn drop(&mut self) {
        let mut orphans = Vec::new();
        self.release(&mut orphans);
        while let Some(mut node) = orphans.pop() {
            if let Some(node) = Arc::get_mut(&mut node) {
                node.edges.release(&mut orphans);
            }
        }
    }
}
