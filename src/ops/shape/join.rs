//! Concatenating and stacking.

use smallvec::SmallVec;
use tensure_kernels::{Device, Element};
use tensure_macros::operation;
use tensure_shapes::{
    AlignedShapes, Axis, ConcatShape, Const, OneAxis, Repeated, Shape, StackShape, stated,
};

use super::{as_stated, axes::new_axis};
use crate::autograd::Var;
use crate::error::Result;
use crate::ops::view;
use crate::tensor::{HasShape, Tensor};

/// Tensors, or references to them, that can be joined: a tuple of 2 to 8, an array, a slice or a `Vec`.
pub trait TensorList {
    /// The list of their shapes.
    type Shapes;
    /// The type of their elements.
    type Element: Element;
    /// The type of their device.
    type Device: Device;

    #[doc(hidden)]
    fn parts(&self) -> Parts<'_>;

    /// Joins the tensors along an axis. They must agree on every other axis.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (a, b) = (dev.tensor([[1], [2]]), dev.tensor([[3, 4], [5, 6]]));
    /// assert_eq!((&a, &b).concat_along(Axis::<1>).array(), [[1, 3, 4], [2, 5, 6]]);
    /// let rows: Tensor<(usize, Const<1>), i32> = vec![&a, &a].concat_along(Axis::<0>);
    /// assert_eq!(rows.to_vec(), [1, 2, 1, 2]);
    /// ```
    #[doc(alias("cat", "concat"))]
    #[operation]
    fn try_concat_along<Ax: OneAxis>(
        &self,
        axis: Ax,
    ) -> Result<Joined<<Self::Shapes as ConcatShape<Ax>>::Out, Self>>
    where
        Self::Shapes: ConcatShape<Ax>,
    {
        view::concat(&self.parts().0, axis.index()).map(Tensor::wrap)
    }

    /// [`concat_along`](Self::concat_along) with the result's shape stated, for any size, for
    /// generic code, and to give the joined axis a name.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// dim!(Cached);
    /// let dev = Cpu::default();
    /// let keys = dev.tensor_from_vec(vec![1, 2], (Cached(2),));
    /// let keys: Tensor<(Cached,), i32> = (keys, dev.tensor([3])).concat_as(Axis::<0>, (Cached(3),));
    /// assert_eq!(keys.to_vec(), [1, 2, 3]);
    /// ```
    #[operation]
    fn try_concat_as<Ax: OneAxis, H: HasShape>(
        &self,
        axis: Ax,
        shape: H,
    ) -> Result<Joined<H::Shape, Self>>
    where
        Self::Shapes: AlignedShapes<Ax>,
    {
        const {
            let total = <Self::Shapes as AlignedShapes<Ax>>::TOTAL;
            stated::resized::<<Self::Shapes as AlignedShapes<Ax>>::Any, Ax, H::Shape>(
                "concat_as",
                total,
            )
        };
        as_stated(view::concat(&self.parts().0, axis.index())?, shape)
    }

    /// Joins tensors of one shape along a new first axis.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// assert_eq!([dev.tensor([1, 2]), dev.tensor([3, 4])].stack().array(), [[1, 2], [3, 4]]);
    /// ```
    #[operation]
    fn try_stack<Out: Shape>(&self) -> Result<Joined<Out, Self>>
    where
        Self::Shapes: StackShape<Axis<0>, Out = Out>,
    {
        stack(&self.parts().0, 0).map(Tensor::wrap)
    }

    /// Joins tensors of one shape along a new axis, which `axis` names in the result.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let pairs = (dev.tensor([1, 2]), dev.tensor([3, 4])).stack_along(Axis::<-1>);
    /// assert_eq!(pairs.array(), [[1, 3], [2, 4]]);
    /// ```
    #[operation]
    fn try_stack_along<Ax: OneAxis>(
        &self,
        axis: Ax,
    ) -> Result<Joined<<Self::Shapes as StackShape<Ax>>::Out, Self>>
    where
        Self::Shapes: StackShape<Ax>,
    {
        stack(&self.parts().0, axis.index()).map(Tensor::wrap)
    }
}

type Joined<S, List> = Tensor<S, <List as TensorList>::Element, <List as TensorList>::Device>;

/// The tensors of a list, with their types erased. It cannot be named outside, which seals the trait.
pub struct Parts<'a>(SmallVec<[&'a Var; 8]>);

/// A tensor or a reference to one.
pub trait Part {
    type Shape: Shape;
    type Element: Element;
    type Device: Device;

    fn tensor(&self) -> &Tensor<Self::Shape, Self::Element, Self::Device>;
}

impl<S: Shape, E: Element, D: Device> Part for Tensor<S, E, D> {
    type Shape = S;
    type Element = E;
    type Device = D;

    #[inline]
    fn tensor(&self) -> &Self {
        self
    }
}

impl<P: Part> Part for &P {
    type Shape = P::Shape;
    type Element = P::Element;
    type Device = P::Device;

    #[inline]
    fn tensor(&self) -> &Tensor<P::Shape, P::Element, P::Device> {
        P::tensor(self)
    }
}

impl<P: Part> TensorList for [P] {
    type Shapes = Repeated<P::Shape, usize>;
    type Element = P::Element;
    type Device = P::Device;

    fn parts(&self) -> Parts<'_> {
        let mut parts = SmallVec::with_capacity(self.len());
        for part in self {
            parts.push(&part.tensor().var);
        }
        Parts(parts)
    }
}

impl<P: Part, const N: usize> TensorList for [P; N] {
    type Shapes = Repeated<P::Shape, Const<N>>;
    type Element = P::Element;
    type Device = P::Device;

    fn parts(&self) -> Parts<'_> {
        self.as_slice().parts()
    }
}

macro_rules! tuple_lists {
    ($(($($part:ident $position:tt),+))*) => {$(
        impl<A: Part, $($part: Part<Element = A::Element, Device = A::Device>),+> TensorList
            for (A, $($part),+)
        {
            type Shapes = (A::Shape, $($part::Shape),+);
            type Element = A::Element;
            type Device = A::Device;

            #[inline]
            fn parts(&self) -> Parts<'_> {
                Parts(SmallVec::from_slice(&[&self.0.tensor().var, $(&self.$position.tensor().var),+]))
            }
        }
    )*};
}

tuple_lists! {
    (B 1)
    (B 1, C 2)
    (B 1, C 2, D 3)
    (B 1, C 2, D 3, E 4)
    (B 1, C 2, D 3, E 4, F 5)
    (B 1, C 2, D 3, E 4, F 5, G 6)
    (B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

fn stack(parts: &[&Var], axis: isize) -> Result<Var> {
    let Some(first) = parts.first() else { bail!(Shape, "there are no tensors to join") };
    if let Some(other) = parts.iter().find(|part| part.sizes() != first.sizes()) {
        bail!(Shape, "cannot stack the different shapes {} and {}", first.sizes(), other.sizes());
    }
    let place = new_axis(first, axis)?;
    let parts = parts.iter().map(|part| view::unsqueeze(part, place));
    let parts = parts.collect::<Result<SmallVec<[_; 4]>>>()?;
    view::concat(&parts.iter().collect::<SmallVec<[_; 4]>>(), axis)
}
