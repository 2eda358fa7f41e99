//! T5's settings, and the layers that they describe.

use super::T5Config;
use crate::Result;
use crate::models::layers::{AttentionLayer, FeedForward, Renamed};
use crate::models::{BlockSettings, ConfigFile};
use crate::prelude::*;

/// What the blocks of both stacks are built from.
pub(super) struct Settings<C: T5Config> {
    pub block: BlockSettings<C::Width, C::Hidden, C::Heads>,
    is_gated: bool,
}

impl<C: T5Config> Settings<C> {
    pub fn read(config: &ConfigFile) -> Result<Self> {
        let usual = if C::IS_GATED { "gated-gelu" } else { "relu" };
        let kind = config.text("feed_forward_proj")?.unwrap_or(usual);
        let (is_gated, activation) = match kind {
            "gated-gelu" => (true, "gelu_new"),
            _ => kind.strip_prefix("gated-").map_or((false, kind), |rest| (true, rest)),
        };
        ensure!(
            ConfigFile::default().activation("", activation).is_ok(),
            Argument,
            "config.json has the unknown activation `{kind}` for `feed_forward_proj`"
        );
        // transformers derives `dense_act_fn` and `is_gated_act` from that, unless the file has them.
        let config = (config.clone())
            .with_key("hidden_size", "d_model")
            .with_key("intermediate_size", "d_ff")
            .with_key("num_attention_heads", "num_heads")
            .with_key("head_dim", "d_kv")
            .with_key("layer_norm_eps", "layer_norm_epsilon")
            .with_key("hidden_dropout_prob", "dropout_rate")
            .with_key("attention_probs_dropout_prob", "dropout_rate")
            .with_key("hidden_act", "dense_act_fn")
            .with_default("dense_act_fn", activation)
            .with_default("d_kv", 64)
            .with_default("layer_norm_epsilon", 1e-6)
            .with_default("dropout_rate", 0.1);
        let is_gated = config.flag("is_gated_act")?.unwrap_or(is_gated);
        Ok(Self { block: BlockSettings::read(&config)?, is_gated })
    }

    pub fn attention<E: Float, D: Device>(
        &self,
        dev: &D,
    ) -> Result<AttentionLayer<C::Width, C::Heads, E, D>> {
        let mut layer = AttentionLayer::try_new(dev, &self.block, ["q", "k", "v", "o"])?;
        (layer.query.bias, layer.key.bias, layer.value.bias) = (None, None, None);
        (layer.output.bias, layer.scale) = (None, Some(1.0));
        Ok(layer)
    }

    pub fn feed_forward<E: Float, D: Device>(
        &self,
        dev: &D,
    ) -> Result<FeedForward<C::Width, C::Hidden, E, D>> {
        let (block, up) = (&self.block, if self.is_gated { "wi_1" } else { "wi" });
        let mut layer = FeedForward::try_new(dev, block, up, "wo")?;
        (layer.up.bias, layer.down.bias, layer.dropout) = (None, None, block.dropout.clone());
        if self.is_gated {
            let gate = LinearOf::try_with_sizes(dev, block.width, block.hidden)?;
            layer.gate = Some(Renamed::new("wi_0", gate.without_bias()));
        }
        Ok(layer)
    }
}
