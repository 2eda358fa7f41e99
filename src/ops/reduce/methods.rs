//! The typed reductions. `sum` reduces everything and `sum_along` some axes, and so on.

use tensure_kernels::traits::Reduction;
use tensure_kernels::{Device, Differentiable, Element, Number, Real};
use tensure_macros::operation;
use tensure_shapes::{Axes, ReduceShape, Shape};

use super::axes::{ReduceAxes, Reduced};
use super::{reduce, reduce_all};
use crate::autograd::Var;
use crate::error::Result;
use crate::tensor::Tensor;

#[inline]
pub(super) fn over(x: &Var, op: Reduction, axes: impl ReduceAxes) -> Result<Var> {
    let (axes, keep) = axes.into_parts();
    reduce(x, op, axes.indices().as_ref(), keep)
}

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    /// The sum of the elements. Integers and `bool` are summed as `i64`, and halves in `f32`.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1f32, 2., 3.], [4., 5., 6.]]);
    /// assert_eq!(x.sum().item(), 21.);
    /// assert_eq!(x.device().tensor([200u8, 100]).sum().item(), 300i64);
    /// ```
    #[operation]
    pub fn try_sum(&self) -> Result<Tensor<(), E::Total, D>> {
        reduce_all(&self.var, Reduction::Sum).map(Tensor::wrap)
    }

    /// The sums along one axis or several, which [`Keep`](crate::ops::Keep) leaves in the shape.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1f32, 2., 3.], [4., 5., 6.]]);
    /// assert_eq!(x.sum_along(Axis::<0>).array(), [5., 7., 9.]);
    /// assert_eq!(x.sum_along(Keep(Axis::<-1>)).array(), [[6.], [15.]]);
    /// assert_eq!(x.sum_along(Axes2::<0, 1>).item(), 21.);
    /// assert_eq!(x.into_dyn().sum_along(1).to_vec(), [6., 15.]);
    /// ```
    #[operation]
    pub fn try_sum_along<Ax: ReduceAxes>(
        &self,
        axes: Ax,
    ) -> Result<Tensor<Reduced<S, Ax>, E::Total, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, Reduction::Sum, axes).map(Tensor::wrap)
    }
}

impl<S: Shape, E: Number, D: Device> Tensor<S, E, D> {
    /// The product of the elements. Integers are multiplied as `i64`.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1f32, 2., 3.], [4., 5., 6.]]);
    /// assert_eq!(x.prod().item(), 720.);
    /// ```
    #[operation]
    pub fn try_prod(&self) -> Result<Tensor<(), E::Total, D>> {
        reduce_all(&self.var, Reduction::Prod).map(Tensor::wrap)
    }

    /// [`prod`](Self::prod) along some axes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1f32, 2., 3.], [4., 5., 6.]]);
    /// assert_eq!(x.prod_along(Axis::<1>).array(), [6., 120.]);
    /// ```
    #[operation]
    pub fn try_prod_along<Ax: ReduceAxes>(
        &self,
        axes: Ax,
    ) -> Result<Tensor<Reduced<S, Ax>, E::Total, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, Reduction::Prod, axes).map(Tensor::wrap)
    }
}

impl<S: Shape, E: Differentiable, D: Device> Tensor<S, E, D> {
    /// The mean of the elements, which is NaN if there are none.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1f32, 2., 3.], [4., 5., 6.]]);
    /// assert_eq!(x.mean().item(), 3.5);
    /// ```
    #[operation]
    pub fn try_mean(&self) -> Result<Tensor<(), E, D>> {
        reduce_all(&self.var, Reduction::Mean).map(Tensor::wrap)
    }

    /// [`mean`](Self::mean) along some axes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[1f32, 2., 3.], [4., 5., 6.]]);
    /// assert_eq!(x.mean_along(Axis::<1>).array(), [2., 5.]);
    /// ```
    #[operation]
    pub fn try_mean_along<Ax: ReduceAxes>(&self, axes: Ax) -> Result<Tensor<Reduced<S, Ax>, E, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, Reduction::Mean, axes).map(Tensor::wrap)
    }
}

impl<S: Shape, E: Real, D: Device> Tensor<S, E, D> {
    /// The greatest element, or NaN if there is one. Ties share the gradient equally, and no
    /// elements is an error.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[3f32, 1., 3.], [2., 5., 0.]]);
    /// assert_eq!(x.max().item(), 5.);
    /// ```
    #[operation]
    pub fn try_max(&self) -> Result<Tensor<(), E, D>> {
        reduce_all(&self.var, Reduction::Max).map(Tensor::wrap)
    }

