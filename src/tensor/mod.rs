//! The typed tensor: a shape-erased one, and a type that states its shape, elements and device.

mod arrays;
mod format;
mod gradient;
mod iter;
#[cfg(feature = "ndarray")]
mod ndarray;
mod par_iter;
mod read;

use std::fmt;
use std::marker::PhantomData;

use tensure_kernels::cpu::Cpu;
use tensure_kernels::{DType, Device, Element, Sizes};
use tensure_macros::operation;
use tensure_shapes::{DimType, DynShape, Shape, Split, stated};

pub use arrays::{ArrayShape, TensorData};
pub use gradient::{GhostTensor, HasGhost};
pub use iter::{HasRank, Iter};

use crate::autograd::{Splits, Var};
use crate::error::{Error, Result, or_panic};

/// An array of elements `E` on device `D`, whose shape `S` the compiler checks.
///
/// A tensor is a value: cloning is cheap, and a write never shows through a clone or a view.
/// Slices, permutations and broadcasts are views, and copy nothing.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let a: Tensor<Rank2<2, 3>> = dev.tensor([[1., 2., 3.], [4., 5., 6.]]);
/// let gram: Tensor<Rank2<2, 2>> = a.matmul(&a.transpose());
/// assert_eq!(gram.to_string(), "[[14. 32.]\n [32. 77.]]");
/// ```
#[must_use = "an operation returns a new tensor, and leaves its inputs as they were"]
pub struct Tensor<S, E = f32, D = Cpu> {
    pub(crate) var: Var,
    types: Types<S, E, D>,
}

/// Marks a struct with a shape, an element type and a device, of which it holds no value.
pub(crate) type Types<S, E, D> = PhantomData<fn() -> (S, E, D)>;

impl<S, E, D> Clone for Tensor<S, E, D> {
    #[inline]
    fn clone(&self) -> Self {
        Self { var: self.var.clone(), types: PhantomData }
    }
}

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    /// Gives a result the type that its shape rule computed.
    #[inline]
    pub(crate) fn wrap(var: impl Into<Var>) -> Self {
        let mut var = var.into();
        debug_assert!(var.dtype() == E::DTYPE && D::recover(var.device()).is_some());
        debug_assert!(
            S::HAS_SPLITS || S::from_sizes(var.sizes()).is_some(),
            "{}",
            misfit(var.sizes(), S::describe)
        );
        if !var.splits.is_empty() {
            by_pointer!(keep_splits, &mut var, S::DIMS);
        }
        Self { var, types: PhantomData }
    }

    /// [`wrap`](Self::wrap) for a result that has dimensions which the caller gave as values.
    #[inline]
    pub(crate) fn with_dims<Given: Shape>(var: impl Into<Var>, dims: Given) -> Result<Self> {
        let mut var = var.into();
        if Given::HAS_SPLITS {
            var.splits = std::mem::take(&mut var.splits).with(&splits_of(dims))?;
        }
        Ok(Self::wrap(var))
    }

    /// [`wrap`](Self::wrap) for a result whose whole shape is a value, whatever its inputs' were.
    #[inline]
    pub(crate) fn with_shape(var: impl Into<Var>, shape: S) -> Result<Self> {
        let mut var = var.into();
        if S::HAS_SPLITS {
            var.splits = std::mem::take(&mut var.splits).overruled_by(&splits_of(shape))?;
        }
        Ok(Self::wrap(var))
    }

    /// Gives a result a shape that the caller stated, with a check.
    #[inline]
    pub(crate) fn checked(var: impl Into<Var>) -> Result<Self> {
        let mut var = var.into();
        if S::HAS_SPLITS {
            var.splits.recall();
        }
        shape_of::<S>(var.sizes(), &var.splits)?;
        Ok(Self::wrap(var))
    }

    /// [`shape`](Self::shape), for an operation that must not panic.
    pub(crate) fn try_shape(&self) -> Result<S> {
        shape_of(self.var.sizes(), &self.var.splits)
    }

    /// The shape, with the sizes of its run-time dimensions.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// dim!(Batch);
    /// let x: Tensor<(Batch, Const<3>)> = Cpu::default().zeros_like((Batch(5), Const));
    /// assert_eq!(x.shape(), (Batch(5), Const::<3>));
    /// assert_eq!((x.sizes(), x.rank(), x.numel()), (&[5, 3][..], 2, 15));
    /// ```
    #[inline]
    pub fn shape(&self) -> S {
        or_panic(self.try_shape())
    }

    /// The size of each axis.
    #[inline]
    #[doc(alias("size", "dims"))]
    pub fn sizes(&self) -> &[usize] {
        self.var.sizes()
    }

    /// The number of axes.
    #[doc(alias("ndim"))]
    pub fn rank(&self) -> usize {
        self.var.rank()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.var.layout().len()
    }

    /// The element type, as a value.
    pub fn dtype(&self) -> DType {
        E::DTYPE
    }

    /// The device that holds the elements.
    #[inline]
    pub fn device(&self) -> &D {
        D::recover(self.var.device()).expect("a tensor's device fits its type")
    }

    /// The same tensor under another shape type with the same sizes: it fixes, names or forgets
    /// dimensions, and converts to and from [`DynShape`]. The sizes are checked at run time, and by
    /// `cargo build` too if the shape has a `Symbolic` or a `Large`. A `Prod` or a `Sum` of run-time
    /// sizes gets back the parts that it had; give new ones to [`reshape_like`](Self::reshape_like).
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x: Tensor<(usize,)> = Cpu::default().tensor(vec![1., 2., 3.]);
    /// assert_eq!(x.realize::<Rank1<3>>().array(), [1., 2., 3.]);
    /// assert!(x.try_realize::<Rank1<4>>().is_err());
    /// ```
    #[operation]
    pub fn try_realize<To: Shape>(&self) -> Result<Tensor<To, E, D>> {
        const { stated::realize::<S, To>("realize") };
        Tensor::checked(self.var.clone())
    }

    /// [`realize`](Self::realize) for a result that was computed from `source` with its shape's type
    /// dropped. A `Prod` or a `Sum` of run-time sizes gets the parts that it has in `source`.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// fn twice<S: Shape>(x: &Tensor<S>) -> Tensor<S> {
    ///     (x.clone().into_dyn() * 2.0).realize_from(x)
    /// }
    /// assert_eq!(twice(&Cpu::default().tensor([1., 2.])).array(), [2., 4.]);
    /// ```
    #[operation]
    pub fn try_realize_from<To: Shape, From: Shape, Other: Element>(
        &self,
        source: &Tensor<From, Other, D>,
    ) -> Result<Tensor<To, E, D>> {
        const { stated::realize::<S, To>("realize_from") };
        Tensor::checked(self.var.clone().with_splits(source.var.splits.clone()))
    }

    /// The same tensor with its rank and sizes known only at run time.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x: Tensor<DynShape> = Cpu::default().tensor([[1., 2., 3.]]).into_dyn();
    /// assert_eq!(x.sizes(), [1, 3]);
    /// ```
    pub fn into_dyn(self) -> Tensor<DynShape, E, D> {
        Tensor::wrap(self.var)
    }
}

