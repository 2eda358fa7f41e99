//! The instruction sets of the integer kernels, as a few operations on vectors of 32-bit lanes.

/// How an instruction set multiplies the four bytes of each lane.
#[derive(Clone, Copy, PartialEq)]
pub enum Products {
    /// Unsigned weights by signed activations, into two sums of 16 bits, which must not overflow.
    Pairs,
    /// Unsigned weights by signed activations, into one sum of 32 bits.
    #[cfg_attr(not(any(test, target_arch = "x86_64")), allow(dead_code))]
    Quads,
    /// As `Quads`, but the weights are signed too.
    #[cfg_attr(not(any(test, target_arch = "aarch64")), allow(dead_code))]
    SignedQuads,
}

/// The proof that this processor has an instruction set. A lane holds whatever each operation takes
/// it for: four bytes, an `i32` or an `f32`.
pub trait Dot: Copy + Sync {
    type Vector: Copy;
    const LANES: usize = size_of::<Self::Vector>() / 4;
    const PRODUCTS: Products;

    /// Calls `body`, which is compiled for this instruction set as far as it is inlined.
    fn enable<R>(self, body: impl FnOnce() -> R) -> R;

    /// # Safety
    /// A vector's bytes at `from` must be readable. They need no alignment.
    #[inline(always)]
    unsafe fn load(self, from: *const u8) -> Self::Vector {
        // SAFETY: the caller's promise, and any bits are a vector.
        unsafe { from.cast::<Self::Vector>().read_unaligned() }
    }

    /// Widens an `f16` for each lane.
    ///
    /// # Safety
    /// Half as many bytes as for [`load`](Self::load).
    unsafe fn load_halves(self, from: *const u8) -> Self::Vector;

    fn splat(self, bits: u32) -> Self::Vector;
    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn shift_left(self, a: Self::Vector, bits: u32) -> Self::Vector;
    fn shift_right(self, a: Self::Vector, bits: u32) -> Self::Vector;
    fn add_integers(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn to_floats(self, integers: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_add(self, a: Self::Vector, b: Self::Vector, addend: Self::Vector) -> Self::Vector;

    /// Adds the [products](Products) of the bytes to `sums`.
    fn dot(self, sums: Self::Vector, weights: Self::Vector, x: Self::Vector) -> Self::Vector;

    /// What [`dot`](Self::dot) gave, as an `i32` in each lane.
    fn widen(self, sums: Self::Vector) -> Self::Vector;

    /// The same value, which the compiler must have computed by here. Otherwise it reorders a tile's
    /// integer sums until their terms no longer fit the registers.
    #[inline(always)]
    fn pin(self, value: Self::Vector) -> Self::Vector {
        value
    }
}
