//! Shape-erased views and joins with their gradients. The typed shape operations are made of these.

use std::sync::Arc;

use smallvec::SmallVec;
use tensure_kernels::{Layout, Sizes};

use crate::autograd::linear::Region;
pub use crate::autograd::linear::{compact, expand, reshape};
use crate::autograd::{Call, Input, Inputs, Primitive, Var, apply};
use crate::error::Result;
use crate::raw::RawTensor;
use crate::raw::fusion::{defer_concat, is_deferring};

/// The view of `x` that `choose` makes of its layout. It must reach no element twice.
#[inline]
pub fn region(x: &Var, choose: impl Fn(&Layout) -> Result<Layout>) -> Result<Var> {
    chosen_region(x, &choose)
}

fn chosen_region(x: &Var, choose: &dyn Fn(&Layout) -> Result<Layout>) -> Result<Var> {
    let view = Arc::new(choose(x.layout())?);
    let region = match x.layout().is_dense() || !x.needs_grad() {
        true => view.clone(),
        false => Arc::new(choose(&x.layout().densified())?),
    };
    let part = apply(Region { view, region }, &mut [x.into()])?;
    if x.copies_slices_of(part.layout().len()) { compact(&part) } else { Ok(part) }
}

/// Keeps `len` neighbouring entries of an axis, from `start`.
pub fn narrow(x: &Var, axis: usize, start: usize, len: usize) -> Result<Var> {
    region(x, |layout| layout.narrow(axis, start, len))
}

/// The elements as one axis, in row-major order.
pub fn flatten(x: &Var) -> Result<Var> {
    reshape(x, &[x.layout().len()])
}

/// Adds an axis of size 1, which becomes axis number `axis`.
pub fn unsqueeze(x: &Var, axis: usize) -> Result<Var> {
    region(x, |layout| layout.unsqueeze(axis))
}

/// Makes the old axis `order[i]` the new axis `i`.
pub fn permute(x: &Var, order: &[usize]) -> Result<Var> {
    apply(Permute(Sizes::new(order)?), &mut [x.into()])
}

/// Exchanges the last two axes.
pub fn transpose(x: &Var) -> Result<Var> {
    ensure!(x.rank() >= 2, Shape, "shape {} does not have two axes to exchange", x.sizes());
    let mut order = axes(x);
    order.swap(x.rank() - 2, x.rank() - 1);
    permute(x, &order)
}

/// The numbers of the axes, in order.
pub fn axes(x: &RawTensor) -> Sizes {
    let mut axes = *x.sizes();
    axes.iter_mut().enumerate().for_each(|(axis, entry)| *entry = axis);
    axes
}

struct Permute(Sizes);

impl Primitive for Permute {
    fn forward(&mut self, call: &mut Call<'_, '_>) -> Result<RawTensor> {
        Ok(call.raw(0).with_layout(call.raw(0).layout().permute(&self.0)?))
    }

    fn vjp(&self, gradient: Var, inputs: &mut Inputs<'_>) -> Result<()> {
        let mut inverse = self.0;
        self.0.iter().enumerate().for_each(|(new, &old)| inverse[old] = new);
        inputs.add(0, move |_| permute(&gradient, &inverse))
    }
}

/// Joins tensors that differ only in the size of `axis`. Their gradients are views of the result's.
pub fn concat(parts: &[&Var], axis: isize) -> Result<Var> {
    let Some(first) = parts.first() else { bail!(Shape, "there are no tensors to join") };
    let mut parts = SmallVec::<[Input<'_>; 4]>::from_iter(parts.iter().map(|&part| part.into()));
    apply(Concat { axis: first.layout().axis(axis)?, lengths: SmallVec::new() }, &mut parts)
}

struct Concat {
    axis: usize,
    lengths: SmallVec<[usize; 4]>,
}

impl Primitive for Concat {
    fn forward(&mut self, call: &mut Call<'_, '_>) -> Result<RawTensor> {
        let parts = || call.inputs.iter().filter_map(Input::tensor);
        let deferred = match is_deferring() {
            true => defer_concat(
                call.device(),
                &SmallVec::<[_; 4]>::from_iter(parts().map(Var::raw)),
                self.axis,
            )?,
            false => None,
        };
        let joined = if let Some(deferred) = deferred {
            deferred
        } else if parts().any(|part| part.is_pending()) {
            // A part that waits is computed in its place.
            let layout = Layout::joined(&mut parts().map(|part| part.layout()), self.axis)?;
            let mut joined =
                RawTensor::new(call.device().allocate(call.raw(0).dtype(), layout.len())?, layout);
            let mut start = 0;
            for part in parts() {
                let len = part.sizes()[self.axis];
                joined.write_region(&layout.narrow(self.axis, start, len)?, part)?;
                start += len;
            }
            joined
        } else {
            let views = parts().map(|part| part.view()).collect::<Result<SmallVec<[_; 4]>>>()?;
            let (buffer, layout) = call.device().concat_regions(&views, self.axis)?;
            RawTensor::new(buffer, layout)
        };
        self.lengths.extend(parts().map(|part| part.sizes()[self.axis]));
        Ok(joined)
    }

    fn vjp(&self, gradient: Var, inputs: &mut Inputs<'_>) -> Result<()> {
        let mut start = 0;
        for (part, &len) in self.lengths.iter().enumerate() {
            inputs.add(part, |_| narrow(&gradient, self.axis, start, len))?;
            start += len;
        }
        Ok(())
    }
}
