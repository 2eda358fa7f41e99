//! PEFT's `adapter_config.json`.

use serde_json::{Map, Value, json};

use crate::error::Result;
use crate::module::{AdapterSettings, parent_path};

/// The keys that are read, and those that change nothing once an adapter's tensors exist. The tensors
/// tell which layers have an adapter, and of what rank.
const KNOWN: [&str; 25] = [
    "alpha_pattern",
    "auto_mapping",
    "base_model_name_or_path",
    "bias",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",
    "inference_mode",
    "init_lora_weights",
    "layers_pattern",
    "layers_to_transform",
    "lora_alpha",
    "lora_dropout",
    "megatron_core",
    "modules_to_save",
    "peft_type",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "revision",
    "runtime_config",
    "target_modules",
    "task_type",
    "use_rslora",
];

/// The ways to start an adapter that leave the model's own weights alone.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

/// The release of PEFT whose format is written. Earlier ones applied the adapter of a
/// `MultiheadAttention`'s `out_proj` twice, and PEFT still does so for their files.
const VERSION: &str = "0.22.0";

pub struct Config {
    settings: AdapterSettings,
    /// The ends of paths that have an alpha of their own, with a `^` before a whole path.
    alphas: Vec<(String, f64)>,
    modules_to_save: Vec<String>,
    pub base_model: Option<String>,
    /// Whether the file is from before [`VERSION`].
    pub is_older: bool,
}

/// Python's idea of a value that turns something on.
fn is_set(value: &Value) -> bool {
    ![json!(null), json!(false), json!(0), json!(""), json!([]), json!({})].contains(value)
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        let json: Map<String, Value> = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| error!(Format, "it is not a JSON object: {cause}"))?;
        let get = |key: &str| json.get(key).filter(|value| !value.is_null());
        let is_followed = |(key, value): &(&String, &Value)| match (key.as_str(), value.as_str()) {
            ("peft_type", kind) => kind == Some("LORA"),
            ("init_lora_weights", Some(start)) => PLAIN_STARTS.contains(&&*start.to_lowercase()),
            (key, _) => KNOWN.contains(&key) || !is_set(value),
        };
        // The kind comes first, since another kind has other keys.
        let mut entries = json.get_key_value("peft_type").into_iter().chain(&json);
        if let Some((key, value)) = entries.find(|entry| !is_followed(entry)) {
            bail!(Argument, "it has {value} for `{key}`, which is not supported");
        }
        let wrong =
            |key: &str, kind| error!(Format, "it has {} for `{key}`, not {kind}", json[key]);
        let number = |key, default| {
            get(key)
                .map_or(Ok(default), |value| value.as_f64().ok_or_else(|| wrong(key, "a number")))
        };
        let is_stabilized = get("use_rslora").map_or(Some(false), Value::as_bool);
        let settings = AdapterSettings {
            alpha: number("lora_alpha", 8.0)?,
            is_stabilized: is_stabilized.ok_or_else(|| wrong("use_rslora", "true or false"))?,
            dropout: number("lora_dropout", 0.0)?,
        };
        settings.check()?;
        let alphas = get("alpha_pattern").map_or(Some(Vec::new()), plain_patterns);
        let modules =
            get("modules_to_save").cloned().map_or(Ok(Vec::new()), serde_json::from_value);
        let version = get("peft_version").and_then(Value::as_str).unwrap_or("0");
        let release = Vec::from_iter(version.split('.').map_while(|part| part.parse::<u32>().ok()));
        // Its development versions had the change earlier.
        let changed = if version.contains("dev") { [0, 21, 1] } else { [0, 22, 0] };
        Ok(Self {
            is_older: release[..] < changed[..],
            settings,
            alphas: alphas
                .ok_or_else(|| wrong("alpha_pattern", "plain paths and their numbers"))?,
            modules_to_save: modules.map_err(|_| wrong("modules_to_save", "a list of paths"))?,
            base_model: get("base_model_name_or_path").and_then(Value::as_str).map(String::from),
        })
    }

    pub fn settings_of(&self, layer: &str) -> Result<AdapterSettings> {
        let fits = |pattern: &str| match pattern.strip_prefix('^') {
            Some(whole) => layer == whole,
            None => layer == pattern || layer.ends_with(&format!(".{pattern}")),
        };
        let mut alphas = self.alphas.iter().filter(|(pattern, _)| fits(pattern)).map(|it| it.1);
        let alpha = alphas.next().unwrap_or(self.settings.alpha);
        let agree = alphas.all(|other| other == alpha);
        ensure!(agree, Argument, "`alpha_pattern` gives `{layer}` more than one alpha");
        Ok(AdapterSettings { alpha, ..self.settings })
    }

    /// Whether a tensor that is no adapter's was trained. PEFT saves some frozen embeddings too.
    pub fn trains(&self, name: &str) -> bool {
        let is_within = |module| format!(".{name}").contains(&format!("{module}."));
        name.ends_with("bias") || self.modules_to_save.iter().any(is_within)
    }
}

/// PEFT's keys are regular expressions. Those that only spell out the end of a path are understood.
fn plain_patterns(patterns: &Value) -> Option<Vec<(String, f64)>> {
    let plain = |(pattern, alpha): (&String, &Value)| {
        let path = pattern.trim_end_matches('$').replace("\\.", ".");
        let is_plain = |c: char| c.is_alphanumeric() || "._-".contains(c);
        path.trim_start_matches('^')
            .chars()
            .all(is_plain)
            .then_some((path.clone(), alpha.as_f64()?))
    };
    patterns.as_object()?.iter().map(plain).collect()
}

/// The settings of layers with these paths and ranks. The first stands for all, and any other that
/// differs gets an entry of its own.
pub fn write(layers: &[(&str, usize, AdapterSettings)]) -> Result<Value> {
    let (first, rank, common) = layers[0];
    let number = |x: f64| if x == x as i64 as f64 { json!(x as i64) } else { json!(x) };
    let (mut ranks, mut alphas) = (Map::new(), Map::new());
    for &(path, own_rank, own) in layers {
        let outer = layers.iter().find(|outer| !path.is_empty() && outer.0 == parent_path(path));
        ensure!(
            outer.is_none_or(|&(_, rank, settings)| (rank, settings) == (own_rank, own)),
            Argument,
            "in PEFT's format, `{path}` must have the rank and alpha of the layer that holds it"
        );
        ensure!(
            own.dropout == common.dropout,
            Argument,
            "PEFT's format has one dropout for all layers, but `{first}` and `{path}` differ"
        );
        let alpha = own.alpha * (common.divisor(own_rank) / own.divisor(own_rank));
        ranks.extend((own_rank != rank).then(|| (format!("^{path}"), own_rank.into())));
        alphas.extend((alpha != common.alpha).then(|| (format!("^{path}"), number(alpha))));
    }
    Ok(json!({
        "peft_type": "LORA",
        "peft_version": VERSION,
        "r": rank,
        "lora_alpha": number(common.alpha),
        "lora_dropout": common.dropout,
        "use_rslora": common.is_stabilized,
        "rank_pattern": ranks,
        "alpha_pattern": alphas,
    }))
}
