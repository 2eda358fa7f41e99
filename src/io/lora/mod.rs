//! A module's low-rank adapters, apart from the module, and in PEFT's files.

mod config;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use serde_json::json;
use tensure_kernels::cpu::Cpu;
use tensure_shapes::DynShape;

use self::config::Config;
use super::disk::{in_file, write_atomically};
use super::entry::Entry;
use super::{LoadOptions, ModuleFiles, StateDict, io_error};
use crate::error::Result;
use crate::module::{
    Adapter, AdapterSettings, FACTORS, LinearSite, Module, adapted_sites, check_vacant, install,
    linear_sites, named_slots, parent_path,
};
use crate::sorting::name_set;
use crate::tensor::Tensor;

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: [&str; 2] = ["adapter_model.safetensors", "adapter_model.bin"];
/// What PEFT puts before each path, and between an adapted layer and that layer's own parts.
const PREFIX: &str = "base_model.model.";
const WRAPPED: &str = "base_layer";

/// What [fine-tuning with LoRA](crate::nn::Lora) has learned, without the model. It is saved as a
/// folder that Hugging Face's PEFT reads, and opens those that PEFT writes.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::io::LoraAdapter;
///
/// # let folder = tempfile::tempdir().unwrap();
/// let mut base = (Linear::<8, 8>::new(&Cpu::default()), Relu);
/// let mut tuned = base.clone();
/// tensure::nn::Lora::new(2).attach(&mut tuned)?;
/// LoraAdapter::of(&tuned)?.save(&folder)?;
///
/// LoraAdapter::open(&folder)?.attach(&mut base)?;
/// assert_eq!(base.parameter_count(), tuned.parameter_count());
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LoraAdapter {
    /// The tensors that replace the model's own, such as those of a head that was trained whole.
    pub others: StateDict,
    /// The name of the model that it is for, which tools use to find that. Nothing here checks it.
    pub base_model: Option<String>,
    layers: BTreeMap<String, AdapterSettings>,
    /// A and B of each layer.
    factors: StateDict,
    /// Those of `others` that were not trained.
    frozen: BTreeSet<String>,
}

fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.into() } else { format!("{parent}.{name}") }
}

/// The layer of a path, if that is the path of an adapter's A or B.
fn layer_of(path: &str) -> Option<&str> {
    let start = FACTORS.iter().find_map(|factor| path.strip_suffix(factor))?;
    start.strip_suffix('.').or(start.is_empty().then_some(start))
}

impl LoraAdapter {
    /// The present values of a module's adapters. Each other layer that has a trainable parameter
    /// comes along whole, in [`others`](Self::others).
    ///
    /// # Errors
    ///
    /// If the module has no adapter.
    pub fn of(module: &dyn Module) -> Result<Self> {
        let (mut layers, mut factors) = (BTreeMap::new(), StateDict::new());
        for (site, adapter) in adapted_sites(module)? {
            layers.insert(site.path().to_owned(), adapter.settings);
            for (name, values) in FACTORS.into_iter().zip(adapter.values()?) {
                factors.entries.insert(join(site.path(), name), Entry::Memory(values));
            }
        }
        let mut own = named_slots(module);
        own.retain(|named| layer_of(named.name()).is_none());
        let trained = own.iter().filter(|named| named.is_trainable());
        let whole = trained.flat_map(|named| named.names().map(parent_path));
        let whole = name_set(whole.filter(|path| !layers.contains_key(*path)));
        let mut others = StateDict::new();
        for (named, path) in
            own.iter().flat_map(|named| named.names().map(move |path| (named, path)))
        {
            if named.is_trainable() || whole.contains(parent_path(path)) {
                others.entries.insert(path.into(), Entry::Memory(named.slot.try_values()?));
            }
        }
        Ok(Self { others, base_model: None, layers, factors, frozen: BTreeSet::new() })
    }

