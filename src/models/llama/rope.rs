//! The settings of rotary positions in a `config.json`, read as transformers reads them.

use crate::Result;
use crate::models::ConfigFile;
use crate::nn::Rotary;

/// The rotary positions, and the context that they give a model that was made for `trained` tokens.
pub fn rotary(config: &ConfigFile, trained: usize) -> Result<(Rotary, usize)> {
    // transformers 5 writes `rope_parameters`. Version 4's `rope_scaling` replaces it as a whole.
    let is_old = !config.keys("rope_scaling")?.is_empty();
    let group = if is_old { "rope_scaling" } else { "rope_parameters" };
    let key = |name: &str| format!("{group}.{name}");
    let number = |name| {
        config
            .number(&key(name))?
            .ok_or_else(|| error!(Format, "config.json has no `{}`", key(name)))
    };
    let inner_or_outer =
        |name| config.number(&key(name))?.map_or(config.number(name), |n| Ok(Some(n)));
    if let Some(kind) = config.keys(group)?.into_iter().find(|name| name.ends_with("_attention")) {
        bail!(Argument, "config.json has `{}`, but all layers must turn alike", key(kind));
    }

    let plain = inner_or_outer("rope_theta")?.map_or_else(Rotary::default, Rotary::new);
    let kind = config.text(&key("rope_type"))?.or(config.text(&key("type"))?).unwrap_or("default");
    // Llama's plain positions take no notice of it.
    let share =
        inner_or_outer("partial_rotary_factor")?.filter(|_| kind != "default").unwrap_or(1.0);
    ensure!(share == 1.0, Argument, "config.json has {share} for `partial_rotary_factor`, not 1");
    match kind {
        "default" => Ok((plain, trained)),
        // Here the file states the length before the scaling.
        "linear" => {
            let factor = number("factor")?;
            Ok((plain.stretched(factor), trained.max((trained as f64 * factor) as usize)))
        }
        "llama3" => {
            let name = "original_max_position_embeddings";
            let original = config.size_or(name, config.size_or::<usize>(&key(name), trained)?)?;
            let (few, many) = (number("low_freq_factor")?, number("high_freq_factor")?);
            Ok((plain.stretched(number("factor")?).fading(original, few, many), trained))
        }
        other => {
            bail!(Argument, "config.json has `{other}` in `{group}`, not `linear` or `llama3`")
        }
    }
}