#[cold]
fn keep_splits(var: &mut Var, dims: Option<&[DimType]>) {
    let sizes = *var.sizes();
    var.splits.keep_for(dims, &sizes);
}

/// The sizes of the parts of a shape's dimensions, where its own sizes leave them open.
pub(crate) fn splits_of<S: Shape>(shape: S) -> Vec<Split> {
    let mut splits = Vec::new();
    S::each_split(shape, &mut |split| splits.push(split));
    splits
}

/// The shape of type `S` that has these sizes and parts.
#[inline]
pub(crate) fn shape_of<S: Shape>(sizes: &Sizes, splits: &Splits) -> Result<S> {
    let shape =
        if S::HAS_SPLITS { S::from_splits(sizes, splits.held()) } else { S::from_sizes(sizes) };
    match shape {
        Some(shape) => Ok(shape),
        None if S::HAS_SPLITS => {
            Err(error!(Shape, "{}, or {}", misfit(sizes, S::describe), parts_unknown(sizes)))
        }
        None => Err(misfit(sizes, S::describe)),
    }
}

#[cold]
pub(crate) fn parts_unknown(sizes: &Sizes) -> Error {
    error!(
        Shape,
        "the shape {sizes} does not tell the sizes of the parts of a `Prod` or a `Sum`; give them to `reshape_like`"
    )
}

#[cold]
fn misfit(sizes: &Sizes, describe: fn(&mut fmt::Formatter<'_>) -> fmt::Result) -> Error {
    error!(Shape, "a tensor of shape {sizes} does not fit the type {}", fmt::from_fn(describe))
}

/// A shape, or a reference to a tensor that has one. The `_like` operations take either.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a shape nor a reference to a tensor",
    note = "pass a shape by value, as in `(rows, Const::<3>)`, or a tensor by reference"
)]
pub trait HasShape {
    /// The type of the shape.
    type Shape: Shape;

    /// The shape.
    fn into_shape(self) -> Self::Shape;
}

#[diagnostic::do_not_recommend]
impl<S: Shape> HasShape for S {
    type Shape = S;

    fn into_shape(self) -> S {
        self
    }
}

impl<S: Shape, E: Element, D: Device> HasShape for &Tensor<S, E, D> {
    type Shape = S;

    fn into_shape(self) -> S {
        self.shape()
    }
}
