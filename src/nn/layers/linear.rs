//! The fully connected layer.

use tensure_kernels::cpu::Cpu;
use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::{Const, ConstDim, Dim, MatMulShape, Shape};

use super::init;
use crate::autograd::Var;
use crate::error::Result;
use crate::nn::{Forward, Module, Param};
use crate::ops::elementwise::cast;
use crate::ops::matmul::matmul;
use crate::ops::view;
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
        linear(x, &self.weight.held_var()?, self.bias.as_ref().map(Param::var).as_ref())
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
}

/// About how many elements of a half-precision weight are widened at a time. They stay in the cache.
const WIDENED_AT_ONCE: usize = 1 << 20;

/// `x · weightᵀ + bias`. The weight may be of a narrower type than `x`.
pub(super) fn linear(x: &Var, weight: &Var, bias: Option<&Var>) -> Result<Var> {
    if weight.dtype() == x.dtype() {
        return matmul(x, &view::transpose(weight)?, bias);
    }
    let (rows, step) = (weight.sizes()[0], WIDENED_AT_ONCE.div_ceil(weight.sizes()[1].max(1)));
    if rows <= step {
        return linear(x, &cast(weight, x.dtype())?, bias);
    }
    let block = |start: usize| {
        let part = |all: &Var| view::narrow(all, 0, start, step.min(rows - start));
        linear(x, &part(weight)?, bias.map(part).transpose()?.as_ref())
    };
    let blocks = (0..rows).step_by(step).map(block).collect::<Result<Vec<_>>>()?;
    view::concat(&Vec::from_iter(&blocks), -1)
}
