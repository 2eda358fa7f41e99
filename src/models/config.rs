//! A checkpoint's `config.json`, read against the sizes in a model's type.

use std::fmt::Display;
use std::path::Path;

use serde_json::Value;

use crate::Result;
use crate::nn::{Activation, Dropout};
use crate::shapes::Dim;

/// More layers than any model has. A file that claims more would only exhaust the memory.
const MAX_LAYERS: usize = 4096;

/// More classes than any head has.
const MAX_LABELS: usize = 1 << 24;

/// The settings in a `config.json`, or in [another JSON file](super::Source::settings) of a
/// checkpoint. A key can be a dotted path, in which a number is a place in a list. `null` counts as
/// absent.
///
/// The default has no settings, so a model that is built from it takes its sizes from its type.
///
/// ```
/// # use tensure::prelude::*;
/// let config = tensure::models::ConfigFile::parse(r#"{"hidden_size": 384}"#)?;
/// assert_eq!(config.size::<usize>("hidden_size")?, 384);
/// assert!(config.size::<Const<768>>("hidden_size").is_err());
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ConfigFile {
    json: Value,
    /// What errors call the file, unless it is `config.json`.
    name: Option<String>,
    /// Common keys, each with the family's own for it.
    own_keys: Vec<(String, String)>,
    /// What the file means by leaving a key out.
    defaults: Vec<(String, Value)>,
}

impl ConfigFile {
    /// The settings in the text of a JSON object.
    pub fn parse(text: &str) -> Result<Self> {
        let json: Value = serde_json::from_str(text)
            .map_err(|cause| error!(Format, "config.json is not JSON: {cause}"))?;
        Self::named(json, "config.json")
    }

    pub(super) fn named(json: Value, name: &str) -> Result<Self> {
        ensure!(json.is_object(), Format, "{name} does not hold an object");
        Ok(Self { json, name: Some(name.into()), ..Self::default() })
    }

    /// A GGUF file's metadata, under the keys of a `config.json`.
    pub(super) fn of_gguf(json: Value) -> Self {
        Self { json, name: Some("its metadata".into()), ..Self::default() }
    }

    /// The settings, if their `model_type` is one of `types`. Start `from_config` with it.
    ///
    /// It also refuses the settings that transformers takes for any family, and that would change
    /// the results: `per_layer_config`, `quantization_config`, `pruned_heads` and
    /// `add_cross_attention`.
    ///
    /// ```
    /// let config = tensure::models::ConfigFile::parse(r#"{"model_type": "distilbert", "dim": 8}"#)?;
    /// assert!(config.family(&["bert"]).is_err());
    /// let config = config.family(&["distilbert"])?.with_key("hidden_size", "dim").with_default("eps", 0.5);
    /// assert_eq!((config.size("hidden_size")?, config.number("eps")?), (8, Some(0.5)));
    /// # Ok::<(), tensure::Error>(())
    /// ```
    pub fn family(&self, types: &[&str]) -> Result<Self> {
        let file = self.name();
        if let Some(found) = self.text("model_type")?.filter(|found| !types.contains(found)) {
            let types = types.join(" or ");
            bail!(Argument, "{file} has \"{found}\" for `model_type`, but the model needs {types}");
        }
        for key in ["per_layer_config", "quantization_config", "pruned_heads"] {
            let is_absent = self.keys(key)?.is_empty();
            ensure!(is_absent, Argument, "{file} has `{key}`, which is not supported");
        }
        self.expect("add_cross_attention", false)?;
        Ok(self.clone())
    }

    /// Reads the key `own` wherever `common` is asked for, as by [`BlockSettings`](super::BlockSettings).
    #[must_use]
    pub fn with_key(mut self, common: &str, own: &str) -> Self {
        self.own_keys.insert(0, (common.into(), own.into()));
        self
    }

