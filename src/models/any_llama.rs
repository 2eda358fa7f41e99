//! Llama or one of its relatives, as the checkpoint says.

use super::llama::{Family, FamilyOptions, Llama, LlamaConfig, Variant};
use super::mistral::MistralFamily;
use super::qwen::{Qwen2Family, Qwen3Family};
use super::{AnySize, ConfigFile};
use crate::{Cpu, Result};

/// A Llama, Mistral, Qwen2 or Qwen3 of any size, for a program whose user names the checkpoint.
pub type AnyLlama<E = f32, D = Cpu> = Llama<Variant<AnyFamily, AnySize>, E, D>;

/// The family that `model_type` names.
#[derive(Clone, Copy, Debug)]
pub struct AnyFamily;

impl Family for AnyFamily {
    fn options(config: &ConfigFile) -> Result<FamilyOptions> {
        match config.family(&["llama", "mistral", "qwen2", "qwen3"])?.text("model_type")? {
            Some("mistral") => MistralFamily::options(config),
            Some("qwen2") => Qwen2Family::options(config),
            Some("qwen3") => Qwen3Family::options(config),
            _ => <AnySize as LlamaConfig>::options(config),
        }
    }
}
