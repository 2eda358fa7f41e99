//! The right side of an `f32` product, which may be stored in 16 bits.

use fearless_simd::{Simd, SimdBase};

use super::access::{load, store};
use super::matrix::{Matrix, MatrixMut};
use crate::cpu::simd::Level;
use crate::{bf16, f16};

/// A matrix of any [`Stored`] type.
#[derive(Clone, Copy)]
pub(super) enum Floats<'a> {
    F32(Matrix<'a, f32>),
    Bf16(Matrix<'a, bf16>),
    F16(Matrix<'a, f16>),
}

/// Evaluates an expression on the matrix inside [`Floats`]. With `map`, it gives another such matrix.
macro_rules! with_floats {
    ($floats:expr, $matrix:ident => $body:expr) => {
        match $floats {
            Floats::F32($matrix) => $body,
            Floats::Bf16($matrix) => $body,
            Floats::F16($matrix) => $body,
        }
    };
    ($floats:expr, map $matrix:ident => $body:expr) => {
        match $floats {
            Floats::F32($matrix) => Floats::F32($body),
            Floats::Bf16($matrix) => Floats::Bf16($body),
            Floats::F16($matrix) => Floats::F16($body),
        }
    };
}
pub(super) use with_floats;

impl<'a> Floats<'a> {
    /// The sizes and the strides.
    #[inline]
    pub fn shape(self) -> Matrix<'a, ()> {
        with_floats!(self, matrix => matrix.shape())
    }

    pub fn block(self, rows: std::ops::Range<usize>, columns: std::ops::Range<usize>) -> Self {
        with_floats!(self, map matrix => matrix.block(rows, columns))
    }

    pub fn transposed(self) -> Self {
        with_floats!(self, map matrix => matrix.transposed())
    }

    /// The matrix as `f32`: where it is, or in `room` with its runs going the same way.
    pub fn widened(self, level: Level, room: &'a mut [f32]) -> Matrix<'a, f32> {
        let shape = self.shape();
        let (rows, columns) = (shape.rows, shape.columns);
        match self {
            Self::F32(matrix) => return matrix,
            _ if shape.column_stride != 1 && shape.row_stride == 1 => {
                return self.transposed().widened(level, room).transposed();
            }
            Self::Bf16(from) => widen(level, from, MatrixMut::dense(room, rows, columns)),
            Self::F16(from) => widen(level, from, MatrixMut::dense(room, rows, columns)),
        }
        Matrix::dense(room, rows, columns)
    }
}

fn widen<W: Stored>(level: Level, from: Matrix<'_, W>, mut to: MatrixMut<'_, f32>) {
    for row in 0..from.rows {
        let to = to.row(row);
        let done = match from.has_runs() {
            true => dispatch!(level, simd => widen_vectors(simd, from.row(row), to)),
            false => 0,
        };
        (done..from.columns).for_each(|column| to[column] = from.at(row, column).widen());
    }
}

/// Returns how many elements made whole vectors.
#[inline(always)]
fn widen_vectors<S: Simd, W: Stored>(simd: S, from: &[W], to: &mut [f32]) -> usize {
    let (lanes, len) = (S::f32s::LEN, from.len().min(to.len()));
    for at in (0..len / lanes).map(|vector| vector * lanes) {
        // SAFETY: the vector ends within both slices.
        unsafe { store(W::load(simd, from.as_ptr().add(at)), to.as_mut_ptr().add(at)) };
    }
    len / lanes * lanes
}

/// A type whose every value is an `f32`.
pub(super) trait Stored: Copy {
    fn widen(self) -> f32;

    /// # Safety
    /// A vector's worth of elements at `from` must be readable.
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: *const Self) -> S::f32s {
        // SAFETY: the caller's promise.
        unsafe { load_lanes(simd, from) }
    }
}

/// [`Stored::load`] as a loop, which the compiler vectorises.
#[inline(always)]
unsafe fn load_lanes<S: Simd, W: Stored>(simd: S, from: *const W) -> S::f32s {
    let mut vector = S::f32s::splat(simd, 0.0);
    for lane in 0..S::f32s::LEN {
        // SAFETY: the caller's promise.
        vector.as_mut_slice()[lane] = unsafe { *from.add(lane) }.widen();
    }
    vector
}

impl Stored for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: *const f32) -> S::f32s {
        // SAFETY: the caller's promise.
        unsafe { load(simd, from) }
    }
}

impl Stored for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

impl Stored for f16 {
    /// Has no branch, and no arithmetic on a subnormal `f32`, which some processors are slow at.
    #[inline(always)]
    fn widen(self) -> f32 {
        const EXPONENT: u32 = 0x1f << 23;
        const REBIAS: u32 = (127 - 15) << 23;
        const LEAST_NORMAL: u32 = REBIAS + (1 << 23);
        let bits = u32::from(self.to_bits());
        let size = (bits & 0x7fff) << 13;
        let subnormal = f32::from_bits(size + LEAST_NORMAL) - f32::from_bits(LEAST_NORMAL);
        let normal = size + if size >= EXPONENT { 2 * REBIAS } else { REBIAS };
        let size = if size < 1 << 23 { subnormal.to_bits() } else { normal };
        f32::from_bits(size | (bits & 0x8000) << 16)
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: *const f16) -> S::f32s {
        use std::arch::x86_64::*;
        // SAFETY: the caller's promise. Only AVX2, which comes with F16C, has 8 lanes, and only
        // AVX-512 has 16. Each intrinsic gives that many `f32`.
        unsafe {
            match S::f32s::LEN {
                8 => {
                    let vector = _mm256_cvtph_ps(_mm_loadu_si128(from.cast()));
                    load(simd, (&raw const vector).cast())
                }
                16 => {
                    let vector = _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()));
                    load(simd, (&raw const vector).cast())
                }
                _ => load_lanes(simd, from),
            }
        }
    }
}
