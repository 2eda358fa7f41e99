//! Calling a compiled loop on a tile.

use super::{Runs, Values, Workspace};
use crate::cpu::cache::LINE_BYTES;
use crate::cpu::elementwise::cursor::pad;
use crate::cpu::elementwise::fused::Tile;
use crate::cpu::elementwise::fused::fold::{Terms, Totals};
use crate::cpu::elementwise::fused::jit::Pointer;
use crate::cpu::elementwise::fused::plan::{Role, Segment};
use crate::traits::Extent;

impl Workspace<'_> {
    /// `rows` are the same positions as `runs`.
    ///
    /// # Safety
    /// As for [`compute`](Self::compute), and the earlier passes must have run.
    #[inline(always)]
    pub(super) unsafe fn call(
        &mut self,
        segment: &Segment,
        [runs, rows]: [Runs; 2],
        tile: &Tile,
        totals: &Totals,
    ) {
        let (plan, frame, slots) = (self.plan, self.slots.cast::<Pointer>(), self.slots);
        let slot = |step: usize| {
            (slots.wrapping_add(plan.actions[step].slot), plan.actions[step].instruction.dtype)
        };
        // The first line of a total's slot has what its block has so far.
        let parts = |step: usize| slot(step).0.wrapping_add(LINE_BYTES);
        // A row that is long enough to hide the wait for its sums is added to those of the one before.
        let shares_sums = plan.geometry.line == Some(tile.width) && tile.width >= 64;
        let sum_rows = if shares_sums { 1 } else { plan.geometry.capacity / plan.geometry.width };
        let mut has_gaps = false;
        for (operand, &role) in segment.roles.iter().enumerate() {
            let each_row = |start: *const u8, step: usize| Values {
                gap: Some(slot(step).1.size() as isize),
                ..Values::side_by_side(start, slot(step).1, false)
            };
            let values = match role {
                Role::RowValues(step) if plan.actions[step].instruction.extent == Extent::Row => {
                    each_row(self.values[step].strip.start, step)
                }
                Role::Values(step) | Role::RowValues(step) => self.values[step],
                Role::Result(step) => {
                    let (action, (slot, dtype)) = (&plan.actions[step], slot(step));
                    let direct = action.store.filter(|_| action.in_place).and_then(|place| {
                        match action.may_be_rows {
                            true => self.rows_in_place(place, false, rows),
                            false => self.in_place(place, runs),
                        }
                    });
                    self.values[step] = direct.unwrap_or_else(|| {
                        // SAFETY: a slot has room for whole groups, and this loop reads nothing in it.
                        unsafe { pad(slot, dtype, runs.elements()) };
                        Values::side_by_side(slot, dtype, false)
                    });
                    self.values[step]
                }
                Role::RowSums(step) => {
                    let (slot, dtype) = slot(step);
                    // SAFETY: as for a result.
                    unsafe { pad(slot, dtype, rows.count) };
                    self.values[step] = Values::side_by_side(slot, dtype, false);
                    each_row(slot, step)
                }
                Role::Parts(step) => each_row(parts(step), step),
                Role::ColumnSums(step) => {
                    let (slot, dtype) = slot(step);
                    if tile.begins[0] {
                        // SAFETY: a slot has room for any tile.
                        unsafe { slot.write_bytes(0, sum_rows * tile.width * dtype.size()) };
                    }
                    Values {
                        gap: shares_sums.then_some(0),
                        ..Values::side_by_side(slot, dtype, false)
                    }
                }
                Role::Ahead(stream) => {
                    let stream = &plan.streams[stream];
                    Values::side_by_side(
                        stream.address(tile.next.unwrap_or(tile.start)),
                        stream.dtype,
                        false,
                    )
                }
            };
            has_gaps |= values.gap.is_some() || matches!(role, Role::RowValues(_));
            // SAFETY: the slots start with room for the frame.
            unsafe {
                frame
                    .add(operand)
                    .write(Pointer { start: values.strip.start, step: values.step(rows) })
            };
        }
        let sizes = if has_gaps { [rows.count, rows.len] } else { [1, rows.elements()] };
        // SAFETY: each pointer is to the tile's values, in a slot of their own or in their place. Only
        // a target is both read and written, and the tape reads it first.
        unsafe { segment.code.call(frame, &segment.constants, sizes) };

        for &role in &segment.roles {
            // SAFETY: the loop has written these values, and the caller promises the rest.
            unsafe {
                match role {
                    Role::Result(step) if self.values[step].strip.start == slot(step).0 => {
                        self.store(step, runs)
                    }
                    Role::RowSums(step) => self.store(step, tile.of_rows()),
                    Role::Parts(step) => {
                        let terms =
                            Terms { start: parts(step), len: sizes[0], dtype: slot(step).1 };
                        totals.add(step, terms, tile, slot(step).0);
                    }
                    Role::ColumnSums(step) => {
                        totals.end_columns(step, sum_rows, tile, slot(step).0)
                    }
                    _ => {}
                }
            }
        }
    }
}
