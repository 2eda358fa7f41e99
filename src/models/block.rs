//! The settings that every transformer's blocks have.

use super::ConfigFile;
use crate::Result;
use crate::prelude::*;

/// The sizes and settings of a transformer's blocks, read once and checked against the model's type.
///
/// Each field names its key. A family with other keys or defaults gives those first, with
/// [`ConfigFile::with_key`] and [`ConfigFile::with_default`].
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::models::{BlockSettings, ConfigFile};
///
/// let config = ConfigFile::parse(r#"{"model_type": "mine", "dim": 8, "num_attention_heads": 2}"#)?;
/// let config = config.family(&["mine"])?.with_key("hidden_size", "dim");
/// let block: BlockSettings<Const<8>, usize, Const<2>> = BlockSettings::read(&config)?;
/// assert_eq!((block.hidden, block.head_width), (32, 4));
/// let norm: LayerNorm<8> = block.layer_norm(&Cpu::default())?;
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BlockSettings<Width: Dim, Hidden: Dim, Heads: Dim> {
    /// The width of a token's state: `hidden_size`.
    pub width: Width,
    /// The width inside a feed-forward layer: `intermediate_size`, or four times the width.
    pub hidden: Hidden,
    /// The number of attention heads: `num_attention_heads`.
    pub heads: Heads,
    /// The width of each head: `head_dim`, or its share of the width.
    pub head_width: usize,
    /// The activation of a feed-forward layer: `hidden_act`, or `gelu`.
    pub activation: Activation,
    /// What a norm adds to the variance: `layer_norm_eps`, or 1e-5.
    pub eps: f64,
    /// The dropout of states: `hidden_dropout_prob`, or none.
    pub dropout: Dropout,
    /// The dropout of attention's weights: `attention_probs_dropout_prob`, or none.
    pub attention_dropout: Dropout,
}

impl<Width: Dim, Hidden: Dim, Heads: Dim> BlockSettings<Width, Hidden, Heads> {
    /// Reads the settings.
    ///
    /// # Errors
    ///
    /// If a size is missing or disagrees with its type, or a value is not of its key's kind.
    pub fn read(config: &ConfigFile) -> Result<Self> {
        let width: Width = config.size("hidden_size")?;
        let hidden = config.size_or("intermediate_size", width.size().saturating_mul(4))?;
        let heads: Heads = config.size("num_attention_heads")?;
        let (size, count) = (width.size(), heads.size());
        let splits = config.contains("head_dim") || size.checked_rem(count) == Some(0);
        ensure!(splits, Shape, "a width of {size} does not split into {count} heads");
        Ok(Self {
            width,
            hidden,
            heads,
            head_width: config.size_or("head_dim", size.checked_div(count))?,
            activation: config.activation("hidden_act", "gelu")?,
            eps: config.number("layer_norm_eps")?.unwrap_or(1e-5),
            dropout: config.dropout("hidden_dropout_prob", 0.0)?,
            attention_dropout: config.dropout("attention_probs_dropout_prob", 0.0)?,
        })
    }

    /// A new layer norm of the width.
    ///
    /// # Errors
    ///
    /// If the device has no room for it.
    pub fn layer_norm<E: Float, D: Device>(&self, dev: &D) -> Result<LayerNormOf<Width, E, D>> {
        Ok(LayerNormOf::try_with_sizes(dev, self.width)?.eps(self.eps))
    }

    /// A new RMS norm of the width.
    ///
    /// # Errors
    ///
    /// If the device has no room for it.
    pub fn rms_norm<E: Float, D: Device>(&self, dev: &D) -> Result<RmsNormOf<Width, E, D>> {
        Ok(RmsNormOf::try_with_sizes(dev, self.width)?.eps(self.eps))
    }
}
