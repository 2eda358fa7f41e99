//! Deferring operations on large tensors, so that several run as one kernel.
//!
//! Inside a [`Scope`], [`record`] turns an operation into a [`Deferred`](node::Deferred) node. When something needs
//! a node's elements, the scope's [`graph`] computes all that is waiting: [`builder`] gathers nodes
//! into a kernel, [`retain`] chooses which of them get memory, and [`launch`] runs it. On a GPU
//! small operations wait too, and so do the [`lazy`] layers of a single row.

mod builder;
mod compose;
mod demand;
mod graph;
mod launch;
mod lazy;
mod node;
mod record;
mod replay;
mod retain;
mod storage;

use std::sync::Arc;

use self::graph::Graph;
pub(crate) use self::lazy::{defer_norm, defer_product};
pub(crate) use self::node::Term;
pub(super) use self::record::{copy_into, defer_reduction};
pub(crate) use self::record::{defer_concat, defer_kernel, defer_map, is_worth_deferring};
pub(super) use self::storage::Storage;
use crate::context::{current, set_deferring};
use crate::error::{Result, or_panic};

/// The elements from which a pass over memory costs more than planning to avoid it.
pub(crate) const LARGE: usize = 32 << 10;

/// Runs `body`, and fuses the operations in it into fewer passes over memory.
///
/// Elementwise operations, sums, means, products, minima and maxima of large tensors wait until something needs
/// their values, at the latest until `body` ends. They then run together on pieces that stay in the
/// cache, or on each block of the product or convolution before them. What nothing keeps is never
/// written. The backward pass through these operations is fused too, wherever it is called.
///
/// On a GPU, where each launch costs, small tensors wait too. There a norm of a single row, the linear
/// layers that read it and the elementwise steps after them are one launch, if no gradient is recorded.
///
/// `body` may hold any code. Shapes and types are checked at each call, elementwise results have the
/// same bits as outside, and a sum differs at most by its rounding. Only a lack of memory shows late:
/// where the value is needed. It holds for the calling thread only.
///
/// ```
/// # use tensure::prelude::*;
/// let x: Tensor<Rank2<256, 512>> = Cpu::default().sample_normal();
/// let normalise = || {
///     let scale = (x.square().mean_along(Keep(Axis::<1>)) + 1e-6).rsqrt();
///     &x * scale.broadcast_like(&x)
/// };
/// let (y, report) = tensure::profile(x.device(), || fused(normalise));
/// assert_eq!(y.to_vec(), normalise().to_vec());
/// assert!(report.costs().iter().any(|cost| cost.operation == "fused(square, mean_along, add, rsqrt, mul)"));
/// ```
///
/// # Panics
/// Where [`try_fused`] returns an error of its own, with the same text.
#[track_caller]
pub fn fused<T>(body: impl FnOnce() -> T) -> T {
    let scope = Scope::enter();
    let value = body();
    or_panic(scope.finish());
    value
}

/// [`fused`] for a body that can fail, returning an error in place of a panic.
///
/// ```
/// # use tensure::prelude::*;
/// let x = Cpu::default().tensor([-1f32, 2.]);
/// assert_eq!(tensure::try_fused(|| x.try_relu()?.try_add(&x))?.array(), [-1., 4.]);
/// # Ok::<(), tensure::Error>(())
/// ```
pub fn try_fused<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let scope = Scope::enter();
    let result = body();
    let finished = scope.finish();
    result.and_then(|value| finished.map(|()| value))
}

/// The graph of the outermost scope. One inside another has none, and changes nothing.
pub(crate) struct Scope(Option<Arc<Graph>>);

impl Scope {
    pub fn enter() -> Self {
        let graph = (!is_deferring()).then(Arc::<Graph>::default);
        graph.iter().for_each(|graph| set_deferring(Some(graph.clone())));
        Self(graph)
    }

    pub fn finish(self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |graph| graph.finish())
    }
}

/// After a panic, what still waits is computed when it is needed.
impl Drop for Scope {
    fn drop(&mut self) {
        if self.0.is_some() {
            set_deferring(None);
        }
    }
}

#[inline]
pub(crate) fn is_deferring() -> bool {
    current(|context| context.deferring.is_some())
}

fn current_graph() -> Option<Arc<Graph>> {
    current(|context| context.deferring.clone())?.downcast().ok()
}
