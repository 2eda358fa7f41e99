//! The register tile: the innermost loop of every large `f32` product.
//!
//! A tile is six rows by as many vectors as the registers allow. The left side is read one element
//! at a time, at a row's address plus a term's offset. So it needs no packing, and can as well be
//! the patches of an image.

use fearless_simd::{Simd, SimdBase, SimdFloat};

use super::access::{load, prefetch, prefetch_to_write, store};
use super::ahead::Ahead;
use super::matrix::{Matrix, MatrixMut, Start};
use crate::cpu::simd::{self, Level};

/// The rows of a tile.
pub const ROWS: usize = 6;
/// The step between the terms of a packed strip.
pub(super) const PACKED: isize = ROWS as isize;
/// The most columns that a tile has on any level.
pub(super) const WIDEST: usize = 64;

/// The terms in one turn of a tile's loop.
pub(super) const UNROLLED: usize = 4;
/// The elements in a cache line.
pub(super) const LINE: usize = 16;

/// A tile's shape, and the instruction set that runs it.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub(super) level: Level,
    /// The columns of a tile, and so of a packed panel.
    pub(super) width: usize,
    run: unsafe fn(Level, &Strip<'_>, &mut Ahead),
}

macro_rules! tiling {
    ($level:ident, $variant:ident, $vector:ident, $vectors:literal) => {{
        unsafe fn run(level: Level, work: &Strip<'_>, ahead: &mut Ahead) {
            #[allow(irrefutable_let_patterns, reason = "some targets have one level")]
            let Level::$variant(simd) = level else { unreachable!("a tiling keeps its level") };
            // SAFETY: the strip's addresses are as its fields describe them.
            dispatch!(@with simd, simd => unsafe { strip::<_, fearless_simd::$vector<_>, $vectors>(simd, work, ahead) })
        }
        let lanes = <fearless_simd::$vector<simd::Portable> as SimdBase<_>>::LEN;
        Tiling { level: $level, width: $vectors * lanes, run }
    }};
}

impl Tiling {
    /// The tiling of the level in use.
    #[inline]
    pub fn best() -> Self {
        Self::of(simd::level())
    }

    /// Sixteen registers hold 6 x 2 sums and thirty-two hold 6 x 4, besides one row of the right
    /// side and one element of the left.
    #[inline]
    pub(super) fn of(level: Level) -> Self {
        match level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => tiling!(level, Avx512, f32x16, 4),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => tiling!(level, Avx2, f32x8, 2),
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_) => tiling!(level, Neon, f32x4, 4),
            Level::Portable(_) => tiling!(level, Portable, f32x4, 2),
        }
    }

    /// Every level that runs here, and the tile shapes of the others on the portable level.
    #[cfg(test)]
    pub(super) fn all() -> Vec<Self> {
        let mut all: Vec<_> = Level::available().into_iter().map(Self::of).collect();
        let level = all[all.len() - 1].level;
        all.extend([
            tiling!(level, Portable, f32x16, 4),
            tiling!(level, Portable, f32x8, 2),
            tiling!(level, Portable, f32x4, 4),
        ]);
        all
    }

    /// Sets `out` to `start + band * panels`, and fetches `ahead` meanwhile.
    ///
    /// # Safety
    /// The band's elements must be readable.
    pub(super) unsafe fn multiply(
        &self,
        band: &Band<'_>,
        panels: &Panels<'_>,
        out: &mut MatrixMut<'_, f32>,
        start: Start<'_, f32>,
        ahead: &mut Ahead,
    ) {
        let Panels { first: right, panel_stride, columns } = *panels;
        assert!(
            [band.rows.len(), band.terms.len(), columns] == [out.rows, right.rows, out.columns]
        );
        let (addend, addend_stride) = match start {
            Start::Zero => (std::ptr::null(), 0),
            Start::Existing => (out.start.cast_const(), out.row_stride),
            Start::Bias(bias) => (bias[..columns].as_ptr(), 0),
        };
        let mut strip = Strip {
            rows: 0,
            columns,
            left: [band.start; ROWS],
            terms: band.terms,
            term_step: band.term_step.filter(|_| right.row_stride == self.width as isize),
            upcoming: &[],
            origin: band.start,
            right: right.start,
            term_stride: right.row_stride,
            panel_stride,
            addend,
            addend_stride,
            out: out.start,
            out_stride: out.row_stride,
        };
        let mut rest = band.rows;
        while !rest.is_empty() {
            // A tile of two rows has too few sums to keep the multipliers busy.
            let rows;
            (rows, rest) =
                rest.split_at(if matches!(rest.len(), 7 | 8) { 4 } else { rest.len().min(ROWS) });
            (strip.rows, strip.upcoming) = (rows.len(), &rest[..rest.len().min(ROWS)]);
            for (row, address) in strip.left.iter_mut().enumerate() {
                *address = band.start.wrapping_offset(rows[row.min(rows.len() - 1)]);
            }
            // SAFETY: the caller answers for the left side, the constructors of `Panels` for the
            // right, and the rest was checked here.
            unsafe { (self.run)(self.level, &strip, ahead) };
            strip.addend = strip.addend.wrapping_add(rows.len() * addend_stride);
            strip.out = strip.out.wrapping_add(rows.len() * out.row_stride);
        }
    }
}

