//! Layer norm, RMS norm, and scaling to unit length.

use smallvec::SmallVec;
use tensure_kernels::traits::{RowNorm, Scaling};
use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::{Axis, Dim, HasAxis, OneAxis, Shape};

use super::along;
use crate::autograd::Var;
use crate::error::Result;
use crate::raw::RawTensor;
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

/// Normalises the last axis. The gradients need only the source and the weight.
pub fn norm(
    x: &Var,
    scaling: Scaling,
    weight: Option<&Var>,
    bias: Option<&Var>,
    eps: f64,
) -> Result<Var> {
    let [weight_view, bias_view] = [weight, bias].map(|var| var.map(|var| var.view()).transpose());
    let norm = RowNorm::new(scaling, eps, x.view()?, weight_view?, bias_view?)?;
    let result = RawTensor::dense(x.device().norm_rows(&norm)?, x.sizes())?;
    let operands: SmallVec<[_; 3]> = [Some(x), weight, bias].into_iter().flatten().collect();
    Ok(Var::record(result, &operands, |_| {
        // The kernel gives the weight's gradient in row 0 and the bias's in row 1.
        let rows = usize::from(weight.is_none())..1 + usize::from(bias.is_some());
        let (x, weight) = (x.raw().clone(), weight.map(|weight| weight.raw().clone()));
        move |upstream, inputs| {
            let weight = weight.as_ref().map(RawTensor::view).transpose()?;
            let norm = RowNorm::new(scaling, eps, x.view()?, weight, None)?;
            let affine = (1..=rows.len()).any(|input| inputs.wanted(input).is_some());
            let (device, upstream, mut sums) = (x.device(), upstream.view()?, None);
            if inputs.has_gradient(0) {
                inputs.update(0, |sum| {
                    sums = device.add_norm_gradient(&norm, upstream, affine, sum.compact_mut()?)?;
                    Ok(())
                })?;
            } else {
                let gradient;
                (gradient, sums) = device.norm_rows_backward(&norm, upstream, affine)?;
                inputs.add(0, |sizes| RawTensor::dense(gradient, sizes))?;
            }
            let Some(sums) = sums else { return Ok(()) };
            let sums = RawTensor::dense(sums, &[2, x.sizes()[x.rank() - 1]])?;
            (1..).zip(rows.clone()).try_for_each(|(input, row)| {
                inputs.add(input, |_| Ok(sums.with_layout(sums.layout().select(0, row)?)))
            })
        }
    }))
}
