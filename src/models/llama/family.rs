//! The families that differ from Llama only in a few choices.

use std::fmt::Debug;
use std::marker::PhantomData;

use super::LlamaConfig;
use crate::Result;
use crate::models::ConfigFile;

/// The choices in which a [`Family`] can differ. The default has none of them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FamilyOptions {
    /// Whether the projections to queries, keys and values have biases.
    pub qkv_bias: bool,
    /// Whether the projection of the joined heads has one.
    pub output_bias: bool,
    /// Whether the feed-forward layers have biases.
    pub mlp_bias: bool,
    /// Whether each head of the queries and the keys passes an RMS norm before it is turned.
    pub head_norms: bool,
    /// The width of a head if there is no `head_dim`, in place of an equal share of the model's.
    pub head_width: Option<usize>,
    /// The most tokens that one sees, if attention has a sliding window.
    pub window: Option<usize>,
    /// The numbers of the layers that see all tokens in spite of the window.
    pub full_layers: Vec<usize>,
}

/// A family that is a [`Llama`](super::Llama) with other [`FamilyOptions`], as Qwen2, Qwen3 and Mistral are.
///
/// ```
/// use tensure::models::llama::{Family, FamilyOptions, Variant};
/// use tensure::models::{AnySize, ConfigFile, Llama};
///
/// #[derive(Clone, Debug)]
/// struct Local;
///
/// impl Family for Local {
///     fn options(config: &ConfigFile) -> tensure::Result<FamilyOptions> {
///         let mut options = FamilyOptions::default();
///         options.window = Some(config.family(&["local"])?.size("sliding_window")?);
///         Ok(options)
///     }
/// }
///
/// type LocalModel = Llama<Variant<Local, AnySize>>;
/// ```
pub trait Family: Clone + Debug + Send + Sync + 'static {
    /// Reads its choices. It refuses another family's file, and settings that it does not implement.
    fn options(config: &ConfigFile) -> Result<FamilyOptions>;
}

/// The configuration of a model of the family `F`, with the sizes of `C`.
#[derive(Clone, Debug)]
pub struct Variant<F, C>(PhantomData<(F, C)>);

impl<F: Family, C: LlamaConfig> LlamaConfig for Variant<F, C> {
    type Vocab = C::Vocab;
    type Width = C::Width;
    type Hidden = C::Hidden;
    type Heads = C::Heads;
    type KeyHeads = C::KeyHeads;
    type Layers = C::Layers;
    type Context = C::Context;

    fn options(config: &ConfigFile) -> Result<FamilyOptions> {
        F::options(config)
    }
}
