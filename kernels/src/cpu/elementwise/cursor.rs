//! Reading an operand's elements in order, a piece at a time.

use std::mem::MaybeUninit;

use super::run::GROUP;
use crate::{DType, Layout, MAX_RANK};

/// Runs shorter than this are gathered, which is cheaper than a call of the loop for each.
const SHORT_RUN: usize = 4 * GROUP;

/// Where an operand's elements are, in the order of the target's.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    /// The address that offsets count from.
    pub base: *const u8,
    pub dtype: DType,
    pub path: Path<'a>,
}

// SAFETY: tasks share a source only to read it. Where it is the target, each reads its own range.
unsafe impl Sync for Source<'_> {}

#[derive(Clone, Copy)]
pub(super) enum Path<'a> {
    /// One run from an offset, with a stride of 1 or 0.
    Linear(usize, isize),
    /// A coalesced layout.
    Strided(&'a Layout),
}

impl Source<'_> {
    /// Whether a loop can read the runs where they lie.
    #[inline]
    pub fn has_long_runs(&self) -> bool {
        match self.path {
            Path::Linear(..) => true,
            Path::Strided(layout) => {
                matches!(layout.axes().last(), Some((SHORT_RUN.., 0 | 1)))
            }
        }
    }
}

/// A position in a [`Source`].
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    source: &'a Source<'a>,
    offset: usize,
    pub stride: isize,
    /// The elements from here to the end of the run.
    pub left: usize,
    /// The index on each axis but the last.
    index: [usize; MAX_RANK - 1],
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(source: &'a Source<'a>, position: usize) -> Self {
        let mut index = [0; MAX_RANK - 1];
        let (offset, stride, left) = match source.path {
            Path::Linear(start, stride) => (start + position * stride as usize, stride, usize::MAX),
            Path::Strided(layout) => {
                let (&run, outer) = layout.sizes().split_last().expect("it is coalesced");
                let (mut runs, within, stride) =
                    (position / run, position % run, layout.inner_stride());
                let mut offset = layout.offset().wrapping_add_signed(within as isize * stride);
                for axis in (0..outer.len()).rev() {
                    // Most often no division is needed.
                    let size = outer[axis];
                    (index[axis], runs) =
                        if runs < size { (runs, 0) } else { (runs % size, runs / size) };
                    offset =
                        offset.wrapping_add_signed(index[axis] as isize * layout.strides()[axis]);
                }
                (offset, stride, run - within)
            }
        };
        Self { source, offset, stride, left, index }
    }

    /// The address of the next element.
    #[inline]
    pub fn address(&self) -> *const u8 {
        self.source.base.wrapping_add(self.offset * self.source.dtype.size())
    }

    /// The elements from each of `count` rows to the next, if that is even and none leaves its run. The
    /// rows start here, have `len` positions, and are `pitch` positions apart.
    #[inline(always)]
    pub fn row_step(&self, count: usize, len: usize, pitch: usize) -> Option<isize> {
        if self.left >= (count - 1) * pitch + len {
            return Some(pitch as isize * self.stride);
        }
        let Path::Strided(layout) = self.source.path else { return None };
        let (&[.., runs, run], &[.., step, _]) = (&**layout.sizes(), layout.strides()) else {
            return None;
        };
        (run == pitch && self.left >= len && self.index[layout.rank() - 2] + count <= runs)
            .then_some(step)
    }

    /// Moves past `count` elements of the run, and on to the next run if it ends there.
    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        self.offset = self.offset.wrapping_add_signed(count as isize * self.stride);
        self.left -= count;
        if let (0, Path::Strided(layout)) = (self.left, self.source.path) {
            let (sizes, strides, last) = (layout.sizes(), layout.strides(), layout.rank() - 1);
            self.left = sizes[last];
            let mut step = (self.left as isize).wrapping_mul(-self.stride);
            for axis in (0..last).rev() {
                self.index[axis] += 1;
                step = step.wrapping_add(strides[axis]);
                if self.index[axis] < sizes[axis] {
                    break;
                }
                self.index[axis] = 0;
                step = step.wrapping_sub((sizes[axis] as isize).wrapping_mul(strides[axis]));
            }
            self.offset = self.offset.wrapping_add_signed(step);
        }
    }

    /// Copies the next `count` elements to `stage`, and pads them with zeros to whole groups.
    ///
    /// # Safety
    /// The source must have that many elements left.
    #[inline]
    pub unsafe fn gather(&mut self, count: usize, stage: &mut Staging) {
        let (dtype, to) = (self.source.dtype, stage.start());
        assert!(count.next_multiple_of(GROUP) * dtype.size() <= Staging::BYTES);
        // SAFETY: the stage has room, as asserted, and the caller promises the elements.
        unsafe {
            pad(to, dtype, count);
            self.copy(count, to);
        }
    }

    /// Copies the next `count` elements to one run.
    ///
    /// # Safety
    /// The source must have that many elements left, and `to` room for them.
    #[inline]
    pub unsafe fn copy(&mut self, count: usize, to: *mut u8) {
        // SAFETY: the size is the element's, and the caller promises the rest.
        unsafe {
            match self.source.dtype.size() {
                1 => self.copy_as::<1>(count, to.cast()),
                2 => self.copy_as::<2>(count, to.cast()),
                4 => self.copy_as::<4>(count, to.cast()),
                8 => self.copy_as::<8>(count, to.cast()),
                _ => self.copy_as::<16>(count, to.cast()),
            }
        }
    }

    /// # Safety
    /// As for [`copy`](Self::copy), and an element must have `SIZE` bytes.
    unsafe fn copy_as<const SIZE: usize>(&mut self, mut wanted: usize, mut to: *mut [u8; SIZE]) {
        let base = self.source.base.cast::<[u8; SIZE]>();
        // SAFETY: each read is of one of the source's elements, and the caller promises the room.
        unsafe {
            while wanted > 0 {
                let done = self.copy_short_runs(wanted, to);
                (to, wanted) = (to.add(done), wanted - done);
                let (from, len) = (base.add(self.offset), wanted.min(self.left));
                match self.stride {
                    0 => {
                        let value = from.read();
                        (0..len).for_each(|i| to.add(i).write(value));
                    }
                    1 if len > 3 => to.copy_from_nonoverlapping(from, len),
                    stride => {
                        (0..len)
                            .for_each(|i| to.add(i).write(from.offset(i as isize * stride).read()));
                    }
                }
                self.advance(len);
                (to, wanted) = (to.add(len), wanted - len);
            }
        }
    }

    /// Copies whole short runs that follow one another evenly, and returns how many elements that was.
    /// It leaves the last of them, so that the cursor stays on its axis.
    ///
    /// # Safety
    /// As for [`copy_as`](Self::copy_as).
    #[inline(always)]
    unsafe fn copy_short_runs<const SIZE: usize>(
        &mut self,
        wanted: usize,
        to: *mut [u8; SIZE],
    ) -> usize {
        let Path::Strided(layout) = self.source.path else { return 0 };
        let (&[.., count, run @ ..=SHORT_RUN], &[.., step, stride]) =
            (&**layout.sizes(), layout.strides())
        else {
            return 0;
        };
        if self.left < run || wanted <= 2 * run {
            return 0;
        }
        let index = &mut self.index[layout.rank() - 2];
        let runs = ((wanted - 1) / run).min(count - 1 - *index);
        let from = self.source.base.cast::<[u8; SIZE]>().wrapping_add(self.offset);
        // SAFETY: these runs are the source's next, and the caller promises the room.
        unsafe {
            let each = |rows: std::ops::Range<usize>, run: usize| {
                for column in 0..run {
                    let from = from.offset(column as isize * stride);
                    rows.clone().for_each(|row| {
                        to.add(row * run + column).write(from.offset(row as isize * step).read())
                    });
                }
            };
            match (step, stride, run) {
                (_, 0, _) if SIZE == 4 => dispatch!(_ => repeat_each(from, step, [runs, run], to)),
                (_, 0, _) => repeat_each(from, step, [runs, run], to),
                (0, ..) => {
                    let mut done = run * runs.min(1);
                    each(0..runs.min(1), run);
                    while done < runs * run {
                        let len = done.min(runs * run - done);
                        to.add(done).copy_from_nonoverlapping(to, len);
                        done += len;
                    }
                }
                (_, 1, 4..) => (0..runs).for_each(|row| {
                    to.add(row * run)
                        .copy_from_nonoverlapping(from.offset(row as isize * step), run);
                }),
                _ => each(0..runs, run),
            }
        }
        *index += runs;
        self.offset = self.offset.wrapping_add_signed(runs as isize * step);
        runs * run
    }

    /// Sets the next `count` elements to a run of their type.
    ///
    /// # Safety
    /// Both must have that many elements, apart from each other, and the source must be writable.
    pub unsafe fn scatter(&mut self, mut count: usize, mut from: *const u8) {
        let size = self.source.dtype.size();
        while count > 0 {
            let len = if self.stride == 1 { count.min(self.left) } else { 1 };
            // SAFETY: the caller's promise.
            unsafe { self.address().cast_mut().copy_from_nonoverlapping(from, len * size) };
            self.advance(len);
            (from, count) = (from.wrapping_add(len * size), count - len);
        }
    }
}

