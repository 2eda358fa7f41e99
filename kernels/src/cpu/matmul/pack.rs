//! Copying `f32` matrices into the orders that the tiles read.

use fearless_simd::{Simd, SimdBase, f32x4};

use super::matrix::{Matrix, MatrixMut, pieces};
use super::microkernel::{MAX_NR, MR, Microkernel};
use super::widen::FloatMatrix;
use crate::cpu::cache::{LINE, prefetch};
use crate::cpu::isa::AnyIsa;
use crate::cpu::simd::portable;

/// Copies element by element.
pub(super) fn copy_elements<T: Copy>(from: Matrix<'_, T>, mut to: MatrixMut<'_, T>) {
    assert!(from.rows == to.rows && from.columns == to.columns);
    if from.rows == 0 || from.columns == 0 {
        return;
    }
    if from.has_runs() && from.row_stride == from.columns as isize && to.row_stride == from.columns
    {
        // SAFETY: each matrix is one run of this many elements, and `to` is borrowed mutably.
        return unsafe { to.start.copy_from_nonoverlapping(from.start, from.rows * from.columns) };
    }
    if from.columns >= 8 && from.has_runs() {
        return (0..from.rows).for_each(|row| to.row(row).copy_from_slice(from.row(row)));
    }
    // The longer side makes the inner loop.
    let mut axes =
        [(from.rows, from.row_stride, to.row_stride), (from.columns, from.column_stride, 1)];
    if from.columns < from.rows.min(8) {
        axes.reverse();
    }
    let [outer, inner] = axes;
    for i in 0..outer.0 {
        for j in 0..inner.0 {
            // SAFETY: the element is in both matrices.
            unsafe {
                *to.start.add(i * outer.2 + j * inner.2) =
                    *from.start.offset(i as isize * outer.1 + j as isize * inner.1)
            };
        }
    }
}

/// Copies a matrix, in square blocks if that transposes it.
pub(super) fn copy(isa: AnyIsa, from: Matrix<'_, f32>, mut to: MatrixMut<'_, f32>) {
    assert!(from.rows == to.rows && from.columns == to.columns);
    if from.has_runs() || from.row_stride != 1 || from.rows < 4 || from.columns < 4 {
        return copy_elements(from, to);
    }
    match isa {
        #[cfg(target_arch = "x86_64")]
        AnyIsa::Avx512(_) if from.columns >= 16 => {
            // SAFETY: the level has the instructions.
            unsafe { transpose_avx512(from, &mut to) }
        }
        #[cfg(target_arch = "x86_64")]
        AnyIsa::Avx2(_) | AnyIsa::Avx512(_) if from.columns >= 8 => {
            // SAFETY: both levels have AVX.
            unsafe { transpose_avx(from, &mut to) }
        }
        #[cfg(target_arch = "aarch64")]
        AnyIsa::Neon(simd) => transpose(simd, from, &mut to),
        _ => transpose(portable(), from, &mut to),
    }
}

/// Calls `block` with the first source and target element of blocks of 4 by `WIDTH` that cover the
/// matrices. The last block of a row or a column overlaps the one before it.
#[inline(always)]
fn for_each_block<const WIDTH: usize>(
    from: Matrix<'_, f32>,
    to: &mut MatrixMut<'_, f32>,
    block: impl Fn(*const f32, *mut f32),
) {
    assert!(from.rows >= 4 && from.columns >= WIDTH && from.row_stride == 1);
    assert!(from.rows == to.rows && from.columns == to.columns);
    // A band fills whole cache lines of the target. Both sides are then more streams than the
    // processor follows by itself.
    for band in pieces(from.columns, LINE) {
        for rows in pieces(from.rows, LINE) {
            for i in 0..if from.rows.max(from.columns) > 2 * LINE { LINE } else { 0 } {
                prefetch(from.address(rows.start + 2 * LINE, band.start + i));
                if to.row_stride > MAX_NR {
                    let later = (rows.start + i) * to.row_stride + band.start + 2 * LINE;
                    prefetch(to.start.wrapping_add(later));
                }
            }
            // Each line of the source is used up at once, since lines a power of two apart evict each other.
            for columns in pieces(band.len(), WIDTH) {
                let column = (band.start + columns.start).min(from.columns - WIDTH);
                for four in 0..LINE / 4 {
                    let row = (rows.start + 4 * four).min(from.rows - 4);
                    let place = to.start.wrapping_add(row * to.row_stride + column);
                    block(from.address(row, column), place);
                }
            }
        }
    }
}

