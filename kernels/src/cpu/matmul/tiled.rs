//! `f32` products in register tiles, blocked for the caches.
//!
//! A block of the right side is packed and stays in the second-level cache. Each strip of the left
//! side stays in the first while it crosses that block. The order of each element's sum depends on
//! the depth alone, so the result may be cut anywhere without changing a bit.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::matrix::{Matrix, MatrixMut, Start, even_size, pieces};
use super::pack;
use super::tile::{ROWS, Strip, Tiling, WIDEST};
use crate::Result;
use crate::cpu::block::Scratch;

/// The most terms that a tile sums at once.
pub(super) const DEPTH: usize = 512;
/// The elements in a packed block of the right side: about half of a small second-level cache.
const BLOCK: usize = 72 * 1024;
/// The rows of the left side that are packed at once, where its rows are not runs.
const BAND: usize = 8 * ROWS;
/// A right side that spans no more elements than this fits the first-level cache as it is.
const NEAR: usize = 6 * 1024;

/// Lends this thread's room for a packed block of each side, which is likely to be in its cache.
fn with_workspace(work: impl FnOnce(&mut [f32], &mut [f32])) -> Result<()> {
    thread_local!(static SPARE: Cell<Option<Scratch<f32>>> = const { Cell::new(None) });
    let mut room = match SPARE.try_with(Cell::take) {
        Ok(Some(room)) => room,
        _ => Scratch::new(BAND * DEPTH + BLOCK + WIDEST * DEPTH)?,
    };
    let (left, right) = room.split_at_mut(BAND * DEPTH);
    work(left, right);
    // A thread that is shutting down gives the room back to the pool instead.
    _ = SPARE.try_with(|spare| spare.set(Some(room)));
    Ok(())
}

/// A block of the right side, as [`Strip`] describes it.
#[derive(Clone, Copy)]
pub(super) struct Panels<'a> {
    first: Matrix<'a, f32>,
    panel_stride: usize,
    columns: usize,
}

impl<'a> Panels<'a> {
    /// What [`pack::right_panels`] wrote.
    pub fn packed(tiling: &Tiling, panels: &'a [f32], depth: usize, columns: usize) -> Self {
        assert!(panels.len() >= depth * columns.next_multiple_of(tiling.width));
        let first = Matrix::dense(panels, depth, tiling.width);
        Self { first, panel_stride: depth * tiling.width, columns }
    }

    fn in_place(tiling: &Tiling, right: Matrix<'a, f32>) -> Self {
        assert!(right.has_runs() && right.columns.is_multiple_of(tiling.width));
        Self { first: right, panel_stride: tiling.width, columns: right.columns }
    }

    /// Multiplies the left side, whose row `i` has its elements at `row(i)` plus each of `terms`.
    ///
    /// # Safety
    /// Those elements must be readable, for each row of `out`.
    #[inline]
    pub unsafe fn multiply(
        &self,
        tiling: &Tiling,
        row: impl Fn(usize) -> *const f32,
        terms: &[isize],
        out: MatrixMut<'_, f32>,
        start: Start<'_, f32>,
    ) {
        assert!(terms.len() == self.first.rows && out.columns == self.columns);
        let consecutive = out.rows * out.columns >= 8 * ROWS * tiling.width
            && self.first.row_stride == tiling.width as isize
            && (0..).zip(terms).all(|(position, &term)| term == position);
        for rows in pieces(out.rows, ROWS) {
            let first = out.start.wrapping_add(rows.start * out.row_stride);
            let (addend, addend_stride) = match start {
                Start::Zero => (std::ptr::null(), 0),
                Start::Existing => (first.cast_const(), out.row_stride),
                Start::Bias(bias) => (bias[..out.columns].as_ptr(), 0),
            };
            let strip = Strip {
                rows: rows.len(),
                columns: out.columns,
                left: std::array::from_fn(|i| row((rows.start + i).min(rows.end - 1))),
                terms,
                consecutive,
                upcoming: std::array::from_fn(|i| row((rows.end + i).min(out.rows - 1))),
                right: self.first.start,
                term_stride: self.first.row_stride,
                panel_stride: self.panel_stride,
                addend,
                addend_stride,
                out: first,
                out_stride: out.row_stride,
            };
            // SAFETY: the caller answers for the left side, the constructors for the right, and
            // the rest was checked here.
            unsafe { tiling.run(&strip) };
        }
    }

    /// Multiplies a left side of at most [`DEPTH`] columns. `room` is for packing it.
    fn multiply_matrix(
        &self,
        tiling: &Tiling,
        left: Matrix<'_, f32>,
        room: &mut [f32],
        mut out: MatrixMut<'_, f32>,
        start: Start<'_, f32>,
    ) {
        assert!(left.rows == out.rows);
        let (depth, mut table) = (left.columns, [MaybeUninit::uninit(); DEPTH]);
        let span = left.column_stride.unsigned_abs().saturating_mul(depth);
        if span <= NEAR || self.columns <= tiling.width {
            let terms = multiples(&mut table[..depth], left.column_stride);
            // SAFETY: these are the matrix's elements.
            return unsafe { self.multiply(tiling, |row| left.address(row, 0), terms, out, start) };
        }
        let terms = multiples(&mut table[..depth], ROWS as isize);
        for rows in pieces(left.rows, BAND) {
            let room = &mut room[..BAND * depth];
            pack::left_strips(left.block(rows.clone(), 0..depth), room);
            let row =
                |row: usize| room.as_ptr().wrapping_add(row / ROWS * ROWS * depth + row % ROWS);
            // SAFETY: each strip of the band has `ROWS * depth` elements of the room.
            unsafe { self.multiply(tiling, row, terms, out.block(rows, 0..self.columns), start) };
        }
    }
}

