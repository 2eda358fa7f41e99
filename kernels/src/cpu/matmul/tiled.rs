//! `f32` products in register tiles, blocked for the caches.
//!
//! A block of the right side is packed and stays in the second-level cache, while bands of the left
//! side cross it one after another. One band across one block is a step. The order of each element's
//! sum depends on the depth alone, so the result may be cut anywhere without changing a bit.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::ahead::{Ahead, Region};
use super::finish::Finisher;
use super::floats::{Floats, with_floats};
use super::matrix::{Matrix, MatrixMut, Start, even_size};
use super::pack;
use super::packed::Packed;
use super::tile::{Band, PACKED, Panels, ROWS, Tiling, UNROLLED, WIDEST};
use crate::Result;
use crate::cpu::block::Scratch;
use crate::cpu::parallel;

/// The most terms that a tile sums at once.
const DEPTH: usize = 512;
/// The elements in a packed block of the right side: half of a small second-level cache.
const BLOCK: usize = 64 * 1024;
/// The rows of a band that is packed. They make whole cache lines of a transposed left side.
const BAND: usize = 8 * ROWS;
/// The most rows of any band.
const TALLEST: usize = 4 * BAND;
/// A side that spans no more elements than this fits the first-level cache as it is.
const NEAR: usize = 6 * 1024;

const LEFT_ROOM: usize = BAND / ROWS * pack::strip_pitch(DEPTH);

/// Lends this thread's room for a packed band and block, which is likely to be in its cache.
#[inline(always)]
fn with_workspace(work: impl FnOnce(&mut [f32], &mut [f32])) -> Result<()> {
    thread_local!(static SPARE: Cell<Option<Box<Scratch<f32>>>> = const { Cell::new(None) });
    let mut room = match SPARE.try_with(Cell::take) {
        Ok(Some(room)) => room,
        _ => Box::new(Scratch::new(LEFT_ROOM + BLOCK + WIDEST * DEPTH)?),
    };
    let (left, right) = room.split_at_mut(LEFT_ROOM);
    work(left, right);
    // A thread that is shutting down gives the room back to the pool instead.
    _ = SPARE.try_with(|spare| spare.set(Some(room)));
    Ok(())
}

/// The terms of each block of a right side. A left side that has to be packed is packed once for
/// each block, so the blocks are then shallower and wider.
pub(super) fn block_depth(depth: usize, is_scattered: bool) -> usize {
    even_size(depth, if is_scattered { DEPTH * 3 / 8 } else { DEPTH }, UNROLLED)
}

/// The most columns of each block of a right side, whose blocks have this depth.
pub(super) fn block_columns(tiling: &Tiling, depth: usize, columns: usize) -> usize {
    even_size(columns, BLOCK / depth, tiling.width)
}

/// Whether the terms of a left side lie too far apart to stay in the cache.
pub(super) fn is_scattered(left: Matrix<'_, f32>) -> bool {
    left.column_stride.unsigned_abs().saturating_mul(left.columns.min(DEPTH / 2)) > NEAR
}

/// The right side of a [`Job`].
#[derive(Clone, Copy)]
pub(super) enum Right<'a> {
    Plain(Floats<'a>),
    /// The columns from this one on, which is the first of a panel.
    Packed(&'a Packed<f32>, usize),
}

/// Computes a product that has at least one term, on the calling thread.
pub(super) fn multiply(
    tiling: &Tiling,
    left: Matrix<'_, f32>,
    right: Right<'_>,
    mut out: MatrixMut<'_, f32>,
    start: Start<'_, f32>,
) -> Result<()> {
    let [m, k, n] = [left.rows, left.columns, out.columns];
    if !is_small(left, n) {
        return Job::new(*tiling, left, right, out, start, None).run();
    }
    let mut tables = Tables::new();
    let (rows, terms) = tables.fill([m, k], left, None);
    let band = Band { start: left.start, rows, terms, term_step: Some(left.column_stride) };
    with_workspace(|_, room| {
        let panels = right.panels(tiling, [0..k, 0..n], m, room, false);
        // SAFETY: the offsets reach the elements of `left`.
        unsafe { tiling.multiply(&band, &panels, &mut out, start, &mut Ahead::default()) };
    })
}

/// Whether a product is one step, and too short to plan for.
pub(super) fn is_small(left: Matrix<'_, f32>, columns: usize) -> bool {
    left.rows <= 2 * BAND && left.columns.max(columns) <= 128 && !is_scattered(left)
}

impl<'a> Right<'a> {
    /// A block as panels for `rows` rows. If it has to be packed, `room` gets it unless it `holds` it.
    #[inline(always)]
    fn panels(
        self,
        tiling: &Tiling,
        [terms, columns]: [Range<usize>; 2],
        rows: usize,
        room: &'a mut [f32],
        holds: bool,
    ) -> Panels<'a> {
        let (depth, width) = (terms.len(), columns.len());
        let block = match self {
            Self::Plain(right) => right.block(terms, columns),
            Self::Packed(right, first) => {
                let panels = right.panels(terms, first + columns.start..first + columns.end);
                return Panels::packed(tiling, panels, depth, width);
            }
        };
        if let Floats::F32(block) = block
            && block.row_stride.unsigned_abs().saturating_mul(depth) <= NEAR
            && rows <= 2 * BAND
            && let Some(panels) = Panels::in_place(tiling, block)
        {
            return panels;
        }
        if !holds {
            pack::right_floats(tiling, block, room);
        }
        Panels::packed(tiling, room, depth, width)
    }
}

