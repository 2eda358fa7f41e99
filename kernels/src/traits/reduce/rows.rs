//! The checked arguments of the operations on rows.

use crate::{DType, Result, View};

/// The number of rows and their length.
#[inline]
pub(crate) fn row_sizes(source: View<'_>) -> Result<(usize, usize)> {
    let Some((&len, outer)) = source.layout().sizes().split_last() else {
        bail!(Shape, "a tensor of shape () has no last axis")
    };
    Ok((outer.iter().product(), len))
}

/// [`row_sizes`] for floats. `alike` must have the same sizes and type.
#[inline]
pub(crate) fn float_rows(source: View<'_>, alike: View<'_>) -> Result<(usize, usize)> {
    ensure!(source.dtype().is_float(), DType, "expected floats, found {}", source.dtype());
    expect(alike, "a gradient", source.layout().sizes(), source.dtype())?;
    row_sizes(source)
}

/// [`row_sizes`] for rows that can be sorted, and that have at least `count` elements.
pub(crate) fn check_sort(source: View<'_>, count: usize) -> Result<(usize, usize)> {
    ensure!(!source.dtype().is_complex(), DType, "complex numbers have no order");
    let (rows, len) = row_sizes(source)?;
    ensure!(count <= len, Index, "cannot take {count} elements from an axis of size {len}");
    Ok((rows, len))
}

#[inline]
pub(super) fn expect(view: View<'_>, what: &str, sizes: &[usize], dtype: DType) -> Result<()> {
    let found = view.layout().sizes();
    ensure!(
        **found == *sizes,
        Shape,
        "expected {what} of shape {}, found {found}",
        crate::Tuple(sizes)
    );
    view.buffer().expect_dtype(dtype)
}

/// What a norm does to a row before its weight and bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scaling {
    /// `(x - mean) / sqrt(variance + eps)`, with the biased variance.
    Standard,
    /// `x / sqrt(mean(x²) + eps)`.
    RootMeanSquare,
    /// `x / max(sqrt(sum(x²)), eps)`.
    Length,
}

/// A normalisation of each row of floats.
pub struct RowNorm<'a> {
    pub(crate) scaling: Scaling,
    pub(crate) eps: f64,
    pub(crate) source: View<'a>,
    pub(crate) weight: Option<View<'a>>,
    pub(crate) bias: Option<View<'a>>,
    pub(crate) rows: usize,
    pub(crate) len: usize,
}

impl<'a> RowNorm<'a> {
    /// Checks that the weight and the bias are each as long as a row.
    pub fn new(
        scaling: Scaling,
        eps: f64,
        source: View<'a>,
        weight: Option<View<'a>>,
        bias: Option<View<'a>>,
    ) -> Result<Self> {
        let (rows, len) = float_rows(source, source)?;
        ensure!(
            eps >= 0.0 && eps.is_finite(),
            Argument,
            "eps must be finite and at least 0, not {eps}"
        );
        for (view, what) in [(weight, "a weight"), (bias, "a bias")] {
            view.map_or(Ok(()), |view| expect(view, what, &[len], source.dtype()))?;
        }
        Ok(Self { scaling, eps, source, weight, bias, rows, len })
    }
}

/// The cross entropy between the softmax of each row of logits and a class.
///
/// With `p` the softmax, `w` the class weights, `s` the smoothing and `y` the label, a row's loss is
/// `-(1 - s) w[y] ln p[y] - s mean(w ln p)`. An ignored row has no loss and no weight. The average
/// divides the sum of the losses by that of the `w[y]`.
pub struct CrossEntropy<'a> {
    pub(crate) logits: View<'a>,
    pub(crate) labels: View<'a>,
    pub(crate) weights: Option<View<'a>>,
    pub(crate) smoothing: f64,
    pub(crate) ignored: Option<i64>,
    pub(crate) averaged: bool,
    pub(crate) rows: usize,
    pub(crate) classes: usize,
}

impl<'a> CrossEntropy<'a> {
    /// Checks the shapes and the smoothing. Unless it is `averaged`, the loss has one element for each row.
    pub fn new(
        logits: View<'a>,
        labels: View<'a>,
        weights: Option<View<'a>>,
        smoothing: f64,
        ignored: Option<i64>,
        averaged: bool,
    ) -> Result<Self> {
        let (rows, classes) = float_rows(logits, logits)?;
        let (sizes, found) = (logits.layout().sizes(), labels.layout().sizes());
        let wanted = sizes.without(sizes.len() - 1);
        ensure!(
            wanted == *found,
            Shape,
            "logits of shape {sizes} need labels of shape {wanted}, not {found}"
        );
        labels.buffer().expect_dtype(DType::I64)?;
        ensure!(classes > 0 || rows == 0, Shape, "logits of shape {sizes} have no classes");
        weights.map_or(Ok(()), |view| expect(view, "class weights", &[classes], logits.dtype()))?;
        ensure!(
            (0.0..=1.0).contains(&smoothing),
            Argument,
            "label smoothing must be from 0 to 1, not {smoothing}"
        );
        Ok(Self { logits, labels, weights, smoothing, ignored, averaged, rows, classes })
    }

    /// Checks the other arguments of the gradient.
    pub(crate) fn check_backward(&self, divisor: &crate::Buffer, upstream: View<'_>) -> Result<()> {
        divisor.expect_dtype(self.logits.dtype().widened())?;
        ensure!(divisor.len() == 1, Shape, "expected one divisor, found {}", divisor.len());
        expect(upstream, "a gradient", self.labels.layout().sizes(), self.logits.dtype())
    }
}
