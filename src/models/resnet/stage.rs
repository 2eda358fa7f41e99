//! ResNet's residual blocks, and a run of them.

use crate::models::Batch;
use crate::nn::{Conversion, FromModule, Visitor};
use crate::prelude::*;
use crate::{Result, operation, try_fused};

/// Feature maps of any height and width.
pub type Maps<Channels, E = f32, D = Cpu> = Tensor<(Batch, Channels, usize, usize), E, D>;

/// A convolution and its norm.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Unit<In: Dim, Out: Dim, E: Float = f32, D: Device = Cpu> {
    /// The convolution.
    #[module(rename = "0")]
    pub conv: Conv2dOf<In, Out, usize, Conv<usize, usize>, E, D>,
    /// The norm.
    #[module(rename = "1")]
    pub norm: BatchNormOf<Out, E, D>,
}

fn unit<In: ConstDim, Out: ConstDim, E: Float, D: Device>(
    dev: &D,
    kernel: usize,
    stride: usize,
) -> Result<Unit<In, Out, E, D>> {
    let settings = Conv::new().stride(stride).padding(kernel / 2);
    let conv = Conv2dOf::try_with_sizes(dev, In::default(), Out::default(), kernel, settings)?;
    Ok(Unit { conv: conv.without_bias(), norm: BatchNormOf::try_new(dev)? })
}

impl<In: Dim, Out: Dim, E: Float, D: Device> Forward<Maps<In, E, D>> for Unit<In, Out, E, D> {
    type Output = Maps<Out, E, D>;

    #[operation("ResNet")]
    fn try_forward(&self, x: &Maps<In, E, D>) -> Result<Self::Output> {
        self.norm.try_forward(&self.conv.try_forward(x)?)
    }
}

/// Two convolutions, or three in a bottleneck, whose result is added to their input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Block<In: Dim, Inner: Dim, Out: Dim, E: Float = f32, D: Device = Cpu> {
    /// The first convolution.
    pub first: Unit<In, Inner, E, D>,
    /// The 3×3 convolution of a bottleneck.
    pub middle: Option<Unit<Inner, Inner, E, D>>,
    /// The last.
    pub last: Unit<Inner, Out, E, D>,
    /// Gives the input the result's shape, where they differ.
    pub downsample: Option<Unit<In, Out, E, D>>,
}

impl<In: ConstDim, Inner: ConstDim, Out: ConstDim, E: Float, D: Device>
    Block<In, Inner, Out, E, D>
{
    fn new(dev: &D, bottleneck: bool, stride: usize) -> Result<Self> {
        let (first, middle, last) = if bottleneck {
            (unit(dev, 1, 1)?, Some(unit(dev, 3, stride)?), unit(dev, 1, 1)?)
        } else {
            (unit(dev, 3, stride)?, None, unit(dev, 3, 1)?)
        };
        let reshapes = stride != 1 || In::SIZE != Out::SIZE;
        Ok(Self {
            first,
            middle,
            last,
            downsample: reshapes.then(|| unit(dev, 1, stride)).transpose()?,
        })
    }
}

impl<In: Dim, Inner: Dim, Out: Dim, E: Float, D: Device> Forward<Maps<In, E, D>>
    for Block<In, Inner, Out, E, D>
{
    type Output = Maps<Out, E, D>;

    #[operation("ResNet")]
    fn try_forward(&self, x: &Maps<In, E, D>) -> Result<Self::Output> {
        let mut inner = self.first.try_forward(x)?.try_relu()?;
        if let Some(middle) = &self.middle {
            inner = middle.try_forward(&inner)?.try_relu()?;
        }
        let shortcut: Maps<Out, E, D> = match &self.downsample {
            Some(downsample) => downsample.try_forward(x)?,
            // `In` and `Out` are then equal, which generic code cannot show the compiler.
            None => x.try_realize()?,
        };
        self.last.try_forward(&inner)?.try_add(shortcut)?.try_relu()
    }
}