/// A product that has at least one term, as steps. Several threads can share them.
pub(super) struct Job<'a> {
    tiling: Tiling,
    left: Matrix<'a, f32>,
    right: Right<'a>,
    out: MatrixMut<'a, f32>,
    start: Start<'a, f32>,
    finisher: Option<&'a Finisher<'a>>,
    packs_left: bool,
    /// The rows, terms and columns of a step, and how many of each cover the product.
    size: [usize; 3],
    counts: [usize; 3],
    /// The first step that no thread has taken.
    next: Counter,
    /// For each band, how many of its steps are done. It is empty unless one must wait for another.
    progress: Vec<Counter>,
}

#[derive(Default)]
#[repr(align(64))]
struct Counter(AtomicUsize);

/// One band of the left side across one block of the right.
struct Step {
    band: usize,
    block: usize,
    rows: Range<usize>,
    terms: Range<usize>,
    columns: Range<usize>,
}

impl<'a> Job<'a> {
    pub fn new(
        tiling: Tiling,
        left: Matrix<'a, f32>,
        right: Right<'a>,
        out: MatrixMut<'a, f32>,
        start: Start<'a, f32>,
        finisher: Option<&'a Finisher<'a>>,
    ) -> Self {
        let whole = [left.rows, left.columns, out.columns];
        let [m, k, n] = whole;
        let is_plain = matches!(right, Right::Plain(_));
        let depth = block_depth(k, is_scattered(left) && is_plain);
        let packs_left = is_scattered(left) && n > tiling.width;
        // With few rows it is the left side that stays in the cache, beside a small block.
        let is_short = is_plain && !packs_left && m <= TALLEST && m * depth <= BLOCK;
        let columns = block_columns(&tiling, if is_short { 4 * depth } else { depth }, n);
        // A step takes some ten microseconds: long beside its own cost, and short to wait for.
        let rows = (512 * 1024 / (depth * columns)).clamp(BAND / 2, TALLEST);
        let size = [
            even_size(m, if packs_left { BAND } else { rows / ROWS * ROWS }, ROWS),
            depth,
            columns,
        ];
        let counts = [0, 1, 2].map(|axis| whole[axis].div_ceil(size[axis]));
        let (next, progress) = Default::default();
        Self { tiling, left, right, out, start, finisher, packs_left, size, counts, next, progress }
    }

    /// Computes the product on the calling thread.
    pub fn run(self) -> Result<()> {
        self.work()
    }

    /// Computes the products on `threads` threads. Each takes a run of them, and then helps with the
    /// others step by step, so that none waits long for a slower core.
    pub fn run_together(mut jobs: Vec<Self>, threads: usize) -> Result<()> {
        for job in jobs.iter_mut().filter(|job| job.counts[1] > 1) {
            job.progress.resize_with(job.counts[0], Counter::default);
        }
        parallel::try_for_each(threads, |seat| {
            let [first, end] = [seat, seat + 1].map(|seat| seat * jobs.len() / threads);
            let others = jobs[end..].iter().chain(&jobs[..first]).rev();
            jobs[first..end].iter().chain(others).try_for_each(Self::work)
        })
    }

    fn step(&self, band: usize, block: usize) -> Option<Step> {
        let part = |axis: usize, index: usize, len: usize| {
            index * self.size[axis]..len.min((index + 1) * self.size[axis])
        };
        (block < self.counts[1] * self.counts[2]).then(|| Step {
            band,
            block,
            rows: part(0, band, self.left.rows),
            terms: part(1, block % self.counts[1], self.left.columns),
            columns: part(2, block / self.counts[1], self.out.columns),
        })
    }

    fn take_step(&self) -> Option<Step> {
        let index = self.next.0.fetch_add(1, Relaxed);
        self.step(index % self.counts[0], index / self.counts[0])
    }

