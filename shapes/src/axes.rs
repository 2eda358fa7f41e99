//! Values that pick axes. A negative index counts from the end.

use core::fmt;

/// One or more axes: [`Axis`], [`Axes2`] to [`Axes6`], or, for a [`DynShape`](crate::DynShape), an
/// integer or a list of `isize`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name axes",
    note = "write `Axis::<1>`, `Axis::<-1>` or `Axes2::<0, 2>`"
)]
pub trait Axes: Copy + Sealed {
    /// The indices, if the type fixes them.
    #[doc(hidden)]
    const STATIC: Option<&'static [isize]> = None;

    /// The indices as they were written, so possibly negative.
    fn indices(self) -> impl AsRef<[isize]>;
}

/// Exactly one axis: [`Axis`] or, for a [`DynShape`](crate::DynShape), an integer.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name exactly one axis",
    note = "write `Axis::<1>`, or `Axis::<-1>` for the last"
)]
pub trait OneAxis: Axes {
    /// The index as it was written, so possibly negative.
    fn index(self) -> isize;
}

/// Keeps the ways to name axes closed, and so the set of rules too.
pub trait Sealed {}

impl Sealed for () {}
impl<const N: usize> Sealed for [isize; N] {}
impl<List: AsRef<[isize]> + ?Sized> Sealed for &List {}

macro_rules! static_axes {
    ($($(#[$doc:meta])* $name:ident<$($index:ident),+>)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $name<$(const $index: isize),+>;

        impl<$(const $index: isize),+> Sealed for $name<$($index),+> {}

        #[diagnostic::do_not_recommend]
        impl<$(const $index: isize),+> Axes for $name<$($index),+> {
            const STATIC: Option<&'static [isize]> = Some(&[$($index),+]);

            #[inline]
            fn indices(self) -> impl AsRef<[isize]> {
                [$($index),+]
            }
        }

        impl<$(const $index: isize),+> fmt::Debug for $name<$($index),+> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name))$(.field(&$index))+.finish()
            }
        }
    )*};
}

static_axes! {
    /// One axis: `Axis::<0>` is the first and `Axis::<-1>` the last.
    Axis<I>
    /// Two axes, as in `Axes2::<0, -1>`.
    Axes2<I, J>
    /// Three axes, as in `Axes3::<0, 2, 3>`.
    Axes3<I, J, K>
    /// Four axes.
    Axes4<I, J, K, L>
    /// Five axes.
    Axes5<I, J, K, L, M>
    /// Six axes.
    Axes6<I, J, K, L, M, N>
}

#[diagnostic::do_not_recommend]
impl<const I: isize> OneAxis for Axis<I> {
    #[inline]
    fn index(self) -> isize {
        I
    }
}

/// No axis at all.
#[diagnostic::do_not_recommend]
impl Axes for () {
    const STATIC: Option<&'static [isize]> = Some(&[]);

    fn indices(self) -> impl AsRef<[isize]> {
        []
    }
}

macro_rules! integer_axes {
    ($($integer:ty),*) => {$(
        impl Sealed for $integer {}

        #[diagnostic::do_not_recommend]
        impl Axes for $integer {
            fn indices(self) -> impl AsRef<[isize]> {
                [self.index()]
            }
        }

        #[diagnostic::do_not_recommend]
        impl OneAxis for $integer {
            fn index(self) -> isize {
                // An index too large to convert stays out of range, where a cast would wrap it.
                isize::try_from(self).unwrap_or(isize::MAX)
            }
        }
    )*};
}

integer_axes!(isize, usize, i32);

#[diagnostic::do_not_recommend]
impl<const N: usize> Axes for [isize; N] {
    fn indices(self) -> impl AsRef<[isize]> {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<List: AsRef<[isize]> + ?Sized> Axes for &List {
    fn indices(self) -> impl AsRef<[isize]> {
        self
    }
}