fn transpose<S: Simd>(simd: S, from: Matrix<'_, f32>, to: &mut MatrixMut<'_, f32>) {
    let (from_stride, to_stride) = (from.column_stride, to.row_stride);
    // SAFETY: each block of 4 by 4 is inside both matrices, and the source's columns are runs.
    for_each_block::<4>(from, to, |from, to| unsafe {
        let column = |i: isize| f32x4::load_array(simd, *from.offset(i * from_stride).cast());
        let ((low, high), (odd_low, odd_high)) =
            (column(0).interleave(column(2)), column(1).interleave(column(3)));
        let ((a, b), (c, d)) = (low.interleave(odd_low), high.interleave(odd_high));
        for (i, row) in [a, b, c, d].into_iter().enumerate() {
            *to.add(i * to_stride).cast() = row.to_array();
        }
    });
}

/// Loading half vectors leaves only shuffles within halves, which no portable operation names.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
fn transpose_avx(from: Matrix<'_, f32>, to: &mut MatrixMut<'_, f32>) {
    use std::arch::x86_64::*;
    let (from_stride, to_stride) = (from.column_stride, to.row_stride);
    // SAFETY: each block of 4 by 8 is inside both matrices, and the source's columns are runs.
    for_each_block::<8>(from, to, |from, to| unsafe {
        let pair = |i: isize| {
            _mm256_loadu2_m128(from.offset((i + 4) * from_stride), from.offset(i * from_stride))
        };
        let (a, b, c, d) = (pair(0), pair(1), pair(2), pair(3));
        let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
        let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
        _mm256_storeu_ps(to, _mm256_shuffle_ps::<0x44>(ab_low, cd_low));
        _mm256_storeu_ps(to.add(to_stride), _mm256_shuffle_ps::<0xEE>(ab_low, cd_low));
        _mm256_storeu_ps(to.add(2 * to_stride), _mm256_shuffle_ps::<0x44>(ab_high, cd_high));
        _mm256_storeu_ps(to.add(3 * to_stride), _mm256_shuffle_ps::<0xEE>(ab_high, cd_high));
    });
}

