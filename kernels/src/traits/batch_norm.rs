//! Normalisation of each channel of `(batch, channels, ..)`.

use crate::sealed::Sealed;
use crate::{Buffer, DType, Layout, Result, Tuple, View};

/// Maps `x` to `(x - mean) / sqrt(variance + eps) * weight + bias`.
#[derive(Clone, Copy)]
pub struct ChannelNorm<'a> {
    /// The mean, the variance, the weight and the bias, each with an element for each channel.
    pub vectors: [View<'a>; 4],
    /// What is added to the variance.
    pub eps: f64,
}

impl ChannelNorm<'_> {
    /// Checks that it suits so many channels of this type.
    pub(crate) fn check_vectors(&self, channels: usize, dtype: DType) -> Result<()> {
        let eps = self.eps;
        ensure!(eps >= 0.0, Argument, "eps must be at least 0, not {eps}");
        self.vectors
            .iter()
            .try_for_each(|&view| expect_floats("a vector", view, &[channels], dtype))
    }

    /// Checks the operands of a kernel. `alike` must have the source's sizes and type.
    pub(crate) fn check(&self, source: View<'_>, alike: View<'_>) -> Result<()> {
        self.check_vectors(channel_count(source)?, source.dtype())?;
        expect_floats("a gradient", alike, source.layout().sizes(), source.dtype())
    }
}

/// The channels of a source of `f32` or `f64`.
pub(crate) fn channel_count(source: View<'_>) -> Result<usize> {
    let sizes = source.layout().sizes();
    ensure!(sizes.len() >= 2, Shape, "shape {sizes} has no axis of channels");
    expect_floats("an input", source, sizes, source.dtype()).map(|()| sizes[1])
}

/// Checks that a view has these sizes and this type, which is `f32` or `f64`.
pub(crate) fn expect_floats(
    what: &str,
    view: View<'_>,
    sizes: &[usize],
    dtype: DType,
) -> Result<()> {
    let found = view.layout().sizes();
    ensure!(**found == *sizes, Shape, "expected {what} of shape {}, found {found}", Tuple(sizes));
    ensure!(matches!(dtype, DType::F32 | DType::F64), DType, "expected f32 or f64, found {dtype}");
    view.buffer().expect_dtype(dtype)
}

/// Batch norm of `f32` and `f64`. A result of the source's sizes has no gaps, and the backend
/// chooses whether its channels lie first or last.
pub trait BatchNormKernel: Sealed {
    /// Each channel's mean and biased variance, as the two rows of one buffer.
    fn channel_moments(&self, source: View<'_>) -> Result<Buffer>;

    /// Normalises each channel.
    fn norm_channels(&self, norm: &ChannelNorm<'_>, source: View<'_>) -> Result<(Buffer, Layout)>;

    /// The gradients of the weight and of the bias, as the two rows of one buffer.
    fn norm_channels_affine_gradient(
        &self,
        norm: &ChannelNorm<'_>,
        source: View<'_>,
        upstream: View<'_>,
    ) -> Result<Buffer>;

    /// The gradient of a source whose own moments the norm has. `affine` is the result of
    /// [`norm_channels_affine_gradient`](Self::norm_channels_affine_gradient).
    fn norm_channels_backward(
        &self,
        norm: &ChannelNorm<'_>,
        source: View<'_>,
        upstream: View<'_>,
        affine: View<'_>,
    ) -> Result<(Buffer, Layout)>;
}
