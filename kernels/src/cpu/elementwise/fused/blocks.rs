//! Cutting a program's positions into blocks for tasks, and those into tiles.

use std::ops::Range;

use super::jit;
use super::plan::Geometry;
use crate::ViewMut;
use crate::cpu::elementwise::run::GROUP;
use crate::cpu::lanes::LONGEST_LINE;
use crate::cpu::parallel::{self, GRAIN};
use crate::traits::blocks::digits;
use crate::traits::{Grid, Opcode, Over, Program};

/// The elements in a tile, unless a row must be whole and is longer.
pub const TILE: usize = 2048;
/// The most bytes of a tile's floats where loops are compiled. Few values then need memory, and finding
/// the operands of each tile costs more than leaving the first-level cache.
const COMPILED_TILE_BYTES: usize = 32 << 10;
/// The rows of a block, at least, if columns are reduced. Each block writes a row of partial results.
const DEPTH: usize = 32;

/// Some rows of positions. Those of an epilogue have gaps between them, as do those beside margins.
#[derive(Clone, Copy, Default)]
pub struct Tile {
    /// The first position.
    pub start: usize,
    pub rows: usize,
    pub width: usize,
    /// The distance between rows.
    pub pitch: usize,
    /// The first position of the tile that is likely to come next, if that is worth prefetching.
    pub next: Option<usize>,
    /// The number of the first row, and of the block.
    pub row: usize,
    pub block: usize,
    /// Whether it is the first of its block, and the first in its rows there.
    pub begins: [bool; 2],
    /// Whether it is the last of each.
    pub ends: [bool; 2],
}

/// How a program's positions are cut.
pub struct Blocks {
    pub grid: Grid,
    /// The rows and columns of a tile, and of a block. A tile of several rows has them whole.
    pub tile: [usize; 2],
    pub size: [usize; 2],
    /// The groups, and the blocks down and across one.
    pub counts: [usize; 3],
    pub geometry: Geometry,
    /// The columns between the margins, if there are any. Each margin then has tiles of its own.
    middle: Option<Range<usize>>,
}

impl Blocks {
    pub fn new(program: &Program<'_>, targets: &[ViewMut<'_>]) -> Self {
        let has_columns = program.totals().any(|(.., over)| over == Over::Column);
        // A thread's slots stay small beside the tensors.
        let largest =
            if jit::is_available() { COMPILED_TILE_BYTES / program.float.size() } else { TILE };
        let most = (program.len / 32 / TILE * TILE).clamp(TILE, largest);
        let (grid @ Grid { columns, group }, middle) = match margins(program, targets, most) {
            Some((columns, middle)) => {
                (Grid { columns, group: program.len / columns }, Some(middle))
            }
            None => (program.grid_or_runs(targets), None),
        };
        let is_cut = columns > most && !program.has_rows();
        // Where it can, a compiled loop takes the shortest runs as its rows, so that none is gathered.
        // Else it takes rows that are short enough to sum.
        let fits = |&run: &usize| {
            run <= most && columns.is_multiple_of(run) && is_long(run) && !program.has_rows()
        };
        let summable = || (0..4).map(|halvings| LONGEST_LINE >> halvings).find(fits);
        let shortest = || program.runs(targets).into_iter().filter(fits).min();
        let line = match middle {
            Some(_) => columns,
            None => shortest().or_else(summable).unwrap_or(columns),
        };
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
        Self { grid, tile, size: [rows, width], counts, geometry, middle }
    }

    /// A task sets up a workspace, so it has as many blocks as leave enough tasks to share out.
    pub fn per_task(&self) -> usize {
        let share = self.counts.iter().product::<usize>() / (8 * parallel::threads());
        (GRAIN / (self.size[0] * self.size[1])).max(share.min(4)).max(1)
    }

    pub fn for_each_tile(&self, block: usize, compute: &mut dyn FnMut(&Tile)) {
        let (Grid { columns, group }, [which, down, across]) =
            (self.grid, digits(block, self.counts));
        let (top, left) = (which * group + down * self.size[0], across * self.size[1]);
        let bottom = (top + self.size[0]).min((which + 1) * group);
        let right = columns.min(left + self.size[1]);
        if let Some(middle) = &self.middle {
            for band in [middle.clone(), 0..middle.start, middle.end..columns] {
                let Some(most) = self.geometry.capacity.checked_div(band.len()) else { continue };
                let most = if band == *middle { self.tile[0] } else { most };
                for row in (top..bottom).step_by(most) {
                    let (start, rows) = (row * columns + band.start, most.min(bottom - row));
                    let next = (band == *middle).then_some(start + rows * columns);
                    let (width, pitch) = (band.len(), columns);
                    compute(&Tile {
                        start,
                        rows,
                        width,
                        pitch,
                        next,
                        row,
                        block,
                        ..Tile::default()
                    });
                }
            }
            return;
        }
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

/// The length of the rows that concatenations join, and the columns in which each is its widest part
/// alone, if that is nearly all. A `roll` or a shift is then read in place but for narrow margins.
fn margins(
    program: &Program<'_>,
    targets: &[ViewMut<'_>],
    most: usize,
) -> Option<(usize, Range<usize>)> {
    let mut found = None;
    for instruction in program.instructions {
        let Opcode::Concat { first, count, rows: rows @ 2.. } = instruction.step else { continue };
        let (mut widest, mut columns) = (0..0, 0);
        for part in &program.inputs[first..first + count] {
            let own = columns..columns + part.layout().len() / rows;
            columns = own.end;
            widest = if own.len() > widest.len() { own } else { widest };
        }
        let (before, middle) = found.get_or_insert((columns, 0..columns));
        if *before != columns {
            return None;
        }
        let start = middle.start.max(widest.start.next_multiple_of(GROUP));
        *middle = start..middle.end.min(widest.end - widest.end % GROUP);
    }
    found.filter(|(columns, middle)| {
        *columns <= most
            && middle.len() >= columns - columns / 8
            && program.grid.is_none()
            && program.totals().next().is_none()
            && program.runs(targets).iter().all(|run| run.is_multiple_of(*columns))
    })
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