    /// The adapter in a folder with `adapter_config.json` and `adapter_model.safetensors`, or with
    /// the feature `pytorch` `adapter_model.bin`.
    ///
    /// # Errors
    ///
    /// If a file is missing or damaged, or asks for more than plain or rank-stabilised LoRA on linear
    /// layers. The error names the setting or the tensor.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let is_file = folder.is_file();
        ensure!(
            !is_file,
            Io,
            "{} is a file; give the folder that holds {CONFIG}",
            folder.display()
        );
        let [usual, older] = WEIGHTS.map(|name| folder.join(name));
        let weights = if !usual.exists() && older.exists() { older } else { usual };
        Self::open_files(folder.join(CONFIG), weights)
    }

    /// [`open`](Self::open), with the paths of the two files.
    ///
    /// # Errors
    ///
    /// Those of [`open`](Self::open).
    pub fn open_files(config: impl AsRef<Path>, weights: impl AsRef<Path>) -> Result<Self> {
        let (config, path) = (config.as_ref(), weights.as_ref());
        let config =
            in_file(config, || Config::parse(&std::fs::read_to_string(config).map_err(io_error)?))?;
        let mut factors = StateDict::open(path)?;
        factors.rename(|name| {
            let parts = name.strip_prefix(PREFIX).unwrap_or(name).split('.');
            Vec::from_iter(parts.filter(|part| *part != WRAPPED)).join(".")
        })?;
        let mut others = factors.clone();
        others.retain(|name| layer_of(name).is_none());
        factors.retain(|name| layer_of(name).is_some());
        in_file(path, || {
            if let Some(name) = others.names().find(|name| name.contains("lora_")) {
                bail!(Argument, "`{name}` is not supported, being no linear layer's A or B");
            }
            let mut layers = BTreeMap::new();
            // In order, so a `MultiheadAttention` comes before its `out_proj`, which has its settings.
            for layer in name_set(factors.names().filter_map(layer_of)) {
                let outer = layers.get(parent_path(&layer)).copied();
                if outer.is_some() && config.is_older {
                    let name = join(&layer, FACTORS[1]);
                    let up: Tensor<DynShape> =
                        factors.get_converted(&Cpu::try_default()?, &name)?;
                    factors.insert(name, &up.try_mul(2.0)?);
                }
                let settings = outer.map_or_else(|| config.settings_of(&layer), Ok)?;
                layers.insert(layer, settings);
            }
            ensure!(!layers.is_empty(), Format, "it has no tensor named `{}`", FACTORS[0]);
            let frozen =
                others.names().filter(|name| !config.trains(name)).map(Into::into).collect();
            Ok(Self { others, base_model: config.base_model.clone(), layers, factors, frozen })
        })
    }

    /// Gives each layer and each of the other tensors a new path, for a model that names them otherwise.
    ///
    /// # Errors
    ///
    /// If two would get one path. It is then as it was.
    pub fn rename(&mut self, new_path: impl Fn(&str) -> String) -> Result<()> {
        let (mut factors, mut others) = (self.factors.clone(), self.others.clone());
        factors.rename(|name| {
            let layer = layer_of(name).expect("it is a factor");
            join(&new_path(layer), name[layer.len()..].trim_start_matches('.'))
        })?;
        others.rename(&new_path)?;
        (self.factors, self.others) = (factors, others);
        self.layers = self.layers.iter().map(|(path, layer)| (new_path(path), *layer)).collect();
        self.frozen = self.frozen.iter().map(|path| new_path(path)).collect();
        Ok(())
    }

    /// The rank of a layer's adapter, and the numbers of the layer's outputs and inputs.
    fn sizes(&self, layer: &str) -> Result<(usize, [usize; 2])> {
        let [down, up] = FACTORS.map(|name| self.factors.sizes(&join(layer, name)));
        match (down?, up?) {
            (&[rank, inputs], &[outputs, same]) if rank == same && rank > 0 => {
                Ok((rank, [outputs, inputs]))
            }
            (a, b) => bail!(
                Shape,
                "`{layer}` has an A of {a:?} and a B of {b:?}, as no linear layer does"
            ),
        }
    }

    /// Writes PEFT's two files into a folder, which is made if need be. Each is replaced atomically.
    ///
    /// # Errors
    ///
    /// If a file cannot be written, or the format cannot hold how the adapters' settings differ.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let layers = self.layers.iter().map(|(path, own)| Ok((&**path, self.sizes(path)?.0, *own)));
        let mut config = config::write(&layers.collect::<Result<Vec<_>>>()?)?;
        let is_wrapped =
            |path: &str| !path.is_empty() && self.layers.contains_key(parent_path(path));
        let targets = Vec::from_iter(self.layers.keys().filter(|path| !is_wrapped(path)));
        let whole = self.others.names().filter(|name| !is_wrapped(name)).map(parent_path);
        let whole = name_set(whole.filter(|path| !path.is_empty()));
        let has_biases = self.others.names().any(|name| is_wrapped(name) && name.ends_with("bias"));
        config["target_modules"] = json!(targets);
        config["modules_to_save"] = json!((!whole.is_empty()).then_some(whole));
        config["bias"] = json!(if has_biases { "lora_only" } else { "none" });
        config["base_model_name_or_path"] = json!(self.base_model);

        let mut state = self.factors.clone();
        state.merge(self.others.clone())?;
        state.rename(|name| {
            let (mut path, mut key) = (String::new(), PREFIX.to_owned());
            for part in name.split('.') {
                let is_inside = self.layers.contains_key(&path) && !part.starts_with("lora_");
                key += &format!(
                    "{}{part}.",
                    if is_inside { format!("{WRAPPED}.") } else { "".into() }
                );
                path = join(&path, part);
            }
            key.trim_end_matches('.').into()
        })?;
        state.values.clear();
        state.set_value("format", "pt");
        let folder = folder.as_ref();
        in_file(folder, || std::fs::create_dir_all(folder).map_err(io_error))?;
        state.save(folder.join(WEIGHTS[0]))?;
        write_atomically(&folder.join(CONFIG), |file| {
            writeln!(file, "{config:#}").map_err(io_error)
        })
    }

    /// Puts the adapters on a module's layers, in their element types and on their devices, and loads
    /// the other tensors. All that was trained is trainable again, and the rest frozen. The adapters
    /// drop nothing until [`train`](Module::train).
    ///
    /// # Errors
    ///
    /// If the module lacks a layer, or that has other sizes or an adapter. It is then as it was.
    pub fn attach(&self, module: &mut dyn Module) -> Result<()> {
        let sites = linear_sites(module);
        let staged = self.layers.iter().map(|(path, settings)| self.stage(path, *settings, &sites));
        let staged = staged.collect::<Result<Vec<_>>>()?;
        let is_trained = |path: &str| self.others.contains(path) && !self.frozen.contains(path);
        let mut trained = module.named_parameters();
        trained.retain(|named| named.names().any(is_trained));
        for named in &trained {
            if let Some(other) = named.names().find(|path| !self.others.contains(path)) {
                let own = named.names().find(|path| is_trained(path)).unwrap_or_default();
                bail!(Argument, "the adapter replaces `{own}` alone, but it is tied to `{other}`");
            }
        }
        module.load_state_dict(&self.others, LoadOptions::new().allow_missing().convert_types())?;
        install(module, staged);
        trained.iter_mut().for_each(|named| named.set_trainable(true));
        Ok(())
    }

    fn stage<'a>(
        &self,
        path: &str,
        settings: AdapterSettings,
        sites: &'a [LinearSite],
    ) -> Result<(&'a LinearSite, Adapter)> {
        let place = self.factors.place();
        let Some(site) = sites.iter().find(|site| site.paths.iter().any(|own| own == path)) else {
            bail!(
                Argument,
                "{place}the adapter is for `{path}`, but the module has no such linear layer"
            )
        };
        check_vacant(site)?;
        let ([outputs, inputs], [own_outputs, own_inputs]) = (self.sizes(path)?.1, site.sizes());
        ensure!(
            [outputs, inputs] == site.sizes(),
            Shape,
            "{place}the adapter of `{path}` is from {inputs} features to {outputs}, but the layer is \
             from {own_inputs} to {own_outputs}; it may be for another model"
        );
        let (device, dtype) = (site.weight.device(), site.weight.dtype);
        let [down, up] = FACTORS.map(|name| join(path, name)).map(|name| {
            self.factors.entry(&name)?.named(&name, |entry| entry.read_as(dtype, &device))
        });
        Ok((site, Adapter::new([down?, up?], settings, false)))
    }
}
