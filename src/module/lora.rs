//! Fine-tuning through low-rank adapters: adding them to a module, and taking them out again.

use std::sync::Arc;

use tensure_kernels::Scalar;

use super::adapter::{Adapter, AdapterSettings, LinearSite, linear_sites};
use super::named::NamedParam;
use super::tree::Module;
use crate::autograd::Var;
use crate::context::{IdMap, no_grad};
use crate::error::Result;
use crate::ops::create::distributions::Law;
use crate::raw::RawTensor;
use crate::sorting::name_set;

/// Low-rank adaptation: it freezes a model, and gives linear layers a small change to learn instead.
///
/// A layer then computes with `weight + alpha / rank · B · A`, where `A` has `rank` rows and `B` has
/// `rank` columns. They are parameters of the model, named `lora_A.weight` and `lora_B.weight` under
/// the layer's path. The model's type stays, and so does the form of its weights, which can be
/// halves or quantised. [`LoraAdapter`](crate::io::LoraAdapter) saves and loads adapters alone.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::nn::{Lora, merge_lora};
///
/// let dev = Cpu::default();
/// let (mut model, x) = (Linear::<64, 64>::new(&dev), dev.ones::<Rank1<64>, f32>());
/// Lora::new(4).attach(&mut model)?;
/// assert!(model.summary().to_string().ends_with("512 trainable"));
///
/// let gradients = model.forward(&x).square().mean().backward();
/// AdamW::new(1e-2).step(&mut model, &gradients)?;
/// let tuned = model.forward(&x);
/// merge_lora(&mut model)?;
/// assert!((model.forward(&x) - tuned).abs().max().item() < 1e-5);
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "it changes no model until `attach`"]
#[doc(alias("LoraConfig", "peft", "qlora"))]
pub struct Lora {
    rank: usize,
    settings: AdapterSettings,
    targets: Option<Vec<String>>,
}

impl Lora {
    /// Adapters of this rank, with an `alpha` equal to it and no dropout. They go on each linear
    /// layer, but for `lm_head` and any other whose weight is tied.
    pub fn new(rank: usize) -> Self {
        let settings = AdapterSettings { alpha: rank as f64, is_stabilized: false, dropout: 0.0 };
        Self { rank, settings, targets: None }
    }

    /// Scales the change by `alpha / rank`.
    pub fn alpha(mut self, alpha: f64) -> Self {
        self.settings.alpha = alpha;
        self
    }

    /// Scales the change by `alpha / √rank` instead.
    #[doc(alias("rslora", "use_rslora"))]
    pub fn rank_stabilized(mut self) -> Self {
        self.settings.is_stabilized = true;
        self
    }

    /// Drops this share of each adapter's inputs, until the model is put in eval mode.
    pub fn dropout(mut self, probability: f64) -> Self {
        self.settings.dropout = probability;
        self
    }

    /// Chooses the layers whose paths end in one of these, such as `q_proj` or `0.mlp.up_proj`.
    /// The path of a `MultiHeadAttention` chooses both of its projections.
    #[doc(alias("target_modules"))]
    pub fn targets(self, targets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { targets: Some(targets.into_iter().map(Into::into).collect()), ..self }
    }

    /// Gives the chosen layers adapters, and freezes all else but the adapters that the module has
    /// already. `B` starts at zero, so the outputs stay as they were. `A` is drawn as a linear
    /// layer's weight is, from the model's random stream.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, a target names no linear layer, or a chosen layer has an
    /// adapter. The module is then as it was.
    pub fn attach(&self, module: &mut dyn Module) -> Result<()> {
        ensure!(self.rank > 0, Argument, "an adapter's rank must be at least 1");
        self.settings.check()?;
        let sites = linear_sites(module);
        let adapter = |site: &LinearSite| {
            let ([outputs, inputs], rank) = (site.sizes(), self.rank);
            let (device, dtype) = (site.weight.device(), site.weight.dtype);
            let bound = (inputs.max(1) as f64).sqrt().recip();
            let down = Law::Uniform(-bound, bound).sample(&device, dtype, &[rank, inputs])?;
            let up = RawTensor::full(&device, dtype, &[outputs, rank], Scalar::ZERO)?;
            Ok(Adapter::new([down, up], self.settings, true))
        };
        let staged = self.choose(&sites)?.into_iter().map(|site| Ok((site, adapter(site)?)));
        install(module, staged.collect::<Result<_>>()?);
        Ok(())
    }

