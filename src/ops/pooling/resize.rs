//! Resizing images.

use tensure_kernels::traits::Spacing;
use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::{Axis, Dim, stated};

use super::adaptive::Resized;
use super::erased::{Summary, to_sizes, upsample};
use super::rules::{self, UpsampleShape};
use crate::error::Result;
use crate::ops::PerAxis;
use crate::ops::shape::as_stated;
use crate::tensor::{HasShape, Tensor};

/// How a resized image takes its values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// Pixel `i` copies pixel `floor(i * old / new)`.
    #[default]
    Nearest,
    /// A blend of the four pixels around, with the outer edges of the two images lined up.
    Bilinear,
    /// The same with the centres of the corner pixels lined up: PyTorch's `align_corners=True`.
    BilinearAlignCorners,
}

impl Interpolation {
    fn spacing(self) -> Spacing {
        match self {
            Self::Nearest => Spacing::Nearest,
            Self::Bilinear => Spacing::Linear { align_corners: false },
            Self::BilinearAlignCorners => Spacing::Linear { align_corners: true },
        }
    }
}

impl<B: Dim, C: Dim, H: Dim, W: Dim, E: Float, D: Device> Tensor<(B, C, H, W), E, D> {
    /// Resizes `(batch, channels, height, width)` to `size`: one number, or a pair. Shrinking does
    /// not blur first; [`adaptive_avg_pool2d`](Self::adaptive_avg_pool2d) uses every pixel.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[[[0f32, 4.]]]]);
    /// let size = (Const::<1>, Const::<3>);
    /// assert_eq!(x.interpolate(size, Interpolation::Nearest).array(), [[[[0., 0., 4.]]]]);
    /// assert_eq!(x.interpolate(size, Interpolation::Bilinear).array(), [[[[0., 2., 4.]]]]);
    /// ```
    #[operation]
    pub fn try_interpolate<Size: PerAxis>(
        &self,
        size: Size,
        mode: Interpolation,
    ) -> Result<Resized<B, C, Size, E, D>> {
        to_sizes(&self.var, Summary::Mean, size.sizes(), mode.spacing()).map(Tensor::wrap)
    }

    /// [`interpolate`](Self::interpolate) to a whole multiple of the height and the width.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[[[0f32, 4.]]]]);
    /// assert_eq!(x.upsample(Const::<2>, Interpolation::Bilinear).array(), [[[[0., 1., 3., 4.]; 2]]]);
    /// ```
    #[operation]
    pub fn try_upsample<Factor: PerAxis>(
        &self,
        factor: Factor,
        mode: Interpolation,
    ) -> Result<Tensor<<(B, C, H, W) as UpsampleShape<Factor>>::Out, E, D>>
    where
        (B, C, H, W): UpsampleShape<Factor>,
    {
        upsample(&self.var, factor.sizes(), mode.spacing()).map(Tensor::wrap)
    }

    /// [`upsample`](Self::upsample) with the result's shape stated, for generic or large sizes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([[[[1f32, 2.]]]]);
    /// let y = x.upsample_as(Const::<2>, Interpolation::Nearest, Rank4::<1, 1, 2, 4>::default());
    /// assert_eq!(y.array(), [[[[1., 1., 2., 2.]; 2]]]);
    /// ```
    #[operation]
    pub fn try_upsample_as<Factor: PerAxis, ToB: Dim, ToC: Dim, ToH: Dim, ToW: Dim>(
        &self,
        factor: Factor,
        mode: Interpolation,
        shape: impl HasShape<Shape = (ToB, ToC, ToH, ToW)>,
    ) -> Result<Tensor<(ToB, ToC, ToH, ToW), E, D>> {
        const {
            rules::planes::<B, C, ToB, ToC>("upsample_as");
            let height = stated::product(&[H::STATIC, <Factor::Height as Dim>::STATIC]);
            let width = stated::product(&[W::STATIC, <Factor::Width as Dim>::STATIC]);
            stated::resized::<(H,), Axis<0>, (ToH,)>("upsample_as, down the rows", height);
            stated::resized::<(W,), Axis<0>, (ToW,)>("upsample_as, across the columns", width);
        };
        as_stated(upsample(&self.var, factor.sizes(), mode.spacing())?, shape)
    }
}
