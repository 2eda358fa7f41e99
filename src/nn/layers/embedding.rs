//! A table of vectors, looked up by index.

use super::init;
use crate::nn::{Forward, Module, Param};
use crate::ops::Create;
use crate::shapes::{Axis, Const, ConstDim, Dim, Shape, UnflattenShape};
use crate::{Cpu, Device, Float, Result, Tensor, operation, s};

/// Turns each index below `COUNT` into a learned vector of `WIDTH`.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let mut table = Embedding::<3, 2>::new(&dev);
/// table.weight.set(&dev.arange());
/// assert_eq!(table.forward(&dev.tensor([2, 0])).array(), [[4., 5.], [0., 1.]]);
/// ```
pub type Embedding<const COUNT: usize, const WIDTH: usize, E = f32, D = Cpu> =
    EmbeddingOf<Const<COUNT>, Const<WIDTH>, E, D>;

/// [`Embedding`] for any dimensions.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct EmbeddingOf<Count: Dim, Width: Dim, E: Float = f32, D: Device = Cpu> {
    /// One row for each index. It has the shape of a `Linear` from `Width` to `Count`, to tie with.
    pub weight: Param<(Count, Width), E, D>,
    padding: Option<usize>,
}

impl<Count: Dim, Width: Dim, E: Float, D: Device> EmbeddingOf<Count, Width, E, D> {
    /// A table of standard normal samples, as in PyTorch.
    #[operation("Embedding::new")]
    pub fn try_new(dev: &D) -> Result<Self>
    where
        Count: ConstDim,
        Width: ConstDim,
    {
        Self::try_with_sizes(dev, Count::default(), Width::default())
    }

    /// [`new`](Self::new) with the sizes as values.
    #[operation("Embedding::with_sizes")]
    pub fn try_with_sizes(dev: &D, count: Count, width: Width) -> Result<Self> {
        Ok(Self { weight: init::normal(dev, (count, width))?, padding: None })
    }

    /// Makes `index` stand for padding: its row is set to zeros, and lookups give it no gradient.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let table = Embedding::<3, 2>::new(&dev).padding_idx(0);
    /// let gradients = table.forward(&dev.tensor([2, 0])).sum().backward();
    /// assert_eq!(gradients.get(&table.weight).array(), [[0., 0.], [0., 0.], [1., 1.]]);
    /// ```
    #[operation]
    pub fn try_padding_idx(mut self, index: usize) -> Result<Self> {
        let mut table = self.weight.try_tensor()?.detach().try_realize::<(usize, usize)>()?;
        let (count, width) = table.shape();
        ensure!(index < count, Index, "a table of {count} rows has no row {index} for padding");
        // A table that waits to be loaded reads as zeros, and a write would give it memory.
        if table.try_select(Axis::<0>, index)?.try_ne(0.0)?.try_to_vec()?.contains(&true) {
            let zeros = table.device().try_zeros_like((width,))?;
            table.try_slice_assign(s![index, ..], &zeros)?;
            self.weight.try_set(&table.try_realize_from(&self.weight.try_tensor()?)?)?;
        }
        Ok(Self { padding: Some(index), ..self })
    }
}

impl<S: Shape, Count: Dim, Width: Dim, E: Float, D: Device> Forward<Tensor<S, i64, D>>
    for EmbeddingOf<Count, Width, E, D>
where
    (Count, Width): UnflattenShape<Axis<0>, S>,
{
    type Output = Tensor<<(Count, Width) as UnflattenShape<Axis<0>, S>>::Out, E, D>;

    #[operation("Embedding", opaque)]
    fn try_forward(&self, input: &Tensor<S, i64, D>) -> Result<Self::Output> {
        let rows = self.weight.try_as_weight()?.try_lookup(input)?;
        let Some(padding) = self.padding.filter(|_| rows.is_tracked()) else { return Ok(rows) };
        let (count, width) = (input.numel(), self.weight.shape().1.size());
        let is_padding = input.try_reshape_like((count, 1))?.try_eq(padding as i64)?;
        let matrix = rows.try_reshape_like((count, width))?;
        is_padding
            .try_expand(&matrix)?
            .try_choose(matrix.detach(), &matrix)?
            .try_reshape_like(&rows)
    }
}
