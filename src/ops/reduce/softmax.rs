//! Softmax and its logarithm.

use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::{HasAxis, OneAxis, Shape};

use super::along;
use crate::autograd::Var;
use crate::error::Result;
use crate::raw::RawTensor;
use crate::tensor::Tensor;

impl<S: Shape, E: Float, D: Device> Tensor<S, E, D> {
    /// `exp(x) / sum(exp(x))` along an axis, without overflow. A line that is all `-inf` gives NaN.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1000f32, 1000.], [0., f32::NEG_INFINITY]]);
    /// assert_eq!(x.softmax(Axis::<-1>).array(), [[0.5, 0.5], [1., 0.]]);
    /// ```
    #[operation]
    pub fn try_softmax<Ax: OneAxis>(&self, axis: Ax) -> Result<Self>
    where
        S: HasAxis<Ax>,
    {
        softmax(&self.var, axis.index(), false).map(Tensor::wrap)
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays finite where that rounds to zero.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([500f32, -500.]);
    /// assert_eq!(x.log_softmax(Axis::<0>).array(), [0., -1000.]);
    /// ```
    #[operation]
    pub fn try_log_softmax<Ax: OneAxis>(&self, axis: Ax) -> Result<Self>
    where
        S: HasAxis<Ax>,
    {
        softmax(&self.var, axis.index(), true).map(Tensor::wrap)
    }
}

/// The softmax along an axis, or its logarithm. The gradient needs only the result.
pub fn softmax(x: &Var, axis: isize, log: bool) -> Result<Var> {
    along(x, axis, |x| {
        let result = RawTensor::dense(x.device().softmax_rows(x.view()?, log)?, x.sizes())?;
        Ok(Var::record(result, &[x], |result| {
            let y = result.clone();
            move |upstream, inputs| {
                inputs.add(0, |sizes| {
                    RawTensor::dense(
                        y.device().softmax_rows_backward(y.view()?, upstream.view()?, log)?,
                        sizes,
                    )
                })
            }
        }))
    })
}
