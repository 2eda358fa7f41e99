//! Linear layers with what follows them, as one operation.
//!
//! An activation or a residual is applied to each block of a product while it is in the cache. In a
//! pair of layers, so is the activation's derivative, to the product that goes back between them.

use smallvec::SmallVec;
use tensure_kernels::DType;
use tensure_kernels::traits::{Argument, Derivative, Finish, Finished, Function, Map, Product};

use super::{add_product, is_column_major, matmul};
use crate::autograd::{Inputs, Var};
use crate::error::Result;
use crate::ops::elementwise::{binary, cast, raw, unary};
use crate::ops::view;
use crate::raw::RawTensor;

/// `x · weightᵀ + bias` on the last axis. The weight may be of a narrower type than `x`.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    pub weight: &'a Var,
    pub bias: Option<&'a Var>,
}

/// `activation(layer(x)) + residual`.
pub fn linear(
    x: &Var,
    layer: Affine<'_>,
    activation: Option<Function>,
    residual: Option<&Var>,
) -> Result<Var> {
    let (y, residual) = match activation {
        _ if !layer.fuses(x, x.sizes().last()) => {
            let y = layer.composed(x)?;
            (if let Some(function) = activation { unary(function, y)? } else { y }, residual)
        }
        None if fits(residual, x, layer) => (fused(x, layer, None, None, residual)?, None),
        _ => (fused(x, layer, activation, None, None)?, residual),
    };
    if let Some(residual) = residual { binary(Function::Add, y, residual) } else { Ok(y) }
}

/// `second(activation(first(x))) + residual`.
pub fn feed_forward(
    x: &Var,
    [first, second]: [Affine<'_>; 2],
    activation: Function,
    residual: Option<&Var>,
) -> Result<Var> {
    if first.fuses(x, x.sizes().last())
        && second.fuses(x, first.weight.sizes().first())
        && fits(residual, x, second)
    {
        return fused(x, first, Some(activation), Some(second), residual);
    }
    linear(&linear(x, first, Some(activation), None)?, second, None, residual)
}

/// Whether a residual, if there is one, has the sizes of the result of `last`.
fn fits(residual: Option<&Var>, x: &Var, last: Affine<'_>) -> bool {
    let sizes = x.sizes().with(x.rank() - 1, last.weight.sizes()[0]);
    residual.is_none_or(|residual| *residual.sizes() == sizes)
}

/// About how many elements of a half-precision weight are widened at a time. They stay in the cache.
const WIDENED_AT_ONCE: usize = 1 << 20;

impl Affine<'_> {
    /// Whether the kernels can take this layer, on `inputs` features of the type and device of `x`.
    fn fuses(self, x: &Var, inputs: Option<&usize>) -> bool {
        x.dtype() == DType::F32
            && matches!(**self.weight.sizes(), [_, ref width] if Some(width) == inputs)
            && (self.weight.dtype() == DType::F32 || x.device().widens_right_sides())
    }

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

    /// The layer on a matrix, outside the graph.
    fn apply(self, rows: &RawTensor, finish: Option<Finish<'_>>) -> Result<Outcome> {
        let (weight, bias) = (self.weight.transposed(), self.bias.map(|bias| bias.view()));
        let product = Product::new(rows.view()?, weight.view()?, bias.transpose()?)?;
        finished(if self.weight.is_tracked() { product } else { product.frozen() }, rows, finish)
    }
}

/// A product's values, and the slopes of its activation if they were asked for.
type Outcome = (RawTensor, Option<RawTensor>);

fn finished(product: Product<'_>, left: &RawTensor, finish: Option<Finish<'_>>) -> Result<Outcome> {
    let tensor = |buffer| RawTensor::new(buffer, *product.result());
    let Some(finish) = finish else {
        return Ok((tensor(left.device().multiply_matrices(&product)?), None));
    };
    let Finished { values, slopes } = left.device().multiply_and_finish(&product, finish)?;
    Ok((tensor(values), slopes.map(tensor)))
}

/// A tensor as a matrix with a row for each place on its leading axes.
fn as_rows(x: &RawTensor) -> Result<RawTensor> {
    let (width, leading) = x.sizes().split_last().expect("a layer's input has an axis");
    if leading.len() == 1 { Ok(x.clone()) } else { x.reshape(&[leading.iter().product(), *width]) }
}

