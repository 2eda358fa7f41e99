//! What a loader takes its batches from.

use std::sync::Arc;

use tensure_kernels::{Device, Element, Elements};
use tensure_macros::operation;
use tensure_shapes::{Axis, Dim, HasAxis};

use crate::autograd::Var;
use crate::error::Result;
use crate::ops::indexing::index_select;
use crate::raw::RawTensor;
use crate::tensor::Tensor;

/// Numbered rows, any of which can be put together into a batch.
///
/// A tensor is a dataset of the rows along its first axis. A tuple of datasets of one length is a
/// dataset whose batches are tuples.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::data::Rows;
///
/// /// Every run of three values of a series.
/// struct Windows(Vec<f32>);
///
/// impl Dataset for Windows {
///     type Batch<B: Dim> = Tensor<(B, Const<3>)>;
///
///     fn len(&self) -> usize {
///         self.0.len().saturating_sub(2)
///     }
///
///     fn batch<B: Dim>(&self, rows: Rows<B>) -> tensure::Result<Self::Batch<B>> {
///         let values: Vec<f32> = rows.iter().flat_map(|row| &self.0[row..row + 3]).copied().collect();
///         Cpu::default().try_tensor_from_vec(values, (rows.dim(), Const))
///     }
/// }
///
/// let mut loader = Loader::new(Windows(vec![1., 2., 3., 4.]), 2);
/// assert_eq!(loader.epoch().next().unwrap().to_vec(), [1., 2., 3., 2., 3., 4.]);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a dataset",
    note = "a dataset is a tensor with at least one axis, a tuple of datasets, or a type of yours that implements `Dataset`"
)]
pub trait Dataset {
    /// A batch whose number of rows has the type `B`.
    type Batch<B: Dim>;

    /// The number of rows. It must not change while a loader holds the dataset.
    fn len(&self) -> usize;

    /// These rows, in this order. A loader asks only for rows below [`len`](Self::len).
    fn batch<B: Dim>(&self, rows: Rows<'_, B>) -> Result<Self::Batch<B>>;

    /// Whether there are no rows.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Checks that the dataset's parts fit each other. A loader calls it once, when it is made.
    fn validate(&self) -> Result<()> {
        Ok(())
    }
}

/// The rows that make up one batch.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a, B = usize> {
    indices: &'a [usize],
    dim: B,
    seed: u64,
}

impl<'a, B: Dim> Rows<'a, B> {
    /// These rows, with this [`seed`](Self::seed). It is an error if `B` fixes another count.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// # use tensure::data::Rows;
    /// let x = Cpu::default().tensor([10i64, 11, 12]);
    /// assert_eq!(x.batch(Rows::<Const<2>>::new(&[2, 0], 0))?.array(), [12, 10]);
    /// # Ok::<(), tensure::Error>(())
    /// ```
    #[operation("Rows::new")]
    pub fn try_new(indices: &'a [usize], seed: u64) -> Result<Self> {
        let count = indices.len();
        match B::from_size(count) {
            Some(dim) => Ok(Self { indices, dim, seed }),
            None => bail!(Shape, "{count} rows do not fit a batch of {}", B::STATIC.unwrap_or(0)),
        }
    }

    /// The number of each row.
    pub fn indices(self) -> &'a [usize] {
        self.indices
    }

    /// Goes through [`indices`](Self::indices).
    pub fn iter(self) -> impl ExactSizeIterator<Item = usize> + Clone + use<'a, B> {
        self.indices.iter().copied()
    }

    /// How many rows there are, as the first dimension of the batch.
    pub fn dim(self) -> B {
        self.dim
    }

    /// A seed for random changes to this batch, such as crops and flips.
    ///
    /// It depends only on the loader's seed and the batch's position. So, unlike a device's random
    /// stream, it is the same with and without prefetch, and after a checkpoint.
    pub fn seed(self) -> u64 {
        self.seed
    }
}

impl<S: HasAxis<Axis<0>>, E: Element, D: Device> Dataset for Tensor<S, E, D> {
    type Batch<B: Dim> = Tensor<S::With<B>, E, D>;

    fn len(&self) -> usize {
        self.sizes().first().copied().unwrap_or(0)
    }

    fn batch<B: Dim>(&self, rows: Rows<'_, B>) -> Result<Self::Batch<B>> {
        self.validate()?;
        gather(&self.var, rows.indices).map(Tensor::wrap)
    }

    fn validate(&self) -> Result<()> {
        ensure!(self.rank() > 0, Shape, "a tensor of shape () has no rows");
        Ok(())
    }
}

/// Checks the rows on the host, so that a device with a queue reports a bad one at once too.
fn gather(source: &Var, rows: &[usize]) -> Result<Var> {
    let len = source.sizes()[0];
    let mut index = super::plan::room_for(rows.len())?;
    for &row in rows {
        ensure!(row < len, Index, "a dataset of {len} rows has no row {row}");
        index.push(row as i64);
    }
    let index = RawTensor::upload(source.device(), Elements::new(&index), &[rows.len()])?;
    index_select(source, 0, &index)
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Dataset> Dataset for $pointer {
            type Batch<B: Dim> = T::Batch<B>;

            fn len(&self) -> usize {
                T::len(self)
            }

            fn batch<B: Dim>(&self, rows: Rows<'_, B>) -> Result<Self::Batch<B>> {
                T::batch(self, rows)
            }

            fn validate(&self) -> Result<()> {
                T::validate(self)
            }
        }
    )*};
}

pointers!(&T, Arc<T>);

macro_rules! tuples {
    ($(($($part:ident $index:tt),+))*) => {$(
        impl<$($part: Dataset),+> Dataset for ($($part,)+) {
            type Batch<B: Dim> = ($($part::Batch<B>,)+);

            fn len(&self) -> usize {
                self.0.len()
            }

            fn batch<B: Dim>(&self, rows: Rows<'_, B>) -> Result<Self::Batch<B>> {
                Ok(($(self.$index.batch(rows)?,)+))
            }

            fn validate(&self) -> Result<()> {
                $(self.$index.validate()?;)+
                same_lengths(&[$(self.$index.len()),+])
            }
        }
    )*};
}

tuples! {
    (T0 0)
    (T0 0, T1 1)
    (T0 0, T1 1, T2 2)
    (T0 0, T1 1, T2 2, T3 3)
    (T0 0, T1 1, T2 2, T3 3, T4 4)
    (T0 0, T1 1, T2 2, T3 3, T4 4, T5 5)
}

fn same_lengths(lengths: &[usize]) -> Result<()> {
    ensure!(
        lengths.iter().all(|&len| len == lengths[0]),
        Shape,
        "the parts of a dataset need the same number of rows, and these have {}",
        tensure_kernels::Tuple(lengths)
    );
    Ok(())
}
