//! What a layer does to its input.

use super::layers::stage::{Chain, Stage};
use crate::error::Result;

/// A layer that maps one input to one output. A tuple of such layers is a chain.
#[diagnostic::on_unimplemented(message = "`{Self}` does not take an input of `{Input}`")]
pub trait Forward<Input> {
    /// What the layer gives for this input.
    type Output;

    /// Applies the layer.
    fn forward(&self, input: &Input) -> Self::Output;

    /// [`forward`](Self::forward), returning an error in place of a panic. Tensure's layers all do
    /// so; a layer that does not define this method panics where its `forward` does.
    fn try_forward(&self, input: &Input) -> Result<Self::Output> {
        Ok(self.forward(input))
    }

    /// What this member of a tuple does, for the member before it to take over.
    #[doc(hidden)]
    fn stage(&self) -> Stage<'_> {
        Stage::OTHER
    }

    /// [`try_forward`](Self::try_forward) as a member of a tuple.
    #[doc(hidden)]
    fn forward_in(&self, input: &Input, _chain: &mut Chain<'_>) -> Result<Self::Output> {
        self.try_forward(input)
    }
}
