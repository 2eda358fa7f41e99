//! A pretrained model's LoRA adapters, under the paths that PEFT gives them.

use std::collections::HashMap;
use std::path::Path;

use super::{Pretrained, Source};
use crate::Result;
use crate::io::LoraAdapter;
use crate::prelude::*;

/// Puts a LoRA adapter in PEFT's format on a model, from a folder or the hub.
///
/// It is [`LoraAdapter::attach`] with the paths that the layers have in transformers. The adapter is
/// trainable, so [`merge_lora`](crate::nn::merge_lora) or `freeze` a model that is only to be run.
///
/// ```
/// use tensure::models::{AnySize, Gpt2, load_adapter};
///
/// # let fixtures = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
/// # let (base, adapter) = (fixtures.join("models/gpt2"), fixtures.join("lora/gpt2"));
/// let mut model = Gpt2::<AnySize>::pretrained(&tensure::Cpu::default(), base)?;
/// load_adapter(&mut model, adapter)?;
/// tensure::nn::merge_lora(&mut model)?;
/// # Ok::<(), tensure::Error>(())
/// ```
///
/// # Errors
///
/// If a file cannot be had, and those of [`LoraAdapter::open`] and [`LoraAdapter::attach`].
pub fn load_adapter<D: Device>(
    model: &mut impl Pretrained<D>,
    source: impl Into<Source>,
) -> Result<()> {
    let source = source.into();
    let config = source.file("adapter_config.json")?;
    let weights = source.file("adapter_model.safetensors");
    let weights = weights.or_else(|error| source.file("adapter_model.bin").map_err(|_| error))?;
    let mut adapter = LoraAdapter::open_files(config, weights)?;
    let mut own = HashMap::new();
    for named in model.named_parameters().iter().chain(&model.named_buffers()) {
        let layers = named.names().filter_map(|path| Some(path.rsplit_once('.')?.0));
        own.extend(
            named.names().chain(layers).map(|path| (model.peft_path(path), path.to_owned())),
        );
    }
    // An adapter can be of the model with a head or without, which differ by a first name.
    let inner = |path: &'_ str| path.split_once('.').map(|(_, rest)| rest.to_owned());
    let within: HashMap<_, _> =
        own.iter().filter_map(|(path, own)| Some((inner(path)?, own))).collect();
    adapter.rename(|path| {
        let found = own.get(path).or(within.get(path).copied()).or_else(|| own.get(&inner(path)?));
        found.map_or(path, String::as_str).into()
    })?;
    turn_matrices(model, &mut adapter.others)?;
    adapter.attach(model)
}

/// Saves a model's [adapters](crate::nn::Lora) for [`load_adapter`] and for PEFT. `base_model` names
/// the checkpoint that the model was loaded from, for whoever uses them.
///
/// # Errors
///
/// Those of [`LoraAdapter::of`] and [`LoraAdapter::save`].
pub fn save_adapter<D: Device>(
    model: &impl Pretrained<D>,
    folder: impl AsRef<Path>,
    base_model: &str,
) -> Result<()> {
    let mut adapter = LoraAdapter::of(model)?;
    turn_matrices(model, &mut adapter.others)?;
    adapter.rename(|path| model.peft_path(path))?;
    adapter.base_model = Some(base_model.into());
    adapter.save(folder)
}

/// Transposes the matrices that a checkpoint holds transposed, as GPT-2's does.
fn turn_matrices<D: Device>(model: &impl Pretrained<D>, tensors: &mut StateDict) -> Result<()> {
    let is_matrix = |name: &&str| tensors.sizes(name).is_ok_and(|sizes| sizes.len() == 2);
    for name in Vec::from_iter(tensors.names().filter(is_matrix).map(String::from)) {
        let mut probe = StateDict::new();
        probe.insert(model.peft_path(&name), &Cpu::try_default()?.try_tensor([[0f32; 2]])?);
        if model.adapt(&mut probe).is_ok() && probe.sizes(&name).is_ok_and(|sizes| sizes == [2, 1])
        {
            tensors.transpose(&name)?;
        }
    }
    Ok(())
}
