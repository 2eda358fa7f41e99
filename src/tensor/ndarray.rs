//! Conversion to and from ndarray's arrays.

use ndarray::{Array, ArrayRef, Dimension, IxDyn};
use tensure_kernels::{Device, Element, Elements};
use tensure_macros::operation;
use tensure_shapes::Shape;

use super::Tensor;
use crate::error::Result;
use crate::raw::RawTensor;

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    /// A copy of an ndarray array or view. Its sizes are checked against `S`.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let array = ndarray::array![[1f32, 2., 3.], [4., 5., 6.]];
    /// let x = Tensor::<(usize, Const<2>)>::from_ndarray(&Cpu::default(), &array.t());
    /// assert_eq!(x.to_vec(), [1., 4., 2., 5., 3., 6.]);
    /// ```
    #[operation]
    pub fn try_from_ndarray<I: Dimension>(dev: &D, array: &ArrayRef<E, I>) -> Result<Self> {
        let mut copy = Vec::new();
        let elements = match array.as_slice() {
            Some(elements) => elements,
            None => {
                super::read::reserve(&mut copy, array.len())?;
                copy.extend(array);
                &copy
            }
        };
        Self::checked(RawTensor::upload(&dev.erase(), Elements::new(elements), array.shape())?)
    }

    /// A copy as an ndarray array of the same rank, or of dynamic rank.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let array: ndarray::Array2<i64> = Cpu::default().tensor([[1, 2], [3, 4]]).to_ndarray();
    /// assert_eq!(array, ndarray::array![[1, 2], [3, 4]]);
    /// ```
    #[operation]
    pub fn try_to_ndarray<I: Dimension>(&self) -> Result<Array<E, I>> {
        let array = Array::from_shape_vec(IxDyn(self.sizes()), self.try_to_vec()?);
        array.and_then(Array::into_dimensionality).map_err(|_| {
            error!(
                Shape,
                "shape {} does not fit an array of {} axes",
                self.var.sizes(),
                I::NDIM.unwrap_or(self.rank())
            )
        })
    }
}
