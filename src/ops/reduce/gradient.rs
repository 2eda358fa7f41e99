//! The gradient of each reduction, written in tensor operations.

use tensure_kernels::traits::Function::{Abs, Div, Eq, Exp, Mul, Pow, Sign, Sub};
use tensure_kernels::traits::Reduction;
use tensure_kernels::{DType, Scalar, Sizes};

use crate::error::Result;
use crate::ops::elementwise::raw::{binary, cast, choose, conjugate, unary};
use crate::raw::RawTensor;

/// The gradient of a source of these `sizes` whose sorted `axes` were reduced. All but sums and means
/// have `saved` the source and the result.
pub fn of_source(
    op: Reduction,
    sizes: &Sizes,
    axes: &[usize],
    saved: Option<&[RawTensor; 2]>,
    upstream: RawTensor,
) -> Result<RawTensor> {
    let (reduced, dtype) = (Reduced { sizes, axes }, upstream.dtype());
    let upstream = reduced.restore(upstream)?;
    match saved {
        None => {
            let share = match op {
                Reduction::Mean => binary(Div, &upstream, reduced.count())?,
                _ => upstream,
            };
            let layout = share.layout().expand(sizes)?;
            Ok(share.into_layout(layout))
        }
        Some([x, _]) if x.layout().is_empty() => Ok(x.clone()),
        // Neither a rounded result nor a count of ties is precise enough in 16 bits.
        Some([x, _]) if dtype.is_half() => {
            let (x, upstream) = (cast(x, DType::F32)?, cast(&upstream, DType::F32)?);
            cast(&reduced.gradient(op, &x, &reduced.apply(op, &x)?, &upstream)?, dtype)
        }
        Some([x, y]) => reduced.gradient(op, x, &reduced.restore(y.clone())?, &upstream),
    }
}

/// The axes of a reduction, and the sizes of its source.
struct Reduced<'a> {
    sizes: &'a Sizes,
    axes: &'a [usize],
}

impl Reduced<'_> {
    fn count(&self) -> f64 {
        self.axes.iter().map(|&axis| self.sizes[axis] as f64).product()
    }

    /// A view of something shaped like the result that broadcasts to the source.
    #[inline]
    fn restore(&self, result: RawTensor) -> Result<RawTensor> {
        if result.rank() == 0 || result.rank() == self.sizes.len() {
            return Ok(result);
        }
        let layout =
            self.axes.iter().try_fold(*result.layout(), |layout, &axis| layout.unsqueeze(axis))?;
        Ok(result.into_layout(layout))
    }

    /// Another reduction over the same axes, which it keeps.
    fn apply(&self, op: Reduction, x: &RawTensor) -> Result<RawTensor> {
        let kept = self.axes.iter().fold(*self.sizes, |sizes, &axis| sizes.with(axis, 1));
        RawTensor::dense(x.device().reduce_axes(op, x.view()?, self.axes)?, &kept)
    }

    fn gradient(
        &self,
        op: Reduction,
        x: &RawTensor,
        y: &RawTensor,
        g: &RawTensor,
    ) -> Result<RawTensor> {
        match op {
            Reduction::Min | Reduction::Max => self.among_ties(x, y, g),
            Reduction::Prod => self.of_product(x, g),
            Reduction::LogSumExp => binary(Mul, unary(Exp, binary(Sub, x, y)?)?, g),
            Reduction::Variance { correction, root } => {
                let factor =
                    if root { unless_zero(y, &binary(Div, g, y)?)? } else { binary(Mul, g, 2.0)? };
                let factor = binary(Div, &factor, (self.count() - correction as f64).max(0.0))?;
                binary(Mul, binary(Sub, x, &self.apply(Reduction::Mean, x)?)?, &factor)
            }
            Reduction::Norm(0.0) => RawTensor::full(x.device(), x.dtype(), x.sizes(), Scalar::ZERO),
            Reduction::Norm(2.0) => binary(Mul, x, &unless_zero(y, &binary(Div, g, y)?)?),
            Reduction::Norm(order) => {
                let of_magnitude = match order {
                    1.0 => g.clone(),
                    _ if order.is_infinite() => self.among_ties(&unary(Abs, x)?, y, g)?,
                    _ => {
                        let ratio = binary(Div, unary(Abs, x)?, y)?;
                        unless_zero(x, &binary(Mul, binary(Pow, &ratio, order - 1.0)?, g)?)?
                    }
                };
                binary(Mul, unary(Sign, x)?, &of_magnitude)
            }
            _ => bail!(Gradient, "{op:?} has no gradient"),
        }
    }

    /// Shares `g` equally among the elements of `x` that equal `y`.
    fn among_ties(&self, x: &RawTensor, y: &RawTensor, g: &RawTensor) -> Result<RawTensor> {
        let ties = cast(&binary(Eq, x, y)?, x.dtype())?;
        binary(Mul, &ties, binary(Div, g, &self.apply(Reduction::Sum, &ties)?)?)
    }

    /// Each element gets the product of the others, which is found without dividing by a zero.
    fn of_product(&self, x: &RawTensor, g: &RawTensor) -> Result<RawTensor> {
        let is_zero = binary(Eq, x, 0.0)?;
        let factors = choose(&is_zero, 1.0, x)?;
        let others = conjugate(&binary(Div, self.apply(Reduction::Prod, &factors)?, factors)?)?;
        let zeros = self.apply(Reduction::Sum, &is_zero)?;
        let no_other_zero = binary(Eq, &zeros, &cast(&is_zero, DType::I64)?)?;
        choose(&no_other_zero, binary(Mul, &others, g)?, 0.0)
    }
}

/// `values`, with zero wherever `test` is zero.
fn unless_zero(test: &RawTensor, values: &RawTensor) -> Result<RawTensor> {
    choose(&binary(Eq, test, 0.0)?, 0.0, values)
}
