//! Finding a tile's values in the inputs and targets, or gathering them.

use super::{Runs, Values, Workspace};
use crate::cpu::elementwise::cursor::{Cursor, Source, pad, repeat_each};
use crate::cpu::elementwise::fused::plan::{Action, Place};
use crate::cpu::elementwise::run::{GROUP, Strip};
use crate::{DType, with_element};

impl<'a> Workspace<'a> {
    #[inline(always)]
    pub(super) fn source(&self, place: usize) -> Source<'a> {
        let source = self.plan.places[place].source();
        match self.result {
            Some(base) if place == self.plan.first_target => Source { base, ..source },
            _ => source,
        }
    }

    /// Where a compiled loop finds these rows of a place, if it can.
    #[inline(always)]
    pub(super) fn rows_in_place(&self, place: usize, is_splat: bool, rows: Runs) -> Option<Values> {
        let source = self.source(place);
        let cursor = Cursor::new(&source, rows.start);
        let strip = Strip { start: cursor.address(), dtype: source.dtype, repeats: false };
        let step = cursor.row_step(rows.count, rows.len, rows.pitch)?;
        let has_gaps = is_splat || rows.count > 1 && step != rows.len as isize;
        (cursor.stride == isize::from(!is_splat)).then_some(Values {
            strip,
            gap: has_gaps.then_some(step * source.dtype.size() as isize),
        })
    }

    /// Where the runs lie in a place, if a step's own loop can work on them there.
    #[inline(always)]
    pub(super) fn in_place(&self, place: usize, runs: Runs) -> Option<Values> {
        runs.len.is_multiple_of(GROUP).then(|| self.rows_in_place(place, false, runs))?
    }

    /// Finds or gathers a place's values. `rows` are the same positions as `runs`.
    ///
    /// # Safety
    /// As for [`compute`](Self::compute).
    #[inline(always)]
    pub(super) unsafe fn load(
        &mut self,
        place: usize,
        action: &Action,
        [runs, rows]: [Runs; 2],
    ) -> Values {
        let direct = match (action.in_place, action.may_be_rows) {
            (true, true) => self.rows_in_place(place, action.is_splat, rows),
            (true, false) if self.plan.places[place].run().is_some() => self.in_place(place, runs),
            _ => None,
        };
        direct.unwrap_or_else(|| {
            // A compiled loop can read one row again for each that is like it.
            let is_row = |[_, phase, ..]: [usize; 4]| {
                phase == 0
                    && self.plan.places[place].period().is_some_and(|[run, _]| run == rows.pitch)
            };
            let repeats = action.may_be_rows
                && rows.count > 1
                && periodic(&self.plan.places[place], rows).is_some_and(is_row);
            // SAFETY: the caller's promise.
            let values = unsafe {
                self.gather(place, action, if repeats { Runs { count: 1, ..rows } } else { runs })
            };
            Values { gap: repeats.then_some(0), ..values }
        })
    }

    /// # Safety
    /// As for [`compute`](Self::compute).
    #[inline(never)]
    unsafe fn gather(&mut self, place: usize, action: &Action, runs: Runs) -> Values {
        let (source, slot) = (self.source(place), self.slots.wrapping_add(action.slot));
        let gathered = Values::side_by_side(slot, source.dtype, false);
        let wanted = periodic(&self.plan.places[place], runs);
        if wanted.is_some() && self.held.get(place) == wanted.as_ref() {
            return gathered;
        }
        let mut cursor = Cursor::new(&source, runs.start);
        let is_one_run = runs.count == 1 && cursor.left >= runs.len;
        if is_one_run && cursor.stride == 1 && runs.len.is_multiple_of(GROUP) && action.in_place {
            return Values::side_by_side(cursor.address(), source.dtype, false);
        }
        let repeats = is_one_run && cursor.stride == 0 && action.may_repeat;
        if let Some(held) = self.held.get_mut(place) {
            *held = wanted.filter(|_| !repeats).unwrap_or_default();
        }
        // SAFETY: the place has these positions, and the slot room for them.
        unsafe {
            if repeats {
                broadcast(cursor.address(), source.dtype, [1, GROUP], slot);
                return Values::side_by_side(slot, source.dtype, true);
            }
            pad(slot, source.dtype, runs.elements());
            for run in 0..runs.count {
                if run > 0 {
                    cursor = Cursor::new(&source, runs.start + run * runs.pitch);
                }
                cursor.copy(runs.len, slot.add(run * runs.len * source.dtype.size()));
            }
        }
        gathered
    }
}

/// What tells one tile's values from another's in a place that repeats a run. Tiles of one workspace
/// have one pitch.
#[inline(always)]
fn periodic(place: &Place, runs: Runs) -> Option<[usize; 4]> {
    let [run, stretch] = place.period()?;
    let (which, last) =
        (runs.start / stretch, runs.start + (runs.count - 1) * runs.pitch + runs.len - 1);
    (last < (which + 1) * stretch).then(|| [which, runs.start % run, runs.len, runs.count])
}

/// Repeats each of `rows` values `width` times, and pads them.
///
/// # Safety
/// The values must be readable, and `slot` must be aligned and have room for whole groups.
pub(super) unsafe fn broadcast(
    values: *const u8,
    dtype: DType,
    [rows, width]: [usize; 2],
    slot: *mut u8,
) {
    // SAFETY: the caller's promise.
    unsafe {
        pad(slot, dtype, rows * width);
        with_element!(dtype, T => {
            dispatch!(for T, _ => repeat_each(values.cast::<T>(), 1, [rows, width], slot.cast()))
        }; F32 f32, F64 f64, Bool bool);
    }
}
