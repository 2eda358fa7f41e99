//! The entries that `s![]` makes of literals and `{CONSTANTS}`, which carry them in their types.

use core::marker::PhantomData;

use super::{Entry, EntryType, Position, Selection, StepRange, entry::AxisEntry};
use crate::{
    Const,
    arithmetic::{Minus, SumOf},
};

/// The bound `-N`.
pub struct FromEnd<const N: usize>;

/// The end of the axis.
pub type End = FromEnd<0>;

/// The inclusive end `..=Last`.
pub struct Through<Last>(PhantomData<Last>);

/// The step `-N`.
pub struct Backward<const N: usize>;

/// The range `Start..End;Step`.
pub struct Span<Start, End, Step = Const<1>>(PhantomData<(Start, End, Step)>);

/// A single index, which drops its axis.
pub struct OneIndex<At>(PhantomData<At>);

/// `..;-1`, which keeps the dimension as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reversed;

/// A bound of a [`Span`].
pub trait Bound {
    const POSITION: Position;
    const INCLUSIVE: bool = false;
    /// [`Head`] or [`Tail`].
    type Anchor;
    /// The number of elements before the bound, as an expression.
    type Offset<Size>;
}

/// Anchors a bound that counts from the start.
pub struct Head;

/// Anchors a bound that counts from the end.
pub struct Tail;

impl<const N: usize> Bound for Const<N> {
    const POSITION: Position = Position::FromStart(N);
    type Anchor = Head;
    type Offset<Size> = Const<N>;
}

impl<const N: usize> Bound for FromEnd<N> {
    const POSITION: Position = Position::FromEnd(N);
    type Anchor = Tail;
    type Offset<Size> = Minus<Size, Const<N>>;
}

impl<Last: Bound> Bound for Through<Last> {
    const POSITION: Position = Last::POSITION;
    const INCLUSIVE: bool = true;
    type Anchor = Last::Anchor;
    type Offset<Size> = SumOf<Last::Offset<Size>, Const<1>>;
}

/// The step of a [`Span`].
pub trait Stride {
    const STRIDE: usize;
    const BACKWARD: bool;
    /// `STRIDE` as a dimension.
    type Size;
}

impl<const N: usize> Stride for Const<N> {
    const STRIDE: usize = N;
    const BACKWARD: bool = false;
    type Size = Const<N>;
}

impl<const N: usize> Stride for Backward<N> {
    const STRIDE: usize = N;
    const BACKWARD: bool = true;
    type Size = Const<N>;
}

macro_rules! fixed_entries {
    ($([$($bounds:tt)*] $entry:ty = $selection:expr;)*) => {$(
        impl<$($bounds)*> Entry for $entry {
            const TYPE: EntryType = EntryType::Fixed($selection);

            #[inline]
            fn selection(&self) -> Selection {
                $selection
            }
        }

        impl<$($bounds)*> AxisEntry for $entry {
            type Class = Self;
        }
    )*};
}

fixed_entries! {
    [] Reversed = Selection::Range(StepRange { backward: true, ..StepRange::ALL });
    [At: Bound] OneIndex<At> = Selection::Index(At::POSITION);
    [Start: Bound, End: Bound, Step: Stride] Span<Start, End, Step> = Selection::Range(StepRange {
        start: Start::POSITION,
        end: End::POSITION,
        inclusive: End::INCLUSIVE,
        stride: Step::STRIDE,
        backward: Step::BACKWARD,
    });
}

// Derives would ask the same of the parameters, which are never values.
macro_rules! markers {
    ($($name:ident<$($parameter:ident),+>)*) => {$(
        impl<$($parameter),+> $name<$($parameter),+> {
            /// The only value of this type.
            pub const NEW: Self = Self(PhantomData);
        }

        impl<$($parameter),+> Clone for $name<$($parameter),+> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($parameter),+> Copy for $name<$($parameter),+> {}
    )*};
}

markers!(Span<Start, End, Step> OneIndex<At>);
