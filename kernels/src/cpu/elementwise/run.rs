//! The loops that apply a formula to a run of elements.

use std::array::from_fn;

use fearless_simd::prelude::*;

use crate::traits::MAX_OPERANDS;
use crate::{DType, Element};

/// Loops work on whole groups of this many elements, the lanes of the widest vector. The driver
/// pads what is left over, so no formula is compiled a second time for a tail.
pub(super) const GROUP: usize = 16;

/// Applies one function in one element type.
pub(super) type Loop = fn(&Run<'_>);

/// Consecutive elements, or one group that is read again and again.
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
    /// While the run lives, each input must be readable for `groups` groups of initialised, aligned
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
        let readers: [Reader<f32>; N] = from_fn(|index| self.reader(index));
        let (output, len, lanes) = (self.writer::<f32>(), self.len, S::f32s::LEN);
        let mut arguments = [S::f32s::splat(simd, 0.0); N];
        let mut at = 0;
        while at < len {
            for (argument, Reader(start, step)) in arguments.iter_mut().zip(&readers) {
                // SAFETY: the type is checked, and `new` promises these elements. The slice is gone
                // before the write below.
                let elements = unsafe { std::slice::from_raw_parts(start.add(at * step), lanes) };
                *argument = S::f32s::from_slice(simd, elements);
            }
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

    /// Gives `body` the first input, `N` more and the output as slices of one length. No input may
    /// repeat or be the output.
    #[inline(always)]
    pub fn slices<A: Element, B: Element, O: Element, const N: usize>(
        &self,
        body: impl FnOnce(&[A], [&[B]; N], &mut [O]),
    ) {
        let (first, rest) = (self.slice(0), from_fn(|index| self.slice(index + 1)));
        // SAFETY: the type is checked, `new` promises the room, and `slice` has seen that no input
        // is the output.
        body(first, rest, unsafe { std::slice::from_raw_parts_mut(self.writer(), self.len) });
    }

    #[inline(always)]
    fn slice<T: Element>(&self, index: usize) -> &[T] {
        let Reader(start, step) = self.reader::<T>(index);
        assert!(step == 1 && start.cast() != self.output.cast_const());
        // SAFETY: the type is checked, and `new` promises these elements, which nothing writes.
        unsafe { std::slice::from_raw_parts(start, self.len) }
    }

    /// Applies `formula` to each element of the [`slices`](Self::slices). The compiler vectorises
    /// the simple ones.
    #[inline(always)]
    pub fn each<A: Element, B: Element, O: Element, const N: usize>(
        &self,
        formula: impl Fn(A, [B; N]) -> O,
    ) {
        self.slices(
            #[inline(always)]
            |first, rest: [&[B]; N], output| {
                for at in 0..output.len() {
                    output[at] = formula(first[at], from_fn(|input| rest[input][at]));
                }
            },
        );
    }

    /// [`each`](Self::each) for one input.
    #[inline(always)]
    pub fn unary<T: Element, O: Element>(&self, formula: impl Fn(T) -> O) {
        self.each(
            #[inline(always)]
            |x, []: [T; 0]| formula(x),
        );
    }

    /// [`each`](Self::each) for two inputs of one type.
    #[inline(always)]
    pub fn binary<T: Element, O: Element>(&self, formula: impl Fn(T, T) -> O) {
        self.each(
            #[inline(always)]
            |a, [b]| formula(a, b),
        );
    }
}
