//! Pooling to a given size, and over whole channels.

use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::Dim;

use super::erased::{Summary, adaptive, global};
use crate::error::Result;
use crate::ops::PerAxis;
use crate::tensor::Tensor;

/// Images of the height and width `Size`.
pub(super) type Resized<B, C, Size, E, D> =
    Tensor<(B, C, <Size as PerAxis>::Height, <Size as PerAxis>::Width), E, D>;

impl<B: Dim, C: Dim, H: Dim, W: Dim, E: Float, D: Device> Tensor<(B, C, H, W), E, D> {
    /// The means of a grid of windows, which has `size` rows and columns: one number, or a pair.
    ///
    /// Window `i` of `n` along `len` elements runs from `floor(i * len / n)` up to
    /// `ceil((i + 1) * len / n)`, so neighbours may overlap.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[[[1f32, 3., 5.], [3., 5., 7.]]]]);
    /// assert_eq!(x.adaptive_avg_pool2d((Const::<1>, Const::<2>)).array(), [[[[3., 5.]]]]);
    /// ```
    #[operation]
    pub fn try_adaptive_avg_pool2d<Size: PerAxis>(
        &self,
        size: Size,
    ) -> Result<Resized<B, C, Size, E, D>> {
        adaptive(&self.var, Summary::Mean, size.sizes()).map(Tensor::wrap)
    }

    /// The largest element of each window of [`adaptive_avg_pool2d`](Self::adaptive_avg_pool2d).
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[[[1f32, 3., 5.], [3., 4., 0.]]]]);
    /// assert_eq!(x.adaptive_max_pool2d((Const::<1>, Const::<2>)).array(), [[[[4., 5.]]]]);
    /// ```
    #[operation]
    pub fn try_adaptive_max_pool2d<Size: PerAxis>(
        &self,
        size: Size,
    ) -> Result<Resized<B, C, Size, E, D>> {
        adaptive(&self.var, Summary::Max, size.sizes()).map(Tensor::wrap)
    }

    /// The mean of each channel of each image.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[[[1f32, 3.]], [[5., 9.]]]]);
    /// assert_eq!(x.global_avg_pool2d().array(), [[2., 7.]]);
    /// ```
    #[operation]
    pub fn try_global_avg_pool2d(&self) -> Result<Tensor<(B, C), E, D>> {
        global(&self.var, Summary::Mean).map(Tensor::wrap)
    }

    /// The largest element of each channel of each image. As in any max pool, and unlike
    /// [`max_along`](Self::max_along), the first of equal elements takes the whole gradient.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[[[1f32, 3.]], [[9., 5.]]]]);
    /// assert_eq!(x.global_max_pool2d().array(), [[3., 9.]]);
    /// ```
    #[operation]
    pub fn try_global_max_pool2d(&self) -> Result<Tensor<(B, C), E, D>> {
        global(&self.var, Summary::Max).map(Tensor::wrap)
    }
}

impl<B: Dim, C: Dim, L: Dim, E: Float, D: Device> Tensor<(B, C, L), E, D> {
    /// [`adaptive_avg_pool2d`](Tensor::adaptive_avg_pool2d) for `(batch, channels, length)`.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[[1f32, 3., 7.]]]);
    /// assert_eq!(x.adaptive_avg_pool1d(Const::<2>).array(), [[[2., 5.]]]);
    /// ```
    #[operation]
    pub fn try_adaptive_avg_pool1d<Size: Dim>(
        &self,
        size: Size,
    ) -> Result<Tensor<(B, C, Size), E, D>> {
        adaptive(&self.var, Summary::Mean, [1, size.size()]).map(Tensor::wrap)
    }

    /// [`adaptive_max_pool2d`](Tensor::adaptive_max_pool2d) for `(batch, channels, length)`.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[[1f32, 3., 7.]]]);
    /// assert_eq!(x.adaptive_max_pool1d(Const::<2>).array(), [[[3., 7.]]]);
    /// ```
    #[operation]
    pub fn try_adaptive_max_pool1d<Size: Dim>(
        &self,
        size: Size,
    ) -> Result<Tensor<(B, C, Size), E, D>> {
        adaptive(&self.var, Summary::Max, [1, size.size()]).map(Tensor::wrap)
    }

    /// The mean of each channel of each sequence.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[[1f32, 3.], [5., 9.]]]);
    /// assert_eq!(x.global_avg_pool1d().array(), [[2., 7.]]);
    /// ```
    #[operation]
    pub fn try_global_avg_pool1d(&self) -> Result<Tensor<(B, C), E, D>> {
        global(&self.var, Summary::Mean).map(Tensor::wrap)
    }

    /// [`global_max_pool2d`](Tensor::global_max_pool2d) for `(batch, channels, length)`.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[[1f32, 3.], [9., 5.]]]);
    /// assert_eq!(x.global_max_pool1d().array(), [[3., 9.]]);
    /// ```
    #[operation]
    pub fn try_global_max_pool1d(&self) -> Result<Tensor<(B, C), E, D>> {
        global(&self.var, Summary::Max).map(Tensor::wrap)
    }
}