fn multiples(table: &mut [MaybeUninit<isize>], step: isize) -> &[isize] {
    let mut next = 0isize;
    for entry in table.iter_mut() {
        entry.write(next);
        next = next.wrapping_add(step);
    }
    // SAFETY: every entry was just written.
    unsafe { table.assume_init_ref() }
}

/// The blocks in which a right side is packed: their terms and their columns.
pub(super) fn blocks(
    tiling: &Tiling,
    depth: usize,
    columns: usize,
) -> impl Iterator<Item = [Range<usize>; 2]> + use<> {
    let terms = even_size(depth, DEPTH, 1);
    pieces(columns, block_columns(tiling, depth, columns))
        .flat_map(move |columns| pieces(depth, terms).map(move |terms| [terms, columns.clone()]))
}

/// The columns of each of [`blocks`].
pub(super) fn block_columns(tiling: &Tiling, depth: usize, columns: usize) -> usize {
    even_size(columns, BLOCK / even_size(depth, DEPTH, 1), tiling.width)
}

/// Computes a product that has at least one term.
pub(super) fn multiply(
    tiling: &Tiling,
    left: Matrix<'_, f32>,
    right: Matrix<'_, f32>,
    mut out: MatrixMut<'_, f32>,
    start: Start<'_, f32>,
) -> Result<()> {
    let near = right.row_stride.unsigned_abs().saturating_mul(right.rows) <= NEAR;
    let whole =
        if near && right.has_runs() { right.columns / tiling.width * tiling.width } else { 0 };
    with_workspace(|left_room, right_room| {
        for [terms, columns] in blocks(tiling, right.rows, right.columns) {
            let left = left.block(0..left.rows, terms.clone());
            let edge = whole.clamp(columns.start, columns.end);
            for (columns, in_place) in [(columns.start..edge, true), (edge..columns.end, false)] {
                if columns.is_empty() {
                    continue;
                }
                let right = right.block(terms.clone(), columns.clone());
                let panels = if in_place {
                    Panels::in_place(tiling, right)
                } else {
                    pack::right_panels(tiling, right, right_room);
                    Panels::packed(tiling, right_room, terms.len(), columns.len())
                };
                let start = start.part(&terms, &columns);
                panels.multiply_matrix(
                    tiling,
                    left,
                    left_room,
                    out.block(0..left.rows, columns),
                    start,
                );
            }
        }
    })
}

/// [`multiply`] for a right side whose [`blocks`] lie packed one after another.
pub(super) fn multiply_packed(
    tiling: &Tiling,
    left: Matrix<'_, f32>,
    mut right: &[f32],
    mut out: MatrixMut<'_, f32>,
    start: Start<'_, f32>,
) -> Result<()> {
    with_workspace(|room, _| {
        for [terms, columns] in blocks(tiling, left.columns, out.columns) {
            let panels = Panels::packed(tiling, right, terms.len(), columns.len());
            right = &right[terms.len() * columns.len().next_multiple_of(tiling.width)..];
            let (start, rows) = (start.part(&terms, &columns), 0..left.rows);
            panels.multiply_matrix(
                tiling,
                left.block(rows.clone(), terms),
                room,
                out.block(rows, columns),
                start,
            );
        }
    })
}

/// [`multiply`] for a few rows, which use the right side too seldom to pay for packing it. Its
/// rows are runs, and are read from end to end, a few at a time.
pub(super) fn sweep(
    tiling: &Tiling,
    left: Matrix<'_, f32>,
    right: Matrix<'_, f32>,
    mut out: MatrixMut<'_, f32>,
    start: Start<'_, f32>,
) -> Result<()> {
    let (rows, depth) = (0..left.rows, right.rows);
    let whole = right.columns / tiling.width * tiling.width;
    let mut table = [MaybeUninit::uninit(); 8];
    let offsets = multiples(&mut table, left.column_stride);
    for terms in pieces(if whole > 0 { depth } else { 0 }, offsets.len()) {
        let panels = Panels::in_place(tiling, right.block(terms.clone(), 0..whole));
        let (left, start) =
            (left.block(rows.clone(), terms.clone()), start.part(&terms, &(0..whole)));
        let out = out.block(rows.clone(), 0..whole);
        // SAFETY: these are the elements of the left side's block.
        unsafe {
            panels.multiply(tiling, |row| left.address(row, 0), &offsets[..terms.len()], out, start)
        };
    }
    let rest = whole..right.columns;
    let (right, start) = (right.block(0..depth, rest.clone()), start.part(&(0..depth), &rest));
    multiply(tiling, left, right, out.block(rows, rest), start)
}
