//! A transformer's feed-forward network.

use super::Renamed;
use crate::models::{BlockSettings, PerToken};
use crate::prelude::*;
use crate::{Result, operation};

/// `down(activation(up(x)))` for each token, or with a gate `down(activation(gate(x)) · up(x))`.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct FeedForward<Width: Dim, Hidden: Dim, E: Float = f32, D: Device = Cpu> {
    /// The gate, if there is one.
    #[module(rename = "")]
    pub gate: Option<Renamed<LinearOf<Width, Hidden, E, D>>>,
    /// The layer that widens.
    #[module(rename = "")]
    pub up: Renamed<LinearOf<Width, Hidden, E, D>>,
    /// The activation.
    pub activation: Activation,
    /// The dropout before `down`.
    pub dropout: Dropout,
    /// The layer that narrows again.
    #[module(rename = "")]
    pub down: Renamed<LinearOf<Hidden, Width, E, D>>,
}

impl<Width: Dim, Hidden: Dim, E: Float, D: Device> FeedForward<Width, Hidden, E, D> {
    /// A network with biases, no gate and no dropout. `up` and `down` name those layers.
    #[operation("FeedForward::new")]
    pub fn try_new<Heads: Dim>(
        dev: &D,
        block: &BlockSettings<Width, Hidden, Heads>,
        up: &str,
        down: &str,
    ) -> Result<Self> {
        Ok(Self {
            gate: None,
            up: Renamed::new(up, LinearOf::try_with_sizes(dev, block.width, block.hidden)?),
            activation: block.activation,
            dropout: Dropout::try_new(0.0)?,
            down: Renamed::new(down, LinearOf::try_with_sizes(dev, block.hidden, block.width)?),
        })
    }
}

impl<Width: Dim, Hidden: Dim, E: Float, D: Device> Forward<PerToken<Width, E, D>>
    for FeedForward<Width, Hidden, E, D>
{
    type Output = PerToken<Width, E, D>;

    #[operation("FeedForward")]
    fn try_forward(&self, x: &PerToken<Width, E, D>) -> Result<Self::Output> {
        let first = self.gate.as_ref().unwrap_or(&self.up);
        let mut hidden = self.activation.try_forward(&first.try_forward(x)?)?;
        if self.gate.is_some() {
            hidden = hidden.try_mul(self.up.try_forward(x)?)?;
        }
        self.down.try_forward(&self.dropout.try_forward(&hidden)?)
    }
}
