//! The step that all optimizers share: checking, preparing, and then running the rule on each weight.

use std::fmt;

use tensure_kernels::Layout;

use super::group::ParamGroup;
use super::master::{self, MASTER};
use super::rows::{self, Part};
use super::rule::{AnyRule, UpdateRule};
use super::schedule::{Schedule, not_negative};
use super::scratch::Scratch;
use super::state::{Snapshot, States};
use super::step::RawStep;
use super::together;
use crate::autograd::Gradients;
use crate::error::Result;
use crate::module::{Module, NamedParam, check_ties};
use crate::ops::elementwise::raw::cast;

/// The [`Optimizer`](super::Optimizer) of an [`UpdateRule`]. It keeps each parameter's state, and
/// gives the rule groups, schedules, checkpoints and data-parallel training.
///
/// A reference to any engine coerces to `&Engine`, which leaves the rule's type open.
pub struct Engine<R: ?Sized = dyn AnyRule> {
    pub(super) rate: f64,
    pub(super) decay: f64,
    pub(super) schedule: Schedule,
    pub(super) groups: Vec<ParamGroup>,
    pub(super) allow_unused: bool,
    pub(crate) keeps_masters: bool,
    pub(super) steps: u64,
    states: States,
    rule: R,
}

impl<R: UpdateRule> Engine<R> {
    /// The optimizer with this rule and learning rate, and no weight decay.
    pub fn new(rule: R, learning_rate: f64) -> Self {
        let (decay, schedule, groups, allow_unused, keeps_masters, steps, states) =
            Default::default();
        Self {
            rate: learning_rate,
            decay,
            schedule,
            groups,
            allow_unused,
            keeps_masters,
            steps,
            states,
            rule,
        }
    }

    /// The rule.
    pub fn rule(&self) -> &R {
        &self.rule
    }

    /// The rule, to change its settings.
    pub fn rule_mut(&mut self) -> &mut R {
        &mut self.rule
    }
}

impl Engine {
    pub(super) fn scheduled_rate(&self) -> f64 {
        self.rate * self.schedule.factor(self.steps)
    }

    pub(super) fn update(&mut self, module: &dyn Module, gradients: &Gradients) -> Result<()> {
        let (names, parameters) = (self.state_names(), module.named_parameters());
        self.check(&names)?;
        check_ties(&parameters)?;
        let (mut used, mut unused) = (Vec::with_capacity(parameters.len()), Vec::new());
        for parameter in parameters.iter().filter(|parameter| parameter.is_trainable()) {
            let zero_rows = self.rule.with_zero_rows(self.settings_of(parameter).1);
            match rows::gradient(parameter, gradients, zero_rows)? {
                Some(gradient) => used.push((parameter, gradient)),
                None => unused.push(parameter.name()),
            }
        }
        ensure!(
            self.allow_unused || unused.is_empty(),
            Gradient,
            "no gradient reached `{}`: use it in the loss, `freeze` it, or give the optimizer `allow_unused()`",
            unused.join("`, `")
        );
        self.states.admit(used.iter().map(|(parameter, _)| *parameter), |parameter| {
            let sizes = names.iter().map(|name| self.rule.sizes(name, parameter.sizes()));
            sizes.map(|sizes| Ok(*Layout::dense(&sizes)?.sizes())).collect()
        })?;

        let mut prepared = Vec::with_capacity(used.len());
        for (parameter, (gradient, index)) in used {
            for tensor in &mut self.states.of(parameter).tensors {
                tensor.compact_mut()?;
            }
            let is_run = gradient.device().updates_together() && gradient.layout().is_contiguous();
            let is_fit = !gradient.dtype().is_half() && (is_run || gradient.is_compact());
            let gradient = if is_fit {
                gradient
            } else {
                cast(&gradient, gradient.dtype().widened())?.compact()?
            };
            let state = self.states.of(parameter);
            let part = index.map(|index| Part::new(parameter, state, index)).transpose()?;
            let (stepped, state) =
                part.as_ref().map_or((parameter, &*state), |part| (&part.parameter, &part.state));
            let mut scratch = match &state.master {
                Some(copy) => Scratch::holding(master::current(stepped, copy)?),
                None => Scratch::new(stepped)?,
            };
            scratch.is_master = self.keeps_masters && parameter.dtype().is_half();
            prepared.push((parameter, part, gradient, scratch));
        }
        let (scheduled, names) = (self.scheduled_rate(), &names[..]);
        let mut waiting = Vec::new();
        let outcome = prepared.into_iter().try_for_each(|(whole, mut part, gradient, scratch)| {
            let (factor, decay) = self.settings_of(whole);
            let may_wait = part.is_none() && gradient.device().updates_together();
            let (parameter, state) = match &mut part {
                Some(part) => (&part.parameter, &mut part.state),
                None => (whole, self.states.of(whole)),
            };
            let rate = scheduled * factor;
            let left = self.rule.update_raw(RawStep {
                parameter,
                gradient,
                scratch,
                names,
                state,
                rate,
                decay,
                may_wait,
                waiting: None,
            })?;
            waiting.extend(left.map(|left| (whole, left)));
            part.map_or(Ok(()), |part| part.write_back(whole, self.states.of(whole)))
        });
        outcome.and(together::finish_all(waiting, &mut self.states))?;
        self.steps += 1;
        Ok(())
    }

    fn check(&self, names: &[&str]) -> Result<()> {
        not_negative("the learning rate", self.rate)?;
        not_negative("the weight decay", self.decay)?;
        for group in &self.groups {
            not_negative("a group's rate factor", group.rate_factor)?;
            not_negative("a group's weight decay", group.decay.unwrap_or(0.0))?;
        }
        for (position, name) in names.iter().enumerate() {
            let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            ensure!(
                is_plain && !name.is_empty() && !names[..position].contains(name),
                Argument,
                "a rule's state cannot be named `{name}`: give each a name of its own, of letters, \
                 digits and `_`"
            );
        }
        ensure!(
            !(self.keeps_masters && names.contains(&MASTER)),
            Argument,
            "with master weights, a rule's state cannot be named `{MASTER}`"
        );
        self.schedule.check()?;
        self.rule.check_settings()
    }

    /// The factor on a parameter's learning rate, and its weight decay.
    fn settings_of(&self, parameter: &NamedParam) -> (f64, f64) {
        let group = self.groups.iter().find(|group| (group.has)(parameter));
        let decay = group.and_then(|group| group.decay).unwrap_or(self.decay);
        (group.map_or(1.0, |group| group.rate_factor), decay)
    }

    /// The names of the tensors that are kept for each parameter.
    pub(crate) fn state_names(&self) -> Vec<&'static str> {
        self.rule.names()
    }

    /// A copy of the state, on the CPU.
    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot { rate: self.rate, steps: self.steps, states: self.states.by_path()? })
    }

    /// Replaces the state. Each parameter takes its own, by path, at its next step.
    pub(crate) fn restore(&mut self, Snapshot { rate, steps, states }: Snapshot) {
        (self.rate, self.steps, self.states) = (rate, steps, States::loaded(states));
    }
}

impl<R: fmt::Debug + ?Sized> fmt::Debug for Engine<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rate, decay, steps, rule, .. } = self;
        write!(f, "learning_rate={rate}, weight_decay={decay}, steps={steps}, {rule:?}")
    }
}
