//! ResNet, a classifier of images, in timm's and torchvision's layout.

mod stage;

use std::fmt::Debug;

pub use stage::{Block, Maps, Stage, Unit};

use super::{Batch, ConfigFile, Pretrained};
use crate::prelude::*;
use crate::{Result, operation, try_fused};

/// The channels of a stage: inside its blocks, and between them.
pub trait Channels: Clone + Debug {
    /// Those inside a block.
    type Inner: ConstDim;
    /// Those of a block's result.
    type Out: ConstDim;
}

impl<Inner: ConstDim, Out: ConstDim> Channels for (Inner, Out) {
    type Inner = Inner;
    type Out = Out;
}

type Inner<S> = <S as Channels>::Inner;
type Out<S> = <S as Channels>::Out;

/// The sizes of a [`ResNet`]. Each stage is a pair such as `(Const<64>, Const<256>)`.
pub trait ResNetConfig: Clone + Debug + Send + Sync + 'static {
    /// timm's name for it: `architecture` in `config.json`.
    const ARCHITECTURE: &'static str;
    /// Whether a block has convolutions of 1, 3 and 1, and not two of 3.
    const BOTTLENECK: bool;
    /// The number of blocks in each stage.
    const DEPTHS: [usize; 4];
    /// The channels of the first stage.
    type Stage1: Channels;
    /// Those of the second.
    type Stage2: Channels;
    /// Those of the third.
    type Stage3: Channels;
    /// Those of the fourth, which give `num_features`.
    type Stage4: Channels;
    /// The number of classes: `num_classes`.
    type Classes: Dim;
}

/// The sizes of [`ResNet18`].
#[derive(Clone, Copy, Debug)]
pub struct ResNet18Config;

impl ResNetConfig for ResNet18Config {
    const ARCHITECTURE: &'static str = "resnet18";
    const BOTTLENECK: bool = false;
    const DEPTHS: [usize; 4] = [2, 2, 2, 2];
    type Stage1 = (Const<64>, Const<64>);
    type Stage2 = (Const<128>, Const<128>);
    type Stage3 = (Const<256>, Const<256>);
    type Stage4 = (Const<512>, Const<512>);
    type Classes = Const<1000>;
}

/// The sizes of [`ResNet50`].
#[derive(Clone, Copy, Debug)]
pub struct ResNet50Config;

impl ResNetConfig for ResNet50Config {
    const ARCHITECTURE: &'static str = "resnet50";
    const BOTTLENECK: bool = true;
    const DEPTHS: [usize; 4] = [3, 4, 6, 3];
    type Stage1 = (Const<64>, Const<256>);
    type Stage2 = (Const<128>, Const<512>);
    type Stage3 = (Const<256>, Const<1024>);
    type Stage4 = (Const<512>, Const<2048>);
    type Classes = Const<1000>;
}

/// `timm/resnet18.a1_in1k`.
pub type ResNet18<E = f32, D = Cpu> = ResNet<ResNet18Config, E, D>;

/// `timm/resnet50.a1_in1k`.
pub type ResNet50<E = f32, D = Cpu> = ResNet<ResNet50Config, E, D>;

/// The number of features that a [`Body`] gives.
pub type Features<C> = <<C as ResNetConfig>::Stage4 as Channels>::Out;

/// Normalised red, green and blue planes.
pub type Images<H, W, E = f32, D = Cpu> = Tensor<(Batch, Const<3>, H, W), E, D>;

/// ResNet. Its `forward` takes images of any size, and gives the logits of the classes.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct ResNet<C: ResNetConfig, E: Float = f32, D: Device = Cpu> {
    /// All but the head. Move it into a model of your own to give it another.
    #[module(rename = "")]
    pub body: Body<C, E, D>,
    /// The head.
    pub fc: LinearOf<Features<C>, C::Classes, E, D>,
}

/// A [`ResNet`] without its head. Its `forward` gives the features, averaged over the image.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Body<C: ResNetConfig, E: Float = f32, D: Device = Cpu> {
    /// The convolution and the norm that see the image.
    #[module(rename = "")]
    pub stem: Stem<E, D>,
    /// The first stage.
    pub layer1: Stage<Const<64>, Inner<C::Stage1>, Out<C::Stage1>, E, D>,
    /// The second, which halves the height and the width, as do the next.
    pub layer2: Stage<Out<C::Stage1>, Inner<C::Stage2>, Out<C::Stage2>, E, D>,
    /// The third.
    pub layer3: Stage<Out<C::Stage2>, Inner<C::Stage3>, Out<C::Stage3>, E, D>,
    /// The fourth.
    pub layer4: Stage<Out<C::Stage3>, Inner<C::Stage4>, Out<C::Stage4>, E, D>,
}

/// What comes before a [`ResNet`]'s stages. It quarters the height and the width.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Stem<E: Float = f32, D: Device = Cpu> {
    /// The convolution.
    pub conv1: Conv2d<3, 64, 7, 2, 3, E, D>,
    /// Its norm, after which come a ReLU and a max pool.
    pub bn1: BatchNorm<64, E, D>,
}

