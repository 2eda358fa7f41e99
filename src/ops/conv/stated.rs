//! Convolutions whose caller states the result's shape.

use tensure_kernels::traits::ConvDirection::{Forward, Transposed};
use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::{Const, Dim, WindowSizes, stated};

use super::computed::Bias;
use super::erased::convolve;
use super::rules::{SplitsChannels, check_groups};
use super::settings::{ConvSettings, Height, PerAxis, Width};
use crate::error::Result;
use crate::ops::shape::as_stated;
use crate::tensor::{HasShape, Tensor};

/// The window down the rows, if the types fix it.
const fn down<Kernel: Dim, Z: ConvSettings<Padding: PerAxis>>() -> Option<WindowSizes> {
    WindowSizes::of::<Kernel, Height<Z::Stride>, Height<Z::Padding>, Height<Z::Dilation>>()
}

/// The window across the columns, if the types fix it.
const fn across<Kernel: Dim, Z: ConvSettings<Padding: PerAxis>>() -> Option<WindowSizes> {
    WindowSizes::of::<Kernel, Width<Z::Stride>, Width<Z::Padding>, Width<Z::Dilation>>()
}

impl<B: Dim, C: Dim, L: Dim, E: Float, D: Device> Tensor<(B, C, L), E, D> {
    /// [`conv1d`](Self::conv1d) with a result of the stated `shape`, which generic code can call
    /// with no `where` clause. `cargo build` checks the `Const` sizes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// fn differences<const N: usize, const M: usize>(x: &Tensor<Rank3<1, 1, N>>) -> Tensor<Rank3<1, 1, M>> {
    ///     x.conv1d_as(&x.device().tensor([[[-1., 1.]]]), None, Conv::new(), (Const, Const, Const))
    /// }
    /// assert_eq!(differences(&dev.tensor([[[1., 4., 9.]]])).array(), [[[3., 5.]]]);
    /// ```
    #[operation]
    pub fn try_conv1d_as<O: Dim, Length: Dim, Part: Dim, K: Dim, Z>(
        &self,
        weight: &Tensor<(O, Part, K), E, D>,
        bias: Bias<'_, O, E, D>,
        settings: Z,
        shape: impl HasShape<Shape = (B, O, Length)>,
    ) -> Result<Tensor<(B, O, Length), E, D>>
    where
        Z: ConvSettings<
                Padding: PerAxis,
                OutputPadding = Const<0>,
                Groups: SplitsChannels<C, Part>,
            >,
    {
        const { check_groups::<(B, C, L), (O, Part, K), Z>() };
        const { stated::window::<L, Length>("conv1d_as", across::<K, Z>(), false) };
        let bias = bias.map(|bias| &bias.var);
        let result = convolve(Forward, 1, &self.var, &weight.var, bias, &settings.values())?;
        as_stated(result, shape)
    }

    /// [`conv_transpose1d`](Self::conv_transpose1d) with a result of the stated `shape`, which generic code can call
    /// with no `where` clause. `cargo build` checks the `Const` sizes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (x, weight) = (dev.tensor([[[1f32, 2.]]]), dev.tensor([[[1., 10.]]]));
    /// let y = x.conv_transpose1d_as(&weight, None, Conv::new().stride(2), Rank3::<1, 1, 4>::default());
    /// assert_eq!(y.array(), [[[1., 10., 2., 20.]]]);
    /// ```
    #[operation]
    pub fn try_conv_transpose1d_as<O: Dim, Length: Dim, Part: Dim, K: Dim, Z>(
        &self,
        weight: &Tensor<(C, Part, K), E, D>,
        bias: Bias<'_, O, E, D>,
        settings: Z,
        shape: impl HasShape<Shape = (B, O, Length)>,
    ) -> Result<Tensor<(B, O, Length), E, D>>
    where
        Z: ConvSettings<Padding: PerAxis>,
    {
        const { check_groups::<(B, O, Length), (C, Part, K), Z>() };
        const {
            stated::transposed_window::<L, Length>(
                "conv_transpose1d_as",
                across::<K, Z>(),
                <Width<Z::OutputPadding>>::STATIC,
            )
        };
        let bias = bias.map(|bias| &bias.var);
        let result = convolve(Transposed, 1, &self.var, &weight.var, bias, &settings.values())?;
        as_stated(result, shape)
    }
}

