//! The low-rank adapter that a weight can carry, and the places in a module that take one.

use std::sync::{Arc, Mutex, OnceLock};

use tensure_kernels::{Device, Element};

use super::convert::Conversion;
use super::handle::Handle;
use super::mode::Mode;
use super::slot::{Role, Slot, lock};
use super::tree::{Module, Visitor, notes};
use crate::error::Result;
use crate::ops::functional::LowRank;
use crate::raw::RawTensor;

/// The names of an adapter's two parameters under their layer, which are PEFT's.
pub(crate) const FACTORS: [&str; 2] = ["lora_A.weight", "lora_B.weight"];

/// An adapter's settings, but for its rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AdapterSettings {
    pub alpha: f64,
    /// Whether `alpha` is divided by the rank's root, and not by the rank.
    pub is_stabilized: bool,
    pub dropout: f64,
}

impl AdapterSettings {
    /// What `alpha` is divided by to give the scale.
    pub fn divisor(self, rank: usize) -> f64 {
        if self.is_stabilized { (rank as f64).sqrt() } else { rank as f64 }
    }

    pub fn check(self) -> Result<()> {
        let Self { alpha, dropout, .. } = self;
        ensure!(alpha.is_finite(), Argument, "an adapter's alpha cannot be {alpha}");
        let is_share = (0.0..1.0).contains(&dropout);
        ensure!(is_share, Argument, "a dropout of {dropout} is not at least 0 and below 1");
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct Adapter {
    pub(super) factors: [Handle; 2],
    pub settings: AdapterSettings,
    mode: Mode,
}

impl Adapter {
    /// A trainable adapter with these values for A and B.
    pub fn new(factors: [RawTensor; 2], settings: AdapterSettings, is_training: bool) -> Self {
        let factors = factors.map(|values| Handle::new(Slot::new(values, Role::Parameter)));
        Self { factors, settings, mode: Mode::new(is_training) }
    }

    /// The present values of A and B.
    pub fn values(&self) -> Result<[RawTensor; 2]> {
        let [down, up] = self.factors.each_ref().map(|factor| factor.slot().try_values());
        Ok([down?, up?])
    }

    pub(super) fn change(&self) -> Result<LowRank> {
        let [down, up] = self.factors.each_ref().map(|factor| factor.input(Slot::var));
        let (down, up, settings) = (down?, up?, self.settings);
        let scale = settings.alpha / settings.divisor(down.sizes()[0]);
        let dropout = if self.mode.is_training() { settings.dropout } else { 0.0 };
        Ok(LowRank { down, up, scale, dropout })
    }
}

type Cell = Arc<Mutex<Option<Arc<Adapter>>>>;

/// Where one place of a parameter keeps its adapter. Until a walk asks for it, it costs one load.
#[derive(Default)]
pub(super) struct AdapterCell(OnceLock<Cell>);

impl AdapterCell {
    fn holding(adapter: Option<Adapter>) -> Self {
        let cell = |adapter| Arc::new(Mutex::new(Some(Arc::new(adapter))));
        adapter.map(|adapter| Self(cell(adapter).into())).unwrap_or_default()
    }

    #[inline]
    pub fn get(&self) -> Option<Arc<Adapter>> {
        lock(self.0.get()?).clone()
    }

    /// The adapter as an operation's input, if there is one.
    #[inline]
    pub fn change(&self) -> Result<Option<Box<LowRank>>> {
        self.get().map(|adapter| adapter.change().map(Box::new)).transpose()
    }

    pub fn converted<E: Element, D: Device>(&self, conversion: &mut Conversion) -> Result<Self> {
        let Some(adapter) = self.get() else { return Ok(Self::default()) };
        let [down, up] = adapter.factors.each_ref().map(|factor| conversion.handle::<E, D>(factor));
        let (settings, mode) = (adapter.settings, adapter.mode.clone());
        Ok(Self::holding(Some(Adapter { factors: [down?, up?], settings, mode })))
    }
}

/// A clone has an adapter of its own, with the same values.
impl Clone for AdapterCell {
    fn clone(&self) -> Self {
        Self::holding(self.get().as_deref().cloned())
    }
}

/// The weight of a linear layer, as a walk found it.
pub(crate) struct LinearSite {
    /// The layer's paths, which are several if it is shared through an `Arc`.
    pub paths: Vec<String>,
    pub weight: Arc<Slot>,
    /// Whether another place has the same weight.
    pub is_tied: bool,
    cell: Cell,
}

/// A linear layer's weight with its adapter, which a walk enters under the layer's path.
struct Adaptable<'a>(&'a Handle, &'a AdapterCell);

impl Module for Handle {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.handle(self);
    }
}

impl Module for Adaptable<'_> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let Self(weight, cell) = self;
        visitor.note(|path| {
            Box::new(LinearSite {
                paths: vec![path.into()],
                is_tied: weight.is_tied(),
                weight: weight.slot().into_owned(),
                cell: cell.0.get_or_init(Cell::default).clone(),
            })
        });
        if let Some(adapter) = cell.get() {
            FACTORS.iter().zip(&adapter.factors).for_each(|(name, own)| visitor.child(name, own));
            adapter.mode.visit(visitor);
        }
    }
}

impl AdapterCell {
    /// Visits the weight that this is the cell of, and its adapter if it has one.
    pub fn visit(&self, name: &str, weight: &Handle, visitor: &mut Visitor<'_>) {
        visitor.child(name, weight);
        let layer = if matches!(name, "weight" | "in_proj_weight") { "" } else { name };
        visitor.child(layer, &Adaptable(weight, self));
    }
}

/// A module's linear layers, each once.
pub(crate) fn linear_sites(module: &dyn Module) -> Vec<LinearSite> {
    let mut all = Vec::<LinearSite>::new();
    for site in notes(module).into_iter().filter_map(|note| note.downcast::<LinearSite>().ok()) {
        match all.iter_mut().find(|first| Arc::ptr_eq(&first.cell, &site.cell)) {
            Some(first) => first.paths.extend(site.paths),
            None => all.push(*site),
        }
    }
    all
}

impl LinearSite {
    pub fn path(&self) -> &str {
        &self.paths[0]
    }

    /// The numbers of outputs and of inputs.
    pub fn sizes(&self) -> [usize; 2] {
        let weight = self.weight.held();
        [weight.sizes()[0], weight.sizes()[1]]
    }

    pub fn adapter(&self) -> Option<Arc<Adapter>> {
        lock(&self.cell).clone()
    }

    pub fn set_adapter(&self, adapter: Option<Adapter>) {
        *lock(&self.cell) = adapter.map(Arc::new);
    }
}
