//! A linear layer as one operation, which reads its weight where and as it is held.

use std::borrow::Cow;

use tensure_kernels::DType;

use super::matmul;
use super::multiply::{Factors, add_product};
use crate::autograd::{Call, Inputs, Primitive, Saves, Var, apply};
use crate::error::Result;
use crate::ops::elementwise::cast;
use crate::ops::view;
use crate::raw::RawTensor;
use crate::raw::fusion::defer_product;

/// `x · weightᵀ + bias` on the last axis. The weight may be of a narrower type than `x`.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    pub weight: &'a Var,
    pub bias: Option<&'a Var>,
}

pub fn linear(x: &Var, layer: Affine<'_>) -> Result<Var> {
    let Affine { weight, bias } = layer;
    let is_direct = x.dtype() == DType::F32
        && x.sizes().last() == weight.sizes().last()
        && (weight.dtype() == DType::F32 || x.device().widens_right_sides());
    if !is_direct {
        return layer.composed(x);
    }
    // A node has room in itself for two inputs.
    apply(Linear, &mut [x.into(), weight.into(), bias.into()][..2 + usize::from(bias.is_some())])
}

/// About how many elements of a half-precision weight are widened at a time. They stay in the cache.
const WIDENED_AT_ONCE: usize = 1 << 20;

impl Affine<'_> {
    /// The layer in plain operations.
    fn composed(self, x: &Var) -> Result<Var> {
        let Self { weight, bias } = self;
        let (rows, step) = (weight.sizes()[0], WIDENED_AT_ONCE.div_ceil(weight.sizes()[1].max(1)));
        if weight.dtype() == x.dtype() || rows <= step {
            return matmul(x, &view::transpose(&cast(weight, x.dtype())?)?, bias);
        }
        let block = |start: usize| {
            let part = |all: &Var| view::narrow(all, 0, start, step.min(rows - start));
            Affine { weight: &part(weight)?, bias: bias.map(part).transpose()?.as_ref() }
                .composed(x)
        };
        let blocks = (0..rows).step_by(step).map(block).collect::<Result<Vec<_>>>()?;
        view::concat(&Vec::from_iter(&blocks), -1)
    }
}

/// The sizes of a tensor as a matrix with a row for each place on its leading axes.
fn row_sizes(x: &RawTensor) -> [usize; 2] {
    let (width, leading) = x.sizes().split_last().expect("a layer's input has an axis");
    [leading.iter().product(), *width]
}

fn as_rows(x: &RawTensor) -> Result<Cow<'_, RawTensor>> {
    Ok(if x.rank() == 2 { Cow::Borrowed(x) } else { Cow::Owned(x.reshape(&row_sizes(x))?) })
}

/// Its inputs are `x`, the weight and the bias.
struct Linear;

impl Primitive for Linear {
    fn forward(&mut self, call: &mut Call<'_, '_>) -> Result<RawTensor> {
        let (x, rows) = (call.raw(0), as_rows(call.raw(0))?);
        let is_frozen = !call.inputs[1].tensor().is_some_and(Var::is_tracked);
        let factors = Factors::new([&rows, call.raw(1)], [false, true]);
        let (device, bias) = (call.device(), call.optional(2));
        let result = if device.has_costly_launches()
            && !call.is_recorded
            && let Some(lazy) = defer_product(device, &rows, call.raw(1), bias)?
        {
            lazy
        } else {
            Factors { bias, is_frozen, ..factors }.multiply(device)?
        };
        match x.rank() {
            2 => Ok(result),
            rank => result.reshape(&x.sizes().with(rank - 1, result.sizes()[1])),
        }
    }

    fn saves(&self, call: &Call<'_, '_>) -> Saves {
        Saves::inputs([call.needs_grad(1), call.needs_grad(0)])
    }

    fn vjp(&self, gradient: Var, inputs: &mut Inputs<'_>) -> Result<()> {
        let rows = |x: &Var| view::reshape(x, &row_sizes(x));
        inputs.add(2, |_| Ok(gradient.clone()))?;
        if let Some(x) = inputs.optional(0) {
            inputs.add(1, |_| matmul(&view::transpose(&rows(&gradient)?)?, &rows(&x)?, None))?;
        }
        let Some(weight) = inputs.optional(1) else { return Ok(()) };
        inputs.add(0, |_| matmul(&gradient, &cast(&weight, gradient.dtype())?, None))
    }

    fn fused_vjp(&self, upstream: Var, inputs: &mut Inputs<'_>) -> Result<()> {
        let gradient = &*as_rows(&upstream)?;
        inputs.add(2, |_| Ok(gradient.clone()))?;
        if let (Some(x), Some(_)) = (inputs.saved(0), inputs.wanted(1)) {
            add_product(inputs, 1, Factors::new([gradient, &*as_rows(x)?], [true, false]))?;
        }
        let Some(weight) = inputs.saved(1) else { return Ok(()) };
        add_product(inputs, 0, Factors::new([gradient, weight], [false; 2]))
    }
}