impl<B: Dim, C: Dim, H: Dim, W: Dim, E: Float, D: Device> Tensor<(B, C, H, W), E, D> {
    /// [`conv2d`](Self::conv2d) with a result of the stated `shape`, which generic code can call
    /// with no `where` clause. `cargo build` checks the `Const` sizes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// fn blur<B: Dim, H: Dim, W: Dim>(x: &Tensor<(B, Const<1>, H, W)>) -> Tensor<(B, Const<1>, H, W)> {
    ///     let weight = x.device().tensor([[[[1.; 3]; 3]]]);
    ///     x.conv2d_as(&weight, None, Conv::new().padding(Const::<1>), x.shape())
    /// }
    /// assert_eq!(blur(&dev.tensor([[[[1., 2., 3.]]]])).array(), [[[[3., 6., 5.]]]]);
    /// ```
    #[operation]
    pub fn try_conv2d_as<O: Dim, Rows: Dim, Columns: Dim, Part: Dim, KH: Dim, KW: Dim, Z>(
        &self,
        weight: &Tensor<(O, Part, KH, KW), E, D>,
        bias: Bias<'_, O, E, D>,
        settings: Z,
        shape: impl HasShape<Shape = (B, O, Rows, Columns)>,
    ) -> Result<Tensor<(B, O, Rows, Columns), E, D>>
    where
        Z: ConvSettings<
                Padding: PerAxis,
                OutputPadding = Const<0>,
                Groups: SplitsChannels<C, Part>,
            >,
    {
        const { check_groups::<(B, C, H, W), (O, Part, KH, KW), Z>() };
        const { stated::window::<H, Rows>("conv2d_as", down::<KH, Z>(), false) };
        const { stated::window::<W, Columns>("conv2d_as", across::<KW, Z>(), false) };
        let bias = bias.map(|bias| &bias.var);
        let result = convolve(Forward, 2, &self.var, &weight.var, bias, &settings.values())?;
        as_stated(result, shape)
    }

    /// [`conv_transpose2d`](Self::conv_transpose2d) with a result of the stated `shape`, which generic code can call
    /// with no `where` clause. `cargo build` checks the `Const` sizes.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (x, weight) = (dev.tensor([[[[1f32, 2.]]]]), dev.tensor([[[[1.], [10.]]]]));
    /// let y = x.conv_transpose2d_as(&weight, None, Conv::new(), Rank4::<1, 1, 2, 2>::default());
    /// assert_eq!(y.array(), [[[[1., 2.], [10., 20.]]]]);
    /// ```
    #[operation]
    pub fn try_conv_transpose2d_as<
        O: Dim,
        Rows: Dim,
        Columns: Dim,
        Part: Dim,
        KH: Dim,
        KW: Dim,
        Z,
    >(
        &self,
        weight: &Tensor<(C, Part, KH, KW), E, D>,
        bias: Bias<'_, O, E, D>,
        settings: Z,
        shape: impl HasShape<Shape = (B, O, Rows, Columns)>,
    ) -> Result<Tensor<(B, O, Rows, Columns), E, D>>
    where
        Z: ConvSettings<Padding: PerAxis>,
    {
        const { check_groups::<(B, O, Rows, Columns), (C, Part, KH, KW), Z>() };
        const {
            stated::transposed_window::<H, Rows>(
                "conv_transpose2d_as",
                down::<KH, Z>(),
                <Height<Z::OutputPadding>>::STATIC,
            )
        };
        const {
            stated::transposed_window::<W, Columns>(
                "conv_transpose2d_as",
                across::<KW, Z>(),
                <Width<Z::OutputPadding>>::STATIC,
            )
        };
        let bias = bias.map(|bias| &bias.var);
        let result = convolve(Transposed, 2, &self.var, &weight.var, bias, &settings.values())?;
        as_stated(result, shape)
    }
}
