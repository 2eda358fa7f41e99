//! A checkpoint's `generation_config.json`.

use std::sync::Arc;

use crate::models::{ConfigFile, Source};
use crate::prelude::*;
use crate::{Error, Result};

/// What a checkpoint says about generating: a field for a model that generates.
///
/// It starts from `config.json`, and [`read`](Self::read) adds `generation_config.json`. If that
/// file is broken or cannot be fetched, the model loads all the same, and asking for a setting is
/// the error.
#[derive(Clone, Debug, Module)]
#[module(stateless)]
pub struct GenerationConfig {
    #[module(skip)]
    model: Arc<ConfigFile>,
    #[module(skip)]
    own: Arc<Result<Option<ConfigFile>>>,
}

impl GenerationConfig {
    /// The settings in a `config.json`.
    pub fn from_config(config: &ConfigFile) -> Self {
        Self { model: Arc::new(config.clone()), own: Arc::new(Ok(None)) }
    }

    /// Takes the checkpoint's `generation_config.json`, if it has one. A GGUF file has none.
    pub fn read(&mut self, source: &Source) {
        self.own = Arc::new(source.gguf().and_then(|gguf| match gguf {
            Some(_) => Ok(None),
            None => source.settings("generation_config.json"),
        }));
    }

    /// The settings of `generation_config.json`, or of `config.json` if there is none.
    pub fn settings(&self) -> Result<&ConfigFile> {
        match &*self.own {
            Ok(own) => Ok(own.as_ref().unwrap_or(&self.model)),
            Err(cause) => Err(Error::new(cause.kind(), cause)),
        }
    }

    /// The tokens that end a text: `eos_token_id`, from `config.json` if the other file has none.
    pub fn end_tokens(&self) -> Result<Vec<i64>> {
        const KEY: &str = "eos_token_id";
        let settings = self.settings()?;
        if settings.contains(KEY) { settings } else { &self.model }.integers(KEY)
    }
}
