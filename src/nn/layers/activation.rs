//! Operations with no weights, as layers for a chain.

use tensure_kernels::{Device, Element, Float};
use tensure_macros::operation;
use tensure_shapes::{Axis, FlattenShape, Settled, Shape};

use super::stage::{Chain, Kind, Stage};
use crate::autograd::Var;
use crate::error::Result;
use crate::nn::{Conversion, Forward, FromModule, Module, Visitor, WithDevice, WithDtype};
use crate::ops::elementwise::{Function, unary};
use crate::tensor::Tensor;

/// The methods by which the layer before an activation in a tuple takes it over.
macro_rules! absorbable {
    ($this:ident => $activation:expr) => {
        fn stage(&$this) -> Stage<'_> {
            Stage(Kind::Activation($activation))
        }

        fn forward_in(&self, input: &Tensor<S, E, D>, chain: &mut Chain<'_>) -> Result<Self::Output> {
            if chain.is_absorbed() { Ok(input.clone()) } else { self.try_forward(input) }
        }
    };
}

macro_rules! activations {
    ($($name:ident $method:ident $label:literal,)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($method), "`] as a layer.")]
        #[derive(Clone, Copy, Debug, Default, Module)]
        pub struct $name;

        impl<S: Shape, E: Float, D: Device> Forward<Tensor<S, E, D>> for $name {
            type Output = Tensor<S, E, D>;

            #[operation($label)]
            fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
                Activation::$name.apply(input.var.clone()).map(Tensor::wrap)
            }

            absorbable!(self => Activation::$name);
        }
    )*};
}

activations! {
    Relu relu "Relu",
    Gelu gelu "Gelu",
    Silu silu "Silu",
    Tanh tanh "Tanh",
    Sigmoid sigmoid "Sigmoid",
}

/// An activation chosen at run time, as by a transformer block's configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// [`Tensor::relu`].
    Relu,
    /// [`Tensor::gelu`].
    Gelu,
    /// [`Tensor::fast_gelu`].
    FastGelu,
    /// [`Tensor::silu`].
    Silu,
    /// [`Tensor::tanh`].
    Tanh,
    /// [`Tensor::sigmoid`].
    Sigmoid,
}

impl<S: Shape, E: Float, D: Device> Forward<Tensor<S, E, D>> for Activation {
    type Output = Tensor<S, E, D>;

    #[operation("Activation")]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        self.apply(input.var.clone()).map(Tensor::wrap)
    }

    absorbable!(self => *self);
}

impl Module for Activation {
    fn visit(&self, _: &mut Visitor<'_>) {}
}

impl FromModule<Self> for Activation {
    fn from_module(source: &Self, _: &mut Conversion) -> Result<Self> {
        Ok(*source)
    }
}

impl<D: Device> WithDevice<D> for Activation {
    type Output = Self;
}

impl<E: Float> WithDtype<E> for Activation {
    type Output = Self;
}

impl Activation {
    pub(super) fn apply(self, x: Var) -> Result<Var> {
        unary(self.function(), x)
    }

    pub(crate) fn function(self) -> Function {
        match self {
            Self::Relu => Function::Relu,
            Self::Gelu => Function::Gelu,
            Self::FastGelu => Function::FastGelu,
            Self::Silu => Function::Silu,
            Self::Tanh => Function::Tanh,
            Self::Sigmoid => Function::Sigmoid,
        }
    }
}

/// Merges all axes after the first into one, whose size the compiler computes.
///
/// ```
/// # use tensure::prelude::*;
/// let images: Tensor<Rank4<2, 3, 4, 5>> = Cpu::default().zeros();
/// let rows: Tensor<Rank2<2, 60>> = Flatten.forward(&images);
/// assert_eq!(rows.sizes(), [2, 60]);
/// ```
#[derive(Clone, Copy, Debug, Default, Module)]
pub struct Flatten;

impl<S: FlattenShape<Axis<1>, Out: Settled>, E: Element, D: Device> Forward<Tensor<S, E, D>>
    for Flatten
{
    type Output = Tensor<<<S as FlattenShape<Axis<1>>>::Out as Settled>::Same, E, D>;

    #[operation("Flatten")]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        Ok(Tensor::wrap(input.try_flatten(Axis::<1>)?.var))
    }
}