/// [`transpose_avx`] with four quarters, so that each store is a cache line long.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn transpose_avx512(from: Matrix<'_, f32>, to: &mut MatrixMut<'_, f32>) {
    use std::arch::x86_64::*;
    let (from_stride, to_stride) = (from.column_stride, to.row_stride);
    // SAFETY: each block of 4 by 16 is inside both matrices, and the source's columns are runs.
    for_each_block::<16>(from, to, |from, to| unsafe {
        let quarters = |i: isize| {
            let column =
                |quarter: isize| _mm_loadu_ps(from.offset((i + 4 * quarter) * from_stride));
            let half = _mm512_insertf32x4::<1>(_mm512_castps128_ps512(column(0)), column(1));
            _mm512_insertf32x4::<3>(_mm512_insertf32x4::<2>(half, column(2)), column(3))
        };
        let (a, b, c, d) = (quarters(0), quarters(1), quarters(2), quarters(3));
        let (ab_low, ab_high) = (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
        let (cd_low, cd_high) = (_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
        _mm512_storeu_ps(to, _mm512_shuffle_ps::<0x44>(ab_low, cd_low));
        _mm512_storeu_ps(to.add(to_stride), _mm512_shuffle_ps::<0xEE>(ab_low, cd_low));
        _mm512_storeu_ps(to.add(2 * to_stride), _mm512_shuffle_ps::<0x44>(ab_high, cd_high));
        _mm512_storeu_ps(to.add(3 * to_stride), _mm512_shuffle_ps::<0xEE>(ab_high, cd_high));
    });
}

/// Cuts the right side into row-major panels of a tile's width. Zeros fill up the last.
pub(super) fn right_panels(kernel: &Microkernel, right: FloatMatrix<'_>, panels: &mut [f32]) {
    let (shape, width) = (right.shape(), kernel.width);
    if let FloatMatrix::F32(right) = right {
        return right_rows(kernel, right, panels, shape.rows);
    }
    // Halves are widened a piece at a time, which is long in the direction of their runs.
    let mut scratch = [0.0; 64 * MAX_NR];
    let columns = if shape.has_runs() { 4 * MAX_NR } else { width };
    for terms in pieces(shape.rows, scratch.len() / columns) {
        for columns in pieces(shape.columns, columns) {
            let panels = &mut panels[columns.start * shape.rows + terms.start * width..];
            let piece = right.block(terms.clone(), columns).widened(kernel.isa, &mut scratch);
            right_rows(kernel, piece, panels, shape.rows);
        }
    }
}

/// [`right_panels`] for the first rows of panels that have `depth` rows each.
pub(super) fn right_rows(
    kernel: &Microkernel,
    right: Matrix<'_, f32>,
    panels: &mut [f32],
    depth: usize,
) {
    let (rows, width) = (right.rows, kernel.width);
    let whole = if right.has_runs() { right.columns / width * width } else { 0 };
    if whole > 0 {
        let right = right.block(0..rows, 0..whole);
        dispatch_isa!(kernel.isa, _ => match width {
                    16 => copy_runs(right, 16, panels, depth),
        MAX_NR => copy_runs(right, MAX_NR, panels, depth),
                    _ => copy_runs(right, width, panels, depth),
                });
    }
    for columns in pieces(right.columns, width).filter(|columns| columns.start >= whole) {
        let panel = &mut panels[columns.start * depth..][..rows * width];
        if columns.len() < width {
            panel.fill(0.0);
        }
        let to = MatrixMut::new(panel, [rows, columns.len()], width);
        copy(kernel.isa, right.block(0..rows, columns), to);
    }
}

/// [`right_rows`] for whole panels of rows that are runs. It reads a few rows from end to end.
#[inline(always)]
fn copy_runs(right: Matrix<'_, f32>, width: usize, panels: &mut [f32], depth: usize) {
    const BAND: usize = 8;
    assert!(right.has_runs() && right.columns >= width);
    assert!(
        panels.len() >= (right.columns - width) * depth + right.rows * width
            && width.is_multiple_of(8)
    );
    for rows in pieces(right.rows, BAND) {
        for panel in 0..right.columns / width {
            let mut to = panels.as_mut_ptr().wrapping_add((panel * depth + rows.start) * width);
            let mut from = right.address(rows.start, panel * width);
            for _ in rows.clone() {
                prefetch(from.wrapping_offset(right.row_stride.wrapping_mul(BAND as isize)));
                for eight in 0..width / 8 {
                    // SAFETY: eight elements of a whole panel, in a row and in `panels`.
                    unsafe {
                        *to.cast::<[f32; 8]>().add(eight) = *from.cast::<[f32; 8]>().add(eight)
                    };
                }
                (from, to) = (from.wrapping_offset(right.row_stride), to.wrapping_add(width));
            }
        }
    }
}

/// The distance between packed strips. The gap keeps them out of each other's cache sets.
pub(super) const fn strip_pitch(depth: usize) -> usize {
    (MR * depth).next_multiple_of(LINE) + LINE
}

/// Cuts the left side into strips of [`MR`] rows, `pitch` apart, each stored term by term.
pub(super) fn left_strips(left: Matrix<'_, f32>, strips: &mut [f32], pitch: usize) {
    const TERMS: usize = 4;
    let whole = if left.row_stride == 1 { left.rows / MR * MR } else { 0 };
    let depth = left.columns / TERMS * TERMS;
    for term in (0..depth).step_by(TERMS) {
        for strip in 0..whole / MR {
            let to = &mut strips[strip * pitch + term * MR..][..TERMS * MR];
            for (i, to) in to.as_chunks_mut::<MR>().0.iter_mut().enumerate() {
                // SAFETY: these rows and this column are in the matrix, whose columns are runs.
                *to = unsafe { *left.address(strip * MR, term + i).cast() };
            }
        }
    }
    for (strip, rows) in pieces(left.rows, MR).enumerate() {
        let first = if rows.end <= whole { depth } else { 0 };
        let to = strips[strip * pitch..][..MR * left.columns].as_chunks_mut::<MR>().0;
        for (term, to) in to.iter_mut().enumerate().skip(first) {
            for (row, to) in (rows.start..).zip(to) {
                // SAFETY: the element is in the matrix. A short strip repeats its last row.
                *to = unsafe { *left.address(row.min(rows.end - 1), term) };
            }
        }
    }
}
