//! Pretrained models for texts, images and speech, with their shapes in their types.
//!
//! A family is generic over a configuration of sizes, an element type and a device, and has an alias
//! for each of its well-known checkpoints. [`Pretrained`] loads one from the Hugging Face Hub or from
//! a folder.
//!
//! ```no_run
//! use tensure::models::{Gpt2Small, LanguageModel, Sampling};
//! use tensure::prelude::*;
//!
//! let model = Gpt2Small::pretrained(&Cpu::default(), "openai-community/gpt2")?;
//! for token in model.generate(&[464, 3139, 286, 4881, 318], 8, Sampling::greedy())? {
//!     println!("{}", token?);
//! }
//! # Ok::<(), tensure::Error>(())
//! ```

mod adapter;
mod any_llama;
#[cfg(feature = "audio")]
mod audio;
pub mod bert;
mod block;
mod classifier;
mod config;
pub mod distilbert;
pub mod gpt2;
mod hub;
#[cfg(feature = "images")]
mod images;
mod language;
pub mod layers;
pub mod llama;
mod mistral;
mod pretrained;
mod qwen;
pub mod resnet;
pub mod roberta;
mod source;
pub mod t5;
#[cfg(feature = "text")]
mod text;
mod transformer;
pub mod vit;
pub mod whisper;

pub use adapter::{load_adapter, save_adapter};
pub use any_llama::{AnyFamily, AnyLlama};
#[cfg(feature = "audio")]
pub use audio::{Audio, LogMel};
pub use bert::{Bert, BertConfig, MiniLm};
pub use block::BlockSettings;
pub use classifier::{TextClassifier, TextEncoder, TextHead, TokenClassifier, TokenHead};
pub use config::ConfigFile;
pub use distilbert::{DistilBert, DistilBertBase};
pub use gpt2::{Gpt2, Gpt2Config, Gpt2Small};
pub use hub::Hub;
#[cfg(feature = "images")]
pub use images::{Image, ImageProcessor};
pub use language::*;
pub use llama::{Llama, LlamaConfig, SmolLm2};
pub use mistral::{Mistral, MistralFamily};
pub use pretrained::Pretrained;
pub use qwen::{Qwen2, Qwen2Family, Qwen3, Qwen3Family};
pub use resnet::{ResNet, ResNet18, ResNet50, ResNetConfig};
pub use roberta::{Roberta, RobertaBase};
pub use source::Source;
pub use t5::{FlanT5Small, T5, T5Config, T5Small};
#[cfg(feature = "text")]
pub use text::{ChatOptions, Message, Padded, TextStream, Tokenizer};
pub use vit::{Vit, VitBase, VitConfig};
pub use whisper::{Whisper, WhisperConfig, WhisperTiny};

use crate::nn::Cached;
use crate::{Cpu, Device, Result, Tensor, dim};

dim!(
    /// The number of images or texts that a model takes at once.
    pub Batch,
    /// The number of tokens in each text.
    pub Seq,
    /// The width of one head of attention.
    pub HeadWidth,
);

/// The numbers of the tokens of some texts.
pub type Tokens<D = Cpu> = Tensor<(Batch, Seq), i64, D>;

/// True at real tokens, and false at padding.
pub type Mask<D = Cpu> = Tensor<(Batch, Seq), bool, D>;

/// For each head and token, the weight that attention gives to each token that it can see.
pub type AttentionWeights<Heads, E = f32, D = Cpu> = Tensor<(Batch, Heads, Seq, Cached), E, D>;

/// A vector for each token.
pub type PerToken<Width, E = f32, D = Cpu> = Tensor<(Batch, Seq, Width), E, D>;

/// The configuration that takes all sizes from `config.json`, for any family but ResNet.
#[derive(Clone, Copy, Debug)]
pub struct AnySize;

/// Each entry is a family and the trait of its configurations.
macro_rules! in_f32 {
    ($($family:ident $config:ident),*) => {$(
        impl<C: $config, D: Device> $family<C, f32, D> {
            /// [`Pretrained::from_pretrained`] in `f32`, so that the call needs no type written out.
            ///
            /// # Errors
            ///
            /// Those of [`Pretrained::from_pretrained`].
            pub fn pretrained(dev: &D, source: impl Into<Source>) -> Result<Self> {
                Self::from_pretrained(dev, source)
            }
        }
    )*};
}

in_f32!(Bert BertConfig, Gpt2 Gpt2Config, Llama LlamaConfig, ResNet ResNetConfig);
in_f32!(DistilBert BertConfig, Roberta BertConfig, T5 T5Config, Vit VitConfig, Whisper WhisperConfig);