/// One or two layers that [fuse](Affine::fuses), with an activation after the first. A residual
/// [`fits`], and does not come straight after the activation.
fn fused(
    x: &Var,
    first: Affine<'_>,
    activation: Option<Function>,
    second: Option<Affine<'_>>,
    residual: Option<&Var>,
) -> Result<Var> {
    let (rows, addend) = (as_rows(x)?, residual.map(|residual| as_rows(residual)).transpose()?);
    let addend = addend.as_ref().map(RawTensor::view).transpose()?;
    let add = addend.map(|addend| Finish::Binary(Map::Value(Function::Add), addend));
    let goes_deep =
        [Some(x), Some(first.weight), first.bias].into_iter().flatten().any(Var::needs_grad);
    let activate = activation.map(|function| match function.derivative(0) {
        Some(Derivative::Kernel(_, [_, Argument::Input(_)])) if goes_deep => {
            Finish::WithSlopes(function)
        }
        _ => Finish::Unary(function),
    });
    let (hidden, slopes) = first.apply(&rows, activate.or(add))?;
    let result = match second {
        Some(second) => second.apply(&hidden, add)?.0,
        None => hidden.clone(),
    };
    let result = match x.rank() {
        2 => result,
        rank => result.reshape(&x.sizes().with(rank - 1, result.sizes()[1]))?,
    };

    let layers = [Some(first), second].into_iter().flatten();
    let parameters = layers.flat_map(|layer| [Some(layer.weight), layer.bias]);
    let inputs: SmallVec<[_; 6]> =
        [Some(x)].into_iter().chain(parameters).chain([residual]).flatten().collect();
    Ok(Var::record(result, &inputs, |_| {
        let slope = activation.filter(|_| goes_deep).map(|function| match slopes {
            Some(slopes) => (Map::Value(Function::Mul), slopes),
            None => (Map::Gradient(function, 0), hidden.clone()),
        });
        let first = Layer::new(first, 1, rows, x.needs_grad());
        let second = second.map(|layer| Layer::new(layer, first.end(), hidden, goes_deep));
        let rule = Rule { first, slope, second, residual: residual.map(|_| inputs.len() - 1) };
        move |gradient, inputs| rule.run(gradient, inputs)
    }))
}

/// What the gradients of one layer need.
struct Layer {
    /// The position of the weight among the inputs. The bias, if there is one, has the next.
    position: usize,
    has_bias: bool,
    is_column_major: bool,
    /// The layer's input if the weight takes a gradient, and the weight if the input does.
    input: Option<RawTensor>,
    weight: Option<RawTensor>,
}

impl Layer {
    fn new(layer: Affine<'_>, position: usize, input: RawTensor, input_needs_grad: bool) -> Self {
        Self {
            position,
            has_bias: layer.bias.is_some(),
            is_column_major: is_column_major(layer.weight),
            input: layer.weight.needs_grad().then_some(input),
            weight: input_needs_grad.then(|| layer.weight.raw().clone()),
        }
    }

    /// The position after its parameters.
    fn end(&self) -> usize {
        self.position + 1 + usize::from(self.has_bias)
    }

    fn add_to_parameters(&self, gradient: &RawTensor, inputs: &mut Inputs<'_>) -> Result<()> {
        if self.has_bias {
            inputs.add(self.position + 1, |_| Ok(gradient.clone()))?;
        }
        let Some(input) = &self.input else { return Ok(()) };
        add_product(inputs, self.position, [gradient, input], [true, false], self.is_column_major)
    }
}

struct Rule {
    first: Layer,
    /// What turns the gradient of the activation's result into that of its input.
    slope: Option<(Map, RawTensor)>,
    second: Option<Layer>,
    residual: Option<usize>,
}

impl Rule {
    fn run(&self, upstream: RawTensor, inputs: &mut Inputs<'_>) -> Result<()> {
        let mut gradient = as_rows(&upstream)?;
        // Nothing else may hold the gradient if the activation is to write over it.
        let residual = self.residual.map(|position| (position, upstream.clone()));
        drop(upstream);
        if let Some(second) = &self.second {
            second.add_to_parameters(&gradient, inputs)?;
        }
        let goes_on = match (&self.second, &self.slope) {
            (None, None) => true,
            (None, Some((map, kept))) => {
                gradient = raw::mapped(*map, gradient, kept)?;
                true
            }
            (Some(Layer { weight: Some(weight), .. }), Some((map, kept))) => {
                let product = Product::new(gradient.view()?, weight.view()?, None)?;
                gradient =
                    finished(product, &gradient, Some(Finish::Binary(*map, kept.view()?)))?.0;
                true
            }
            (Some(_), _) => false,
        };
        if goes_on {
            self.first.add_to_parameters(&gradient, inputs)?;
        }
        if let Some(weight) = &self.first.weight {
            add_product(inputs, 0, [&gradient, weight], [false; 2], false)?;
        }
        drop(gradient);
        residual.map_or(Ok(()), |(position, upstream)| inputs.add(position, |_| Ok(upstream)))
    }
}
