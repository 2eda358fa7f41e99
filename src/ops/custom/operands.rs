//! One tensor or a tuple of them, as the inputs of a user's closure.

use tensure_kernels::{Device, Differentiable};
use tensure_shapes::Shape;

use crate::autograd::Var;
use crate::tensor::Tensor;

/// Tensors with their types erased. Other crates cannot name it, which seals the trait.
pub struct Erased(pub(super) Vec<Var>);

impl FromIterator<Var> for Erased {
    fn from_iter<I: IntoIterator<Item = Var>>(vars: I) -> Self {
        Self(vars.into_iter().collect())
    }
}

/// A reference to a tensor that can have a gradient, or a tuple of two to four.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a reference to a float or complex tensor, or a tuple of two to four",
    note = "let the closure capture integer and bool tensors, which take no gradient"
)]
pub trait Operands {
    /// The same tensors, owned.
    type Values: Send + Sync + 'static;

    #[doc(hidden)]
    fn erase(&self) -> Erased;

    #[doc(hidden)]
    fn erase_values(values: &Self::Values) -> Erased;

    #[doc(hidden)]
    fn restore(vars: Erased) -> Self::Values;
}

impl<S: Shape, E: Differentiable, D: Device> Operands for &Tensor<S, E, D> {
    type Values = Tensor<S, E, D>;

    fn erase(&self) -> Erased {
        Self::erase_values(self)
    }

    fn erase_values(values: &Self::Values) -> Erased {
        Erased(vec![values.var.clone()])
    }

    fn restore(mut vars: Erased) -> Self::Values {
        Tensor::wrap(vars.0.remove(0))
    }
}

macro_rules! tuples {
    ($(($($shape:ident $element:ident $position:tt),*))*) => {$(
        impl<$($shape: Shape, $element: Differentiable,)* D: Device> Operands for ($(&Tensor<$shape, $element, D>,)*) {
            type Values = ($(Tensor<$shape, $element, D>,)*);

            fn erase(&self) -> Erased {
                Erased(vec![$(self.$position.var.clone()),*])
            }

            fn erase_values(values: &Self::Values) -> Erased {
                Erased(vec![$(values.$position.var.clone()),*])
            }

            fn restore(vars: Erased) -> Self::Values {
                ($(Tensor::wrap(vars.0[$position].clone()),)*)
            }
        }
    )*};
}

tuples! {
    (S0 E0 0, S1 E1 1)
    (S0 E0 0, S1 E1 1, S2 E2 2)
    (S0 E0 0, S1 E1 1, S2 E2 2, S3 E3 3)
}
