//! The store of gradients.

use std::collections::hash_map::Entry;
use std::fmt;

use tensure_kernels::{Layout, Scalar};

use super::ghost::IdMap;
use super::{Ghost, Id};
use crate::error::Result;
use crate::raw::RawTensor;

/// The gradients that `backward` found, each under the tensor or parameter that it belongs to.
///
/// One store holds any mix of shapes, element types and devices. It has the gradients of traced
/// tensors, of parameters, and of results marked with `retain_grad`.
#[derive(Clone, Default)]
pub struct Gradients(IdMap<RawTensor>);

impl Gradients {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many tensors have a gradient here.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether no tensor has a gradient here.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn find(&self, id: Id) -> Option<&RawTensor> {
        self.0.get(&id)
    }

    pub(super) fn take(&mut self, id: Id) -> Option<RawTensor> {
        self.0.remove(&id)
    }

    /// Adds to a tensor's gradient. Returns whether this is its first.
    pub(super) fn add(&mut self, id: Id, gradient: RawTensor) -> Result<bool> {
        match self.0.entry(id) {
            Entry::Occupied(mut sum) => sum.get_mut().accumulate(gradient).map(|()| false),
            Entry::Vacant(place) => {
                place.insert(gradient);
                Ok(true)
            }
        }
    }

    /// Adds to one region of a tensor's gradient, at a cost that follows the region's size once the
    /// tensor has a gradient. Returns whether this is its first.
    pub(super) fn add_region(
        &mut self,
        ghost: &Ghost,
        region: &Layout,
        gradient: &RawTensor,
    ) -> Result<bool> {
        match self.0.entry(ghost.id) {
            Entry::Occupied(mut sum) => sum.get_mut().add_region(region, gradient).map(|()| false),
            Entry::Vacant(place) => {
                let zeros =
                    RawTensor::full(&ghost.device, ghost.dtype, &ghost.sizes, Scalar::ZERO)?;
                place.insert(zeros).write_region(region, gradient).map(|()| true)
            }
        }
    }

    /// Adds every gradient of `other` to this store.
    pub(crate) fn absorb(&mut self, other: Self) -> Result<()> {
        other.0.into_iter().try_for_each(|(id, gradient)| self.add(id, gradient).map(drop))
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gradients").field("len", &self.len()).finish()
    }
}
