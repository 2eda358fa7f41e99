//! Loading, storing and fetching through raw addresses.

use fearless_simd::{Simd, SimdBase};

/// # Safety
/// A vector's worth of elements at `from` must be readable.
#[inline(always)]
pub unsafe fn load<S: Simd, V: SimdBase<S, Element = f32>>(simd: S, from: *const f32) -> V {
    // SAFETY: the caller's promise.
    V::load_array(simd, unsafe { from.cast::<V::Array>().read_unaligned() })
}

/// # Safety
/// A vector's worth of elements at `to` must be writable.
#[inline(always)]
pub unsafe fn store<S: Simd, V: SimdBase<S, Element = f32>>(vector: V, to: *mut f32) {
    // SAFETY: the caller's promise.
    unsafe { to.cast::<V::Array>().write_unaligned(vector.to_array()) }
}

/// Starts to fetch the cache line at any address.
#[inline(always)]
pub fn prefetch(_address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: x86-64 always has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}

/// [`prefetch`] for a line that will be written, which other cores must give up first. A vector of
/// `lanes` says which processors this is for: all that have AVX2 take the instruction.
#[inline(always)]
pub(super) fn prefetch_to_write(address: *const f32, _lanes: usize) {
    #[cfg(target_arch = "x86_64")]
    if _lanes >= 8 {
        // SAFETY: a prefetch never faults, and changes nothing that a program can see.
        return unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        };
    }
    prefetch(address);
}