    /// Gives the text, number or flag that the file means by leaving `key` out.
    #[must_use]
    pub fn with_default(mut self, key: &str, value: impl Display) -> Self {
        let text = value.to_string();
        let value = (text.parse::<i64>().map(Value::from).ok())
            .or(text.parse::<f64>().map(Value::from).ok())
            .or(text.parse::<bool>().map(Value::from).ok());
        self.defaults.insert(0, (key.into(), value.unwrap_or(text.into())));
        self
    }

    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("config.json")
    }

    fn own_key<'a>(&'a self, key: &'a str) -> &'a str {
        self.own_keys.iter().find(|(common, _)| common == key).map_or(key, |(_, own)| own)
    }

    fn find(&self, key: &str) -> Option<&Value> {
        let own = self.own_key(key);
        let found = own.split('.').try_fold(&self.json, |json, name| match json {
            Value::Array(list) => list.get(name.parse::<usize>().ok()?),
            other => other.get(name),
        });
        let default = || self.defaults.iter().find(|(name, _)| name == key || name == own);
        found.filter(|value| !value.is_null()).or_else(|| default().map(|(_, value)| value))
    }

    fn read<'a, T>(
        &'a self,
        key: &str,
        kind: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.find(key) else { return Ok(None) };
        let (converted, file, key) = (convert(value), self.name(), self.own_key(key));
        ensure!(converted.is_some(), Format, "{file} has {value} for `{key}`, not {kind}");
        Ok(converted)
    }

    /// Whether the key is there, with a value of any kind.
    pub fn contains(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    /// A number, if the key is there.
    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        self.read(key, "a number", Value::as_f64)
    }

    /// A list of numbers, if the key is there. A lone number is a list of one.
    pub fn numbers(&self, key: &str) -> Result<Option<Vec<f64>>> {
        self.read(key, "a list of numbers", |value| match value {
            Value::Array(list) => list.iter().map(Value::as_f64).collect(),
            lone => Some(vec![lone.as_f64()?]),
        })
    }

    /// A list of whole numbers, such as tokens, or none if the key is not there. A lone number is a
    /// list of one.
    pub fn integers(&self, key: &str) -> Result<Vec<i64>> {
        let list = self.read(key, "a list of whole numbers", |value| match value {
            Value::Array(list) => list.iter().map(Value::as_i64).collect(),
            lone => Some(vec![lone.as_i64()?]),
        });
        Ok(list?.unwrap_or_default())
    }

    /// A whole number, such as a token, if the key is there.
    pub fn integer(&self, key: &str) -> Result<Option<i64>> {
        self.read(key, "a whole number", Value::as_i64)
    }

    /// `true` or `false`, if the key is there.
    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.read(key, "true or false", Value::as_bool)
    }

    /// A text, if the key is there.
    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        self.read(key, "a text", Value::as_str)
    }

    /// A list of texts, or none if the key is not there.
    pub fn texts(&self, key: &str) -> Result<Vec<&str>> {
        let list = self.read(key, "a list of texts", |value| {
            value.as_array()?.iter().map(Value::as_str).collect()
        });
        Ok(list?.unwrap_or_default())
    }

    /// Whether the key is there with `null`, for a setting that then differs from its default.
    pub fn is_null(&self, key: &str) -> bool {
        self.own_key(key).split('.').try_fold(&self.json, |json, name| json.get(name))
            == Some(&Value::Null)
    }

    /// The keys of an object, or none if it is not there.
    pub fn keys(&self, key: &str) -> Result<Vec<&str>> {
        let object = self.read(key, "an object", Value::as_object)?;
        Ok(object.into_iter().flat_map(|object| object.keys()).map(String::as_str).collect())
    }

    /// A size as a dimension. If the type fixes another, the error names both.
    pub fn size<N: Dim>(&self, key: &str) -> Result<N> {
        self.size_or(key, None)
    }

    /// [`size`](Self::size), with what a file means by leaving the key out.
    pub fn size_or<N: Dim>(&self, key: &str, default: impl Into<Option<usize>>) -> Result<N> {
        let size = self.checked_size(key, N::STATIC, default.into())?;
        Ok(N::from_size(size).expect("the size was checked"))
    }

    fn checked_size(
        &self,
        key: &str,
        fixed: Option<usize>,
        default: Option<usize>,
    ) -> Result<usize> {
        let positive = |value: &Value| i32::try_from(value.as_i64()?).ok().filter(|&size| size > 0);
        let stated = self.read(key, "a size from 1 to 2^31 - 1", positive)?;
        let found = stated.map(|size| size as usize).or(fixed.filter(|_| self.json.is_null()));
        let (file, key) = (self.name(), self.own_key(key));
        let size = found.or(default).ok_or_else(|| error!(Format, "{file} has no `{key}`"))?;
        let fixed = fixed.unwrap_or(size);
        ensure!(
            size == fixed,
            Shape,
            "{file} makes `{key}` {size}, but the model's type has {fixed}"
        );
        Ok(size)
    }

    /// As many layers as the key says, which is checked against `N` as a [size](Self::size) is.
    pub fn layers<N: Dim, L>(&self, key: &str, layer: impl Fn() -> Result<L>) -> Result<Vec<L>> {
        let (count, key) = (self.size::<N>(key)?.size(), self.own_key(key));
        ensure!(count <= MAX_LAYERS, Format, "`{key}` is {count}, and the limit is {MAX_LAYERS}");
        (0..count).map(|_| layer()).collect()
    }

    /// Refuses a key that is there with any other text, number or flag than `only`. Use it for a
    /// setting that a model does not implement, and that would change its results.
    ///
    /// ```
    /// let config = tensure::models::ConfigFile::parse(r#"{"model_type": "gemma", "scale": 1.0}"#)?;
    /// assert!(config.expect("scale", 1).is_ok() && config.expect("is_causal", true).is_ok());
    /// assert!(config.expect("model_type", "llama").is_err());
    /// # Ok::<(), tensure::Error>(())
    /// ```
    pub fn expect(&self, key: &str, only: impl Display) -> Result<()> {
        let (Some(found), only) = (self.find(key), only.to_string()) else { return Ok(()) };
        let agrees = match found {
            Value::String(text) => *text == only,
            Value::Bool(flag) => only.parse() == Ok(*flag),
            other => other.as_f64().is_some_and(|number| only.parse() == Ok(number)),
        };
        let (file, key) = (self.name(), self.own_key(key));
        ensure!(agrees, Argument, "{file} has {found} for `{key}`, but the model needs {only}");
        Ok(())
    }

    /// The activation that transformers means by the name under the key, or else by `default`.
    pub fn activation(&self, key: &str, default: &str) -> Result<Activation> {
        Ok(match self.text(key)?.unwrap_or(default) {
            "gelu" => Activation::Gelu,
            "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Activation::FastGelu,
            "relu" => Activation::Relu,
            "silu" | "swish" => Activation::Silu,
            other => {
                let (file, key) = (self.name(), self.own_key(key));
                bail!(Argument, "{file} has the unknown activation `{other}` for `{key}`")
            }
        })
    }

    /// A dropout layer with the probability under the key, or else with `default`.
    pub fn dropout(&self, key: &str, default: f64) -> Result<Dropout> {
        let probability = |value: &Value| value.as_f64().filter(|p| (0.0..=1.0).contains(p));
        Dropout::try_new(self.read(key, "a probability", probability)?.unwrap_or(default))
    }

    /// The number of classes, which is checked as a [size](Self::size) is, and their names from
    /// `id2label`. Without that there are `num_labels` of them, or two, named `LABEL_0` and so on.
    ///
    /// ```
    /// let config = tensure::models::ConfigFile::parse(r#"{"id2label": {"1": "dog", "0": "cat"}}"#)?;
    /// assert_eq!(config.labels()?, (2, vec!["cat".into(), "dog".into()]));
    /// # Ok::<(), tensure::Error>(())
    /// ```
    pub fn labels<Classes: Dim>(&self) -> Result<(Classes, Vec<String>)> {
        let (file, named) = (self.name(), self.keys("id2label")?.len());
        let classes: Classes = self.size_or("num_labels", if named == 0 { 2 } else { named })?;
        let count = classes.size();
        ensure!(
            count <= MAX_LABELS,
            Format,
            "`num_labels` is {count}, and the limit is {MAX_LABELS}"
        );
        // As in transformers, a count that disagrees with the names replaces them.
        if count != named {
            return Ok((classes, (0..count).map(|class| format!("LABEL_{class}")).collect()));
        }
        let label = |class| {
            let name = self.text(&format!("id2label.{class}"))?.map(String::from);
            name.ok_or_else(|| error!(Format, "`id2label` in {file} has no name for class {class}"))
        };
        Ok((classes, (0..count).map(label).collect::<Result<_>>()?))
    }
}

/// The contents of a JSON file.
pub(super) fn read_json(path: &Path) -> Result<Value> {
    let name = path.display();
    let bytes = std::fs::read(path).map_err(|cause| error!(Io, "{name}: {cause}"))?;
    serde_json::from_slice(&bytes).map_err(|cause| error!(Format, "{name} is not JSON: {cause}"))
}
