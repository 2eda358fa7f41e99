//! Loading a model from a checkpoint.

use super::{ConfigFile, Source};
use crate::nn::without_init;
use crate::prelude::*;
use crate::{Error, Result};

/// A model that a `config.json` describes, and that loads from a checkpoint.
pub trait Pretrained<D: Device>: Module + Sized {
    /// A model with random weights. It is an error if the settings disagree with the type.
    fn from_config(dev: &D, config: &ConfigFile) -> Result<Self>;

    /// Gives a checkpoint's tensors the model's names and layouts, and drops those of no use to it.
    /// It leaves alone what the model itself [saved](ModuleFiles::save).
    fn adapt(&self, _weights: &mut StateDict) -> Result<()> {
        Ok(())
    }

    /// The path that a layer or a parameter has in transformers' model, where that is not its own.
    /// Adapters are [saved](super::save_adapter) and loaded under these.
    fn peft_path(&self, path: &str) -> String {
        path.into()
    }

    /// Takes settings from a checkpoint's other files than `config.json`, once it is loaded.
    fn read_other_files(&mut self, _source: &Source) -> Result<()> {
        Ok(())
    }

    /// The model with a checkpoint's weights, converted to its element type. It is frozen and in
    /// eval mode. Where nothing else fixes the element type, as with `generate`, write it out or call
    /// a family's `pretrained`. A GGUF file's weights stay in their blocks or halves.
    ///
    /// # Errors
    ///
    /// If a file cannot be had, `config.json` disagrees with the model's type, or the weights do
    /// not fit the model.
    fn from_pretrained(dev: &D, source: impl Into<Source>) -> Result<Self> {
        Self::from_pretrained_with(dev, source, LoadOptions::new())
    }

    /// [`from_pretrained`](Self::from_pretrained) with options, such as
    /// [`keep_half`](LoadOptions::keep_half). A weight that is allowed to be missing starts as
    /// [`without_init`] leaves it.
    ///
    /// # Errors
    ///
    /// Those of [`from_pretrained`](Self::from_pretrained).
    fn from_pretrained_with(
        dev: &D,
        source: impl Into<Source>,
        options: LoadOptions,
    ) -> Result<Self> {
        let source = source.into();
        let config = source.config()?;
        let options = if source.gguf()?.is_some() { options.keep_half() } else { options };
        let mut model = without_init(|| Self::from_config(dev, &config))
            .map_err(|error| Error::new(error.kind(), format_args!("{source}: {error}")))?;
        model.freeze();
        model.eval();
        let mut weights = source.weights()?;
        model.adapt(&mut weights)?;
        model.load_state_dict(&weights, options.convert_types())?;
        model.read_other_files(&source)?;
        Ok(model)
    }
}
