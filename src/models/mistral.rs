//! Mistral: a Llama whose attention can have a sliding window.

use super::llama::{Family, FamilyOptions, Variant};
use super::{ConfigFile, Llama};
use crate::{Cpu, Result};

/// Mistral, with the sizes of a [`LlamaConfig`](super::LlamaConfig). Its parts are a [`Llama`]'s.
pub type Mistral<C, E = f32, D = Cpu> = Llama<Variant<MistralFamily, C>, E, D>;

/// What makes a [`Mistral`].
#[derive(Clone, Copy, Debug)]
pub struct MistralFamily;

impl Family for MistralFamily {
    fn options(config: &ConfigFile) -> Result<FamilyOptions> {
        let config = config.family(&["mistral"])?;
        // transformers takes such a file for another family's.
        let is_mixed = config.contains("layer_types");
        ensure!(
            !is_mixed,
            Argument,
            "config.json has `layer_types`, which Mistral does not support"
        );
        let mut options = FamilyOptions::default();
        if !config.is_null("sliding_window") {
            options.window = Some(config.size_or("sliding_window", 4096)?);
        }
        Ok(options)
    }
}
