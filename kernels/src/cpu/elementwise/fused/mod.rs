//! Fused programs on the CPU.
//!
//! A program runs over tiles that stay in a core's caches, in a few passes. Neighbouring steps of
//! arithmetic are one [compiled](jit) loop, and any other step has the loop of its separate kernel. A
//! task is a *block* of rows and columns, whose sizes depend on the program's alone.

mod epilogue;
mod fold;
mod jit;
mod lines;
mod plan;
mod tile;

pub(in crate::cpu) use epilogue::BlockEpilogue;

use self::fold::Totals;
use self::plan::{Geometry, Plan};
use self::tile::Workspace;
use super::run::GROUP;
use crate::cpu::Cpu;
use crate::cpu::lanes::LONGEST_LINE;
use crate::cpu::parallel::{self, GRAIN};
use crate::traits::blocks::digits;
use crate::traits::{FusionKernel, Grid, Over, Program};
use crate::{Buffer, Result, ViewMut};

/// The elements in a tile, unless a row must be whole and is longer.
const TILE: usize = 2048;
/// The most bytes of a tile's floats where loops are compiled. Few values then need memory, and finding
/// the operands of each tile costs more than leaving the first-level cache.
const COMPILED_TILE_BYTES: usize = 32 << 10;
/// The rows of a block, at least, if columns are reduced. Each block writes a row of partial results.
const DEPTH: usize = 32;

impl FusionKernel for Cpu {
    fn run_program(
        &self,
        program: &Program<'_>,
        targets: &mut [ViewMut<'_>],
    ) -> Result<Vec<Buffer>> {
        program.check_targets(targets)?;
        let blocks = Blocks::new(program, targets);
        let plan = Plan::new(self, program, None, targets, blocks.geometry)?;
        let totals = Totals::new(self, program, &blocks)?;
        let (count, per_task) = (blocks.counts.iter().product::<usize>(), blocks.per_task());
        parallel::try_for_each(count.div_ceil(per_task), |task| {
            let mut workspace = Workspace::new(&plan, None)?;
            for block in task * per_task..count.min((task + 1) * per_task) {
                // SAFETY: the blocks cover the program's positions once, and each is in one task.
                blocks
                    .for_each_tile(block, &mut |tile| unsafe { workspace.compute(tile, &totals) });
            }
            Ok(())
        })?;
        totals.finish(self)
    }

    fn keeps_tiles(&self) -> bool {
        true
    }
}

/// Some rows of positions. Only an epilogue's have gaps between them.
#[derive(Clone, Copy, Default)]
struct Tile {
    /// The first position.
    start: usize,
    rows: usize,
    width: usize,
    /// The distance between rows.
    pitch: usize,
    /// The first position of the tile that is likely to come next, if that is worth prefetching.
    next: Option<usize>,
    /// The number of the first row, and of the block.
    row: usize,
    block: usize,
    /// Whether it is the first of its block, and the first in its rows there.
    begins: [bool; 2],
    /// Whether it is the last of each.
    ends: [bool; 2],
}

/// How a program's positions are cut.
struct Blocks {
    grid: Grid,
    /// The rows and columns of a tile, and of a block. A tile of several rows has them whole.
    tile: [usize; 2],
    size: [usize; 2],
    /// The groups, and the blocks down and across one.
    counts: [usize; 3],
    geometry: Geometry,
}

impl Blocks {
    fn new(program: &Program<'_>, targets: &[ViewMut<'_>]) -> Self {
        let grid @ Grid { columns, group } = program.grid_or_runs(targets);
        let has_columns = program.totals().any(|(.., over)| over == Over::Column);
        // A thread's slots stay small beside the tensors.
        let largest =
            if jit::is_available() { COMPILED_TILE_BYTES / program.float.size() } else { TILE };
        let most = (program.len / 32 / TILE * TILE).clamp(TILE, largest);
        let is_cut = columns > most && !program.has_rows();
        // Where it can, a compiled loop takes the shortest runs as its rows, so that none is gathered.
        // Else it takes rows that are short enough to sum.
        let fits = |&run: &usize| {
            run <= most && columns.is_multiple_of(run) && is_long(run) && !program.has_rows()
        };
        let summable = || (0..4).map(|halvings| LONGEST_LINE >> halvings).find(fits);
        let line = program
            .runs(targets)
            .into_iter()
            .filter(fits)
            .min()
            .or_else(summable)
            .unwrap_or(columns);
        let tile = match is_cut {
            true => [1, if line < columns { most - most % line } else { most }],
            false => [rows_in_tile(columns, most).min(group), columns],
        };
        let width = match (is_cut, has_columns) {
            (false, _) => columns,
            (true, true) => tile[1],
            (true, false) => columns.min(GRAIN - GRAIN % tile[1]),
        };
        let least = if has_columns { DEPTH.min(group.div_ceil(4)) } else { 1 };
        let rows = (GRAIN / width).max(least).next_multiple_of(tile[0]).min(group);
        let counts = [program.len / columns / group, group.div_ceil(rows), columns.div_ceil(width)];
        let geometry = Geometry {
            capacity: tile[0] * tile[1],
            width: tile[1],
            line: is_long(line).then_some(line),
            // Smaller tensors are likely to be in a core's own caches.
            prefetches: program.len >= 4 * GRAIN,
        };
        Self { grid, tile, size: [rows, width], counts, geometry }
    }

    /// A task sets up a workspace, so it has as many blocks as leave enough tasks to share out.
    fn per_task(&self) -> usize {
        let share = self.counts.iter().product::<usize>() / (8 * parallel::threads());
        (GRAIN / (self.size[0] * self.size[1])).max(share.min(4)).max(1)
    }

    fn for_each_tile(&self, block: usize, compute: &mut dyn FnMut(&Tile)) {
        let (Grid { columns, group }, [which, down, across]) =
            (self.grid, digits(block, self.counts));
        let (top, left) = (which * group + down * self.size[0], across * self.size[1]);
        let bottom = (top + self.size[0]).min((which + 1) * group);
        let right = columns.min(left + self.size[1]);
        for row in (top..bottom).step_by(self.tile[0]) {
            for column in (left..right).step_by(self.tile[1]) {
                let (rows, width) =
                    (self.tile[0].min(bottom - row), self.tile[1].min(right - column));
                let is_last_across = column + width == right;
                compute(&Tile {
                    start: row * columns + column,
                    rows,
                    width,
                    pitch: columns,
                    next: self.geometry.prefetches.then_some(if is_last_across {
                        (row + rows) * columns + left
                    } else {
                        row * columns + column + width
                    }),
                    row,
                    block,
                    begins: [row == top && column == left, column == left],
                    ends: [row + rows == bottom && is_last_across, is_last_across],
                });
            }
        }
    }
}

/// Whether a compiled loop fills most lanes on rows of this length.
fn is_long(len: usize) -> bool {
    len.is_multiple_of(8) || len >= 20
}

/// As many as fit, or a few more or fewer if that makes whole groups, which need no copying.
fn rows_in_tile(columns: usize, most: usize) -> usize {
    let (rows, unit) =
        ((most / columns).max(1), GROUP >> columns.trailing_zeros().min(GROUP.ilog2()));
    if unit * columns <= most + most / 2 { (rows - rows % unit).max(unit) } else { rows }
}
