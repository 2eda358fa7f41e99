//! Operations whose gradient rule is a user's closure.

mod checkpointed;
mod gradcheck;
mod operands;

use tensure_kernels::{Device, Differentiable};
use tensure_macros::operation;
use tensure_shapes::Shape;

pub use checkpointed::{checkpointed, try_checkpointed};
pub use gradcheck::{gradcheck, gradcheck_with};
pub use operands::Operands;

use crate::autograd::{Var, no_grad};
use crate::error::Result;
use crate::tensor::Tensor;

/// An operation with a gradient rule of your own.
///
/// `inputs` is a reference to a tensor, or a tuple of up to four. `forward` gets them untracked and
/// computes the result in any way, on the host too. `backward` gets the result's gradient, the
/// inputs and the result, and returns one gradient for each input. Tensors that the closures
/// capture get no gradient. [`gradcheck`] tests the rule.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::ops::custom_op;
///
/// // Rounds on the way forward, and lets the gradient straight through.
/// let x = Cpu::default().tensor([0.4f32, 1.7]).trace();
/// let rounded = custom_op(&x, |x| x.round(), |gradient, _x, _rounded| gradient.clone());
/// assert_eq!(rounded.square().sum().backward().get(&x).array(), [0., 4.]);
/// ```
#[operation]
pub fn try_custom_op<I: Operands, S: Shape, E: Differentiable, D: Device>(
    inputs: I,
    forward: impl FnOnce(&I::Values) -> Tensor<S, E, D>,
    backward: impl Fn(&Tensor<S, E, D>, &I::Values, &Tensor<S, E, D>) -> I::Values
    + Send
    + Sync
    + 'static,
) -> Result<Tensor<S, E, D>> {
    let vars = inputs.erase().0;
    let values = I::restore(vars.iter().map(|var| var.raw().clone().into()).collect());
    let result = no_grad(|| forward(&values)).var.into_raw();
    Ok(Tensor::wrap(Var::record(result, &vars.iter().collect::<Vec<_>>(), |result| {
        let result = Tensor::wrap(result.clone());
        move |gradient, inputs| {
            let gradients = I::erase_values(&backward(&Tensor::wrap(gradient), &values, &result)).0;
            gradients.into_iter().enumerate().try_for_each(|(position, gradient)| {
                inputs.add(position, |sizes| {
                    let given = gradient.sizes();
                    ensure!(given == sizes, Shape, "a custom rule gave input {position}, of shape {sizes}, a gradient of shape {given}");
                    Ok(gradient.into_raw())
                })
            })
        }
    })))
}
