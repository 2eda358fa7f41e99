//! The reductions of a fused program.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::lines::{Fold, identity, join, whole, with_join};
use super::{Blocks, Tile};
use crate::cpu::Cpu;
use crate::cpu::lanes::LONGEST_LINE;
use crate::traits::{MemoryKernel, Over, Program, Reduction, join_parts};
use crate::{Buffer, DType, Result, with_element};

/// Floats to reduce.
#[derive(Clone, Copy)]
pub struct Terms {
    pub start: *const u8,
    pub len: usize,
    pub dtype: DType,
}

/// Reduces each row of a tile.
///
/// # Safety
/// The terms must be readable, and `out` must have room for a result of each row, elsewhere.
pub unsafe fn rows(op: Reduction, Terms { start, len, dtype }: Terms, width: usize, out: *mut u8) {
    with_element!(dtype, T => {
        // SAFETY: the caller's promise.
        let (terms, out) = unsafe { (from_raw_parts(start.cast::<T>(), len), from_raw_parts_mut(out.cast(), len / width)) };
        reduce_rows(op, terms, width, out);
    }; F32 f32, F64 f64)
}

fn reduce_rows<T: Fold>(op: Reduction, terms: &[T], width: usize, out: &mut [T]) {
    if width <= LONGEST_LINE {
        T::lines(op, terms, width, out);
        if op != Reduction::Mean {
            return;
        }
        // One division rounds as the plain kernel's does, which is in f64.
        if out.iter().fold(true, |all, sum| all & sum.is_finite()) {
            return out.iter_mut().for_each(|sum| *sum = *sum / T::of(width as f64));
        }
    }
    for (line, out) in terms.chunks_exact(width).zip(out) {
        *out = T::of(whole(op, line, width));
    }
}

/// The partial results of a program's totals, which its blocks write.
#[derive(Default)]
pub struct Totals {
    totals: Vec<Total>,
    /// As in [`Blocks`].
    counts: [usize; 3],
    tile_rows: usize,
}

// SAFETY: each block writes only its own partial results.
unsafe impl Sync for Totals {}

struct Total {
    instruction: usize,
    op: Reduction,
    over: Over,
    terms: usize,
    dtype: DType,
    parts: Buffer,
    sizes: [usize; 3],
    start: *mut u8,
}

impl Totals {
    pub(super) fn new(cpu: &Cpu, program: &Program<'_>, blocks: &Blocks) -> Result<Self> {
        let ([groups, down, across], columns) = (blocks.counts, blocks.grid.columns);
        let mut totals = Vec::with_capacity(program.totals().count());
        for (instruction, op, over) in program.totals() {
            let sizes = match over {
                Over::Row => [program.len / columns, across, 1],
                Over::Column => [groups, down, columns],
                Over::All => [1, groups * down * across, 1],
            };
            let (parts, terms) =
                (cpu.allocate(program.float, sizes.iter().product())?, program.terms(over));
            totals.push(Total {
                instruction,
                op,
                over,
                terms,
                dtype: program.float,
                parts,
                sizes,
                start: std::ptr::null_mut(),
            });
        }
        // A small buffer holds its elements in itself, so it must be in its place first.
        for total in &mut totals {
            total.start = total.parts.host_bytes_mut()?.as_mut_ptr();
        }
        Ok(Self { totals, counts: blocks.counts, tile_rows: blocks.tile[0] })
    }

    /// Takes a tile's terms into an instruction's total. `slot` keeps what its block has so far. A compiled
    /// loop gives the sums of its rows as the terms.
    ///
    /// # Safety
    /// The tile must be one of these blocks', and the terms readable. The slot must have room for a
    /// whole tile, and be the same for all of the block's. Nothing else may work on that block.
    pub(super) unsafe fn add(&self, instruction: usize, terms: Terms, tile: &Tile, slot: *mut u8) {
        let total = self.of(instruction);
        with_element!(terms.dtype, T => {
            // SAFETY: the caller's promise.
            unsafe {
                let (op, terms) = (total.op, from_raw_parts(terms.start.cast::<T>(), terms.len));
                if total.over == Over::Column {
                    let sums = from_raw_parts_mut(slot.cast::<T>(), self.tile_rows * tile.width);
                    if tile.begins[0] {
                        sums.fill(identity(op));
                    }
                    total.join_each(sums, terms, T::of(total.scale()));
                    return self.end_columns(instruction, self.tile_rows, tile, slot);
                }
                // Rows that make a total are so long that a tile has one.
                let (so_far, by_row) = (slot.cast::<f64>(), usize::from(total.over == Over::Row));
                let value = whole(op, terms, total.terms);
                so_far.write(if tile.begins[by_row] { value } else { join(op, so_far.read(), value) });
                if tile.ends[by_row] {
                    let part = [tile.block, tile.row * self.counts[2] + tile.block % self.counts[2]][by_row];
                    total.start.cast::<T>().add(part).write(T::of(so_far.read()));
                }
            }
        }; F32 f32, F64 f64)
    }

    /// After a block's last tile, joins the `rows` rows of sums in `slot` and writes the block's result.
    ///
    /// # Safety
    /// As for [`add`](Self::add).
    pub(super) unsafe fn end_columns(
        &self,
        instruction: usize,
        rows: usize,
        tile: &Tile,
        slot: *mut u8,
    ) {
        if !tile.ends[0] {
            return;
        }
        let (total, width) = (self.of(instruction), tile.width);
        let first = tile.block / self.counts[2] * tile.pitch + tile.start % tile.pitch;
        with_element!(total.dtype, T => {
            // SAFETY: the caller's promise.
            let (sums, out) = unsafe {
                (from_raw_parts_mut(slot.cast::<T>(), rows * width), from_raw_parts_mut(total.start.cast::<T>().add(first), width))
            };
            total.join_rows(sums, out)
        }; F32 f32, F64 f64)
    }

    fn of(&self, instruction: usize) -> &Total {
        self.totals.iter().find(|total| total.instruction == instruction).expect("it is a total")
    }

    pub fn finish(self, cpu: &Cpu) -> Result<Vec<Buffer>> {
        self.totals
            .into_iter()
            .map(|total| join_parts(cpu, total.op, total.parts, total.sizes))
            .collect()
    }
}

impl Total {
    fn divisor(&self) -> usize {
        if self.op == Reduction::Mean { self.terms } else { 1 }
    }

    /// What each term of a column is multiplied by. A power of two rounds nothing, and keeps the sum in
    /// range wherever the mean is.
    fn scale(&self) -> f64 {
        (self.divisor().next_power_of_two() as f64).recip()
    }

    fn join_rows<T: Fold>(&self, sums: &mut [T], out: &mut [T]) {
        let mut rows = sums.len() / out.len();
        while rows > 1 {
            let (kept, others) =
                sums[..rows * out.len()].split_at_mut(rows.div_ceil(2) * out.len());
            self.join_each(kept, others, T::one());
            rows = rows.div_ceil(2);
        }
        let divisor = T::of(self.divisor() as f64 * self.scale());
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = *sum / divisor);
    }

    #[inline(never)]
    fn join_each<T: Fold>(&self, sums: &mut [T], terms: &[T], scale: T) {
        let (pairs, op) = (sums.iter_mut().zip(terms), self.op);
        dispatch!(for T, _ => with_join!(op => pairs.for_each(|(sum, &x)| *sum = join(op, *sum, x * scale))));
    }
}
