//! What a gradient rule can read, and where it puts its results.

use std::sync::Arc;

use tensure_kernels::{Layout, Sizes};

use super::backward::Walk;
use super::node::{Edge, Node, Saved};
use super::{Ghost, Input, Rows, Var, linear};
use crate::error::Result;
use crate::raw::RawTensor;

/// The inputs of a primitive, as its rule sees them: by position.
pub(crate) struct Inputs<'a> {
    pub(super) node: &'a Arc<Node>,
    pub(super) walk: &'a mut Walk,
}

impl<'a> Inputs<'a> {
    pub fn len(&self) -> usize {
        self.node.sources.0.len()
    }

    #[inline]
    fn edge(&self, input: usize) -> Option<&'a Edge> {
        self.node.sources.0.get(input)?.edge.as_ref().filter(|edge| self.walk.reaches(edge))
    }

    /// The ghost of an input, if it takes a gradient.
    #[inline]
    pub fn wanted(&self, input: usize) -> Option<&'a Ghost> {
        self.edge(input).map(|edge| &edge.ghost)
    }

    /// What was saved of an input.
    #[inline]
    pub fn operand(&self, input: usize) -> Input<'a, RawTensor> {
        match &self.node.sources.0[input].saved {
            Saved::Tensor(raw) => Input::Shared(raw),
            Saved::Scalar(value) => Input::Scalar(*value),
            Saved::Nothing => Input::Absent,
        }
    }

    /// The values of an input, if it is a tensor that was saved.
    #[inline]
    pub fn saved(&self, input: usize) -> Option<&'a RawTensor> {
        if let Input::Shared(raw) = self.operand(input) { Some(raw) } else { None }
    }

    #[inline]
    pub fn raw(&self, input: usize) -> &'a RawTensor {
        self.saved(input).expect("a primitive saves what its rule reads")
    }

    /// A saved input as it stands in the graph.
    pub fn var(&self, input: usize) -> Var {
        self.with_values(input, self.raw(input).clone())
    }

    /// [`var`](Self::var), for an input that may be absent or unsaved.
    pub fn optional(&self, input: usize) -> Option<Var> {
        self.saved(input).map(|_| self.var(input))
    }

    /// An input's place in the graph, with any values of its sizes.
    pub fn with_values(&self, input: usize, values: RawTensor) -> Var {
        match &self.node.sources.0[input].edge {
            Some(edge) => Var::new(values, edge.ghost.id, true, edge.node.clone()),
            None => values.into(),
        }
    }

    /// The values of the result, if it was saved.
    #[inline]
    pub fn saved_result(&self) -> Option<&'a RawTensor> {
        self.node.result.as_ref()
    }

    #[inline]
    pub fn raw_result(&self) -> &'a RawTensor {
        self.saved_result().expect("a primitive saves what its rule reads")
    }

    /// The saved result as it stands in the graph.
    pub fn result(&self) -> Var {
        Var::new(self.raw_result().clone(), self.node.id, true, Some(self.node.clone()))
    }

    /// Whether an input has a gradient already, which [`update`](Self::update) can add to.
    #[inline]
    pub fn has_gradient(&self, input: usize) -> bool {
        self.wanted(input).is_some_and(|ghost| self.walk.gradients.has(ghost.id))
    }

    /// Adds to an input's gradient, if it takes one. `gradient` runs only then, and gets the input's
    /// sizes. If its result has the sizes of a broadcast of the input, the broadcast is summed away.
    #[inline]
    pub fn add<G: Into<Var>>(
        &mut self,
        input: usize,
        gradient: impl FnOnce(&Sizes) -> Result<G>,
    ) -> Result<()> {
        let Some(edge) = self.edge(input) else { return Ok(()) };
        by_pointer!(Walk::add, &mut *self.walk, edge, gradient(edge.ghost.layout.sizes())?.into())
    }

    /// Adds to one region of an input's gradient, at a cost that follows the region's size once the
    /// input has a gradient. `region` is a view of the input's dense layout.
    pub fn add_region(&mut self, input: usize, region: &Arc<Layout>, gradient: &Var) -> Result<()> {
        let adds = self.has_gradient(input);
        self.update(input, |sum| match sum.is_tracked() || gradient.is_tracked() {
            true => linear::write_region(sum, region.clone(), gradient.into(), adds),
            false if adds => sum.raw_to_reuse().add_region(region, gradient),
            false => sum.raw_to_reuse().write_region(region, gradient),
        })
    }

    /// Adds untracked rows to the gradient of a matrix, if the store would hold that as rows. Says
    /// whether it did.
    pub fn add_rows(&mut self, input: usize, rows: Rows) -> bool {
        let leaf = self.edge(input).filter(|edge| edge.node.is_none());
        leaf.is_some_and(|edge| self.walk.gradients.add_rows(&edge.ghost, rows))
    }

    /// Lets `add` add to an input's gradient so far, which is zeros if it has none.
    pub fn update(&mut self, input: usize, add: impl FnOnce(&mut Var) -> Result<()>) -> Result<()> {
        self.edge(input).map_or(Ok(()), |edge| add(self.walk.so_far(edge)?))
    }

    /// Sends a gradient back through a result that the rule has just computed from its inputs.
    pub fn add_through(&mut self, result: &Var, gradient: Var) -> Result<()> {
        self.walk.start(result, gradient)
    }
}
