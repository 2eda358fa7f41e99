//! Reductions, and the other operations along an axis.

mod axes;
pub(crate) mod entropy;
mod gradient;
mod methods;
pub(crate) mod norm;
mod order;
pub(crate) mod softmax;
mod statistics;

use tensure_kernels::Sizes;
use tensure_kernels::traits::Reduction;

use super::view;
use crate::autograd::Var;
use crate::error::Result;
use crate::raw::RawTensor;

pub(crate) mod public {
    pub use super::axes::{ReduceAxes, Reduced};
    pub use super::prelude::*;
}

pub(crate) mod prelude {
    pub use super::axes::Keep;
}

/// Reduces every axis.
pub fn reduce_all(x: &Var, op: Reduction) -> Result<Var> {
    let mut axes = *x.sizes();
    axes.iter_mut().enumerate().for_each(|(axis, entry)| *entry = axis);
    reduce_sorted(x, op, axes, &[])
}

/// Reduces axes that may count from the end. If `keep`, they stay with size 1.
pub fn reduce(x: &Var, op: Reduction, indices: &[isize], keep: bool) -> Result<Var> {
    let mut axes = Sizes::SCALAR;
    for &index in indices {
        let axis = x.layout().axis(index)?;
        ensure!(!axes.contains(&axis), Index, "axis {axis} of shape {} is named twice", x.sizes());
        axes.push(axis)?;
    }
    axes.order_by(|axis| axis);
    let shrink = |sizes: Sizes, &axis| if keep { sizes.with(axis, 1) } else { sizes.without(axis) };
    reduce_sorted(x, op, axes, &axes.iter().rev().fold(*x.sizes(), shrink))
}

fn reduce_sorted(x: &Var, op: Reduction, axes: Sizes, sizes: &[usize]) -> Result<Var> {
    let result = RawTensor::dense(x.device().reduce_axes(op, x.view()?, &axes)?, sizes)?;
    Ok(Var::record(result, &[x], |result| {
        let saved = (!matches!(op, Reduction::Sum | Reduction::Mean))
            .then(|| Box::new([x.raw().clone(), result.clone()]));
        move |upstream, inputs| {
            inputs.add(0, |sizes| gradient::of_source(op, sizes, &axes, saved.as_deref(), upstream))
        }
    }))
}

/// Runs an operation on rows along any axis. The result is a view with that axis back in its place.
fn along(x: &Var, axis: isize, on_rows: impl FnOnce(&Var) -> Result<Var>) -> Result<Var> {
    let axis = x.layout().axis(axis)?;
    if axis + 1 == x.rank() {
        return on_rows(x);
    }
    let mut order = *x.sizes();
    order.iter_mut().enumerate().for_each(|(axis, entry)| *entry = axis);
    let mut back = order;
    order[axis..].rotate_left(1);
    back[axis..].rotate_right(1);
    view::permute(&on_rows(&view::permute(x, &order)?)?, &back)
}
