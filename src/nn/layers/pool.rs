//! Pooling, as layers for a chain.

use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::Const;
use tensure_shapes::in_messages::{avg_pool1d_as, avg_pool2d_as, max_pool1d_as, max_pool2d_as};

use super::Fixed;
use super::input::ImageShape;
use super::stage::{Chain, Kind, Stage};
use crate::error::{Result, named};
use crate::nn::{Forward, Module};
use crate::ops::pooling::erased::{Summary, adaptive, global, pool};
use crate::ops::{Pool, PoolSettings, PoolShape};
use crate::tensor::{HasRank, Tensor};

impl<K: Fixed, S: Fixed, P: Fixed, D: Fixed, R: Default> Fixed for Pool<K, S, P, D, R> {}

macro_rules! windows {
    ($($alias:ident $name:ident $label:literal $method:ident $summary:ident $twin:ident $rank:literal [$($bound:tt)*];)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($method), "`] as a layer.")]
        pub type $alias<const KERNEL: usize, const STRIDE: usize = KERNEL, const PADDING: usize = 0> =
            $name<Pool<Const<KERNEL>, Const<STRIDE>, Const<PADDING>>>;

        #[doc = concat!("[`", stringify!($alias), "`] for any [`Pool`] settings.")]
        #[derive(Clone, Copy, Debug, Module)]
        #[module(stateless)]
        pub struct $name<P: PoolSettings>(#[module(skip)] P);

        impl<P: PoolSettings> $name<P> {
            /// The layer with these settings: a [`Pool`], or the size of a window.
            pub fn with_sizes(settings: P) -> Self {
                Self(settings)
            }
        }

        impl<P: PoolSettings + Fixed> $name<P> {
            /// The layer that its type describes.
            pub fn new() -> Self {
                Self(P::default())
            }
        }

        impl<P: PoolSettings + Fixed> Default for $name<P> {
            fn default() -> Self {
                Self::new()
            }
        }

        // With the shape as one parameter, the next layer of a chain cannot guess the channels
        // before they are known, and a mismatch is reported as that layer's.
        impl<S, P: PoolSettings<$($bound)*>, E: Float, D: Device> Forward<Tensor<S, E, D>> for $name<P>
        where
            S: PoolShape<P, $twin> + HasRank<$rank>,
        {
            type Output = Tensor<<S as PoolShape<P, $twin>>::Out, E, D>;

            #[operation($label)]
            fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
                pool(&input.var, Summary::$summary, self.0.values()).map(Tensor::wrap)
            }

            fn stage(&self) -> Stage<'_> {
                if Summary::$summary == Summary::Max { Stage(Kind::MaxPool) } else { Stage::OTHER }
            }

            fn forward_in(&self, input: &Tensor<S, E, D>, chain: &mut Chain<'_>) -> Result<Self::Output> {
                named($label, || chain.catch_up(pool(&input.var, Summary::$summary, self.0.values())?)).map(Tensor::wrap)
            }
        }
    )*};
}

windows! {
    MaxPool1d MaxPool1dOf "MaxPool1d" max_pool1d Max max_pool1d_as 3 [];
    MaxPool2d MaxPool2dOf "MaxPool2d" max_pool2d Max max_pool2d_as 4 [];
    AvgPool1d AvgPool1dOf "AvgPool1d" avg_pool1d Mean avg_pool1d_as 3 [Dilation = Const<1>];
    AvgPool2d AvgPool2dOf "AvgPool2d" avg_pool2d Mean avg_pool2d_as 4 [Dilation = Const<1>];
}

/// [`Tensor::adaptive_avg_pool2d`] to `HEIGHT` by `WIDTH`, as a layer.
#[derive(Clone, Copy, Debug, Default, Module)]
pub struct AdaptiveAvgPool2d<const HEIGHT: usize, const WIDTH: usize = HEIGHT>;

impl<S: ImageShape, E: Float, D: Device, const HEIGHT: usize, const WIDTH: usize>
    Forward<Tensor<S, E, D>> for AdaptiveAvgPool2d<HEIGHT, WIDTH>
{
    type Output = Tensor<S::Resized<Const<HEIGHT>, Const<WIDTH>>, E, D>;

    #[operation("AdaptiveAvgPool2d")]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        adaptive(&input.var, Summary::Mean, [HEIGHT, WIDTH]).map(Tensor::wrap)
    }
}

/// [`Tensor::global_avg_pool2d`] as a layer.
///
/// ```
/// # use tensure::prelude::*;
/// let image: Tensor<Rank4<1, 1, 4, 4>> = Cpu::default().arange();
/// assert_eq!((MaxPool2d::<2>::new(), GlobalAvgPool2d).forward(&image).array(), [[10.]]);
/// ```
#[derive(Clone, Copy, Debug, Default, Module)]
pub struct GlobalAvgPool2d;

impl<S: ImageShape, E: Float, D: Device> Forward<Tensor<S, E, D>> for GlobalAvgPool2d {
    type Output = Tensor<S::Pooled, E, D>;

    #[operation("GlobalAvgPool2d")]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        global(&input.var, Summary::Mean).map(Tensor::wrap)
    }
}
