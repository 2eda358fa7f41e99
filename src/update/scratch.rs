//! A step's working copy of its weight.

use tensure_kernels::Buffer;

use super::state::State;
use crate::error::Result;
use crate::module::NamedParam;
use crate::ops::elementwise::raw::cast;
use crate::raw::RawTensor;

/// The memory that a step takes before it changes anything, so that little is left to fail.
#[derive(Default)]
pub(super) struct Scratch {
    /// The weight so far, unless that is the parameter's own tensor.
    pub weight: Option<RawTensor>,
    /// Where a fused update writes if something else holds the weight.
    pub spare: Option<Buffer>,
    /// Whether the weight is kept afterwards, as the parameter's master copy.
    pub is_master: bool,
}

impl Scratch {
    /// For a step from this dense weight, in place of the parameter's own.
    pub fn holding(weight: RawTensor) -> Self {
        Self { weight: Some(weight), ..Self::default() }
    }

    pub fn new(parameter: &NamedParam) -> Result<Self> {
        let (own, dtype) = (parameter.slot.widened()?, parameter.dtype().widened());
        let is_fit = own.dtype() == dtype && own.is_compact();
        let weight = if is_fit { None } else { Some(cast(&own, dtype)?.compact()?) };
        let spare =
            (is_fit && own.is_shared()).then(|| own.device().allocate(dtype, parameter.numel()));
        Ok(Self { weight, spare: spare.transpose()?, is_master: false })
    }

    /// Ends a step, and gives the parameter the result.
    pub fn finish(self, parameter: &NamedParam, state: &mut State) -> Result<()> {
        if let Some(weight) = self.weight {
            parameter.slot.replace(&cast(&weight, parameter.dtype())?)?;
            state.master = self.is_master.then_some(weight);
        }
        state.steps += 1;
        Ok(())
    }
}
