//! Machine code for a run of arithmetic, so that its values stay in registers.
//!
//! A loop takes tens of microseconds to write. It has the instructions of the separate kernels, and so
//! gives their bits. There is an emitter for AVX2 and AVX-512 alone: anywhere else, and where the system
//! refuses executable memory, each step keeps its own loop.

mod assembler;
mod emit;
mod flags;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use memmap2::{Mmap, MmapMut};

use crate::cpu::elementwise::tape::Tape;

const VECTOR_BYTES: usize = 32;
/// The most sums on a tape. Each takes four registers for good.
pub const MOST_SUMS: usize = 2;
/// The most loops that are kept, at a page or so each.
const MOST_KEPT: usize = 1024;

/// Whether the system has refused executable memory. It is not asked again.
static IS_REFUSED: AtomicBool = AtomicBool::new(false);

/// Whether [`Code::of`] is worth calling.
pub fn is_available() -> bool {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    let has_avx2 = crate::cpu::simd::level().avx2().is_some();
    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    let has_avx2 = false;
    has_avx2 && !IS_REFUSED.load(Relaxed)
}

/// Where an operand's first row is, and the bytes from one row to the next.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pointer {
    pub start: *const u8,
    pub step: isize,
}

/// A tape's loop, in memory that can be run and not written.
pub struct Code {
    memory: Mmap,
    element_bytes: usize,
    /// The memory that a call needs.
    pub frame_bytes: usize,
}

impl Code {
    pub fn of(tape: Tape) -> Option<Arc<Self>> {
        static KEPT: LazyLock<Mutex<HashMap<Tape, Arc<Code>>>> = LazyLock::new(Mutex::default);
        let kept = &mut *KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(code) = kept.get(&tape) {
            return Some(code.clone());
        }
        let has_avx512 = crate::cpu::simd::level().name() == "avx512";
        let (bytes, frame_bytes) = is_available().then(|| emit::emit(&tape, has_avx512))?;
        let mut memory = MmapMut::map_anon(bytes.len()).ok()?;
        memory.copy_from_slice(&bytes);
        let memory = memory.make_exec().inspect_err(|_| IS_REFUSED.store(true, Relaxed)).ok()?;
        let element_bytes = if tape.is_double { size_of::<f64>() } else { size_of::<f32>() };
        let code = Arc::new(Self { memory, element_bytes, frame_bytes });
        if kept.len() == MOST_KEPT {
            kept.clear();
        }
        kept.insert(tape, code.clone());
        Some(code)
    }

    /// Runs the tape on `rows` rows of `width` elements. It touches none beyond a row's end.
    ///
    /// # Safety
    /// `frame` must have [`frame_bytes`](Self::frame_bytes), and start with a pointer for each operand,
    /// which is valid for what the tape does with it. What is written may be what is read
    /// earlier, and may overlap nothing else. `constants` must be the tape's.
    #[inline]
    pub unsafe fn call(&self, frame: *mut Pointer, constants: &[u64], [rows, width]: [usize; 2]) {
        #[cfg(target_arch = "x86_64")]
        type Function =
            unsafe extern "sysv64" fn(*mut Pointer, *const u64, usize, usize, *const u8);
        #[cfg(not(target_arch = "x86_64"))]
        type Function = unsafe extern "C" fn(*mut Pointer, *const u64, usize, usize, *const u8);
        static MASKS: [[u8; VECTOR_BYTES]; 2] = [[u8::MAX; VECTOR_BYTES], [0; VECTOR_BYTES]];

        assert!(rows > 0);
        let (bytes, masks) = (width * self.element_bytes, MASKS.as_flattened());
        let rest = bytes % VECTOR_BYTES;
        let mask = if rest == 0 { std::ptr::null() } else { masks[VECTOR_BYTES - rest..].as_ptr() };
        // SAFETY: `emit` wrote a function of this type, `of` has seen that the processor has its
        // instructions, and the caller promises the operands.
        unsafe {
            let function = std::mem::transmute::<*const u8, Function>(self.memory.as_ptr());
            function(frame, constants.as_ptr(), rows, bytes - rest, mask);
        }
    }
}