/// Some rows of a left side, whose element `(i, j)` is at `start + rows[i] + terms[j]`.
pub(super) struct Band<'a> {
    pub start: *const f32,
    pub rows: &'a [isize],
    pub terms: &'a [isize],
    /// The step between the terms, if they are its multiples from zero on.
    pub term_step: Option<isize>,
}

/// A block of the right side, as [`Strip`] describes it.
pub(super) struct Panels<'a> {
    first: Matrix<'a, f32>,
    panel_stride: usize,
    columns: usize,
}

impl<'a> Panels<'a> {
    /// Row-major panels of a tile's width, one after another.
    pub fn packed(tiling: &Tiling, panels: &'a [f32], depth: usize, columns: usize) -> Self {
        assert!(panels.len() >= depth * columns.next_multiple_of(tiling.width));
        let first = Matrix::dense(panels, depth, tiling.width);
        Self { first, panel_stride: depth * tiling.width, columns }
    }

    /// A matrix where it lies, if its rows are runs of whole panels.
    pub fn in_place(tiling: &Tiling, right: Matrix<'a, f32>) -> Option<Self> {
        (right.has_runs() && right.columns.is_multiple_of(tiling.width)).then_some(Self {
            first: right,
            panel_stride: tiling.width,
            columns: right.columns,
        })
    }
}

/// Up to [`ROWS`] rows of a product, across any number of panels.
struct Strip<'a> {
    rows: usize,
    columns: usize,
    /// Each row of the left side, readable at every one of `terms`. The last repeats past `rows`.
    left: [*const f32; ROWS],
    terms: &'a [isize],
    /// As in [`Band`], but only if `term_stride` is a tile's width.
    term_step: Option<isize>,
    /// The rows of the strip that comes next, as offsets from `origin`, to fetch meanwhile.
    upcoming: &'a [isize],
    origin: *const f32,
    /// The right side: panels of a tile's width, each with a row for each term. The last panel is
    /// readable to the end of the vector that holds its last column.
    right: *const f32,
    term_stride: isize,
    panel_stride: usize,
    /// `rows` by `columns` elements to add to the product, or null. They may be `out` itself.
    addend: *const f32,
    addend_stride: usize,
    /// `rows` by `columns` elements to write.
    out: *mut f32,
    out_stride: usize,
}

/// Runs the tiles of a strip, each in the smallest shape that covers it.
#[inline(always)]
unsafe fn strip<S: Simd, V: SimdFloat<S, Element = f32>, const VECTORS: usize>(
    simd: S,
    strip: &Strip<'_>,
    ahead: &mut Ahead,
) {
    let width = VECTORS * V::LEN;
    macro_rules! tiles {
        ($vectors:expr, $panels:expr) => {
            // SAFETY: the caller's promise; the panels are among the strip's.
            unsafe {
                match strip.rows {
                    ..=4 => tiles::<S, V, 4, { $vectors }, 0>(simd, strip, $panels, width, ahead),
                    _ => tiles::<S, V, ROWS, { $vectors }, 0>(simd, strip, $panels, width, ahead),
                }
            }
        };
    }
    let vectors = strip.columns.div_ceil(V::LEN);
    let whole = vectors / VECTORS;
    match strip.term_step.filter(|_| strip.rows == ROWS) {
        // SAFETY: as above.
        Some(1) => unsafe { tiles::<S, V, ROWS, VECTORS, 1>(simd, strip, 0..whole, width, ahead) },
        // SAFETY: as above.
        Some(PACKED) => unsafe {
            tiles::<S, V, ROWS, VECTORS, PACKED>(simd, strip, 0..whole, width, ahead)
        },
        _ => tiles!(VECTORS, 0..whole),
    }
    match vectors % VECTORS {
        1 => tiles!(1, whole..whole + 1),
        2 if const { VECTORS > 2 } => tiles!(2, whole..whole + 1),
        3 if const { VECTORS > 3 } => tiles!(3, whole..whole + 1),
        _ => {}
    }
}

/// Runs a tile of `R` rows by `N` vectors on each of the strip's `panels`. A `STEP` between
/// terms other than 0 makes offsets constants and not loads, which leaves room for fetching `ahead`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn tiles<
    S: Simd,
    V: SimdFloat<S, Element = f32>,
    const R: usize,
    const N: usize,
    const STEP: isize,
