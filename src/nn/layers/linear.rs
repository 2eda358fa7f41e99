//! The fully connected layer.

use tensure_kernels::cpu::Cpu;
use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::{Const, ConstDim, Dim, MatMulShape, Shape};

use super::stage::Chain;
use super::{Activation, init};
use crate::autograd::Var;
use crate::error::{Result, named};
use crate::nn::{Forward, Module, Param};
use crate::ops::matmul::{self, Affine};
use crate::tensor::Tensor;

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

    pub(super) fn apply(&self, x: &Var) -> Result<Var> {
        self.apply_with(x, None, None)
    }

    /// `activation(self(x)) + residual`, in one pass where the device can.
    pub(crate) fn apply_with(
        &self,
        x: &Var,
        activation: Option<Activation>,
        residual: Option<&Var>,
    ) -> Result<Var> {
        matmul::linear(
            x,
            self.parameters()?.affine(),
            activation.map(Activation::function),
            residual,
        )
    }

    /// `second(activation(self(x))) + residual`, as one operation.
    pub(crate) fn feed_forward<Last: Dim>(
        &self,
        x: &Var,
        activation: Activation,
        second: &LinearOf<Out, Last, E, D>,
        residual: Option<&Var>,
    ) -> Result<Var> {
        let (first, second) = (self.parameters()?, second.parameters()?);
        matmul::feed_forward(x, [first.affine(), second.affine()], activation.function(), residual)
    }

    fn parameters(&self) -> Result<Parameters> {
        Ok(Parameters { weight: self.weight.held_var()?, bias: self.bias.as_ref().map(Param::var) })
    }
}

/// A layer's parameters as the inputs of an operation.
struct Parameters {
    weight: Var,
    bias: Option<Var>,
}

impl Parameters {
    fn affine(&self) -> Affine<'_> {
        Affine { weight: &self.weight, bias: self.bias.as_ref() }
    }
}

impl<S, In: Dim, Out: Dim, E: Float, D: Device> Forward<Tensor<S, E, D>> for LinearOf<In, Out, E, D>
where
    S: Shape + MatMulShape<(In, Out)>,
{
    type Output = Tensor<<S as MatMulShape<(In, Out)>>::Out, E, D>;

    #[operation("Linear")]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        self.apply(&input.var).map(Tensor::wrap)
    }

    fn forward_in(&self, input: &Tensor<S, E, D>, chain: &mut Chain<'_>) -> Result<Self::Output> {
        let activation = chain.take_activation();
        named("Linear", || self.apply_with(&input.var, activation, None).map(Tensor::wrap))
    }
}

/// `x · weightᵀ + bias`. The weight may be of a narrower type than `x`.
pub(super) fn linear(x: &Var, weight: &Var, bias: Option<&Var>) -> Result<Var> {
    matmul::linear(x, Affine { weight, bias }, None, None)
}