    fn choose<'a>(&self, sites: &'a [LinearSite]) -> Result<Vec<&'a LinearSite>> {
        let ends_in = |site: &LinearSite, target: &str| {
            let starts = site.paths.iter().filter_map(|path| path.strip_suffix(target));
            starts.into_iter().any(|start| start.is_empty() || start.ends_with('.'))
        };
        for target in self.targets.iter().flatten() {
            let is_found = sites.iter().any(|site| ends_in(site, target));
            let names = last_names(sites);
            ensure!(is_found, Argument, "no linear layer's path ends in `{target}`; {names}");
        }
        let is_named = |site: &&LinearSite| match &self.targets {
            Some(targets) => targets.iter().any(|target| ends_in(site, target)),
            None => !site.is_tied && !ends_in(site, "lm_head"),
        };
        let named = Vec::from_iter(sites.iter().filter(is_named).map(LinearSite::path));
        let is_inside =
            |site: &LinearSite| self.targets.is_some() && named.contains(&parent_path(site.path()));
        let chosen = Vec::from_iter(sites.iter().filter(|site| is_named(site) || is_inside(site)));
        ensure!(!chosen.is_empty(), Argument, "no linear layer is chosen; {}", last_names(sites));
        chosen.iter().try_for_each(|site| check_vacant(site))?;
        Ok(chosen)
    }
}

/// A dotted path without its last name.
pub(crate) fn parent_path(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}

/// For an error: what a target can be.
fn last_names(sites: &[LinearSite]) -> String {
    let names = sites.iter().filter_map(|site| site.path().rsplit('.').next());
    match Vec::from_iter(name_set(names)).as_slice() {
        [] => "the module has none".into(),
        names => format!("the module's end in `{}`", names.join("`, `")),
    }
}

pub(crate) fn check_vacant(site: &LinearSite) -> Result<()> {
    ensure!(
        site.adapter().is_none(),
        Argument,
        "`{}` has an adapter already; call `merge_lora` or `remove_lora` first",
        site.path()
    );
    Ok(())
}

/// A module's parameters, but for those of its adapters.
pub(super) fn own_parameters(module: &dyn Module) -> Vec<NamedParam> {
    let adapters = Vec::from_iter(linear_sites(module).iter().filter_map(LinearSite::adapter));
    let factors = adapters.iter().flat_map(|adapter| &adapter.factors);
    let factors = IdMap::from_iter(factors.map(|factor| (factor.slot().id, ())));
    let mut own = module.named_parameters();
    own.retain(|named| !factors.contains_key(&named.slot.id));
    own
}

/// Freezes all of a module that is no adapter, and puts new adapters in their places.
pub(crate) fn install(module: &dyn Module, new: Vec<(&LinearSite, Adapter)>) {
    own_parameters(module).iter_mut().for_each(|named| named.set_trainable(false));
    new.into_iter().for_each(|(site, adapter)| site.set_adapter(Some(adapter)));
}

/// The layers that have an adapter. It is an error if there are none.
pub(crate) fn adapted_sites(module: &dyn Module) -> Result<Vec<(LinearSite, Arc<Adapter>)>> {
    let sites = linear_sites(module).into_iter();
    let adapted = Vec::from_iter(sites.filter_map(|site| site.adapter().map(|own| (site, own))));
    ensure!(!adapted.is_empty(), Argument, "the module has no adapter");
    Ok(adapted)
}

/// Adds each [adapter](Lora)'s change to its layer's weight and drops the adapter, so that the model
/// runs and saves as one that never had any.
///
/// A weight that was held in halves or blocks is widened, since those would round most of the
/// change away. It can be quantised again afterwards.
///
/// # Errors
///
/// If the module has no adapter, or one is on a tied weight, whose other uses the change would
/// reach too. Nothing is merged then. If memory runs out, the layers that are left keep their adapters.
#[doc(alias("merge_and_unload"))]
pub fn merge_lora(module: &mut dyn Module) -> Result<()> {
    let adapted = adapted_sites(module)?;
    if let Some((site, _)) = adapted.iter().find(|(site, _)| site.is_tied) {
        bail!(Argument, "cannot merge the adapter of `{}`, whose weight is tied", site.path());
    }
    for (site, adapter) in adapted {
        let weight = Var::from(site.weight.try_values()?);
        let merged = no_grad(|| adapter.change()?.added_to(&weight, None))?;
        site.weight.replace(merged.raw())?;
        site.set_adapter(None);
    }
    Ok(())
}

/// Drops a module's [adapters](Lora), if it has any, and with them all that they learned. The
/// module's own parameters stay frozen.
///
/// ```
/// # use tensure::prelude::*;
/// let mut layer = Linear::<4, 2>::new(&Cpu::default());
/// tensure::nn::Lora::new(1).attach(&mut layer)?;
/// tensure::nn::remove_lora(&mut layer);
/// assert_eq!(layer.parameter_count(), 10);
/// # Ok::<(), tensure::Error>(())
/// ```
pub fn remove_lora(module: &mut dyn Module) {
    linear_sites(module).iter().for_each(|site| site.set_adapter(None));
}
