//! The step that all optimizers share: checking, preparing, and then launching one kernel a weight.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use tensure_kernels::traits::{Step, Update};
use tensure_kernels::{Buffer, Sizes};

use super::rules::Rule;
use super::state::SavedState;
use super::{ParamGroup, Schedule};
use crate::autograd::{Gradients, Id};
use crate::error::Result;
use crate::nn::{Module, NamedParam, check_ties};
use crate::ops::elementwise::raw::cast;
use crate::raw::RawTensor;

/// An optimizer's settings and state. Other crates cannot name it, which seals the trait.
pub struct Engine {
    pub(super) rule: Rule,
    pub(super) rate: f64,
    pub(super) decay: f64,
    pub(super) schedule: Schedule,
    pub(super) groups: Vec<ParamGroup>,
    pub(super) allow_unused: bool,
    pub(super) steps: u64,
    pub(super) states: HashMap<Id, State>,
    /// States from a checkpoint by path, each waiting for its parameter's next step.
    pub(super) loaded: BTreeMap<String, SavedState>,
}

/// What is kept for one parameter.
pub(super) struct State {
    /// Where the parameter was at its last step, which is its key in a checkpoint.
    pub path: String,
    pub sizes: Sizes,
    pub steps: u64,
    pub buffers: Vec<Buffer>,
}

/// A parameter's step with all that it needs in hand, so that little is left to fail.
struct Prepared<'a> {
    parameter: &'a NamedParam,
    gradient: RawTensor,
    /// The weight as the kernel takes it, and the buffer for its next values. `None` where the
    /// parameter's own buffer can be written.
    copies: Option<(RawTensor, Buffer)>,
}

pub(super) fn not_negative(what: &str, value: f64) -> Result<()> {
    ensure!(
        value >= 0.0 && value.is_finite(),
        Argument,
        "{what} must be a finite number of at least 0, not {value}"
    );
    Ok(())
}

impl Engine {
    pub(super) fn new(rule: Rule, rate: f64, decay: f64) -> Self {
        let (schedule, groups, states, loaded) = Default::default();
        Self { rule, rate, decay, schedule, groups, allow_unused: false, steps: 0, states, loaded }
    }

    pub(super) fn factor(&self) -> f64 {
        self.schedule.factor(self.steps)
    }

    pub(super) fn step(&mut self, module: &dyn Module, gradients: &Gradients) -> Result<()> {
        self.check_settings()?;
        let mut parameters = module.named_parameters();
        parameters.retain(NamedParam::is_trainable);
        check_ties(&parameters)?;
        let unused: Vec<_> = parameters
            .iter()
            .filter(|p| gradients.find(p.slot.id).is_none())
            .map(NamedParam::name)
            .collect();
        ensure!(
            self.allow_unused || unused.is_empty(),
            Gradient,
            "no gradient reached `{}`: use it in the loss, `freeze` it, or give the optimizer `allow_unused()`",
            unused.join("`, `")
        );
        let used = parameters
            .iter()
            .filter_map(|parameter| Some((parameter, gradients.find(parameter.slot.id)?)));
        let prepared = used
            .map(|(parameter, gradient)| self.prepare(parameter, gradient))
            .collect::<Result<Vec<_>>>()?;
        prepared.into_iter().try_for_each(|prepared| self.apply(prepared))?;
        self.steps += 1;
        Ok(())
    }

    fn check_settings(&self) -> Result<()> {
        not_negative("the learning rate", self.rate)?;
        not_negative("the weight decay", self.decay)?;
        for group in &self.groups {
            not_negative("a group's rate factor", group.rate_factor)?;
            not_negative("a group's weight decay", group.decay.unwrap_or(0.0))?;
        }
        self.schedule.check()?;
        self.rule.check()
    }

    fn prepare<'a>(
        &mut self,
        parameter: &'a NamedParam,
        gradient: &RawTensor,
    ) -> Result<Prepared<'a>> {
        let (dtype, len) = (gradient.dtype().widened(), parameter.numel());
        if !self.states.contains_key(&parameter.slot.id) {
            let state = self.first_state(parameter, gradient)?;
            self.states.insert(parameter.slot.id, state);
        }
        let mut weight = parameter.slot.widened()?;
        let in_place =
            weight.dtype() == dtype && weight.is_compact() && weight.unique_mut().is_some();
        let copies = if in_place {
            None
        } else {
            Some((cast(&weight, dtype)?.compact()?, weight.device().allocate(dtype, len)?))
        };
        Ok(Prepared { parameter, gradient: cast(gradient, dtype)?.compact()?, copies })
    }

    fn apply(&mut self, Prepared { parameter, gradient, copies }: Prepared<'_>) -> Result<()> {
        let update = self.update_for(parameter);
        let state = self.states.get_mut(&parameter.slot.id).expect("the state was prepared");
        let mut launch = |weight: &mut Buffer, previous: Option<&Buffer>| {
            let step =
                Step { weight, previous, gradient: gradient.buffer(), states: &mut state.buffers };
            gradient.device().update_weight(&update, step)
        };
        let mut weight = parameter.slot.write();
        match copies {
            None => launch(weight.compact_mut()?, None)?,
            Some((previous, mut next)) => {
                launch(&mut next, Some(previous.buffer()))?;
                *weight = cast(&RawTensor::dense(next, weight.sizes())?, weight.dtype())?;
            }
        }
        state.steps += 1;
        Ok(())
    }

    fn update_for(&self, parameter: &NamedParam) -> Update {
        let group = self.groups.iter().find(|group| (group.has)(parameter));
        let rate = self.rate * self.factor() * group.map_or(1.0, |group| group.rate_factor);
        let decay = group.and_then(|group| group.decay).unwrap_or(self.decay);
        self.rule.update(rate, decay, self.states[&parameter.slot.id].steps + 1)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "learning_rate={}, weight_decay={}, steps={}", self.rate, self.decay, self.steps)
    }
}
