//! Running a program's passes on one tile.

mod compiled;
mod concat;
mod load;

use smallvec::{SmallVec, smallvec};

use self::load::broadcast;
use super::super::cursor::{Cursor, pad};
use super::super::run::{GROUP, Run, Strip};
use super::Tile;
use super::fold::{self, Terms, Totals};
use super::plan::{Action, Pass, Plan};
use crate::cpu::block::Scratch;
use crate::cpu::cache::prefetch_run;
use crate::traits::{Extent, Instruction, MAX_OPERANDS, Opcode};
use crate::{DType, Result};

/// A tile as the steps of one extent see it: `count` runs of `len` positions.
#[derive(Clone, Copy)]
struct Runs {
    start: usize,
    count: usize,
    len: usize,
    pitch: usize,
}

impl Runs {
    #[inline(always)]
    fn elements(self) -> usize {
        self.count * self.len
    }
}

impl Tile {
    /// Its rows as the positions of the steps that have a value for each.
    #[inline(always)]
    fn of_rows(&self) -> Runs {
        Runs { start: self.row, count: 1, len: self.rows, pitch: 0 }
    }
}

/// Where a step's values for the tile are.
#[derive(Clone, Copy)]
struct Values {
    strip: Strip,
    /// The bytes from one run to the next, unless they are side by side.
    gap: Option<isize>,
}

impl Values {
    #[inline(always)]
    fn side_by_side(start: *const u8, dtype: DType, repeats: bool) -> Self {
        Self { strip: Strip { start, dtype, repeats }, gap: None }
    }

    /// The bytes from one run to the next.
    #[inline(always)]
    fn step(self, runs: Runs) -> isize {
        let elements = if self.strip.repeats { 0 } else { runs.len };
        self.gap.unwrap_or((elements * self.strip.dtype.size()) as isize)
    }
}

/// One thread's slots.
pub struct Workspace<'a> {
    plan: &'a Plan,
    /// Stands in for the address of the first target.
    result: Option<*mut u8>,
    slots: *mut u8,
    values: SmallVec<[Values; 32]>,
    /// What the slot of each periodic input holds: its stretch, its phase, and its runs' length and count.
    held: SmallVec<[[usize; 4]; 8]>,
    _memory: Scratch<u8>,
}

impl<'a> Workspace<'a> {
    pub fn new(plan: &'a Plan, result: Option<*mut u8>) -> Result<Self> {
        let mut memory = Scratch::<u8>::new(plan.bytes)?;
        let slots = memory.as_mut_ptr();
        let first = |&Action { instruction, slot, may_repeat, .. }: &Action| {
            let (Instruction { step, dtype, .. }, slot) = (instruction, slots.wrapping_add(slot));
            if let Opcode::Constant(scalar) = step {
                let len = if may_repeat { GROUP } else { plan.geometry.capacity };
                // SAFETY: the slot has room for so many, and the bytes are one element.
                unsafe { broadcast(scalar.to_bytes(dtype).as_ptr(), dtype, [1, len], slot) };
            }
            Values::side_by_side(slot, dtype, may_repeat)
        };
        let (values, held) =
            (plan.actions.iter().map(first).collect(), smallvec![[0; 4]; plan.first_target]);
        Ok(Self { plan, result, slots, values, held, _memory: memory })
    }

