//! Losses. Each gives the mean, and its `_each` form the terms of that mean.

mod classes;
mod elements;

pub use classes::{
    kl_div, kl_div_each, nll_loss, nll_loss_each, soft_cross_entropy, soft_cross_entropy_each,
    try_kl_div, try_kl_div_each, try_nll_loss, try_nll_loss_each, try_soft_cross_entropy,
    try_soft_cross_entropy_each,
};
pub use elements::*;
use tensure_kernels::Scalar;
use tensure_kernels::traits::Reduction;

use crate::autograd::Var;
use crate::error::Result;
use crate::ops::elementwise::raw;
use crate::ops::reduce::reduce_all;
use crate::raw::RawTensor;

/// `x` where `mask` is true, and zero elsewhere even if `x` is not finite there.
pub(super) fn keep_where(mask: &RawTensor, x: &Var) -> Result<Var> {
    Ok(Var::record(raw::choose(mask, x.raw(), Scalar::ZERO)?, &[x], |_| {
        let mask = mask.clone();
        move |gradient, inputs| inputs.add(0, |_| raw::choose(&mask, gradient, Scalar::ZERO))
    }))
}

fn mean(terms: Var) -> Result<Var> {
    reduce_all(&terms, Reduction::Mean)
}

/// Run-time sizes must agree as the types do: a loss never broadcasts.
fn check_alike(prediction: &Var, target: &Var) -> Result<()> {
    let (a, b) = (prediction.sizes(), target.sizes());
    ensure!(a == b, Shape, "the prediction has shape {a}, and the target {b}");
    Ok(())
}
