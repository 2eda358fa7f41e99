//! Reductions and other operations along axes.

mod cell;
mod plan;
mod rows;

pub use cell::Cell;
pub use plan::ReducePlan;
pub use rows::{CrossEntropy, RowNorm, Scaling};
pub(crate) use rows::{check_sort, float_rows, row_sizes};

use super::SliceKernel;
use crate::{Buffer, DType, Result, Scalar, View, ViewMut};

/// What to make of the elements along the reduced axes. A NaN among them makes a float result NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum. Integers and `bool` give `i64`, which wraps.
    Sum,
    /// The mean of floats or complex numbers.
    Mean,
    /// The product. Integers and `bool` give `i64`, which wraps.
    Prod,
    /// The least element.
    Min,
    /// The greatest element.
    Max,
    /// The row-major position of the first NaN, or else of the first least element, as `i64`.
    ArgMin,
    /// The row-major position of the first NaN, or else of the first greatest element, as `i64`.
    ArgMax,
    /// Whether any `bool` is true.
    Any,
    /// Whether every `bool` is true.
    All,
    /// The squared distances of floats from their mean, summed and divided by their count less
    /// `correction`.
    Variance {
        /// What to take from the count.
        correction: usize,
        /// Whether to give the square root, which is the standard deviation.
        root: bool,
    },
    /// The vector norm of floats, of this order.
    Norm(f64),
    /// The logarithm of the sum of the exponentials of floats.
    LogSumExp,
}

impl Reduction {
    /// The element type of the result, or an error if this makes no sense for `source`.
    #[inline]
    pub fn result_dtype(self, source: DType) -> Result<DType> {
        let (fits, result) = match self {
            Self::Sum | Self::Prod if !source.is_differentiable() => (true, DType::I64),
            Self::Sum | Self::Prod | Self::Mean => (source.is_differentiable(), source),
            Self::Min | Self::Max => (!source.is_complex(), source),
            Self::ArgMin | Self::ArgMax => (!source.is_complex(), DType::I64),
            Self::Any | Self::All => (source == DType::Bool, source),
            Self::Variance { .. } | Self::Norm(_) | Self::LogSumExp => (source.is_float(), source),
        };
        ensure!(fits, DType, "{self:?} does not take elements of {source}");
        Ok(result)
    }

    /// Whether the result is a position.
    pub(crate) fn finds_position(self) -> bool {
        matches!(self, Self::ArgMin | Self::ArgMax)
    }

    /// The result for no elements, if there is one.
    fn of_nothing(self) -> Option<Scalar> {
        match self {
            Self::Min | Self::Max | Self::ArgMin | Self::ArgMax => None,
            Self::Norm(order) if order < 0.0 || order.is_infinite() => None,
            Self::Sum | Self::Any | Self::Norm(_) => Some(Scalar::ZERO),
            Self::Prod | Self::All => Some(Scalar::ONE),
            Self::Mean | Self::Variance { .. } => Some(Scalar::Complex(f64::NAN, f64::NAN)),
            Self::LogSumExp => Some(Scalar::Float(f64::NEG_INFINITY)),
        }
    }
}

/// Reduces axes, and runs the fused operations on *rows*: the lines along a view's last axis.
pub trait ReduceKernel: SliceKernel {
    /// Reduces the distinct `axes`, and gives a dense buffer over the other axes.
    fn reduce_axes(&self, op: Reduction, source: View<'_>, axes: &[usize]) -> Result<Buffer> {
        plan::reduce(self, op, source, axes)
    }

    /// The backend's part of [`reduce_axes`](Self::reduce_axes).
    fn reduce_planned(&self, plan: &ReducePlan<'_>) -> Result<Buffer>;

    /// The softmax of each row of floats, or its logarithm.
    fn softmax_rows(&self, source: View<'_>, log: bool) -> Result<Buffer>;

    /// The gradient of the source of [`softmax_rows`](Self::softmax_rows), given its result.
    fn softmax_rows_backward(
        &self,
        result: View<'_>,
        upstream: View<'_>,
        log: bool,
    ) -> Result<Buffer>;

    /// Normalises each row.
    fn norm_rows(&self, norm: &RowNorm<'_>) -> Result<Buffer>;

    /// The gradient of a norm's source and, if `affine`, those of a weight and a bias as the two
    /// rows of one buffer.
    fn norm_rows_backward(
        &self,
        norm: &RowNorm<'_>,
        upstream: View<'_>,
        affine: bool,
    ) -> Result<(Buffer, Option<Buffer>)>;

    /// [`norm_rows_backward`](Self::norm_rows_backward) that adds the source's gradient to the dense
    /// `sum`, as where the source also feeds a residual connection.
    fn add_norm_gradient(
        &self,
        norm: &RowNorm<'_>,
        upstream: View<'_>,
        affine: bool,
        sum: &mut Buffer,
    ) -> Result<Option<Buffer>> {
        add_norm_gradient_in_passes(self, norm, upstream, affine, sum)
    }

    /// The loss, and the divisor that it was averaged with, which the gradient needs.
    fn cross_entropy_rows(&self, loss: &CrossEntropy<'_>) -> Result<(Buffer, Buffer)>;

    /// The gradient of the logits. `upstream` has the shape of the labels.
    fn cross_entropy_rows_backward(
        &self,
        loss: &CrossEntropy<'_>,
        divisor: &Buffer,
        upstream: View<'_>,
    ) -> Result<Buffer>;

    /// A step of a recurrent cell, given the projections of the input and of the hidden state, and
    /// the old state. Each row of the result has what the cell [keeps](Cell::kept).
    fn cell_rows(&self, cell: Cell, operands: [View<'_>; 3]) -> Result<Buffer>;

    /// The [gradients](Cell::gradients) of a step, given its result, the gradient of the new state,
    /// and the old state.
    fn cell_rows_backward(&self, cell: Cell, operands: [View<'_>; 3]) -> Result<Buffer>;

    /// The running sums of each row, in the type of [`Reduction::Sum`].
    fn cumsum_rows(&self, source: View<'_>) -> Result<Buffer>;

    /// For each row, the `i64` positions of its first `count` elements in sorted order. Equal
    /// elements keep their order, and NaN is greater than every number.
    fn argsort_rows(&self, source: View<'_>, descending: bool, count: usize) -> Result<Buffer>;
}

/// [`ReduceKernel::add_norm_gradient`] by way of a buffer of its own.
pub(crate) fn add_norm_gradient_in_passes(
    device: &(impl ReduceKernel + ?Sized),
    norm: &RowNorm<'_>,
    upstream: View<'_>,
    affine: bool,
    sum: &mut Buffer,
) -> Result<Option<Buffer>> {
    let (gradient, sums) = device.norm_rows_backward(norm, upstream, affine)?;
    let layout = norm.source.layout().densified();
    device.add_region(View::new(&gradient, &layout)?, ViewMut::new(sum, &layout)?)?;
    Ok(sums)
}
