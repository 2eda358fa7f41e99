//! An operation whose result is computed later.

use std::any::Any;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use smallvec::SmallVec;
use tensure_kernels::traits::{Epilogue, MAX_OPERANDS, Map, Reduction};
use tensure_kernels::{AnyDevice, Buffer, DType, Scalar, Sizes};

use super::graph::Graph;
use crate::context::{Id, Label, current_label};
use crate::error::{Error, Result};
use crate::raw::RawTensor;

/// Stands for a buffer of `len` elements.
pub(in crate::raw) struct Deferred {
    pub device: AnyDevice,
    pub dtype: DType,
    pub len: usize,
    /// Greater than those of its operands.
    pub(super) id: Id,
    /// The operation that made it, if that was during a profile.
    pub(super) label: Option<Label>,
    pub(super) graph: Arc<Graph>,
    /// Whether the graph has passed it over, as cheaper to compute at each use than to store.
    pub(super) is_inlined: AtomicBool,
    /// Whether it waits outside the graph.
    pub(super) is_lazy: bool,
    /// Gone once its kernel starts, which frees its operands.
    expression: Mutex<Option<Arc<Expression>>>,
    result: OnceLock<Result<Arc<Buffer>>>,
}

/// An operand. A tensor has its axes in the order in which the operation goes through them.
pub(crate) enum Term {
    Tensor(RawTensor),
    Scalar(Scalar),
}

/// A product or a convolution, given what to do to its result.
pub(super) type Kernel = dyn Fn(Option<Epilogue<'_, '_>>) -> Result<Buffer> + Send + Sync;

/// What a lazy node is computed from. It takes no lock of the graph's, so a sweep can call it.
pub(super) trait Standalone: Any + Send + Sync {
    fn compute(&self, node: &Deferred) -> Result<Buffer>;
}

pub(super) enum Expression {
    Map(Map, SmallVec<[Term; MAX_OPERANDS]>),
    /// Its `axes` are neighbours. `sizes` counts the elements before, along and after them.
    Reduce {
        op: Reduction,
        source: Term,
        axes: Sizes,
        sizes: [usize; 3],
    },
    /// Tensors that have their elements, joined along an axis.
    Concat(SmallVec<[Term; MAX_OPERANDS]>, usize),
    Kernel(&'static str, Box<Kernel>),
    Lazy(Box<dyn Standalone>),
}

impl Expression {
    /// The tensors that a program reads for it.
    pub fn tensors(&self) -> impl Iterator<Item = &RawTensor> {
        let terms = match self {
            Self::Map(_, terms) | Self::Concat(terms, _) => terms,
            Self::Reduce { source, .. } => std::slice::from_ref(source),
            Self::Kernel(..) | Self::Lazy(_) => &[],
        };
        terms
            .iter()
            .filter_map(|term| if let Term::Tensor(tensor) = term { Some(tensor) } else { None })
    }

    /// The nodes that it waits for, once for each use.
    pub fn pending(&self) -> impl Iterator<Item = &Arc<Deferred>> {
        self.tensors().filter_map(|tensor| tensor.storage.pending())
    }

    /// For an error.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map(map, _) => map.function().name(),
            Self::Reduce { op: Reduction::Sum, .. } => "sum",
            Self::Reduce { op: Reduction::Mean, .. } => "mean",
            Self::Reduce { op: Reduction::Prod, .. } => "prod",
            Self::Reduce { op: Reduction::Min, .. } => "min",
            Self::Reduce { .. } => "max",
            Self::Concat(..) => "concat_along",
            Self::Kernel(name, _) => name,
            Self::Lazy(_) => "layer",
        }
    }
}

impl Deferred {
    pub(super) fn new(
        graph: Arc<Graph>,
        device: &AnyDevice,
        dtype: DType,
        len: usize,
        expression: Expression,
    ) -> Self {
        Self {
            device: device.clone(),
            dtype,
            len,
            id: Id::fresh(),
            label: current_label(),
            graph,
            is_inlined: false.into(),
            is_lazy: matches!(expression, Expression::Lazy(_)),
            expression: Mutex::new(Some(Arc::new(expression))),
            result: OnceLock::new(),
        }
    }

    #[inline]
    pub fn result(&self) -> Option<&Result<Arc<Buffer>>> {
        self.result.get()
    }

    /// Its elements, which are computed now if they have not been.
    #[inline(never)]
    pub fn force(self: &Arc<Self>) -> Result<&Arc<Buffer>> {
        match self.result() {
            None if self.is_lazy => {
                if let Some(Expression::Lazy(lazy)) = self.expression().as_deref() {
                    self.set_result(lazy.compute(self));
                    self.drop_expression();
                }
            }
            None => self.graph.compute(self),
            Some(_) => {}
        }
        match self.result() {
            Some(result) => result.as_ref().map_err(Error::clone),
            None => bail!(Argument, "the kernel that was to compute this tensor panicked"),
        }
    }

    pub(super) fn expression(&self) -> Option<Arc<Expression>> {
        lock(&self.expression).clone()
    }

    pub(super) fn drop_expression(&self) {
        lock(&self.expression).take();
    }

    pub(super) fn set_result(&self, result: Result<Buffer>) {
        self.result.get_or_init(|| result.map(Arc::new));
    }

    pub(super) fn bytes(&self) -> usize {
        self.len.saturating_mul(self.dtype.size())
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
