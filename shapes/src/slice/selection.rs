//! The entries of a slice as values.

use core::fmt;

use super::SliceIndex;
use crate::stated::Text;

/// A place along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// This many elements from the start.
    FromStart(usize),
    /// This many elements before the end, as a negative index says.
    FromEnd(usize),
}

impl Position {
    /// The number of elements before this place, if it is within or at the end of `size` elements.
    #[inline]
    pub const fn offset(self, size: usize) -> Option<usize> {
        match self {
            Self::FromStart(offset) if offset <= size => Some(offset),
            Self::FromStart(_) => None,
            Self::FromEnd(distance) => size.checked_sub(distance),
        }
    }

    /// The index of the element at this place, if `size` elements have one there.
    #[inline]
    pub const fn index(self, size: usize) -> Option<usize> {
        match self.offset(size) {
            Some(index) if index < size => Some(index),
            _ => None,
        }
    }

    const fn write(self, text: &mut Text) {
        match self {
            Self::FromStart(offset) => text.number(offset),
            Self::FromEnd(distance) => text.str("-").number(distance),
        };
    }
}

/// A range with a step, whose bounds are known at run time.
///
/// The bounds choose the elements, and then the step walks them: from the last, if it is negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepRange {
    pub(super) start: Position,
    pub(super) end: Position,
    pub(super) inclusive: bool,
    pub(super) stride: usize,
    pub(super) backward: bool,
}

/// The elements that a [`StepRange`] takes from an axis: `first`, `first + step` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// The index of the first, or 0 if there are none.
    pub first: usize,
    /// How many there are.
    pub len: usize,
    /// The distance from each to the next, or 1 if there are fewer than two.
    pub step: isize,
}

impl StepRange {
    /// The whole axis, `..`.
    pub const ALL: Self = Self {
        start: Position::FromStart(0),
        end: Position::FromEnd(0),
        inclusive: false,
        stride: 1,
        backward: false,
    };

    /// This range, beginning at `start`.
    #[inline]
    pub fn start(self, start: impl SliceIndex) -> Self {
        Self { start: start.position(), ..self }
    }

    /// This range, stopping before `end`.
    #[inline]
    pub fn end(self, end: impl SliceIndex) -> Self {
        Self { end: end.position(), inclusive: false, ..self }
    }

    /// This range, stopping after `last`.
    #[inline]
    pub fn through(self, last: impl SliceIndex) -> Self {
        Self { end: last.position(), inclusive: true, ..self }
    }

    /// This range, taking every `step`th element.
    #[inline]
    pub fn step(self, step: impl SliceIndex) -> Self {
        match step.position() {
            Position::FromStart(stride) => Self { stride, backward: false, ..self },
            Position::FromEnd(stride) => Self { stride, backward: true, ..self },
        }
    }

    /// Whether this takes every element of any axis.
    pub(crate) const fn is_whole(self) -> bool {
        matches!((self.start, self.end), (Position::FromStart(0), Position::FromEnd(0)))
            && self.stride == 1
            && !self.inclusive
    }

    /// Whether both bounds count from the same end, so that the axis's size does not matter.
    pub(crate) const fn has_fixed_length(self) -> bool {
        matches!(self.start, Position::FromStart(_)) == matches!(self.end, Position::FromStart(_))
    }

    /// The elements that this takes from an axis of `size`. `None` if a bound is out of range, the
    /// start is after the end, or the step is 0.
    #[inline]
    pub const fn resolve(self, size: usize) -> Option<Run> {
        let start = some!(self.start.offset(size));
        let end = if self.inclusive {
            some!(self.end.index(size)) + 1
        } else {
            some!(self.end.offset(size))
        };
        if start > end || self.stride == 0 {
            return None;
        }
        let len = if self.stride == 1 { end - start } else { (end - start).div_ceil(self.stride) };
        let first = match (len, self.backward) {
            (0, _) => 0,
            (_, true) => end - 1,
            (_, false) => start,
        };
        let step = match (len, self.backward) {
            (0 | 1, _) => 1,
            (_, true) => (self.stride as isize).wrapping_neg(),
            (_, false) => self.stride as isize,
        };
        Some(Run { first, len, step })
    }
}

/// What one entry of a slice does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// Keeps some elements of an axis.
    Range(StepRange),
    /// Keeps one element of an axis, and drops the axis.
    Index(Position),
    /// Adds an axis of size 1.
    NewAxis,
}

impl Selection {
    /// Writes the entry as `s![]` would take it.
    pub(crate) const fn write(self, text: &mut Text) {
        match self {
            Self::NewAxis => _ = text.str("NewAxis"),
            Self::Index(position) => position.write(text),
            Self::Range(range) => {
                if !matches!(range.start, Position::FromStart(0)) {
                    range.start.write(text);
                }
                text.str(if range.inclusive { "..=" } else { ".." });
                if range.inclusive || !matches!(range.end, Position::FromEnd(0)) {
                    range.end.write(text);
                }
                if range.stride != 1 || range.backward {
                    text.str(if range.backward { ";-" } else { ";" }).number(range.stride);
                }
            }
        }
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Text::new();
        self.write(&mut text);
        f.write_str(text.as_str())
    }
}
