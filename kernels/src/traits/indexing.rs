//! Reading and writing elements at run-time indices.

use crate::sealed::Sealed;
use crate::{Buffer, DType, Draw, Layout, Result, View, ViewMut};

/// Reading and writing elements at run-time indices.
///
/// An `index` holds `i64` and has the sizes of the indexed view, apart from `axis`. Each of its
/// elements stands for the element of that view whose coordinate along `axis` is its value, and whose
/// other coordinates are its own. Broadcasting the index therefore picks whole rows, which the kernels
/// move as such. A value outside the axis is an error, which a device with a queue reports later.
pub trait IndexKernel: Sealed {
    /// The elements that `index` stands for.
    fn gather_along(&self, source: View<'_>, index: View<'_>, axis: usize) -> Result<Buffer>;

    /// Writes or adds each element of `source`, in order, to the one that `index` stands for.
    /// Halves and `bool` cannot be added. Over 1,024 values for one place may first be added in blocks,
    /// which the indices alone decide.
    fn scatter_along(
        &self,
        target: ViewMut<'_>,
        index: View<'_>,
        source: View<'_>,
        axis: usize,
        add: bool,
    ) -> Result<()>;

    /// Keeps at each place the greatest or the least of its element and those of `source` that
    /// `index` sends there, or a NaN among them. They are of a [`working_type`](super::working_type).
    fn scatter_extremes(
        &self,
        target: ViewMut<'_>,
        index: View<'_>,
        source: View<'_>,
        axis: usize,
        greatest: bool,
    ) -> Result<()>;

    /// For each line of floats along the last axis, `count` positions as `i64`, drawn with chances
    /// in proportion to the floats. All backends give the same positions.
    ///
    /// With replacement, weights are scaled by a power of two, so that the greatest has as many bits as
    /// 62 less the bits of the line's length, and rounded down. Sample `i` is where the running sum of
    /// those integers first passes `draw.below(i, total)`.
    ///
    /// Without it, the samples are the positions of the greatest `log2(weight) - log2(-log2(unit))`.
    /// The unit of weight `i` is the top 24 bits of block `i`'s first word, made odd. The logarithm is a
    /// polynomial in `f32` that uses only operations that every device rounds alike.
    fn sample_rows(
        &self,
        weights: View<'_>,
        count: usize,
        replacement: bool,
        draw: Draw,
    ) -> Result<Buffer>;
}

/// Checks an index, and gives the layout of the places at which its lines along `axis` start in
/// `indexed`, repeated to the index's sizes.
pub(crate) fn line_starts(indexed: &Layout, index: View<'_>, axis: usize) -> Result<Layout> {
    let (sizes, wanted) = (indexed.sizes(), index.layout().sizes());
    index.buffer().expect_dtype(DType::I64)?;
    ensure!(axis < sizes.len(), Index, "shape {sizes} has no axis {axis}");
    ensure!(
        sizes.len() == wanted.len() && sizes.with(axis, 0) == wanted.with(axis, 0),
        Shape,
        "an index of shape {wanted} does not fit shape {sizes} outside axis {axis}"
    );
    let mut strides = [0; crate::MAX_RANK];
    strides[..sizes.len()].copy_from_slice(indexed.strides());
    strides[axis] = 0;
    Layout::strided(wanted, &strides[..sizes.len()], indexed.offset())
}

/// [`line_starts`] for a scatter.
pub(crate) fn check_scatter(
    target: &ViewMut<'_>,
    index: View<'_>,
    source: View<'_>,
    axis: usize,
    add: bool,
) -> Result<Layout> {
    let (dtype, sizes, wanted) = (source.dtype(), source.layout().sizes(), index.layout().sizes());
    target.buffer.expect_dtype(dtype)?;
    ensure!(
        !add || !(dtype.is_half() || dtype == DType::Bool),
        DType,
        "cannot add {dtype} at indices"
    );
    ensure!(
        sizes == wanted,
        Shape,
        "an index of shape {wanted} cannot place values of shape {sizes}"
    );
    line_starts(target.layout, index, axis)
}

/// Checks the arguments of a sample, and gives the number of lines, their length, and the number
/// of samples.
pub(crate) fn check_sample(
    weights: View<'_>,
    count: usize,
    replacement: bool,
) -> Result<[usize; 3]> {
    let (rows, len) = super::float_rows(weights, weights)?;
    ensure!(len > 0, Shape, "weights of shape {} have no categories", weights.layout().sizes());
    ensure!(
        replacement || count <= len,
        Argument,
        "cannot draw {count} samples from {len} categories without replacement"
    );
    Ok([rows, len, Layout::dense(&[rows, count])?.len()])
}

/// The bits of the greatest of `len` weights once they are integers.
pub(crate) fn weight_bits(len: usize) -> i32 {
    61 - len.ilog2() as i32
}

/// The layout with each broadcast axis cut to one entry.
pub(crate) fn without_repeats(layout: &Layout) -> Result<Layout> {
    let mut repeated =
        layout.axes().enumerate().filter(|&(_, (size, stride))| stride == 0 && size > 1);
    repeated.try_fold(*layout, |layout, (axis, _)| layout.narrow(axis, 0, 1))
}
