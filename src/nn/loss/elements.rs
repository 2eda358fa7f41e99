//! Losses with one term for each element.

use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::Shape;

use super::{check_alike, mean};
use crate::autograd::Var;
use crate::error::Result;
use crate::ops::elementwise::Function::{Abs, Add, Minimum, Mul, Neg, Softplus, Square, Sub};
use crate::ops::elementwise::{binary, unary};
use crate::tensor::Tensor;

macro_rules! losses {
    ($($(#[$doc:meta])* $name:ident $mean:ident $each:ident($($setting:ident),*) $terms:ident;)*) => {$(
        $(#[$doc])*
        #[operation]
        pub fn $mean<S: Shape, E: Float, D: Device>(
            prediction: &Tensor<S, E, D>, target: &Tensor<S, E, D>, $($setting: f64),*
        ) -> Result<Tensor<(), E, D>> {
            mean($each(prediction, target, $($setting),*)?.var).map(Tensor::wrap)
        }

        #[doc = concat!("The terms of [`", stringify!($name), "`], to weight, mask or sum.")]
        #[operation]
        pub fn $each<S: Shape, E: Float, D: Device>(
            prediction: &Tensor<S, E, D>, target: &Tensor<S, E, D>, $($setting: f64),*
        ) -> Result<Tensor<S, E, D>> {
            check_alike(&prediction.var, &target.var)?;
            $terms(&prediction.var, &target.var, $($setting),*).map(Tensor::wrap)
        }
    )*};
}

losses! {
    /// The mean squared error.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (x, y) = (dev.tensor([1f32, 5.]), dev.tensor([2., 2.]));
    /// assert_eq!((mse_loss(&x, &y).item(), mse_loss_each(&x, &y).array()), (5., [1., 9.]));
    /// ```
    mse_loss try_mse_loss try_mse_loss_each() squared;

    /// The mean absolute error.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (x, y) = (dev.tensor([1f32, 5.]), dev.tensor([2., 2.]));
    /// assert_eq!((l1_loss(&x, &y).item(), l1_loss_each(&x, &y).array()), (2., [1., 3.]));
    /// ```
    l1_loss try_l1_loss try_l1_loss_each() absolute;

    /// Half the squared error up to an error of `delta`, and a straight line beyond.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (x, y) = (dev.tensor([1f32, 5.]), dev.tensor([2., 2.]));
    /// assert_eq!((huber_loss(&x, &y, 1.0).item(), huber_loss_each(&x, &y, 1.0).array()), (1.5, [0.5, 2.5]));
    /// ```
    huber_loss try_huber_loss try_huber_loss_each(delta) huber;

    /// The cross entropy between the sigmoid of each logit and a probability, exact for large logits.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (x, y) = (dev.tensor([-200f32, 200.]), dev.tensor([1., 1.]));
    /// assert_eq!(binary_cross_entropy_with_logits(&x, &y).item(), 100.);
    /// assert_eq!(binary_cross_entropy_with_logits_each(&x, &y).array(), [200., 0.]);
    /// ```
    binary_cross_entropy_with_logits try_binary_cross_entropy_with_logits try_binary_cross_entropy_with_logits_each() logistic;
}

fn squared(x: &Var, y: &Var) -> Result<Var> {
    unary(Square, binary(Sub, x, y)?)
}

fn absolute(x: &Var, y: &Var) -> Result<Var> {
    unary(Abs, binary(Sub, x, y)?)
}

fn huber(x: &Var, y: &Var, delta: f64) -> Result<Var> {
    ensure!(delta > 0.0, Argument, "delta must be above 0, not {delta}");
    let error = absolute(x, y)?;
    let curved = binary(Minimum, &error, delta)?;
    binary(Mul, binary(Sub, error, binary(Mul, &curved, 0.5)?)?, curved)
}

/// A sum of two terms that are never negative, so nothing cancels.
fn logistic(logits: &Var, target: &Var) -> Result<Var> {
    let if_true = binary(Mul, unary(Softplus, unary(Neg, logits)?)?, target)?;
    binary(Add, if_true, binary(Mul, unary(Softplus, logits)?, binary(Sub, 1.0, target)?)?)
}