    /// # Safety
    /// The tile must fit the plan's geometry and lie among the program's positions. Nothing else may use
    /// those of the targets, or the block's partial results.
    pub(super) unsafe fn compute(&mut self, tile: &Tile, totals: &Totals) {
        let (Tile { start, rows, width, pitch, .. }, plan) = (*tile, self.plan);
        let (count, len) = if width == pitch { (1, rows * width) } else { (rows, width) };
        let elements = Runs { start, count, len, pitch };
        let lines = match plan.geometry.line {
            Some(line) if line <= width => {
                Runs { start, count: len / line, len: line, pitch: line }
            }
            _ => elements,
        };
        let view = |is_of_rows| if is_of_rows { [tile.of_rows(); 2] } else { [elements, lines] };
        let share = len.div_ceil(plan.prefetchers.max(1)).next_multiple_of(GROUP);
        let mut ahead =
            tile.next.filter(|_| plan.prefetchers > 0).map_or(0..0, |next| next..next + len);
        for pass in &plan.passes {
            let index = match pass {
                Pass::Step(index) => *index,
                Pass::Compiled(segment) => {
                    // SAFETY: the caller's promise, and the passes are in order.
                    unsafe { self.call(segment, view(segment.is_of_rows), tile, totals) };
                    continue;
                }
            };
            let action = &plan.actions[index];
            let Instruction { step, dtype, extent } = action.instruction;
            let both @ [runs, _] = view(extent == Extent::Row);
            let (slot, mut is_stored) = (self.slots.wrapping_add(action.slot), false);
            let terms = |operand: usize| Terms {
                start: self.values[operand].strip.start,
                len: rows * width,
                dtype,
            };
            // SAFETY: the program is checked, so each operand has this step's extent and the type that
            // it expects. Operands are whole groups, and the plan keeps them apart from the slot.
            self.values[index] = unsafe {
                match step {
                    Opcode::Constant(_) => self.values[index],
                    Opcode::Input(input) => self.load(input, action, both),
                    Opcode::Concat { first, count, rows } => {
                        self.concat(first..first + count, rows, action, both)
                    }
                    Opcode::Target(target) => {
                        is_stored = action.store == Some(plan.first_target + target);
                        self.load(plan.first_target + target, action, both)
                    }
                    Opcode::Map(..) => {
                        if extent == Extent::Element && !ahead.is_empty() {
                            self.prefetch(ahead.start, share.min(ahead.len()));
                            ahead.start += share;
                        }
                        let target = action.store.filter(|_| action.in_place);
                        let direct = target.and_then(|place| self.in_place(place, runs));
                        let output = direct.unwrap_or(Values::side_by_side(slot, dtype, false));
                        self.map(action, runs, output);
                        is_stored = direct.is_some();
                        output
                    }
                    Opcode::Broadcast(operand) => {
                        let repeats = rows == 1 && action.may_repeat;
                        let sizes = if repeats { [1, GROUP] } else { [rows, width] };
                        broadcast(self.values[operand].strip.start, dtype, sizes, slot);
                        Values::side_by_side(slot, dtype, repeats)
                    }
                    Opcode::Reduce(op, _, operand) if extent == Extent::Row => {
                        pad(slot, dtype, rows);
                        fold::rows(op, terms(operand), width, slot);
                        Values::side_by_side(slot, dtype, false)
                    }
                    Opcode::Reduce(.., operand) => {
                        totals.add(index, terms(operand), tile, slot);
                        continue;
                    }
                }
            };
            if !is_stored {
                // SAFETY: the caller's promise.
                unsafe { self.store(index, runs) };
            }
        }
    }

    /// Copies a step's values to its target, if it has one.
    ///
    /// # Safety
    /// The step must be computed, and these must be the tile's positions.
    #[inline(always)]
    unsafe fn store(&self, step: usize, runs: Runs) {
        let Some(place) = self.plan.actions[step].store else { return };
        let (source, values) = (self.source(place), self.values[step]);
        for run in 0..runs.count {
            let from = values.strip.start.wrapping_offset(run as isize * values.step(runs));
            // SAFETY: a stored value does not repeat, and the caller promises the positions.
            unsafe { Cursor::new(&source, runs.start + run * runs.pitch).scatter(runs.len, from) };
        }
    }

    /// Runs a map's loop: once, or for each run if any values have gaps.
    ///
    /// # Safety
    /// The operands must be computed, and `output` writable.
    #[inline(always)]
    unsafe fn map(&self, action: &Action, runs: Runs, output: Values) {
        let ((body, _), count) = (action.body.expect("a map has a loop"), action.operands.len());
        let (mut inputs, mut has_gaps) = (Strip::UNUSED, output.gap.is_some());
        for (input, &operand) in inputs.iter_mut().zip(&action.operands) {
            (*input, has_gaps) =
                (self.values[operand].strip, has_gaps | self.values[operand].gap.is_some());
        }
        let (mut to, dtype) = (output.strip.start.cast_mut(), output.strip.dtype);
        if !has_gaps {
            // SAFETY: the caller's promise.
            return body(unsafe {
                Run::new(&inputs[..count], to, dtype, runs.elements().div_ceil(GROUP))
            });
        }
        let (mut steps, own_step) = ([0; MAX_OPERANDS], output.step(runs));
        steps
            .iter_mut()
            .zip(&action.operands)
            .for_each(|(step, &at)| *step = self.values[at].step(runs));
        for _ in 0..runs.count {
            // SAFETY: the caller's promise. Only runs of whole groups are left where they lie.
            body(unsafe { Run::new(&inputs[..count], to, dtype, runs.len / GROUP) });
            inputs
                .iter_mut()
                .zip(steps)
                .for_each(|(input, step)| input.start = input.start.wrapping_offset(step));
            to = to.wrapping_offset(own_step);
        }
    }

    /// Steps on values in the cache would leave the memory idle, so each fetches a part of the next tile.
    #[inline(always)]
    fn prefetch(&self, position: usize, len: usize) {
        for stream in &self.plan.streams {
            prefetch_run(stream.address(position), len * stream.dtype.size());
        }
    }
}
