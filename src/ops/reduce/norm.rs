//! Layer norm, RMS norm, and scaling to unit length.

use tensure_kernels::traits::{Reduction, RowNorm, Scaling};
use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::{Axis, Dim, HasAxis, OneAxis, Shape};

use super::{along, over_rows};
use crate::autograd::{Call, Inputs, Primitive, Saves, Var, apply};
use crate::error::Result;
use crate::ops::elementwise::{Function, Term};
use crate::raw::RawTensor;
use crate::raw::fusion::defer_norm;
use crate::tensor::Tensor;

/// The least length that `normalize` divides by, which is PyTorch's.
const SHORTEST: f64 = 1e-12;

impl<S: Shape, E: Float, D: Device> Tensor<S, E, D> {
    /// `(x - mean) / sqrt(variance + eps) * weight + bias` over the last axis, in one pass over
    /// memory. The variance divides by the count.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let x = dev.tensor([[1f32, 3.], [10., 2.]]);
    /// assert_eq!(x.layer_norm(None, None, 0.0).array(), [[-1., 1.], [1., -1.]]);
    /// let (weight, bias) = (dev.tensor([2., 3.]), dev.tensor([0., 1.]));
    /// assert_eq!(x.layer_norm(Some(&weight), Some(&bias), 0.0).array(), [[-2., 4.], [2., -2.]]);
    /// ```
    #[operation]
    pub fn try_layer_norm<Width: Dim>(
        &self,
        weight: Option<&Tensor<(Width,), E, D>>,
        bias: Option<&Tensor<(Width,), E, D>>,
        eps: f64,
    ) -> Result<Self>
    where
        S: HasAxis<Axis<-1>, Dim = Width>,
    {
        let (weight, bias) = (weight.map(|weight| &weight.var), bias.map(|bias| &bias.var));
        norm(&self.var, Scaling::Standard, weight, bias, eps).map(Tensor::wrap)
    }

    /// `x / sqrt(mean(x²) + eps) * weight + bias` over the last axis, in one pass over memory.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (x, weight) = (dev.tensor([[2f32, -2.], [8., 8.]]), dev.tensor([1., 3.]));
    /// assert_eq!(x.rms_norm(Some(&weight), None, 0.0).array(), [[1., -3.], [1., 3.]]);
    /// ```
    #[operation]
    pub fn try_rms_norm<Width: Dim>(
        &self,
        weight: Option<&Tensor<(Width,), E, D>>,
        bias: Option<&Tensor<(Width,), E, D>>,
        eps: f64,
    ) -> Result<Self>
    where
        S: HasAxis<Axis<-1>, Dim = Width>,
    {
        let (weight, bias) = (weight.map(|weight| &weight.var), bias.map(|bias| &bias.var));
        norm(&self.var, Scaling::RootMeanSquare, weight, bias, eps).map(Tensor::wrap)
    }

    /// Divides each line along an axis by its Euclidean length, or by 1e-12 if that is more.
    ///
    /// This is PyTorch's `normalize`. For a mean of 0 and a variance of 1, use
    /// [`layer_norm`](Self::layer_norm).
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[0f32, -4.], [0., 0.]]);
    /// assert_eq!(x.normalize(Axis::<1>).array(), [[0., -1.], [0., 0.]]);
    /// ```
    #[operation]
    pub fn try_normalize<Ax: OneAxis>(&self, axis: Ax) -> Result<Self>
    where
        S: HasAxis<Ax>,
    {
        normalize(&self.var, axis.index()).map(Tensor::wrap)
    }
}

fn normalize(x: &Var, axis: isize) -> Result<Var> {
    along(x, axis, |x| norm(x, Scaling::Length, None, None, SHORTEST))
}

/// Normalises the last axis.
pub fn norm(
    x: &Var,
    scaling: Scaling,
    weight: Option<&Var>,
    bias: Option<&Var>,
    eps: f64,
) -> Result<Var> {
    apply(Norm { scaling, eps }, &mut [x.into(), weight.into(), bias.into()])
}

struct Norm {
    scaling: Scaling,
    eps: f64,
}

impl Primitive for Norm {
    fn forward(&mut self, call: &mut Call<'_, '_>) -> Result<RawTensor> {
        let (x, weight, bias) = (call.raw(0), call.optional_view(1)?, call.optional_view(2)?);
        let norm = RowNorm::new(self.scaling, self.eps, x.view()?, weight, bias)?;
        let (device, affine) = (call.device(), [call.optional(1), call.optional(2)]);
        if device.has_costly_launches()
            && !call.is_recorded
            && let Some(lazy) = defer_norm(device, (self.scaling, self.eps), x, affine)?
        {
            return Ok(lazy);
        }
        RawTensor::dense(device.norm_rows(&norm)?, x.sizes())
    }

    fn saves(&self, _: &Call<'_, '_>) -> Saves {
        Saves::inputs([true, true])
    }

    fn vjp(&self, gradient: Var, inputs: &mut Inputs<'_>) -> Result<()> {
        let mut x = Term::from(inputs.var(0)).widened();
        if self.scaling == Scaling::Standard {
            // The second pass takes away what rounding left of the mean.
            (0..2).for_each(|_| x = &x - over_rows(&x, Reduction::Mean));
        }
        let mut y = if self.scaling == Scaling::Length {
            &x / over_rows(&x, Reduction::Norm(2.0)).with(Function::Maximum, self.eps)
        } else {
            &x * (over_rows(&(&x * &x), Reduction::Mean) + self.eps).map(Function::Rsqrt)
        };
        if let Some(weight) = inputs.optional(1) {
            y = y * Term::from(weight).widened();
        }
        inputs.add(2, |_| Ok(gradient.clone()))?;
        inputs.add_through(&y.cast(gradient.dtype()).var()?, gradient)
    }

    fn fused_vjp(&self, gradient: Var, inputs: &mut Inputs<'_>) -> Result<()> {
        let (x, weight) = (inputs.raw(0), inputs.saved(1).map(RawTensor::view).transpose()?);
        let norm = RowNorm::new(self.scaling, self.eps, x.view()?, weight, None)?;
        let affine = inputs.wanted(1).or(inputs.wanted(2)).is_some();
        let (device, upstream, mut sums) = (x.device(), gradient.view()?, None);
        if inputs.has_gradient(0) {
            inputs.update(0, |sum| {
                let sum = sum.raw_to_reuse().compact_mut()?;
                device.add_norm_gradient(&norm, upstream, affine, sum).map(|found| sums = found)
            })?;
        } else {
            let of_x;
            (of_x, sums) = device.norm_rows_backward(&norm, upstream, affine)?;
            inputs.add(0, |sizes| RawTensor::dense(of_x, sizes))?;
        }
        // The weight's gradient is row 0, and the bias's row 1.
        let Some(sums) = sums else { return Ok(()) };
        let sums = RawTensor::dense(sums, &[2, x.sizes()[x.rank() - 1]])?;
        (0..2).try_for_each(|row| inputs.add(row + 1, |_| sums.row(row)))
    }
}
