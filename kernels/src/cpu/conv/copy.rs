//! Copying many short runs, for which a call of `memcpy` each would cost more than the copying.

use crate::cpu::matmul::MatrixMut;

/// Planes of rows of elements, with any strides.
pub struct Planes<'a, T> {
    pub data: &'a [T],
    pub offset: usize,
    pub counts: [usize; 3],
    pub strides: [isize; 3],
}

impl<T: Copy> Planes<'_, T> {
    /// Copies each plane to a row of `to`, in which its own rows are `pitch` apart.
    ///
    /// # Panics
    /// If an element lies outside either side.
    pub fn copy(&self, to: MatrixMut<'_, T>, pitch: usize) {
        if self.counts.contains(&0) {
            return;
        }
        let (mut low, mut high) = (self.offset as i128, self.offset as i128);
        for axis in 0..3 {
            let span = (self.counts[axis] - 1) as i128 * self.strides[axis] as i128;
            (low, high) = (low + span.min(0), high + span.max(0));
        }
        assert!(low >= 0 && high < self.data.len() as i128);
        let (len, step) = (self.counts[2], self.strides[2]);
        // SAFETY: `rows` gives runs of `len` elements on both sides, and each arm copies just those.
        unsafe {
            match (step, len) {
                (1, 128..) => {
                    self.rows(to, pitch, |from, to| to.copy_from_nonoverlapping(from, len))
                }
                (1, 17..) => self.rows(to, pitch, |from, to| {
                    // The last piece overlaps the one before it.
                    for piece in 0..len.div_ceil(16) {
                        copy_at::<T, 16>(from, to, (16 * piece).min(len - 16));
                    }
                }),
                (1, 8..) => self.rows(to, pitch, |from, to| copy_ends::<T, 8>(from, to, len)),
                (1, 4..) => self.rows(to, pitch, |from, to| copy_ends::<T, 4>(from, to, len)),
                (1, 2..) => self.rows(to, pitch, |from, to| copy_ends::<T, 2>(from, to, len)),
                _ => self.rows(to, pitch, |from, to| {
                    (0..len).for_each(|i| *to.add(i) = *from.offset(i as isize * step));
                }),
            }
        }
    }

    #[inline(always)]
    fn rows(&self, mut to: MatrixMut<'_, T>, pitch: usize, copy: impl Fn(*const T, *mut T)) {
        let [planes, rows, len] = self.counts;
        let end = (rows - 1).saturating_mul(pitch).saturating_add(len);
        let mut start = self.data.as_ptr().wrapping_add(self.offset);
        for plane in 0..planes {
            let (mut from, mut to) = (start, to.row(plane)[..end].as_mut_ptr());
            for _ in 0..rows {
                copy(from, to);
                (from, to) = (from.wrapping_offset(self.strides[1]), to.wrapping_add(pitch));
            }
            start = start.wrapping_offset(self.strides[0]);
        }
    }
}

/// # Safety
/// Both sides must have `N` elements from `at` on.
#[inline(always)]
unsafe fn copy_at<T: Copy, const N: usize>(from: *const T, to: *mut T, at: usize) {
    // SAFETY: the caller's promise.
    unsafe { to.add(at).cast::<[T; N]>().write(from.add(at).cast::<[T; N]>().read()) }
}

/// # Safety
/// Both sides must have `len` elements, which is from `N` to twice that.
#[inline(always)]
unsafe fn copy_ends<T: Copy, const N: usize>(from: *const T, to: *mut T, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        copy_at::<T, N>(from, to, 0);
        copy_at::<T, N>(from, to, len - N);
    }
}
