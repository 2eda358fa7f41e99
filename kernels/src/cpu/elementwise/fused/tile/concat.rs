//! Finding a tile of a concatenation in one of its parts, or gathering it from them.

use std::ops::Range;

use super::{Runs, Values, Workspace};
use crate::cpu::elementwise::cursor::{Cursor, Source, pad};
use crate::cpu::elementwise::fused::plan::Action;

/// One input of a concatenation: `len` positions from `begin` in each `period`.
#[derive(Clone, Copy)]
struct Part {
    place: usize,
    begin: usize,
    len: usize,
    period: usize,
}

impl Part {
    /// How many of its elements lie before a position.
    fn before(self, at: usize) -> usize {
        at / self.period * self.len + (at % self.period).saturating_sub(self.begin).min(self.len)
    }

    /// If each run is in a period of its own, the first column that this part has in them, and its
    /// elements there.
    fn columns(self, runs: Runs) -> Option<(usize, Runs)> {
        let left = runs.start % self.period;
        (runs.pitch == self.period && left + runs.len <= self.period).then(|| {
            let start = self.before(runs.start);
            let len = self.before(runs.start + runs.len) - start;
            (self.begin.saturating_sub(left), Runs { start, len, pitch: self.len, ..runs })
        })
    }

    /// The runs among its own elements, if it has all of them.
    fn whole(self, runs: Runs) -> Option<Runs> {
        let (start, span) = (self.before(runs.start), (runs.count - 1) * runs.pitch + runs.len);
        if self.before(runs.start + span) - start == span {
            return Some(Runs { start, ..runs });
        }
        self.columns(runs).map(|(_, own)| own).filter(|own| own.len == runs.len)
    }

    /// Copies what it has of the runs to their places in a slot.
    ///
    /// # Safety
    /// The runs must be among the concatenation's positions, and the slot must have room for them.
    unsafe fn gather(self, source: &Source<'_>, runs: Runs, slot: *mut u8) {
        let (Self { begin, len, period, .. }, size) = (self, source.dtype.size());
        if let Some((column, own)) = self.columns(runs) {
            if own.len == 0 {
                return;
            }
            let cursor = Cursor::new(source, own.start);
            let step = cursor.row_step(own.count, own.len, own.pitch);
            if let Some(step) = step.filter(|_| cursor.stride == 1 || own.len == 1) {
                for run in 0..own.count {
                    // SAFETY: the part has these elements, and their positions are in this run of the slot.
                    unsafe {
                        let from = cursor.address().offset(run as isize * step * size as isize);
                        let to = slot.add((run * runs.len + column) * size);
                        to.copy_from_nonoverlapping(from, own.len * size);
                    }
                }
                return;
            }
        }
        for run in 0..runs.count {
            let start = runs.start + run * runs.pitch;
            let (mut from, end) = (self.before(start), self.before(start + runs.len));
            let (mut cursor, mut piece) = (Cursor::new(source, from), from / len);
            while from < end {
                let position = piece * (period - len) + begin + from;
                let count = end.min((piece + 1) * len) - from;
                // SAFETY: as above.
                unsafe { cursor.copy(count, slot.add((run * runs.len + position - start) * size)) };
                (from, piece) = (from + count, piece + 1);
            }
        }
    }
}

impl Workspace<'_> {
    /// The values of places that are each cut into `pieces`, which take turns.
    ///
    /// # Safety
    /// As for [`compute`](Self::compute).
    #[inline(never)]
    pub(super) unsafe fn concat(
        &mut self,
        places: Range<usize>,
        pieces: usize,
        action: &Action,
        [runs, rows]: [Runs; 2],
    ) -> Values {
        let (plan, slot, dtype) =
            (self.plan, self.slots.wrapping_add(action.slot), action.instruction.dtype);
        let period = places.clone().map(|place| plan.places[place].len).sum::<usize>() / pieces;
        let parts = places.scan(0, |end, place| {
            let len = plan.places[place].len / pieces;
            *end += len;
            Some(Part { place, begin: *end - len, len, period })
        });
        let direct = |part: Part| match action.may_be_rows {
            true => self.rows_in_place(part.place, false, part.whole(rows)?),
            false => self.in_place(part.place, part.whole(runs)?),
        };
        parts.clone().find_map(direct).unwrap_or_else(|| {
            // SAFETY: the slot has room for whole groups, and the caller promises the positions.
            unsafe {
                pad(slot, dtype, runs.elements());
                parts.for_each(|part| part.gather(&self.source(part.place), runs, slot));
            }
            Values::side_by_side(slot, dtype, false)
        })
    }
}
