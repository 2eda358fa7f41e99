//! The axes of a reduction, and whether they stay in its result.

use tensure_shapes::{Axes, ReduceShape, Shape};

/// Makes a reduction keep its axes with size 1, as `keepdim=True` does in PyTorch.
///
/// ```
/// # use tensure::prelude::*;
/// let x = Cpu::default().tensor([[1f32, 2., 3.], [4., 5., 6.]]);
/// let totals: Tensor<Rank2<2, 1>> = x.sum_along(Keep(Axis::<1>));
/// assert_eq!(totals.array(), [[6.], [15.]]);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keep<Ax>(pub Ax);

/// What a reduction takes: [`Axes`], which it removes, or the same in [`Keep`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name axes",
    note = "write `Axis::<1>`, `Axes2::<0, -1>`, or `Keep(Axis::<1>)` to keep the axis with size 1"
)]
pub trait ReduceAxes: Sealed {
    /// The axes.
    type Axes: Axes;
    /// Whichever of the two shapes the result has.
    type Pick<Removed: Shape, Kept: Shape>: Shape;

    /// The axes, and whether they are kept.
    #[doc(hidden)]
    fn into_parts(self) -> (Self::Axes, bool);
}

/// The shape that is left of `S` after reducing the axes `Ax`.
pub type Reduced<S, Ax> = <Ax as ReduceAxes>::Pick<
    <S as ReduceShape<<Ax as ReduceAxes>::Axes>>::Out,
    <S as ReduceShape<<Ax as ReduceAxes>::Axes>>::Kept,
>;

pub trait Sealed {}

impl<Ax: Axes> Sealed for Ax {}
impl<Ax: Axes> Sealed for Keep<Ax> {}

#[diagnostic::do_not_recommend]
impl<Ax: Axes> ReduceAxes for Ax {
    type Axes = Ax;
    type Pick<Removed: Shape, Kept: Shape> = Removed;

    fn into_parts(self) -> (Ax, bool) {
        (self, false)
    }
}

#[diagnostic::do_not_recommend]
impl<Ax: Axes> ReduceAxes for Keep<Ax> {
    type Axes = Ax;
    type Pick<Removed: Shape, Kept: Shape> = Kept;

    fn into_parts(self) -> (Ax, bool) {
        (self.0, true)
    }
}
