//! The rule that finds where a broadcast adds axes.

use crate::{Axes2, Axes3, Axes4, Axes5, Axes6, Axis, Dim, DynShape, Shape};

/// A shape that becomes `To` when the axes `Ax`, counted from the start of `To`, are added.
///
/// The compiler infers `Ax` unless several choices fit. Between shapes of one rank it is `()`, and
/// `cargo build` checks that only dimensions of 1 stretch.
#[diagnostic::on_unimplemented(
    message = "cannot broadcast `{Self}` to `{To}`",
    label = "the target must hold this shape's dimensions, in order",
    note = "`expand` adds leading axes and stretches dimensions of 1 in one step"
)]
pub trait BroadcastShape<To, Ax>: Shape {
    /// The added axes, in increasing order.
    #[doc(hidden)]
    const ADDED: &'static [isize];
}

/// Walks the target's axes, and tries each as kept and as added.
macro_rules! subsets {
    ([$($to:ident)*] kept $kept:tt added []) => {};
    ([$($to:ident)*] kept [$($kept:ident)*] added [$($added:literal)+]) => {
        #[diagnostic::do_not_recommend]
        impl<$($to: Dim),*> BroadcastShape<($($to,)*), axes!($($added)+)> for ($($kept,)*) {
            const ADDED: &'static [isize] = &[$($added),+];
        }
    };
    (
        [$($to:ident)*] kept [$($kept:ident)*] added [$($added:literal)*]
        $dim:ident $index:literal $($rest:tt)*
    ) => {
        subsets!([$($to)* $dim] kept [$($kept)* $dim] added [$($added)*] $($rest)*);
        subsets!([$($to)* $dim] kept [$($kept)*] added [$($added)* $index] $($rest)*);
    };
}

macro_rules! axes {
    ($i:literal) => { Axis<$i> };
    ($i:literal $j:literal) => { Axes2<$i, $j> };
    ($i:literal $j:literal $k:literal) => { Axes3<$i, $j, $k> };
    ($i:literal $j:literal $k:literal $l:literal) => { Axes4<$i, $j, $k, $l> };
    ($i:literal $j:literal $k:literal $l:literal $m:literal) => { Axes5<$i, $j, $k, $l, $m> };
    ($($index:literal)+) => { Axes6<$($index),+> };
}

macro_rules! broadcast {
    ($(($($from:ident $to:ident $index:literal),*))*) => {$(
        subsets!([] kept [] added [] $($to $index)*);

        #[diagnostic::do_not_recommend]
        impl<$($from: Dim, $to: Dim),*> BroadcastShape<($($to,)*), ()> for ($($from,)*) {
            const ADDED: &'static [isize] = &[];
        }
    )*};
}

broadcast! {
    ()
    (A U 0)
    (A U 0, B V 1)
    (A U 0, B V 1, C W 2)
    (A U 0, B V 1, C W 2, D X 3)
    (A U 0, B V 1, C W 2, D X 3, E Y 4)
    (A U 0, B V 1, C W 2, D X 3, E Y 4, F Z 5)
}

/// With no types to match axes by, the shapes are lined up at their ends.
#[diagnostic::do_not_recommend]
impl BroadcastShape<DynShape, ()> for DynShape {
    const ADDED: &'static [isize] = &[];
}