    /// Runs steps until none is left to start.
    fn work(&self) -> Result<()> {
        if self.next.0.load(Relaxed) >= self.counts.iter().product() {
            return Ok(());
        }
        let [band, depth, _] = self.size;
        let (mut tables, pitch) = (Tables::new(), pack::strip_pitch(depth));
        let (rows, terms) = tables.fill([band, depth], self.left, self.packs_left.then_some(pitch));
        let term_step = if self.packs_left { PACKED } else { self.left.column_stride };
        with_workspace(|left_room, right_room| {
            let mut held = None;
            while let Some(step) = self.take_step() {
                let done = Done(self.progress.get(step.band));
                let block = [step.terms.clone(), step.columns.clone()];
                let holds = held.replace(step.block) == Some(step.block);
                let panels =
                    self.right.panels(&self.tiling, block, self.left.rows, right_room, holds);
                let left = self.left.block(step.rows.clone(), step.terms.clone());
                if self.packs_left {
                    pack::left_strips(left, left_room, pitch);
                }
                if let Some(Counter(progress)) = done.0 {
                    parallel::wait_until(&|| progress.load(Acquire) >= step.block);
                }
                // SAFETY: one thread takes each step. Steps that share elements of the result are
                // of one band, and have waited for each other if the job is shared.
                let mut out = unsafe { self.out.share(step.rows.clone(), step.columns.clone()) };
                let finisher = self.finisher.filter(|_| step.terms.end == self.left.columns);
                let finished = finisher.map(|finisher| finisher.operand(&out));
                let band = Band {
                    start: if self.packs_left { left_room.as_ptr() } else { left.start },
                    rows: &rows[..left.rows],
                    terms: &terms[..left.columns],
                    term_step: Some(term_step),
                };
                let start = self.start.part(&step.terms, &step.columns);
                let mut ahead = self.ahead(&step, finished.unwrap_or_default());
                // SAFETY: the offsets reach the elements of `left`, or their packed copies.
                unsafe { self.tiling.multiply(&band, &panels, &mut out, start, &mut ahead) };
                if let Some(finisher) = finisher {
                    finisher.apply(&mut out);
                }
            }
        })
    }

    /// What to fetch during a step: what finishes it, the next band, and a part of the next block.
    fn ahead(&self, step: &Step, finished: Region) -> Ahead {
        let (fetches, bands) = (step.terms.len() / UNROLLED, self.counts[0]);
        if fetches < 8 {
            return Ahead::default();
        }
        let block = self.step(0, step.block + 1);
        let next =
            if step.band + 1 < bands { &self.step(step.band + 1, step.block) } else { &block };
        let band = next.as_ref().map(|next| self.left.block(next.rows.clone(), next.terms.clone()));
        // Fetched too early, the block would only push other things out of the cache.
        let during = bands.min(4 * BAND.div_ceil(self.size[0]));
        let block = block.zip((step.band + during).checked_sub(bands)).map(|(next, part)| {
            let Step { terms, columns, .. } = next;
            let whole = match self.right {
                Right::Plain(right) => {
                    with_floats!(right.block(terms, columns), it => Region::of(it))
                }
                Right::Packed(right, first) => {
                    let panels = right.panels(terms, first + columns.start..first + columns.end);
                    let run = UNROLLED * self.tiling.width;
                    Region::of(Matrix::dense(panels, panels.len() / run, run))
                }
            };
            whole.part(part, during)
        });
        let regions =
            [finished, band.map(Region::of).unwrap_or_default(), block.unwrap_or_default()];
        Ahead::new(regions, fetches)
    }
}

/// Counts a step as done when it ends, even by a panic, which other threads must not wait out.
struct Done<'a>(Option<&'a Counter>);

impl Drop for Done<'_> {
    fn drop(&mut self) {
        if let Some(Counter(progress)) = self.0 {
            progress.fetch_add(1, Release);
        }
    }
}

/// Room for the offsets of a [`Band`].
struct Tables(
    [[MaybeUninit<isize>; ROWS]; TALLEST / ROWS],
    [[MaybeUninit<isize>; UNROLLED]; DEPTH / UNROLLED],
);

impl Tables {
    #[inline(always)]
    fn new() -> Self {
        Self(
            [const { [MaybeUninit::uninit(); ROWS] }; _],
            [const { [MaybeUninit::uninit(); UNROLLED] }; _],
        )
    }

    /// The offsets of some rows and terms of `left`, or of its packed strips, which are `pitch` apart.
    #[inline]
    fn fill(
        &mut self,
        [rows, terms]: [usize; 2],
        left: Matrix<'_, f32>,
        pitch: Option<usize>,
    ) -> (&[isize], &[isize]) {
        let (down, across) =
            if pitch.is_some() { (1, PACKED) } else { (left.row_stride, left.column_stride) };
        let strip = pitch.map_or(down.wrapping_mul(ROWS as isize), |pitch| pitch as isize);
        (
            offsets(&mut self.0, rows, down, strip),
            offsets(&mut self.1, terms, across, across.wrapping_mul(UNROLLED as isize)),
        )
    }
}

/// `len` offsets in groups of `N`. They are `within` apart, and the groups `between`.
#[inline(always)]
fn offsets<const N: usize>(
    table: &mut [[MaybeUninit<isize>; N]],
    len: usize,
    within: isize,
    between: isize,
) -> &[isize] {
    let (groups, mut first) = (&mut table[..len.div_ceil(N)], 0isize);
    for entries in &mut *groups {
        for (index, entry) in entries.iter_mut().enumerate() {
            entry.write(first.wrapping_add(within.wrapping_mul(index as isize)));
        }
        first = first.wrapping_add(between);
    }
    // SAFETY: every entry of the groups was just written.
    unsafe { groups.as_flattened()[..len].assume_init_ref() }
}
