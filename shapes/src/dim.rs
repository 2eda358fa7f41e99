//! The size of one axis.

use core::fmt::{self, Debug};

/// The size of one axis: [`Const<N>`], `usize`, or a name made by [`dim!`](crate::dim).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a dimension",
    note = "a dimension is `Const<N>`, `usize`, or a name made by `dim!`"
)]
pub trait Dim: Copy + Debug + Eq + Send + Sync + 'static {
    /// The size, if the type fixes it.
    const STATIC: Option<usize>;

    /// The name, if [`dim!`](crate::dim) made the type.
    #[doc(hidden)]
    const NAME: Option<&'static str> = None;

    /// `STATIC.is_some()` as a type, for the rules to branch on.
    #[doc(hidden)]
    type Kind: Kind;

    /// The number of elements along the axis.
    fn size(self) -> usize;

    /// The dimension of this size, unless the type fixes another.
    fn from_size(size: usize) -> Option<Self>;
}

/// A dimension whose type fixes its size.
#[diagnostic::on_unimplemented(
    message = "the size of `{Self}` is not known at compile time",
    note = "use the form that takes sizes as values, such as `zeros_like` or `reshape_like`"
)]
pub trait ConstDim: Dim + Default {
    /// The size.
    const SIZE: usize;
}

/// A size that the compiler knows.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Const<const N: usize>;

impl<const N: usize> Debug for Const<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Const<{N}>")
    }
}

impl<const N: usize> Dim for Const<N> {
    const STATIC: Option<usize> = Some(N);
    type Kind = KnownEarly;

    #[inline]
    fn size(self) -> usize {
        N
    }

    #[inline]
    fn from_size(size: usize) -> Option<Self> {
        if size == N { Some(Self) } else { None }
    }
}

#[diagnostic::do_not_recommend]
impl<const N: usize> ConstDim for Const<N> {
    const SIZE: usize = N;
}

impl Dim for usize {
    const STATIC: Option<usize> = None;
    type Kind = KnownLate;

    #[inline]
    fn size(self) -> usize {
        self
    }

    #[inline]
    fn from_size(size: usize) -> Option<Self> {
        Some(size)
    }
}

/// When a size becomes known.
pub trait Kind {
    /// The kind of a size that is computed from one of this kind and one of `Other`.
    type With<Other: Kind>: Kind;
}

/// Known at compile time.
pub struct KnownEarly;

/// Known at run time.
pub struct KnownLate;

impl Kind for KnownEarly {
    type With<Other: Kind> = Other;
}

impl Kind for KnownLate {
    type With<Other: Kind> = KnownLate;
}

/// Declares named dimensions: run-time sizes that the compiler keeps apart.
///
/// ```
/// # use tensure_shapes::*;
///
/// dim!(
///     /// The number of examples in a step.
///     pub Batch,
///     Seq,
/// );
/// let shape = (Batch(32), Seq(100), Const::<64>);
/// assert_eq!(shape.to_dyn(), [32, 100, 64]);
/// ```
#[macro_export]
macro_rules! dim {
    ($($(#[$attribute:meta])* $visibility:vis $name:ident),+ $(,)?) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $visibility struct $name(pub usize);

        impl $crate::Dim for $name {
            const STATIC: ::core::option::Option<usize> = ::core::option::Option::None;
            const NAME: ::core::option::Option<&'static str> =
                ::core::option::Option::Some(::core::stringify!($name));
            type Kind = $crate::KnownLate;

            #[inline]
            fn size(self) -> usize {
                self.0
            }

            #[inline]
            fn from_size(size: usize) -> ::core::option::Option<Self> {
                ::core::option::Option::Some(Self(size))
            }
        }
    )+};
}

/// What a dimension's type says about it, as a value that `const` code can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DimType {
    /// [`Const<N>`].
    Fixed(usize),
    /// A name made by [`dim!`](crate::dim).
    Named(&'static str),
    /// `usize`.
    Unnamed,
}

impl DimType {
    /// Describes `D`.
    pub const fn of<D: Dim>() -> Self {
        match (D::STATIC, D::NAME) {
            (Some(size), _) => Self::Fixed(size),
            (None, Some(name)) => Self::Named(name),
            (None, None) => Self::Unnamed,
        }
    }
}

impl fmt::Display for DimType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Named(name) => f.write_str(name),
            Self::Unnamed => f.write_str("usize"),
        }
    }
}
