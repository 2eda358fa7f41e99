//! The rule of elementwise operators.

use crate::{Dim, DynShape, Shape};

/// Shapes that an elementwise operator accepts: equal ones, or one and its tail, on either side.
///
/// A dimension of 1 is not stretched, since that would turn `(N, 1) - (N,)` into `(N, N)`.
#[diagnostic::on_unimplemented(
    message = "cannot combine the shapes `{Self}` and `{Rhs}` element by element",
    label = "the shapes differ",
    note = "the shapes must be equal, or the shorter must be the tail of the longer",
    note = "use `broadcast_like` to stretch a dimension of 1 or to add axes elsewhere"
)]
pub trait JoinShape<Rhs> {
    /// The longer of the two.
    type Out: Shape;
}

#[diagnostic::do_not_recommend]
impl<S: Shape> JoinShape<S> for () {
    type Out = S;
}

#[diagnostic::do_not_recommend]
impl JoinShape<DynShape> for DynShape {
    type Out = DynShape;
}

#[diagnostic::do_not_recommend]
impl JoinShape<()> for DynShape {
    type Out = DynShape;
}

macro_rules! join {
    () => {};
    ($($dim:ident)+) => {
        join!([$($dim)+]: ($($dim,)+), ($($dim,)+));
        join!([$($dim)+] tails of $($dim)+);
    };
    ([$($dim:ident)+] tails of $last:ident) => {
        join!([$($dim)+]: ($($dim,)+), ());
    };
    ([$($dim:ident)+] tails of $first:ident $($tail:ident)+) => {
        join!([$($dim)+]: ($($dim,)+), ($($tail,)+));
        join!([$($dim)+]: ($($tail,)+), ($($dim,)+));
        join!([$($dim)+] tails of $($tail)+);
    };
    ([$($dim:ident)+]: $left:ty, $right:ty) => {
        #[diagnostic::do_not_recommend]
        impl<$($dim: Dim),+> JoinShape<$right> for $left {
            type Out = ($($dim,)+);
        }
    };
}

for_each_rank!(join);
