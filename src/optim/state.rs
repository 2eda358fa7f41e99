//! An optimizer's state by the paths of its parameters, as a checkpoint holds it.

use std::collections::BTreeMap;

use tensure_kernels::{Layout, Scalar, View};

use super::engine::{Engine, State};
use crate::error::Result;
use crate::nn::NamedParam;
use crate::ops::elementwise::raw::cast;
use crate::raw::RawTensor;

/// Everything about an optimizer that changes as it runs. The steps are the schedule's position.
pub(crate) struct Snapshot {
    pub rate: f64,
    pub steps: u64,
    pub states: BTreeMap<String, SavedState>,
}

/// One parameter's state, with its tensors in the order of [`Engine::state_names`].
#[derive(Clone)]
pub(crate) struct SavedState {
    pub steps: u64,
    pub tensors: Vec<RawTensor>,
}

impl Engine {
    /// PyTorch's names for the tensors that are kept for each parameter.
    pub(crate) fn state_names(&self) -> Vec<&'static str> {
        self.rule.state_names()
    }

    /// A copy of the state, on the CPU.
    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        let mut states = self.loaded.clone();
        for State { path, sizes, steps, buffers } in self.states.values() {
            let layout = Layout::dense(sizes)?;
            let copies = buffers.iter().map(|buffer| {
                Ok(RawTensor::new(buffer.device().download(View::new(buffer, &layout)?)?, layout))
            });
            let saved = SavedState { steps: *steps, tensors: copies.collect::<Result<_>>()? };
            ensure!(
                states.insert(path.clone(), saved).is_none(),
                Argument,
                "the optimizer has stepped two parameters called `{path}`; step the modules as one tuple, or give each its own optimizer"
            );
        }
        Ok(Snapshot { rate: self.rate, steps: self.steps, states })
    }

    /// Replaces the state. Each parameter takes its own, by path, at its next step.
    pub(crate) fn restore(&mut self, Snapshot { rate, steps, states }: Snapshot) {
        (self.rate, self.steps, self.loaded) = (rate, steps, states);
        self.states.clear();
    }

    /// The state that a checkpoint left for a parameter, or else zeros.
    pub(super) fn first_state(
        &mut self,
        parameter: &NamedParam,
        gradient: &RawTensor,
    ) -> Result<State> {
        let (path, sizes) = (parameter.name().to_owned(), *gradient.sizes());
        let (device, dtype) = (gradient.device(), gradient.dtype().widened());
        let saved = self.loaded.get(&path);
        let buffer = |position: usize| match saved.map(|saved| &saved.tensors[position]) {
            Some(tensor) => {
                ensure!(
                    *tensor.sizes() == sizes,
                    Shape,
                    "the loaded state of `{path}` has shape {}, not {sizes}",
                    tensor.sizes()
                );
                cast(tensor, dtype)?.to_device(device)?.copy_buffer()
            }
            None => {
                RawTensor::full(device, dtype, &[], Scalar::ZERO)?.expand(&sizes)?.copy_buffer()
            }
        };
        let buffers = (0..self.state_names().len()).map(buffer).collect::<Result<_>>()?;
        let steps = self.loaded.remove(&path).map_or(0, |saved| saved.steps);
        Ok(State { path, sizes, steps, buffers })
    }
}