    /// [`max`](Self::max) along some axes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[3f32, 1., 3.], [2., 5., 0.]]);
    /// assert_eq!(x.max_along(Axis::<1>).array(), [3., 5.]);
    /// ```
    #[doc(alias("amax"))]
    #[operation]
    pub fn try_max_along<Ax: ReduceAxes>(&self, axes: Ax) -> Result<Tensor<Reduced<S, Ax>, E, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, Reduction::Max, axes).map(Tensor::wrap)
    }

    /// The least element, with the conventions of [`max`](Self::max).
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[3f32, 1., 3.], [2., 5., 0.]]);
    /// assert_eq!(x.min().item(), 0.);
    /// ```
    #[operation]
    pub fn try_min(&self) -> Result<Tensor<(), E, D>> {
        reduce_all(&self.var, Reduction::Min).map(Tensor::wrap)
    }

    /// [`min`](Self::min) along some axes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[3f32, 1., 3.], [2., 5., 0.]]);
    /// assert_eq!(x.min_along(Axis::<0>).array(), [2., 1., 0.]);
    /// ```
    #[doc(alias("amin"))]
    #[operation]
    pub fn try_min_along<Ax: ReduceAxes>(&self, axes: Ax) -> Result<Tensor<Reduced<S, Ax>, E, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, Reduction::Min, axes).map(Tensor::wrap)
    }

    /// The row-major position of the first NaN, or else of the first greatest element.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[3f32, 1., 3.], [2., 5., 0.]]);
    /// assert_eq!(x.argmax().item(), 4);
    /// ```
    #[operation]
    pub fn try_argmax(&self) -> Result<Tensor<(), i64, D>> {
        reduce_all(&self.var, Reduction::ArgMax).map(Tensor::wrap)
    }

    /// [`argmax`](Self::argmax) along some axes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[3f32, 1., 3.], [2., 5., 0.]]);
    /// assert_eq!(x.argmax_along(Axis::<1>).array(), [0, 1]);
    /// ```
    #[operation]
    pub fn try_argmax_along<Ax: ReduceAxes>(
        &self,
        axes: Ax,
    ) -> Result<Tensor<Reduced<S, Ax>, i64, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, Reduction::ArgMax, axes).map(Tensor::wrap)
    }

    /// The row-major position of the first NaN, or else of the first least element.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[3f32, 1., 3.], [2., 5., 0.]]);
    /// assert_eq!(x.argmin().item(), 5);
    /// ```
    #[operation]
    pub fn try_argmin(&self) -> Result<Tensor<(), i64, D>> {
        reduce_all(&self.var, Reduction::ArgMin).map(Tensor::wrap)
    }

    /// [`argmin`](Self::argmin) along some axes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[3f32, 1., 3.], [2., 5., 0.]]);
    /// assert_eq!(x.argmin_along(Axis::<1>).array(), [1, 2]);
    /// ```
    #[operation]
    pub fn try_argmin_along<Ax: ReduceAxes>(
        &self,
        axes: Ax,
    ) -> Result<Tensor<Reduced<S, Ax>, i64, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, Reduction::ArgMin, axes).map(Tensor::wrap)
    }
}

impl<S: Shape, D: Device> Tensor<S, bool, D> {
    /// Whether some element is true.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[true, false], [true, true]]);
    /// assert!(x.any().item());
    /// ```
    #[operation]
    pub fn try_any(&self) -> Result<Tensor<(), bool, D>> {
        reduce_all(&self.var, Reduction::Any).map(Tensor::wrap)
    }

    /// [`any`](Self::any) along some axes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[true, false], [true, true]]);
    /// assert_eq!(x.any_along(Axis::<0>).array(), [true, true]);
    /// ```
    #[operation]
    pub fn try_any_along<Ax: ReduceAxes>(&self, axes: Ax) -> Result<Tensor<Reduced<S, Ax>, bool, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, Reduction::Any, axes).map(Tensor::wrap)
    }

    /// Whether no element is false.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[true, false], [true, true]]);
    /// assert!(!x.all().item());
    /// ```
    #[operation]
    pub fn try_all(&self) -> Result<Tensor<(), bool, D>> {
        reduce_all(&self.var, Reduction::All).map(Tensor::wrap)
    }

    /// [`all`](Self::all) along some axes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[true, false], [true, true]]);
    /// assert_eq!(x.all_along(Axis::<0>).array(), [true, false]);
    /// ```
    #[operation]
    pub fn try_all_along<Ax: ReduceAxes>(&self, axes: Ax) -> Result<Tensor<Reduced<S, Ax>, bool, D>>
    where
        S: ReduceShape<Ax::Axes>,
    {
        over(&self.var, Reduction::All, axes).map(Tensor::wrap)
    }
}