/// Written out, since a unit's number depends on the kind of block.
impl<In: Dim, Inner: Dim, Out: Dim, E: Float, D: Device> Module for Block<In, Inner, Out, E, D> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let mut number = 0;
        let mut visit = |conv: &dyn Module, norm: &dyn Module| {
            number += 1;
            visitor.child(format_args!("conv{number}"), conv);
            visitor.child(format_args!("bn{number}"), norm);
        };
        visit(&self.first.conv, &self.first.norm);
        if let Some(Unit { conv, norm }) = &self.middle {
            visit(conv, norm);
        }
        visit(&self.last.conv, &self.last.norm);
        visitor.child("downsample", &self.downsample);
    }
}

impl<In: Dim, Inner: Dim, Out: Dim, E0: Float, D0: Device, E: Float, D: Device>
    FromModule<Block<In, Inner, Out, E0, D0>> for Block<In, Inner, Out, E, D>
{
    fn from_module(
        source: &Block<In, Inner, Out, E0, D0>,
        conversion: &mut Conversion,
    ) -> Result<Self> {
        Ok(Self {
            first: FromModule::from_module(&source.first, conversion)?,
            middle: FromModule::from_module(&source.middle, conversion)?,
            last: FromModule::from_module(&source.last, conversion)?,
            downsample: FromModule::from_module(&source.downsample, conversion)?,
        })
    }
}

/// The blocks that work at one resolution.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stage<In: Dim, Inner: Dim, Out: Dim, E: Float = f32, D: Device = Cpu> {
    /// The block that changes the resolution and the channels.
    pub first: Block<In, Inner, Out, E, D>,
    /// The others.
    pub rest: Vec<Block<Out, Inner, Out, E, D>>,
}

impl<In: ConstDim, Inner: ConstDim, Out: ConstDim, E: Float, D: Device>
    Stage<In, Inner, Out, E, D>
{
    pub(super) fn new(dev: &D, bottleneck: bool, depth: usize, stride: usize) -> Result<Self> {
        let first = Block::new(dev, bottleneck, stride)?;
        let rest = (1..depth).map(|_| Block::new(dev, bottleneck, 1)).collect::<Result<_>>()?;
        Ok(Self { first, rest })
    }

    /// The last block, such as to unfreeze it.
    pub fn last_block(&mut self) -> &mut dyn Module {
        match self.rest.last_mut() {
            Some(last) => last,
            None => &mut self.first,
        }
    }
}

impl<In: Dim, Inner: Dim, Out: Dim, E: Float, D: Device> Forward<Maps<In, E, D>>
    for Stage<In, Inner, Out, E, D>
{
    type Output = Maps<Out, E, D>;

    #[operation("ResNet")]
    fn try_forward(&self, x: &Maps<In, E, D>) -> Result<Self::Output> {
        try_fused(|| {
            self.rest.iter().try_fold(self.first.try_forward(x)?, |x, block| block.try_forward(&x))
        })
    }
}

/// Written out, to number the blocks in one run.
impl<In: Dim, Inner: Dim, Out: Dim, E: Float, D: Device> Module for Stage<In, Inner, Out, E, D> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.child(0, &self.first);
        (1..).zip(&self.rest).for_each(|(number, block)| visitor.child(number, block));
    }
}

impl<In: Dim, Inner: Dim, Out: Dim, E0: Float, D0: Device, E: Float, D: Device>
    FromModule<Stage<In, Inner, Out, E0, D0>> for Stage<In, Inner, Out, E, D>
{
    fn from_module(
        source: &Stage<In, Inner, Out, E0, D0>,
        conversion: &mut Conversion,
    ) -> Result<Self> {
        Ok(Self {
            first: FromModule::from_module(&source.first, conversion)?,
            rest: FromModule::from_module(&source.rest, conversion)?,
        })
    }
}
