//! What an optimizer keeps for each parameter, and how that passes to a copy that takes its place.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use tensure_kernels::{Scalar, Sizes};

use crate::context::{Id, IdMap};
use crate::error::Result;
use crate::module::{History, NamedParam, Slot, WeakList};
use crate::ops::elementwise::raw::cast;
use crate::raw::RawTensor;
use crate::sorting::sort_by_key;

/// Everything about an optimizer that changes as it runs. The steps are the schedule's position.
pub(crate) struct Snapshot {
    pub rate: f64,
    pub steps: u64,
    pub states: BTreeMap<String, State>,
}

/// One parameter's state, with its tensors in the order of the rule's names.
#[derive(Clone)]
pub(crate) struct State {
    pub steps: u64,
    pub tensors: Vec<RawTensor>,
    /// The `f32` copy of a half-precision weight, if the optimizer keeps one.
    pub master: Option<RawTensor>,
}

/// The states of the parameters that an optimizer has met.
#[derive(Default)]
pub(super) struct States {
    entries: IdMap<Entry>,
    /// States from a checkpoint by path, each waiting for its parameter's next step.
    loaded: BTreeMap<String, State>,
}

struct Entry {
    state: State,
    /// Where the parameter was at its first step, which is its key in a checkpoint.
    path: String,
    slot: Weak<Slot>,
    copies: Arc<WeakList<Slot>>,
    /// The [`History::run`] of the parameter, and of the copies that were made of it since.
    run: Id,
    /// Whether a converted copy has gone on with this state, and the parameter itself has not.
    is_superseded: bool,
}

impl Entry {
    fn is_dropped(&self) -> bool {
        self.slot.strong_count() == 0
    }
}

/// The entries at one path for the copies of one parameter, oldest first.
type Relatives = HashMap<(*const WeakList<Slot>, String), Vec<Id>>;

impl States {
    pub fn loaded(loaded: BTreeMap<String, State>) -> Self {
        Self { loaded, ..Self::default() }
    }

    /// The state of a parameter that [`admit`](Self::admit) has had.
    pub fn of(&mut self, parameter: &NamedParam) -> &mut State {
        let entry = self.entries.get_mut(&parameter.slot.id).expect("it was admitted");
        entry.is_superseded = false;
        &mut entry.state
    }

