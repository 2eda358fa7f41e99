//! An operation as a value, and the one function that runs it.

use std::sync::Arc;

use tensure_kernels::{AnyDevice, Scalar, View};

use super::node::{Node, Saved, Source, Sources};
use super::{Inputs, Splits, Var};
use crate::context::{Id, current, current_operation, is_recording};
use crate::error::Result;
use crate::raw::RawTensor;

/// The settings of one step of a computation, with its forward call and its gradient rule.
///
/// It holds no `Var`, so that the graph is dropped without recursion.
pub(crate) trait Primitive: Send + Sync + 'static {
    /// Computes the result. If the call is recorded, it may keep by-products for the rule.
    fn forward(&mut self, call: &mut Call<'_, '_>) -> Result<RawTensor>;

    /// Which tensors the rule reads. The graph keeps no others.
    fn saves(&self, _call: &Call<'_, '_>) -> Saves {
        Saves::NOTHING
    }

    /// The rule: it gives the inputs their gradients, given the result's, which can be any view. It
    /// is written in operations, and so can be differentiated in turn. It may run more than once.
    fn vjp(&self, gradient: Var, inputs: &mut Inputs<'_>) -> Result<()>;

    /// The fast form of the rule, for a backward pass that is not itself recorded.
    fn fused_vjp(&self, gradient: Var, inputs: &mut Inputs<'_>) -> Result<()> {
        self.vjp(gradient, inputs)
    }

    /// Whether the result comes from tracked tensors besides the inputs.
    fn captures(&self) -> bool {
        false
    }
}

/// Runs a primitive, and records it if an input needs a gradient.
#[inline]
pub(crate) fn apply(primitive: impl Primitive, inputs: &mut [Input<'_>]) -> Result<Var> {
    by_pointer!(run, primitive, inputs)
}

#[inline]
fn run(mut primitive: impl Primitive, inputs: &mut [Input<'_>]) -> Result<Var> {
    let is_tracked = inputs.iter().filter_map(Input::tensor).any(Var::is_tracked);
    let is_recorded = (is_tracked || primitive.captures()) && is_recording();
    let splits = Splits::of_all(inputs.iter().filter_map(Input::tensor).map(|var| &var.splits))?;
    let call = &mut Call { inputs, is_recorded };
    if !is_recorded {
        return Ok(Var::from(primitive.forward(call)?).with_splits(splits));
    }
    let saves = primitive.saves(call);
    // Saving an input makes its buffer shared, so the result cannot be written over it.
    let sources = call.sources(saves);
    let raw = primitive.forward(call)?;
    if !raw.dtype().is_differentiable() {
        return Ok(Var::from(raw).with_splits(splits));
    }
    let (id, retained, operation) = (Id::fresh(), false.into(), current_operation());
    let (precision, is_fused) = current(|context| (context.precision, context.deferring.is_some()));
    let result = saves.result.then(|| raw.clone());
    let node =
        Arc::new(Node { id, retained, is_fused, operation, precision, sources, result, primitive });
    Ok(Var::new(raw, id, true, Some(node)).with_splits(splits))
}

/// An argument of a primitive, or with a `RawTensor` of a kernel.
pub(crate) enum Input<'a, T = Var> {
    Shared(&'a T),
    /// A tensor whose owner has no more use for it, so the result may take its buffer.
    Spare(&'a mut T),
    Scalar(Scalar),
    /// An optional argument that was left out. The others keep their positions.
    Absent,
}

impl<T> Input<'_, T> {
    #[inline]
    pub fn tensor(&self) -> Option<&T> {
        match self {
            Self::Shared(tensor) => Some(tensor),
            Self::Spare(tensor) => Some(tensor),
            Self::Scalar(_) | Self::Absent => None,
        }
    }
}

impl<'a> From<&'a Var> for Input<'a> {
    #[inline]
    fn from(var: &'a Var) -> Self {
        Self::Shared(var)
    }
}

impl<'a> From<Option<&'a Var>> for Input<'a> {
    fn from(var: Option<&'a Var>) -> Self {
        var.map_or(Self::Absent, Self::Shared)
    }
}

/// The tensors that a rule reads. Scalars are always kept.
#[derive(Clone, Copy)]
pub(crate) struct Saves {
    /// Whether each of the first inputs is among them.
    pub inputs: [bool; 6],
    pub result: bool,
}

impl Saves {
    pub const NOTHING: Self = Self { inputs: [false; 6], result: false };
    pub const RESULT: Self = Self { result: true, ..Self::NOTHING };
    pub const ALL: Self = Self { inputs: [true; 6], result: true };

    #[inline]
    pub fn inputs<const N: usize>(first: [bool; N]) -> Self {
        let mut saves = Self::NOTHING;
        saves.inputs[..N].copy_from_slice(&first);
        saves
    }
}

/// The inputs of a primitive, as its forward call sees them: by position.
pub(crate) struct Call<'a, 'b> {
    pub inputs: &'a mut [Input<'b>],
    pub is_recorded: bool,
}

impl Call<'_, '_> {
    /// An input that is a tensor.
    #[inline]
    pub fn raw(&self, input: usize) -> &RawTensor {
        self.optional(input).expect("the primitive's caller passed a tensor")
    }

    #[inline]
    pub fn optional(&self, input: usize) -> Option<&RawTensor> {
        self.inputs.get(input)?.tensor().map(Var::raw)
    }

    #[inline]
    pub fn optional_view(&self, input: usize) -> Result<Option<View<'_>>> {
        self.optional(input).map(RawTensor::view).transpose()
    }

    /// Lets `write` turn the first input into the result, given the call's other inputs. It works in
    /// place on a spare tensor that nothing else holds.
    pub fn overwrite(
        &mut self,
        write: impl FnOnce(&mut RawTensor, &Call<'_, '_>) -> Result<()>,
    ) -> Result<RawTensor> {
        let mut target = std::mem::replace(&mut self.inputs[0], Input::Absent);
        let raw = match &mut target {
            Input::Spare(var) => var.raw_to_reuse(),
            other => &mut other.tensor().expect("the target is a tensor").raw().clone(),
        };
        write(raw, self).map(|()| raw.clone())
    }

    #[inline]
    pub fn needs_grad(&self, input: usize) -> bool {
        self.is_recorded && self.inputs[input].tensor().is_some_and(Var::is_tracked)
    }

    /// The handle that the result belongs on.
    #[inline]
    pub fn device(&self) -> &AnyDevice {
        self.model_device().unwrap_or_else(|| self.raw(0).device())
    }

    /// If the inputs' handles differ in precedence, the first of the highest, which is a model's.
    #[inline]
    pub fn model_device(&self) -> Option<&AnyDevice> {
        let mut devices = self.inputs.iter().filter_map(Input::tensor).map(|var| var.device());
        let (mut best, mut differ) = (devices.next()?, false);
        for device in devices {
            let [old, new] = [best, device].map(|device| device.random_stream().precedence());
            (best, differ) = (if new > old { device } else { best }, differ || new != old);
        }
        differ.then_some(best)
    }

    #[inline(never)]
    fn sources(&self, saves: Saves) -> Sources {
        let source = |position: usize| {
            let saved = match &self.inputs[position] {
                Input::Scalar(value) => Saved::Scalar(*value),
                _ if saves.inputs.get(position) != Some(&true) => Saved::Nothing,
                _ => self.optional(position).cloned().map_or(Saved::Nothing, Saved::Tensor),
            };
            Source { edge: self.inputs[position].tensor().and_then(Var::edge), saved }
        };
        Sources::new(self.inputs.len(), source)
    }
}
