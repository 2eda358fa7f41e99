//! Tuples as nested pairs, `(A, (B, ()))`, so that one recursive rule serves every rank.

use crate::{Dim, DynShape, Shape};

/// A tuple of any types.
pub trait ToList {
    /// Its items as nested pairs.
    type List;
}

/// Nested pairs of at most six dimensions. [`DynShape`] passes through.
#[diagnostic::on_unimplemented(
    message = "the result would have more than six axes",
    label = "its dimensions are `{Self}`",
    note = "a `DynShape` can have eight: convert with `into_dyn`"
)]
pub trait ToShape {
    /// The tuple of them.
    type Shape: Shape;
}

/// A tuple of any types that has an item at `I`, which counts from the end if negative.
pub trait Slot<const I: isize> {
    /// The item.
    type Item;
    /// The tuple with `New` in its place.
    type With<New>;
    /// The items before it, as nested pairs.
    type Before;
    /// The items after it, as nested pairs.
    type After;
}

/// Nested pairs, to be followed by those of `Tail`.
pub trait Append<Tail> {
    /// Both lists as one.
    type List;
}

impl<Tail> Append<Tail> for () {
    type List = Tail;
}

impl<First, Rest: Append<Tail>, Tail> Append<Tail> for (First, Rest) {
    type List = (First, Rest::List);
}

/// Marks the place of a dimension that a rule removes.
pub struct Dropped;

/// Nested pairs of dimensions and [`Dropped`].
pub trait Compact {
    /// The dimensions alone.
    type List;
}

impl Compact for () {
    type List = ();
}

impl<Rest: Compact> Compact for (Dropped, Rest) {
    type List = Rest::List;
}

impl<D: Dim, Rest: Compact> Compact for (D, Rest) {
    type List = (D, Rest::List);
}

macro_rules! to_list {
    () => { impl ToList for () { type List = (); } };
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> ToList for ($first, $($rest,)*) {
            type List = nested!($first $($rest)*);
        }
        to_list!($($rest)*);
    };
}

// A slice can drop six axes and add six.
to_list!(A B C D E F G H I J K L);

macro_rules! to_shape {
    ($($dim:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($dim: Dim),*> ToShape for nested!($($dim)*) {
            type Shape = ($($dim,)*);
        }
    };
}

for_each_rank!(to_shape);

#[diagnostic::do_not_recommend]
impl ToShape for DynShape {
    type Shape = DynShape;
}

macro_rules! slot {
    ($index:literal [$($before:ident)*] $item:ident [$($after:ident)*]) => {
        impl<$($before,)* $item, $($after),*> Slot<$index> for ($($before,)* $item, $($after,)*) {
            type Item = $item;
            type With<New> = ($($before,)* New, $($after,)*);
            type Before = nested!($($before)*);
            type After = nested!($($after)*);
        }
    };
}

for_each_axis!(slot);