impl<H: Dim, W: Dim, E: Float, D: Device> Forward<Images<H, W, E, D>> for Stem<E, D> {
    type Output = Maps<Const<64>, E, D>;

    #[operation("ResNet")]
    fn try_forward(&self, images: &Images<H, W, E, D>) -> Result<Self::Output> {
        // As plain numbers, any height and width go through the same layers.
        let (_, _, rows, columns) = images.shape();
        let images = try_rearrange!(
            "b c y x -> b c (y) (x)",
            images,
            (y) = rows.size(),
            (x) = columns.size()
        )?;
        try_fused(|| {
            let x = self.bn1.try_forward(&self.conv1.try_forward(&images)?)?.try_relu()?;
            MaxPool2d::<3, 2, 1>::new().try_forward(&{ x })
        })
    }
}

impl<C: ResNetConfig, E: Float, D: Device> Body<C, E, D> {
    /// What each of the four stages gives, as a detector or a segmenter needs.
    #[operation("ResNet")]
    pub fn try_feature_maps<H: Dim, W: Dim>(
        &self,
        images: &Images<H, W, E, D>,
    ) -> Result<(
        Maps<Out<C::Stage1>, E, D>,
        Maps<Out<C::Stage2>, E, D>,
        Maps<Out<C::Stage3>, E, D>,
        Maps<Out<C::Stage4>, E, D>,
    )> {
        let first = self.layer1.try_forward(&self.stem.try_forward(images)?)?;
        let second = self.layer2.try_forward(&first)?;
        let third = self.layer3.try_forward(&second)?;
        let fourth = self.layer4.try_forward(&third)?;
        Ok((first, second, third, fourth))
    }
}

impl<C: ResNetConfig, H: Dim, W: Dim, E: Float, D: Device> Forward<Images<H, W, E, D>>
    for Body<C, E, D>
{
    type Output = Tensor<(Batch, Features<C>), E, D>;

    #[operation("ResNet")]
    fn try_forward(&self, images: &Images<H, W, E, D>) -> Result<Self::Output> {
        try_fused(|| {
            let x = self.stem.try_forward(images)?;
            let x = self.layer2.try_forward(&self.layer1.try_forward(&{ x })?)?;
            self.layer4.try_forward(&self.layer3.try_forward(&{ x })?)?.try_global_avg_pool2d()
        })
    }
}

impl<C: ResNetConfig, H: Dim, W: Dim, E: Float, D: Device> Forward<Images<H, W, E, D>>
    for ResNet<C, E, D>
{
    type Output = Tensor<(Batch, C::Classes), E, D>;

    #[operation("ResNet")]
    fn try_forward(&self, images: &Images<H, W, E, D>) -> Result<Self::Output> {
        self.fc.try_forward(&self.body.try_forward(images)?)
    }
}

impl<C: ResNetConfig, E: Float, D: Device> Pretrained<D> for ResNet<C, E, D> {
    fn from_config(dev: &D, config: &ConfigFile) -> Result<Self> {
        const {
            let [a, b, c, d] = C::DEPTHS;
            assert!(a * b * c * d > 0, "each stage of a ResNet needs a block");
        };
        let features = config.size_or("num_features", Features::<C>::SIZE)?;
        let classes = config.size("num_classes")?;
        config.expect("architecture", C::ARCHITECTURE)?;
        check_arguments(config)?;
        let body = Body {
            stem: Stem {
                conv1: Conv2dOf::try_new(dev)?.without_bias(),
                bn1: BatchNormOf::try_new(dev)?,
            },
            layer1: Stage::new(dev, C::BOTTLENECK, C::DEPTHS[0], 1)?,
            layer2: Stage::new(dev, C::BOTTLENECK, C::DEPTHS[1], 2)?,
            layer3: Stage::new(dev, C::BOTTLENECK, C::DEPTHS[2], 2)?,
            layer4: Stage::new(dev, C::BOTTLENECK, C::DEPTHS[3], 2)?,
        };
        Ok(Self { body, fc: LinearOf::try_with_sizes(dev, features, classes)? })
    }
}

/// timm builds a network from its architecture's name and any `model_args`.
fn check_arguments(config: &ConfigFile) -> Result<()> {
    for name in config.keys("model_args")? {
        let key = format!("model_args.{name}");
        match name {
            "global_pool" => config.expect(&key, "avg")?,
            "act_layer" => config.expect(&key, "relu")?,
            "in_chans" => config.expect(&key, 3)?,
            "output_stride" => config.expect(&key, 32)?,
            // The weights' shapes are checked against the first, and only training reads the others.
            "num_classes" | "zero_init_last" | "drop_rate" | "drop_path_rate"
            | "drop_block_rate" => {}
            _ => bail!(Argument, "config.json has `{key}`, which is not supported"),
        }
    }
    config.expect("global_pool", "avg")
}