/// Repeats each of `rows` values, which are `step` apart, `width` times.
///
/// # Safety
/// The values must be readable, and `to` must have room for the rows, elsewhere.
#[inline(always)]
pub(super) unsafe fn repeat_each<T: Copy>(
    from: *const T,
    step: isize,
    [rows, width]: [usize; 2],
    to: *mut T,
) {
    // Four at a time. What runs over the end of a row is written again by the next.
    let (fours, roomy) =
        (width.div_ceil(4), rows.saturating_sub(if width.is_multiple_of(4) { 0 } else { 3 }));
    // SAFETY: the caller's promise. Three rows, each of one element or more, follow any that runs over.
    unsafe {
        let row =
            |row: usize| (from.offset(row as isize * step).read_unaligned(), to.add(row * width));
        let fill = |fours: usize| {
            for (value, to) in (0..roomy).map(row) {
                (0..fours)
                    .for_each(|four| to.cast::<[T; 4]>().add(four).write_unaligned([value; 4]));
            }
        };
        match fours {
            1 => fill(1),
            2 => fill(2),
            _ if width.is_multiple_of(GROUP) => {
                for (value, to) in (0..roomy).map(row) {
                    (0..width / GROUP).for_each(|at| {
                        to.cast::<[T; GROUP]>().add(at).write_unaligned([value; GROUP])
                    });
                }
            }
            _ => fill(fours),
        }
        for (value, to) in (roomy..rows).map(row) {
            (0..width).for_each(|column| to.add(column).write(value));
        }
    }
}

/// Zeroes the last group of `len` elements if they do not fill it, before they are written.
///
/// # Safety
/// There must be room for whole groups.
#[inline(always)]
pub(super) unsafe fn pad(start: *mut u8, dtype: DType, len: usize) {
    if !len.is_multiple_of(GROUP) {
        // SAFETY: the caller's promise.
        unsafe {
            start.add((len - len % GROUP) * dtype.size()).write_bytes(0, GROUP * dtype.size())
        };
    }
}

/// Room on the stack for a block of one operand.
#[repr(align(64))]
pub(super) struct Staging(MaybeUninit<[u8; Self::BYTES]>);

impl Staging {
    pub const BYTES: usize = 2048;
    pub const EMPTY: Self = Self(MaybeUninit::uninit());

    #[inline]
    pub fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}
