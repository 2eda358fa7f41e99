//! The typed reductions that only floats have.

use tensure_kernels::traits::Reduction;
use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::{ReduceShape, Shape};

use super::axes::{ReduceAxes, Reduced};
use super::methods::over;
use super::reduce_all;
use crate::error::Result;
use crate::tensor::Tensor;

#[inline]
fn spread(correction: usize, root: bool) -> Reduction {
    Reduction::Variance { correction, root }
}

impl<S: Shape, E: Float, D: Device> Tensor<S, E, D> {
    /// The sample variance, which divides by one less than the count, as in PyTorch.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1f32, 3., 5.], [2., 2., 2.]]);
    /// assert_eq!(x.var().item(), 1.9);
    /// ```
    #[operation]
    pub fn try_var(&self) -> Result<Tensor<(), E, D>> {
        reduce_all(&self.var, spread(1, false)).map(Tensor::wrap)
    }

    /// [`var`](Self::var) along some axes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1f32, 3., 5.], [2., 2., 2.]]);
    /// assert_eq!(x.var_along(Axis::<1>).array(), [4., 0.]);
    /// ```
    #[operation]
    pub fn try_var_along<Ax: ReduceAxes>(&self, axes: Ax) -> Result<Tensor<Reduced<S, Ax>, E, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, spread(1, false), axes).map(Tensor::wrap)
    }

    /// The variance along some axes, dividing by the count less `correction`. With 0 it is the
    /// variance of a whole population.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1f32, 5.], [2., 4.]]);
    /// assert_eq!(x.var_with(Axis::<1>, 0).array(), [4., 1.]);
    /// ```
    #[operation]
    pub fn try_var_with<Ax: ReduceAxes>(
        &self,
        axes: Ax,
        correction: usize,
    ) -> Result<Tensor<Reduced<S, Ax>, E, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, spread(correction, false), axes).map(Tensor::wrap)
    }

    /// The square root of [`var`](Self::var). Where it is zero, so is its gradient.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1f32, 3., 5.], [2., 2., 2.]]);
    /// assert!((x.std().item() - 1.9f32.sqrt()).abs() < 1e-6);
    /// ```
    #[operation]
    pub fn try_std(&self) -> Result<Tensor<(), E, D>> {
        reduce_all(&self.var, spread(1, true)).map(Tensor::wrap)
    }

    /// [`std`](Self::std) along some axes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1f32, 3., 5.], [2., 2., 2.]]);
    /// assert_eq!(x.std_along(Axis::<1>).array(), [2., 0.]);
    /// ```
    #[operation]
    pub fn try_std_along<Ax: ReduceAxes>(&self, axes: Ax) -> Result<Tensor<Reduced<S, Ax>, E, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, spread(1, true), axes).map(Tensor::wrap)
    }

    /// The square root of [`var_with`](Self::var_with).
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1f32, 5.], [2., 4.]]);
    /// assert_eq!(x.std_with(Axis::<1>, 0).array(), [2., 1.]);
    /// ```
    #[operation]
    pub fn try_std_with<Ax: ReduceAxes>(
        &self,
        axes: Ax,
        correction: usize,
    ) -> Result<Tensor<Reduced<S, Ax>, E, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, spread(correction, true), axes).map(Tensor::wrap)
    }

    /// The Euclidean length of the elements as one vector. Where it is zero, so is its gradient.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[3f32, -4.], [0., 12.]]);
    /// assert_eq!(x.norm().item(), 13.);
    /// ```
    #[operation]
    pub fn try_norm(&self) -> Result<Tensor<(), E, D>> {
        reduce_all(&self.var, Reduction::Norm(2.0)).map(Tensor::wrap)
    }

    /// [`norm`](Self::norm) along some axes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[3f32, -4.], [0., 12.]]);
    /// assert_eq!(x.norm_along(Axis::<1>).array(), [5., 12.]);
    /// ```
    #[operation]
    pub fn try_norm_along<Ax: ReduceAxes>(&self, axes: Ax) -> Result<Tensor<Reduced<S, Ax>, E, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, Reduction::Norm(2.0), axes).map(Tensor::wrap)
    }

    /// The vector norm `sum(|x|^order)^(1 / order)` along some axes. Order 0 counts the elements that
    /// are not zero, and the two infinities give the greatest and the least magnitude.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[3f32, -4.], [0., 12.]]);
    /// assert_eq!(x.norm_with(Axis::<1>, 1.0).array(), [7., 12.]);
    /// assert_eq!(x.norm_with(Axis::<1>, f64::INFINITY).array(), [4., 12.]);
    /// ```
    #[operation]
    pub fn try_norm_with<Ax: ReduceAxes>(
        &self,
        axes: Ax,
        order: f64,
    ) -> Result<Tensor<Reduced<S, Ax>, E, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, Reduction::Norm(order), axes).map(Tensor::wrap)
    }

    /// `ln(sum(exp(x)))`, without overflow.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1000f32, 0.], [f32::NEG_INFINITY, 2.]]);
    /// assert_eq!(x.logsumexp().item(), 1000.);
    /// ```
    #[operation]
    pub fn try_logsumexp(&self) -> Result<Tensor<(), E, D>> {
        reduce_all(&self.var, Reduction::LogSumExp).map(Tensor::wrap)
    }

    /// [`logsumexp`](Self::logsumexp) along some axes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1000f32, 0.], [f32::NEG_INFINITY, 2.]]);
    /// assert_eq!(x.logsumexp_along(Axis::<1>).array(), [1000., 2.]);
    /// ```
    #[operation]
    pub fn try_logsumexp_along<Ax: ReduceAxes>(
        &self,
        axes: Ax,
    ) -> Result<Tensor<Reduced<S, Ax>, E, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, Reduction::LogSumExp, axes).map(Tensor::wrap)
    }
}
