//! Shape-erased views and joins with their gradients. The typed shape operations are made of these.

use std::sync::Arc;

use smallvec::SmallVec;
use tensure_kernels::{Layout, Scalar, Sizes};

use crate::autograd::Var;
use crate::error::Result;
use crate::raw::RawTensor;

/// The view of `x` that `choose` makes of its layout. It must reach no element twice.
///
/// The gradient is added into that region of `x`'s one gradient, so n slices cost O(n) in all.
#[inline]
pub fn region(x: &Var, choose: impl Fn(&Layout) -> Result<Layout>) -> Result<Var> {
    chosen_region(x, &choose)
}

fn chosen_region(x: &Var, choose: &dyn Fn(&Layout) -> Result<Layout>) -> Result<Var> {
    let (layout, view) = (x.layout(), Arc::new(choose(x.layout())?));
    if !x.needs_grad() {
        return Ok(x.with_layout(view).into());
    }
    let region =
        if layout.is_dense() { view.clone() } else { Arc::new(choose(&layout.densified())?) };
    let (result, whole) =
        (x.with_layout(view), region.len() == layout.len() && region.is_contiguous());
    Ok(Var::with_rule(result, &[x], move |gradient, inputs| {
        if whole {
            inputs.add(0, move |sizes| gradient.reshape(sizes))
        } else {
            inputs.add_region(0, &region, &gradient)
        }
    }))
}

/// Keeps `len` neighbouring entries of an axis, from `start`.
pub fn narrow(x: &Var, axis: usize, start: usize, len: usize) -> Result<Var> {
    region(x, |layout| layout.narrow(axis, start, len))
}

/// Adds an axis of size 1, which becomes axis number `axis`.
pub fn unsqueeze(x: &Var, axis: usize) -> Result<Var> {
    region(x, |layout| layout.unsqueeze(axis))
}

/// Makes the old axis `order[i]` the new axis `i`.
pub fn permute(x: &Var, order: &[usize]) -> Result<Var> {
    let result = x.with_layout(x.layout().permute(order)?);
    let mut inverse = Sizes::new(order)?;
    order.iter().enumerate().for_each(|(new, &old)| inverse[old] = new);
    Ok(Var::record(result, &[x], |_| {
        move |gradient, inputs| {
            let layout = gradient.layout().permute(&inverse)?;
            inputs.add(0, |_| Ok(gradient.into_layout(layout)))
        }
    }))
}

/// Exchanges the last two axes.
pub fn transpose(x: &Var) -> Result<Var> {
    ensure!(x.rank() >= 2, Shape, "shape {} does not have two axes to exchange", x.sizes());
    Ok(Var::record(x.transposed(), &[x], |_| {
        |gradient, inputs| inputs.add(0, move |_| Ok(gradient.transposed()))
    }))
}

/// Repeats `x` to `sizes` by NumPy's rule: axes are added in front, and those of size 1 stretch.
pub fn expand(x: &Var, sizes: &[usize]) -> Result<Var> {
    Ok(Var::record(x.expand(sizes)?, &[x], |_| |gradient, inputs| inputs.add(0, |_| Ok(gradient))))
}

/// The same elements under other sizes: a view where strides allow it, else a copy.
pub fn reshape(x: &Var, sizes: &[usize]) -> Result<Var> {
    Ok(Var::record(x.reshape(sizes)?, &[x], |_| {
        |gradient, inputs| inputs.add(0, move |sizes| gradient.reshape(sizes))
    }))
}

/// Joins tensors that differ only in the size of `axis`. Their gradients are views of the result's.
pub fn concat(parts: &[&Var], axis: isize) -> Result<Var> {
    let Some(first) = parts.first() else { bail!(Shape, "there are no tensors to join") };
    let axis = first.layout().axis(axis)?;
    let views = parts.iter().map(|part| part.view()).collect::<Result<SmallVec<[_; 4]>>>()?;
    let (buffer, layout) = first.device().concat_regions(&views, axis)?;
    Ok(Var::record(RawTensor::new(buffer, layout), parts, |_| {
        let lengths: SmallVec<[usize; 4]> = parts.iter().map(|part| part.sizes()[axis]).collect();
        move |gradient, inputs| {
            let mut start = 0;
            for (part, &len) in lengths.iter().enumerate() {
                inputs.add(part, |_| {
                    Ok(gradient.with_layout(gradient.layout().narrow(axis, start, len)?))
                })?;
                start += len;
            }
            Ok(())
        }
    }))
}

/// A copy of `x` with `values` in a region, which is a view of `x`'s dense layout.
pub fn overwrite(x: &Var, region: Layout, values: &Var) -> Result<Var> {
    let mut result = x.raw().clone();
    result.write_region(&region, values)?;
    Ok(Var::record(result, &[x, values], |_| {
        move |gradient, inputs| {
            let mut gradient = gradient.compact()?;
            inputs.add(1, |sizes| {
                RawTensor::dense(gradient.with_layout(region).copy_buffer()?, sizes)
            })?;
            inputs.add(0, |_| gradient.fill_region(&region, Scalar::ZERO).map(|()| gradient))
        }
    }))
}
