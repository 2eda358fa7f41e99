//! Qwen2, a Llama with biases on its queries, keys and values, and Qwen3, which has norms there.

use super::llama::{Family, FamilyOptions, Variant};
use super::{ConfigFile, Llama};
use crate::{Cpu, Result};

/// Qwen2 and Qwen2.5, with the sizes of a [`LlamaConfig`](super::LlamaConfig). Its parts are a [`Llama`]'s.
pub type Qwen2<C, E = f32, D = Cpu> = Llama<Variant<Qwen2Family, C>, E, D>;

/// Qwen3 without experts, with the sizes of a [`LlamaConfig`](super::LlamaConfig). Its parts are a [`Llama`]'s.
pub type Qwen3<C, E = f32, D = Cpu> = Llama<Variant<Qwen3Family, C>, E, D>;

/// What makes a [`Qwen2`].
#[derive(Clone, Copy, Debug)]
pub struct Qwen2Family;

/// What makes a [`Qwen3`].
#[derive(Clone, Copy, Debug)]
pub struct Qwen3Family;

impl Family for Qwen2Family {
    fn options(config: &ConfigFile) -> Result<FamilyOptions> {
        let mut options = windows(&config.family(&["qwen2"])?)?;
        options.qkv_bias = true;
        Ok(options)
    }
}

impl Family for Qwen3Family {
    fn options(config: &ConfigFile) -> Result<FamilyOptions> {
        let mut options = windows(&config.family(&["qwen3"])?)?;
        options.qkv_bias = config.flag("attention_bias")? == Some(true);
        options.output_bias = options.qkv_bias;
        options.head_norms = true;
        options.head_width = Some(128);
        Ok(options)
    }
}

/// The sliding window, and the layers that do without it.
fn windows(config: &ConfigFile) -> Result<FamilyOptions> {
    let mut options = FamilyOptions::default();
    if config.flag("use_sliding_window")? == Some(true) && !config.is_null("sliding_window") {
        options.window = Some(config.size_or("sliding_window", 4096)?);
    }
    let kinds = config.texts("layer_types")?;
    if kinds.is_empty() {
        let first_windowed = config.integer("max_window_layers")?.unwrap_or(28);
        options.full_layers = (0..first_windowed.clamp(0, u16::MAX.into()) as usize).collect();
        return Ok(options);
    }
    let (count, layers) = (kinds.len(), config.size::<usize>("num_hidden_layers")?);
    ensure!(count == layers, Format, "config.json has {count} `layer_types` for {layers} layers");
    for (layer, kind) in kinds.into_iter().enumerate() {
        match kind {
            "full_attention" => options.full_layers.push(layer),
            "sliding_attention" if options.window.is_some() => {}
            "sliding_attention" => bail!(
                Format,
                "`layer_types` in config.json needs `use_sliding_window` and a `sliding_window`"
            ),
            other => bail!(Argument, "config.json has the unknown `{other}` in `layer_types`"),
        }
    }
    Ok(options)
}