>(
    simd: S,
    strip: &Strip<'_>,
    panels: std::ops::Range<usize>,
    width: usize,
    ahead: &mut Ahead,
) {
    let (left, term_stride) =
        (strip.left, if STEP != 0 { width as isize } else { strip.term_stride });
    for panel in panels {
        let first = panel * width;
        let mut sums = [[V::splat(simd, 0.0); N]; R];
        let mut right = strip.right.wrapping_add(panel * strip.panel_stride);
        // A short sum ends before a fetch would arrive.
        if strip.terms.len() >= 4 * LINE {
            let mut last = strip.out.wrapping_add(first + N * V::LEN - 1);
            for _ in 0..R {
                for line in 0..(N * V::LEN).div_ceil(LINE) {
                    prefetch_to_write(last.wrapping_sub(line * LINE), V::LEN);
                }
                last = last.wrapping_add(strip.out_stride);
            }
            if STEP == 0
                && let Some(&term) = strip.terms.get(panel * LINE)
            {
                let origin = strip.origin.wrapping_offset(term);
                strip.upcoming.iter().for_each(|&row| prefetch(origin.wrapping_offset(row)));
            }
        }
        macro_rules! add_term {
            ($term:expr) => {{
                let mut factors = [V::splat(simd, 0.0); N];
                for vector in 0..N {
                    // SAFETY: the panel has a row for each term, readable in whole vectors.
                    factors[vector] = unsafe { load(simd, right.add(vector * V::LEN)) };
                }
                for row in 0..R {
                    // SAFETY: each row is readable at each term.
                    let element = V::splat(simd, unsafe { *left[row].offset($term) });
                    for vector in 0..N {
                        sums[row][vector] = element.mul_add(factors[vector], sums[row][vector]);
                    }
                }
                right = right.wrapping_offset(term_stride);
            }};
        }
        let (fours, rest) = strip.terms.as_chunks::<UNROLLED>();
        if STEP != 0 {
            let mut cursor = ahead.begin_tile();
            for four in 0..fours.len() as isize {
                cursor.fetch();
                let first = four.wrapping_mul(4 * STEP);
                add_term!(first);
                add_term!(first.wrapping_add(STEP));
                add_term!(first.wrapping_add(2 * STEP));
                add_term!(first.wrapping_add(3 * STEP));
            }
            ahead.cursor = cursor;
        } else {
            for &[a, b, c, d] in fours {
                add_term!(a);
                add_term!(b);
                add_term!(c);
                add_term!(d);
            }
        }
        for &term in rest {
            add_term!(term);
        }

        if first + N * V::LEN > strip.columns {
            let mut spilled = std::mem::MaybeUninit::<[[f32; WIDEST]; ROWS]>::uninit();
            let spilled = spilled.as_mut_ptr().cast::<f32>();
            // SAFETY: a tile fits the array, and the columns that are read were just written.
            unsafe {
                for row in 0..R {
                    for vector in 0..N {
                        store(sums[row][vector], spilled.add(row * WIDEST + vector * V::LEN));
                    }
                }
                finish_ragged(strip, first, spilled);
            }
            continue;
        }
        let has_row = |row: usize| STEP != 0 || row < strip.rows;
        if !strip.addend.is_null() {
            let mut addend = strip.addend.wrapping_add(first);
            for row in 0..R {
                for vector in 0..N {
                    if has_row(row) {
                        // SAFETY: the row and the vector's columns are in the strip.
                        sums[row][vector] +=
                            unsafe { load::<S, V>(simd, addend.add(vector * V::LEN)) };
                    }
                }
                addend = addend.wrapping_add(strip.addend_stride);
            }
        }
        let mut out = strip.out.wrapping_add(first);
        for row in 0..R {
            for vector in 0..N {
                if has_row(row) {
                    // SAFETY: as above.
                    unsafe { store(sums[row][vector], out.add(vector * V::LEN)) };
                }
            }
            out = out.wrapping_add(strip.out_stride);
        }
    }
}

/// Writes the strip's columns from `first` on, whose sums are in rows of [`WIDEST`] at `sums`.
#[inline(never)]
unsafe fn finish_ragged(strip: &Strip<'_>, first: usize, sums: *const f32) {
    #[inline(always)]
    unsafe fn finish<const N: usize>(strip: &Strip<'_>, column: usize, sums: *const f32) {
        for row in 0..strip.rows {
            // SAFETY: the elements are in the strip, and their sums have been written.
            unsafe {
                let mut sums = *sums.add(row * WIDEST).cast::<[f32; N]>();
                if !strip.addend.is_null() {
                    let addend =
                        *strip.addend.add(row * strip.addend_stride + column).cast::<[f32; N]>();
                    (0..N).for_each(|i| sums[i] += addend[i]);
                }
                *strip.out.add(row * strip.out_stride + column).cast() = sums;
            }
        }
    }
    let mut column = first;
    while column < strip.columns {
        let sums = sums.wrapping_add(column - first);
        // SAFETY: that many columns are left.
        column += unsafe {
            match strip.columns - column {
                8.. => (finish::<8>(strip, column, sums), 8).1,
                4.. => (finish::<4>(strip, column, sums), 4).1,
                2.. => (finish::<2>(strip, column, sums), 2).1,
                _ => (finish::<1>(strip, column, sums), 1).1,
            }
        };
    }
}
