//! What a slice is made of: a tuple with one entry for each axis, as `s![]` writes it.

mod entry;
mod literal;
pub(crate) mod rule;
mod selection;

pub use entry::{Entry, EntryType, MAX_ENTRIES, NewAxis, SliceIndex, SliceSpec};
pub use literal::{Backward, End, FromEnd, OneIndex, Reversed, Span, Through};
pub use rule::{SliceEntries, SliceShape};
pub use selection::{Position, Run, Selection, StepRange};
