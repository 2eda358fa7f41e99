//! A module whose name is chosen at run time.

use std::ops::{Deref, DerefMut};

use crate::nn::{Conversion, FromModule, Module, Visitor, WithDevice, WithDtype};
use crate::{Device, Float, Result};

/// A module under a name that is a value, where `#[module(rename)]` takes only a literal. It
/// dereferences to the module. Give its field `#[module(rename = "")]`.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::models::layers::Renamed;
///
/// let layer = Renamed::new("mlp.fc1", Linear::<2, 3>::new(&Cpu::default()));
/// assert_eq!(layer.named_parameters()[0].name(), "mlp.fc1.weight");
/// assert_eq!(layer.to_dtype::<f64>().weight.tensor().sizes(), [3, 2]);
/// ```
#[derive(Clone, Debug)]
pub struct Renamed<M> {
    name: String,
    module: M,
}

impl<M> Renamed<M> {
    /// The module under this name, which may be a dotted path.
    pub fn new(name: impl Into<String>, module: M) -> Self {
        Self { name: name.into(), module }
    }

    /// The module alone.
    pub fn into_inner(self) -> M {
        self.module
    }
}

impl<M> Deref for Renamed<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.module
    }
}

impl<M> DerefMut for Renamed<M> {
    fn deref_mut(&mut self) -> &mut M {
        &mut self.module
    }
}

impl<M: Module> Module for Renamed<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.child(&self.name, &self.module);
    }
}

impl<Source, M: FromModule<Source>> FromModule<Renamed<Source>> for Renamed<M> {
    fn from_module(source: &Renamed<Source>, conversion: &mut Conversion) -> Result<Self> {
        Ok(Self::new(&source.name, M::from_module(&source.module, conversion)?))
    }
}

impl<M: WithDevice<D>, D: Device> WithDevice<D> for Renamed<M> {
    type Output = Renamed<M::Output>;
}

impl<M: WithDtype<E>, E: Float> WithDtype<E> for Renamed<M> {
    type Output = Renamed<M::Output>;
}
