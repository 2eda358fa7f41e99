//! Optimizer steps on an OpenCL device. One launch takes as many weights as its arguments have room for.

use super::OpenCl;
use super::launch::{Argument, Binder, Define, Source, real};
use crate::traits::{OptimizerKernel, Step, Update};
use crate::{Buffer, DType, Result, interned};

static OPTIMIZER: Source = source!("optimizer.cl");

/// The words of arguments that are left for tensors. OpenCL promises 128, and a rule's settings take 8.
const WORDS: usize = 120;

impl OptimizerKernel for OpenCl {
    fn update_weight(&self, update: &Update, step: Step<'_>) -> Result<()> {
        step.check(update)?;
        self.update_weights(update, &mut [(step, 0)])
    }

    fn update_weights(&self, update: &Update, steps: &mut [(Step<'_>, usize)]) -> Result<()> {
        for (step, start) in &*steps {
            step.check_from(update, *start)?;
            if step.weight.dtype() != DType::F64 {
                step.weight.expect_dtype(DType::F32)?;
            }
        }
        for dtype in [DType::F32, DType::F64] {
            for in_place in [true, false] {
                let is_alike = |(step, _): &&(Step<'_>, usize)| {
                    step.weight.dtype() == dtype && step.previous.is_none() == in_place
                };
                let alike = Vec::from_iter(steps.iter().filter(is_alike));
                if !alike.is_empty() {
                    self.update_alike(update, dtype, in_place, &alike)?;
                }
            }
        }
        Ok(())
    }

    fn updates_together(&self) -> bool {
        true
    }
}

impl OpenCl {
    fn update_alike(
        &self,
        update: &Update,
        dtype: DType,
        in_place: bool,
        steps: &[&(Step<'_>, usize)],
    ) -> Result<()> {
        let launch = |name, states: &[bool], settings: &[&dyn Argument]| {
            // Each slot takes time to set, so a few weights have a kernel with few.
            let room = WORDS / (4 + usize::from(!in_place) + states.len());
            let slots = room.min(steps.len().next_power_of_two());
            let (share, items) = if self.is_gpu_style() { (2 << 10, 256) } else { (8 << 10, 1) };
            let each = String::from_iter((0..slots).map(|slot| format!("X({slot}) ")));
            let defines = [
                Define::Number("SHARE", share),
                Define::Number("STATES", states.len()),
                Define::Flag("IN_PLACE", in_place),
                Define::Text("EACH_TENSOR(X)", interned(each)),
            ];
            let kernel = self.kernel(&OPTIMIZER, name, &[dtype], &defines)?;
            steps.chunks(slots).try_for_each(|steps| {
                let groups = steps.iter().map(|(step, _)| step.weight.len().div_ceil(share)).sum();
                let tensors = Tensors { steps, slots, in_place, states };
                let arguments = [settings, &[&tensors]].concat();
                kernel.run_groups(groups, kernel.group_size(items), &arguments)
            })
        };
        let number = |x| real(x, dtype);
        match *update {
            Update::Sgd { rate, momentum: 0.0, decay, .. } => {
                launch("step_sgd", &[], &[&[rate, decay].map(number)])
            }
            Update::Sgd { rate, momentum, nesterov, decay } => {
                launch("step_momentum", &[true], &[&[rate, decay, momentum].map(number), &nesterov])
            }
            Update::Adam { rate, betas: [first, second], scale, eps, decay, shrink } => {
                let numbers = [rate, 1.0 - first, second, 1.0 - second, scale, eps, decay, shrink];
                launch("step_adam", &[true; 2], &[&numbers.map(number)])
            }
            Update::RmsProp { rate, alpha, eps, decay, momentum, centered } => {
                let numbers = [rate, alpha, 1.0 - alpha, eps, decay, momentum].map(number);
                launch("step_rmsprop", &[true, centered, momentum != 0.0], &[&numbers, &centered])
            }
        }
    }
}

/// The `TENSORS` of a kernel. Slots that are left over have no elements.
struct Tensors<'a, 'b> {
    steps: &'a [&'a (Step<'b>, usize)],
    slots: usize,
    in_place: bool,
    /// For each state that the kernel names, whether the rule keeps it.
    states: &'a [bool],
}

impl Argument for Tensors<'_, '_> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        for slot in 0..self.slots {
            let (step, start) = self.steps.get(slot).map(|(step, start)| (step, *start)).unzip();
            [step.map_or(0, |step| step.weight.len()), start.unwrap_or(0)].bind(binder)?;
            [step.map(|step| &*step.weight), step.map(|step| step.gradient)].bind(binder)?;
            if !self.in_place {
                step.and_then(|step| step.previous).bind(binder)?;
            }
            let mut kept = step.iter().flat_map(|step| &step.states);
            for &is_kept in self.states {
                let state = if is_kept { kept.next() } else { None };
                state.map(|state| -> &Buffer { state }).bind(binder)?;
            }
        }
        Ok(())
    }
}
