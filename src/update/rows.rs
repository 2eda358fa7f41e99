//! Steps that cost only the rows of a matrix that have a gradient.
//!
//! Those rows of the weight and of its state are copied out, stepped as a small parameter of their
//! own, and copied back. So a rule needs no second form.

use tensure_kernels::traits::{Function, Reduction};

use super::state::State;
use crate::autograd::{Gradients, Rows, index_of, spread};
use crate::error::Result;
use crate::module::{NamedParam, Role, Slot};
use crate::ops::elementwise::raw::{binary, cast, choose};
use crate::raw::RawTensor;

/// What an [`UpdateRule`](super::UpdateRule) does with the rows of a matrix whose gradient is all
/// zeros, as most rows of a large embedding's are.
///
/// Unless it updates them, a [`Step`](super::Step) may have only the other rows of the weight, the
/// gradient and each state. A state's first axis must then be the weight's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ZeroRows {
    /// They are stepped like any others.
    Updated,
    /// A step would not change them, so they are left out where that saves time.
    Unchanged,
    /// They keep their weights and their state. On a GPU the rule may still see them, and what it
    /// makes of them is dropped.
    Skipped,
}

/// The rows of a parameter that a step has.
pub(super) struct Chosen {
    /// `None` for all.
    index: Option<RawTensor>,
    /// A `bool` for each of those: whether its step counts. `None` if all do.
    counts: Option<RawTensor>,
}

impl Chosen {
    /// A copy of these rows.
    fn read(&self, table: &RawTensor) -> Result<RawTensor> {
        match &self.index {
            Some(index) => Ok(Rows::of(table, index)?.values),
            None => RawTensor::dense(table.copy_buffer()?, table.sizes()),
        }
    }

    fn write(&self, mut values: RawTensor, table: &mut RawTensor) -> Result<()> {
        if let Some(counts) = &self.counts {
            let old = if self.index.is_some() { self.read(table)? } else { table.clone() };
            values = choose(&spread(counts, &values)?, values, old)?;
        }
        match self.index.clone() {
            Some(index) => Rows { index, values }.scatter(table, false),
            None => values.compact().map(|whole| *table = whole),
        }
    }
}

/// A parameter's gradient: all of it, or some rows and which they are.
pub(super) fn gradient(
    parameter: &NamedParam,
    gradients: &Gradients,
    zero_rows: ZeroRows,
) -> Result<Option<(RawTensor, Option<Chosen>)>> {
    let sparse = parameter.slot.sparse_gradient(gradients);
    let (mut values, mut index) = match sparse.filter(|_| zero_rows != ZeroRows::Updated) {
        Some(sparse) => sparse.merged().map(|Rows { index, values }| (values, Some(index)))?,
        None => match parameter.slot.gradient(gradients)? {
            Some(whole) => (whole, None),
            None => return Ok(None),
        },
    };
    // Which rows are skipped follows from the values, and so not from how the store held them.
    if zero_rows == ZeroRows::Skipped && values.rank() == 2 {
        let differs = binary(Function::Ne, &values, 0.0)?;
        let any = values.device().reduce_axes(Reduction::Any, differs.view()?, &[1])?;
        let any = RawTensor::dense(any, &values.sizes()[..1])?;
        // To count the rows, the host would have to wait for a GPU.
        if values.device().has_costly_launches() {
            return Ok(Some((values, Some(Chosen { index, counts: Some(any) }))));
        }
        if let Some(kept) = places_of_true(&any)? {
            values = Rows::of(&values, &kept)?.values;
            index = Some(
                index.map_or(Ok(kept.clone()), |all| Rows::of(&all, &kept).map(|it| it.values))?,
            );
        }
    }
    Ok(Some((values, index.map(|index| Chosen { index: Some(index), counts: None }))))
}

/// The index of the entries that are true, unless all are.
fn places_of_true(mask: &RawTensor) -> Result<Option<RawTensor>> {
    let on_host = mask.to_host()?;
    let kept = (0..).zip(on_host.as_slice::<bool>()?).filter_map(|(row, any)| any.then_some(row));
    let kept = Vec::from_iter(kept);
    (kept.len() < mask.layout().len()).then(|| index_of(&kept, mask)).transpose()
}

/// Some rows of a parameter and of its state.
pub(super) struct Part {
    pub parameter: NamedParam,
    pub state: State,
    chosen: Chosen,
}

impl Part {
    pub fn new(whole: &NamedParam, state: &State, chosen: Chosen) -> Result<Self> {
        let (name, rows) = (whole.name(), whole.sizes()[0]);
        let mut weight = whole.slot.widened()?;
        // Now, so that writing the rows back takes no memory.
        weight.compact_mut()?;
        let slot = Slot::new(chosen.read(&weight)?, Role::Parameter);
        let of_state = |tensor: &RawTensor| {
            ensure!(
                tensor.sizes().first() == Some(&rows),
                Shape,
                "the rule leaves out rows, so a state of `{name}` needs {rows} of them, not shape {}",
                tensor.sizes()
            );
            chosen.read(tensor)
        };
        let tensors = state.tensors.iter().map(of_state).collect::<Result<_>>()?;
        let master = state.master.as_ref().map(of_state).transpose()?;
        let parameter = NamedParam::new(name.into(), whole.aliases.clone(), slot);
        Ok(Self { parameter, state: State { steps: state.steps, tensors, master }, chosen })
    }

    pub fn write_back(self, whole: &NamedParam, state: &mut State) -> Result<()> {
        let write = |values, table: &mut RawTensor| self.chosen.write(values, table);
        write(self.parameter.slot.held(), &mut whole.slot.write())?;
        state.steps = self.state.steps;
        if let Some(rows) = self.state.master {
            let first = || cast(&whole.slot.held(), rows.dtype());
            let master = state.master.take().map_or_else(first, Ok)?;
            write(rows, state.master.insert(master))?;
        } else {
            state.master = None;
        }
        let mut tensors = self.state.tensors.into_iter().zip(&mut state.tensors);
        tensors.try_for_each(|(rows, table)| write(rows, table))
    }
}
