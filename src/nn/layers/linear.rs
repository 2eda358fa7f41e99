//! The fully connected layer.

use super::init;
use crate::nn::{Forward, Module, Param};
use crate::ops;
use crate::shapes::{Const, ConstDim, Dim, LinearShape, Shape};
use crate::{Cpu, Device, Float, Result, Tensor, operation};

/// `x · weightᵀ + bias` on the last axis, from `IN` features to `OUT`.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let mut layer = Linear::<2, 1>::new(&dev).without_bias();
/// layer.weight.set(&dev.tensor([[10., 1.]]));
/// assert_eq!(layer.forward(&dev.tensor([[1., 2.], [3., 4.]])).array(), [[12.], [34.]]);
/// ```
pub type Linear<const IN: usize, const OUT: usize, E = f32, D = Cpu> =
    LinearOf<Const<IN>, Const<OUT>, E, D>;

/// [`Linear`] for any dimensions, so that its sizes can come from a configuration.
///
/// ```
/// # use tensure::prelude::*;
/// dim!(Width);
/// let dev = Cpu::default();
/// let layer: LinearOf<Const<3>, Width> = LinearOf::with_sizes(&dev, Const, Width(5));
/// assert_eq!(layer.forward(&dev.tensor([1., 2., 3.])).shape(), (Width(5),));
/// ```
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct LinearOf<In: Dim, Out: Dim, E: Float = f32, D: Device = Cpu> {
    /// One row for each output.
    #[module(linear)]
    pub weight: Param<(Out, In), E, D>,
    /// One entry for each output, if the layer has a bias.
    pub bias: Option<Param<(Out,), E, D>>,
}

impl<In: Dim, Out: Dim, E: Float, D: Device> LinearOf<In, Out, E, D> {
    /// A layer with weights and bias uniform within ±1/√`In`, as in PyTorch.
    #[operation("Linear::new")]
    pub fn try_new(dev: &D) -> Result<Self>
    where
        In: ConstDim,
        Out: ConstDim,
    {
        Self::try_with_sizes(dev, In::default(), Out::default())
    }

    /// [`new`](Self::new) with the sizes as values.
    #[operation("Linear::with_sizes")]
    pub fn try_with_sizes(dev: &D, inputs: In, outputs: Out) -> Result<Self> {
        let weight = init::by_fan_in(dev, (outputs, inputs), inputs.size())?;
        Ok(Self { weight, bias: Some(init::by_fan_in(dev, (outputs,), inputs.size())?) })
    }

    /// The layer with no bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

impl<S, In: Dim, Out: Dim, E: Float, D: Device> Forward<Tensor<S, E, D>> for LinearOf<In, Out, E, D>
where
    S: Shape + LinearShape<In, Out>,
{
    type Output = Tensor<<S as LinearShape<In, Out>>::Out, E, D>;

    #[operation("Linear", opaque)]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        const { S::CHECK };
        let bias = self.bias.as_ref().map(Param::try_tensor).transpose()?;
        ops::try_linear(input, &self.weight.try_as_weight()?, bias.as_ref())
    }
}
