//! The types that can stand in a slice, and the lists of them.

use core::ops::{Bound, Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use super::{Position, Selection, StepRange};

/// An index, a bound or a step: a `usize`, `isize`, `i32` or `i64`. A negative one counts from the end.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an index",
    note = "an index is a `usize`, `isize`, `i32` or `i64`"
)]
pub trait SliceIndex: Copy {
    /// The place that it names.
    #[doc(hidden)]
    fn position(self) -> Position;
}

#[diagnostic::do_not_recommend]
impl SliceIndex for usize {
    #[inline]
    fn position(self) -> Position {
        Position::FromStart(self)
    }
}

#[diagnostic::do_not_recommend]
impl SliceIndex for Position {
    #[inline]
    fn position(self) -> Position {
        self
    }
}

macro_rules! signed {
    ($($integer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl SliceIndex for $integer {
            #[inline]
            fn position(self) -> Position {
                let distance = usize::try_from(self.unsigned_abs()).unwrap_or(usize::MAX);
                if self < 0 { Position::FromEnd(distance) } else { Position::FromStart(distance) }
            }
        }
    )*};
}

signed!(isize, i32, i64);

/// What an entry's type says about it, as a value that `const` code can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EntryType {
    /// The type fixes the whole entry.
    Fixed(Selection),
    /// A range whose bounds are known at run time.
    Range,
    /// An index that is known at run time.
    Index,
    /// Any kind of entry.
    Any,
}

/// One entry of a slice: a range of any kind, an index, [`NewAxis`], a `(start, end, step)` triple,
/// or what `s![]` makes of them.
pub trait Entry {
    /// What the type alone says.
    const TYPE: EntryType;

    /// What the entry does.
    fn selection(&self) -> Selection;
}

/// An [`Entry`] that uses up one axis.
pub trait AxisEntry: Entry {
    /// The type that stands for it in the shape rule. Integers need a blanket impl, and the rule
    /// cannot have one, as a second candidate would hide the reason why the first failed.
    type Class;
}

/// In a slice, adds an axis of size 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NewAxis;

impl Entry for NewAxis {
    const TYPE: EntryType = EntryType::Fixed(Selection::NewAxis);

    #[inline]
    fn selection(&self) -> Selection {
        Selection::NewAxis
    }
}

/// For a `DynShape` only, since the type does not say what becomes of the axis.
impl Entry for Selection {
    const TYPE: EntryType = EntryType::Any;

    #[inline]
    fn selection(&self) -> Selection {
        *self
    }
}

impl<I: SliceIndex> Entry for I {
    const TYPE: EntryType = EntryType::Index;

    #[inline]
    fn selection(&self) -> Selection {
        Selection::Index(self.position())
    }
}

impl<I: SliceIndex> AxisEntry for I {
    type Class = Position;
}

impl From<RangeFull> for StepRange {
    fn from(_: RangeFull) -> Self {
        Self::ALL
    }
}

impl Entry for RangeFull {
    const TYPE: EntryType = EntryType::Fixed(Selection::Range(StepRange::ALL));

    #[inline]
    fn selection(&self) -> Selection {
        Selection::Range(StepRange::ALL)
    }
}

impl AxisEntry for RangeFull {
    type Class = Self;
}

macro_rules! run_time_ranges {
    ($([$($integer:ident),*] $range:ty)*) => {$(
        impl<$($integer: SliceIndex),*> Entry for $range {
            const TYPE: EntryType = EntryType::Range;

            #[inline]
            fn selection(&self) -> Selection {
                Selection::Range(self.clone().into())
            }
        }

        impl<$($integer: SliceIndex),*> AxisEntry for $range {
            type Class = StepRange;
        }
    )*};
}

run_time_ranges!([] StepRange);

macro_rules! ranges {
    ($([$($integer:ident),*] $range:ty: |$value:pat_param| $convert:expr;)*) => {$(
        impl<$($integer: SliceIndex),*> From<$range> for StepRange {
            #[inline]
            fn from($value: $range) -> Self {
                $convert
            }
        }

        run_time_ranges!([$($integer),*] $range);
    )*};
}

ranges! {
    [I] Range<I>: |range| Self::ALL.start(range.start).end(range.end);
    [I] RangeFrom<I>: |range| Self::ALL.start(range.start);
    [I] RangeTo<I>: |range| Self::ALL.end(range.end);
    [I] RangeInclusive<I>: |range| Self::ALL.start(*range.start()).through(*range.end());
    [I] RangeToInclusive<I>: |range| Self::ALL.through(range.end);
    [I] core::range::RangeInclusive<I>: |range| Self::ALL.start(range.start).through(range.last);
    [I, J, K] (I, J, K): |(start, end, step)| Self::ALL.start(start).end(end).step(step);
    [] (Bound<usize>, Bound<usize>): |(start, end)| {
        let range = match start {
            Bound::Included(start) => Self::ALL.start(start),
            Bound::Excluded(before) => Self::ALL.start(before.saturating_add(1)),
            Bound::Unbounded => Self::ALL,
        };
        match end {
            Bound::Included(last) => range.through(last),
            Bound::Excluded(end) => range.end(end),
            Bound::Unbounded => range,
        }
    };
}

/// A list of [`Entry`]s: a tuple or, for a `DynShape`, also an array or a borrowed list.
pub trait SliceSpec {
    /// What the type says about each entry, if it fixes their number.
    const ENTRIES: Option<&'static [EntryType]> = None;

    /// What each entry does. A list of more than [`MAX_ENTRIES`] may be cut to one more than that.
    fn selections(&self) -> impl AsRef<[Selection]>;
}

macro_rules! tuple_specs {
    () => { tuple_specs!(@one); };
    ($first:ident $first_value:ident $($rest:ident)*) => {
        tuple_specs!(@one $first $first_value $($rest)*);
        tuple_specs!($($rest)*);
    };
    (@one $($entry:ident $value:ident)*) => {
        impl<$($entry: Entry),*> SliceSpec for ($($entry,)*) {
            const ENTRIES: Option<&'static [EntryType]> = Some(&[$($entry::TYPE),*]);

            #[inline]
            fn selections(&self) -> impl AsRef<[Selection]> {
                let ($($value,)*) = self;
                [$($value.selection()),*]
            }
        }
    };
}

tuple_specs!(A a B b C c D d E e F f G g H h I i J j K k L l);

impl<E: Entry, const N: usize> SliceSpec for [E; N] {
    fn selections(&self) -> impl AsRef<[Selection]> {
        self.each_ref().map(E::selection)
    }
}

impl<'a, List: ?Sized, E: Entry + 'a> SliceSpec for &'a List
where
    &'a List: IntoIterator<Item = &'a E>,
{
    fn selections(&self) -> impl AsRef<[Selection]> {
        let mut list = Inline { selections: [Selection::NewAxis; _], len: 0 };
        for (place, entry) in list.selections.iter_mut().zip(*self) {
            *place = entry.selection();
            list.len += 1;
        }
        list
    }
}

/// No slice can have more entries than this: one for each axis, and as many new axes.
pub const MAX_ENTRIES: usize = 2 * crate::MAX_RANK;

struct Inline {
    selections: [Selection; MAX_ENTRIES + 1],
    len: usize,
}

impl AsRef<[Selection]> for Inline {
    fn as_ref(&self) -> &[Selection] {
        &self.selections[..self.len]
    }
}