    /// Gives a state to each parameter that has none: that of a checkpoint, or of the parameter whose
    /// place it takes, or else zeros. `sizes` gives those of a parameter's tensors.
    pub fn admit<'a>(
        &mut self,
        parameters: impl Iterator<Item = &'a NamedParam>,
        sizes: impl Fn(&NamedParam) -> Result<Vec<Sizes>>,
    ) -> Result<()> {
        let new = Vec::from_iter(parameters.filter(|p| !self.entries.contains_key(&p.slot.id)));
        if new.is_empty() {
            return Ok(());
        }
        self.entries.retain(|_, entry| !(entry.is_dropped() && entry.copies.is_empty()));
        let mut relatives = Relatives::new();
        let mut entries = Vec::from_iter(&self.entries);
        sort_by_key(&mut entries, |(id, _)| [id.number(), 0]);
        for (id, Entry { copies, path, .. }) in entries {
            relatives.entry((Arc::as_ptr(copies), path.clone())).or_default().push(*id);
        }
        new.into_iter().try_for_each(|parameter| {
            let key = (Arc::as_ptr(&parameter.slot.copies), parameter.name().to_owned());
            let relatives = relatives.get(&key).map_or(&[][..], Vec::as_slice);
            self.admit_one(parameter, relatives, &sizes(parameter)?)
        })
    }

    fn admit_one(
        &mut self,
        parameter: &NamedParam,
        relatives: &[Id],
        sizes: &[Sizes],
    ) -> Result<()> {
        let (slot, path) = (&parameter.slot, parameter.name());
        let History { run, is_converted } = *slot.history();
        let relatives = relatives.iter().filter_map(|id| Some((*id, self.entries.get(id)?)));
        let (dropped, live): (Vec<_>, Vec<_>) =
            relatives.partition(|(_, entry)| entry.is_dropped());
        let of_run = |entries: &[(Id, &Entry)]| {
            entries.iter().rev().find(|(_, entry)| Some(entry.run) == run).map(|(id, _)| *id)
        };
        // A clone beside a live original is a twin, and starts afresh. So does a copy from before the
        // first step of any of several, though one of their states goes, so that none pile up.
        let source = of_run(&dropped)
            .or_else(|| of_run(&live).filter(|_| is_converted))
            .or_else(|| (dropped.len() == 1).then(|| dropped[0].0));
        let replaced = source.or(dropped.first().map(|(id, _)| *id));

        let earlier = source.map(|id| &self.entries[&id]);
        let state = fitted(self.loaded.get(path).or(earlier.map(|e| &e.state)), parameter, sizes)?;
        let run = earlier.filter(|entry| entry.is_dropped()).map_or(slot.id, |entry| entry.run);
        self.loaded.remove(path);
        if let Some(id) = replaced
            && let Some(mut entry) = self.entries.remove(&id).filter(|entry| !entry.is_dropped())
        {
            entry.is_superseded = true;
            self.entries.insert(id, entry);
        }
        *slot.history() = History { run: Some(run), is_converted: false };
        let (path, copies, weak) = (path.to_owned(), slot.copies.clone(), Arc::downgrade(slot));
        let entry = Entry { state, path, slot: weak, copies, run, is_superseded: false };
        self.entries.insert(slot.id, entry);
        Ok(())
    }

    /// The states by path, on the CPU. One that is out of use gives way to one that is in use.
    pub fn by_path(&self) -> Result<BTreeMap<String, State>> {
        let mut paths = BTreeMap::<_, Vec<_>>::new();
        for (path, state) in &self.loaded {
            paths.entry(path).or_default().push((0, state));
        }
        for entry in self.entries.values() {
            let disuse = 2 * u8::from(entry.is_superseded) + u8::from(entry.is_dropped());
            paths.entry(&entry.path).or_default().push((disuse, &entry.state));
        }
        let mut saved = BTreeMap::new();
        for (path, mut states) in paths {
            let least = states.iter().map(|(disuse, _)| *disuse).min();
            states.retain(|(disuse, _)| Some(*disuse) == least);
            let [(_, State { steps, tensors, master })] = states[..] else {
                bail!(
                    Argument,
                    "the optimizer has stepped two parameters called `{path}`; step the modules as \
                     one tuple, or give each its own optimizer"
                )
            };
            let tensors = tensors.iter().map(RawTensor::to_host).collect::<Result<_>>()?;
            let master = master.as_ref().map(RawTensor::to_host).transpose()?;
            saved.insert(path.clone(), State { steps: *steps, tensors, master });
        }
        Ok(saved)
    }
}

/// An earlier state in a parameter's widened type and on its device, or else zeros.
fn fitted(earlier: Option<&State>, parameter: &NamedParam, sizes: &[Sizes]) -> Result<State> {
    let (device, dtype) = (parameter.slot.device(), parameter.dtype().widened());
    let fit = |tensor: &RawTensor, sizes: &Sizes| {
        ensure!(
            tensor.sizes() == sizes,
            Shape,
            "the loaded state of `{}` has shape {}, not {sizes}",
            parameter.name(),
            tensor.sizes()
        );
        // Converted on the host, since a device may have no `f64`.
        if device.shares_memory_with(tensor.device()) {
            cast(tensor, dtype)
        } else {
            cast(&tensor.to_host()?, dtype)?.to_device(&device)
        }
    };
    let tensor = |(position, sizes)| match earlier.and_then(|state| state.tensors.get(position)) {
        Some(tensor) => fit(tensor, sizes),
        None => RawTensor::full(&device, dtype, sizes, Scalar::ZERO),
    };
    let tensors = sizes.iter().enumerate().map(tensor).collect::<Result<_>>()?;
    let master = earlier.and_then(|state| state.master.as_ref());
    let master = master.filter(|_| parameter.dtype().is_half());
    let master = master.map(|copy| fit(copy, &Sizes::new(parameter.sizes())?)).transpose()?;
    Ok(State { steps: earlier.map_or(0, |state| state.steps), tensors, master })
}
