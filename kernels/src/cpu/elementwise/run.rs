//! The loops that apply a formula to a run of elements.
//!
//! What is generic over a formula is compiled hundreds of times, so it stays short: `array::from_fn`
//! there would be half of the family's code.

use std::array::from_fn;

use fearless_simd::prelude::*;

use crate::traits::MAX_OPERANDS;
use crate::{DType, Element};

/// Loops work on whole groups of this many elements, the lanes of the widest vector. The driver
/// pads what is left over, so no formula is compiled a second time for a tail.
pub(super) const GROUP: usize = 16;

/// Applies one function in one element type.
pub(super) type Loop = fn(Run<'_>);

/// Consecutive elements, or one group of equal elements that stands for them all.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    pub start: *const u8,
    pub dtype: DType,
    pub repeats: bool,
}

impl Strip {
    pub const UNUSED: [Self; MAX_OPERANDS] =
        [Self { start: std::ptr::null(), dtype: DType::U8, repeats: true }; MAX_OPERANDS];
}

/// The operands of one call of a [`Loop`]. They are pointers because the output may be an input too.
pub(super) struct Run<'a> {
    inputs: &'a [Strip],
    output: *mut u8,
    output_type: DType,
    len: usize,
}

/// A pointer to an input, and whether it moves: 1 or 0.
struct Reader<T>(*const T, usize);

impl<'a> Run<'a> {
    /// # Safety
    /// For `'a`, each input must be readable for `groups` groups of initialised, aligned
    /// elements of its type, or for one group if it repeats, and `output` writable for `groups`
    /// groups. The output may be the very elements of an input, but may not otherwise overlap one,
    /// and nothing else may use it.
    #[inline]
    pub unsafe fn new(inputs: &'a [Strip], output: *mut u8, dtype: DType, groups: usize) -> Self {
        Self { inputs, output, output_type: dtype, len: groups * GROUP }
    }

    #[inline(always)]
    fn reader<T: Element>(&self, index: usize) -> Reader<T> {
        let input = self.inputs[index];
        assert!(input.dtype == T::DTYPE);
        Reader(input.start.cast(), usize::from(!input.repeats))
    }

    #[inline]
    fn readers<const N: usize>(&self) -> [Reader<f32>; N] {
        from_fn(|index| self.reader(index))
    }

    #[inline(always)]
    fn writer<T: Element>(&self) -> *mut T {
        assert!(self.output_type == T::DTYPE);
        self.output.cast()
    }

    /// Applies `formula` to vectors of `f32`.
    #[inline(always)]
    pub fn vectors<S: Simd, const N: usize>(
        &self,
        simd: S,
        formula: impl Fn([S::f32s; N]) -> S::f32s,
    ) {
        const { assert!(GROUP.is_multiple_of(S::f32s::LEN)) };
        let readers = self.readers::<N>();
        let (output, len, lanes) = (self.writer::<f32>(), self.len, S::f32s::LEN);
        let mut at = 0;
        while at < len {
            // SAFETY: the types are checked, and `new` promises these elements.
            let arguments = unsafe { load(simd, &readers, at) };
            // SAFETY: the type is checked, and `new` promises room for `len` elements. A vector's
            // array is its `lanes` elements.
            unsafe {
                output
                    .add(at)
                    .cast::<<S::f32s as SimdBase<S>>::Array>()
                    .write(formula(arguments).to_array())
            };
            at += lanes;
        }
    }

    /// The first input, `N` more and the output as slices of one length. No input may repeat or be
    /// the output.
    #[inline]
    pub fn slices<A: Element, B: Element, O: Element, const N: usize>(
        self,
    ) -> (&'a [A], [&'a [B]; N], &'a mut [O]) {
        let (first, rest) = (self.slice(0), self.later_slices());
        // SAFETY: the type is checked, `new` promises the room, `slice` has seen that no input is
        // the output, and the run is used up.
        (first, rest, unsafe { std::slice::from_raw_parts_mut(self.writer(), self.len) })
    }

    #[inline]
    fn later_slices<T: Element, const N: usize>(&self) -> [&'a [T]; N] {
        let (mut slices, mut index) = ([&[][..]; N], 0);
        while index < N {
            slices[index] = self.slice(index + 1);
            index += 1;
        }
        slices
    }

    #[inline(always)]
    fn slice<T: Element>(&self, index: usize) -> &'a [T] {
        let Reader(start, step) = self.reader::<T>(index);
        assert!(step == 1 && start.cast() != self.output.cast_const());
        // SAFETY: the type is checked, and `new` promises these elements, which nothing writes.
        unsafe { std::slice::from_raw_parts(start, self.len) }
    }

    /// Applies `formula` to each element of the [`slices`](Self::slices). The compiler vectorises
    /// the simple ones.
    #[inline(always)]
    pub fn each<A: Element, B: Element, O: Element, const N: usize>(
        self,
        formula: impl Fn(A, [B; N]) -> O,
    ) {
        let (first, rest, output) = self.slices::<A, B, O, N>();
        let mut at = 0;
        while at < output.len() {
            output[at] = formula(first[at], column(&rest, at));
            at += 1;
        }
    }

    /// [`each`](Self::each) for one input.
    #[inline(always)]
    pub fn unary<T: Element, O: Element>(self, formula: impl Fn(T) -> O) {
        self.each(
            #[inline(always)]
            |x, []: [T; 0]| formula(x),
        );
    }

    /// [`each`](Self::each) for two inputs of one type.
    #[inline(always)]
    pub fn binary<T: Element, O: Element>(self, formula: impl Fn(T, T) -> O) {
        self.each(
            #[inline(always)]
            |a, [b]| formula(a, b),
        );
    }
}

/// # Safety
/// Each reader must have a vector of elements at `at`, or at its start if it does not move.
#[inline(always)]
unsafe fn load<S: Simd, const N: usize>(
    simd: S,
    readers: &[Reader<f32>; N],
    at: usize,
) -> [S::f32s; N] {
    let mut vectors = [S::f32s::splat(simd, 0.0); N];
    let mut index = 0;
    while index < N {
        let Reader(start, step) = readers[index];
        // SAFETY: the caller promises these elements.
        let elements =
            unsafe { start.add(at * step).cast::<<S::f32s as SimdBase<S>>::Array>().read() };
        vectors[index] = S::f32s::load_array(simd, elements);
        index += 1;
    }
    vectors
}

#[inline(always)]
fn column<T: Element, const N: usize>(rows: &[&[T]; N], at: usize) -> [T; N] {
    let mut column = [T::default(); N];
    let mut row = 0;
    while row < N {
        column[row] = rows[row][at];
        row += 1;
    }
    column
}
