//! The store of gradients.

use std::collections::hash_map::Entry;
use std::fmt;

use tensure_kernels::Scalar;

use super::ghost::IdMap;
use super::{Ghost, Id};
use crate::error::Result;
use crate::raw::RawTensor;

/// The gradients that `backward` found, each under the tensor or parameter that it belongs to.
///
/// One store holds any mix of shapes, element types and devices. It has the gradients of traced
/// tensors, of parameters, and of results marked with `retain_grad`.
#[derive(Clone, Default)]
#[must_use = "gradients change nothing until an optimizer's `step` gets them"]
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

    pub(crate) fn take(&mut self, id: Id) -> Option<RawTensor> {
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

    /// A tensor's gradient so far, zeros if it has none, and whether it had none.
    pub(super) fn so_far(&mut self, ghost: &Ghost) -> Result<(&mut RawTensor, bool)> {
        Ok(match self.0.entry(ghost.id) {
            Entry::Occupied(sum) => (sum.into_mut(), false),
            Entry::Vacant(place) => (
                place.insert(RawTensor::full(
                    &ghost.device,
                    ghost.dtype,
                    &ghost.sizes,
                    Scalar::ZERO,
                )?),
                true,
            ),
        })
    }

    /// Puts a clipped or averaged gradient in the place of the one that it was made from.
    pub(crate) fn replace(&mut self, id: Id, gradient: RawTensor) {
        self.0.insert(id, gradient);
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
