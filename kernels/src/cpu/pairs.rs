//! Multiplying in `bf16` and adding in `f32`.
//!
//! AVX-512 BF16 multiplies two pairs of `bf16` in each lane, and adds both products to an `f32`. A
//! pair has the size of an `f32`, so here it is held in one. A product of `k` terms then becomes one
//! of `k / 2` pairs, which the `f32` kernels pack, block and share between threads as they do any
//! other. Only the instruction in the register tile differs.
//!
//! A term's partner is the one half of the sum further on, and zero where there is none. So pairing
//! reads two runs side by side, whichever axis lies last.

#[cfg(target_arch = "x86_64")]
use super::isa::{AnyIsa, Avx512Bf16};
use super::isa::{Isa, MultiplyAdd, Register};
use super::parallel::{self, GRAIN};
use super::{Cpu, elementwise};
use crate::traits::{MemoryKernel, Precision};
use crate::{Buffer, DType, Layout, Result, View, bf16};

/// What makes and multiplies pairs.
#[derive(Clone, Copy, Debug)]
pub(super) enum Pairs {
    #[cfg(target_arch = "x86_64")]
    Native(Avx512Bf16),
    Emulated,
}

/// `dispatch_isa!` for a register tile of pairs, with `$dot` as their [`MultiplyAdd`].
macro_rules! dispatch_pairs {
    ($pairs:expr, $any:expr, ($isa:pat, $dot:pat) => $body:expr) => {
        match $pairs {
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::pairs::Pairs::Native(token) => token.enable(
                #[inline(always)]
                |$isa| {
                    let $dot = token;
                    $body
                },
            ),
            $crate::cpu::pairs::Pairs::Emulated => {
                let $dot = $crate::cpu::pairs::EmulatedDot;
                dispatch_isa!($any, $isa => $body)
            }
        }
    };
}

/// Runs of `len` elements that start `pitch` apart. The first `half` of each are paired with the rest.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub pitch: usize,
    pub len: usize,
    pub half: usize,
}

impl Runs {
    /// Runs with no gaps, each of which has so many terms of `inner` elements.
    pub fn dense(terms: usize, inner: usize) -> Self {
        Self { pitch: terms * inner, len: terms * inner, half: terms.div_ceil(2) * inner }
    }

    /// Calls `zip` with each stretch of `to`, which has the pairs from number `first` on, and with
    /// their two halves. Either may be short.
    #[inline(always)]
    fn for_each<T>(
        self,
        from: &[T],
        first: usize,
        mut to: &mut [f32],
        zip: impl Fn(&[T], &[T], &mut [f32]),
    ) {
        let half = self.half.max(1);
        let (mut start, mut skipped) = (first / half * self.pitch, first % half);
        while !to.is_empty() {
            let (run, count) = (&from[start..from.len().min(start + self.len)], half - skipped);
            let (now, later) = to.split_at_mut(count.min(to.len()));
            let part = |at: usize| &run[at.min(run.len())..(at + now.len()).min(run.len())];
            zip(part(skipped), part(skipped + half), now);
            (to, start, skipped) = (later, start + self.pitch, 0);
        }
    }
}

impl Pairs {
    /// What operands of this type are paired by, if they are.
    #[inline]
    pub fn of(precision: Precision, dtype: DType) -> Option<Self> {
        match precision {
            Precision::Full => None,
            _ if dtype.widened() != DType::F32 => None,
            Precision::Bf16 => Self::native(),
            Precision::EmulatedBf16 => Some(Self::Emulated),
        }
    }

    pub fn native() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if let AnyIsa::Avx512(core) = AnyIsa::current() {
            return Avx512Bf16::detect(core).map(Self::Native);
        }
        None
    }

    /// Fills `to` with the pairs of one run after another, from pair number `first` on.
    pub fn pair(self, from: &[f32], runs: Runs, first: usize, to: &mut [f32]) {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Native(token) => token.enable(
                #[inline(always)]
                |_| {
                    runs.for_each(
                        from,
                        first,
                        to,
                        #[inline(always)]
                        |low, high, to| token.zip(low, high, to),
                    );
                },
            ),
            Self::Emulated => runs.for_each(from, first, to, zip_floats),
        }
    }

    /// The pairs of a view that is not empty, along an axis that is cut into `groups` sums of two
    /// terms or more. Its axes keep their order in memory.
    pub fn along(self, cpu: &Cpu, view: View<'_>, axis: usize, groups: usize) -> Result<Paired> {
        let mut order = view.layout().memory_order();
        // An axis that repeats goes first, where it parts no run.
        order.order_by(|axis| usize::from(view.layout().strides()[axis] != 0));
        let mut back = order;
        order.iter().enumerate().for_each(|(place, &axis)| back = back.with(axis, place));
        let dense = |layout: &Layout| layout.permute(&order)?.densified().permute(&back);
        let (whole, copy) = (dense(view.layout())?, &mut None);
        let mut axes = view.layout().axes().zip(whole.strides());
        let is_dense = axes.all(|((size, stride), &wanted)| size == 1 || stride == wanted);
        let offset = view.layout().offset();
        let (floats, halves): (&[f32], &[bf16]) = match (is_dense, view.dtype()) {
            (true, DType::F32) => (&view.buffer().host()?[offset..], &[]),
            // The emulation relies on rounding to clear subnormal numbers.
            (true, DType::BF16) if !matches!(self, Self::Emulated) => {
                (&[], &view.buffer().host()?[offset..])
            }
            _ => (copy.insert(cpu.converted(view, DType::F32, &whole)?).host()?, &[]),
        };
        let terms = whole.sizes()[axis] / groups;
        let runs = Runs::dense(terms, whole.strides()[axis].unsigned_abs());
        let layout = dense(&whole.narrow(axis, 0, groups * terms.div_ceil(2))?)?;
        let mut buffer = cpu.allocate(DType::F32, layout.len())?;
        parallel::for_each_chunk(buffer.host_mut()?, GRAIN, |first, to| match halves {
            [] => self.pair(floats, runs, first, to),
            _ => dispatch_isa!(_ => runs.for_each(halves, first, to, zip_halves)),
        });
        Ok(Paired(buffer, layout))
    }
}

/// A tensor of pairs.
pub(super) struct Paired(Buffer, Layout);

impl Paired {
    pub fn view(&self) -> Result<View<'_>> {
        View::new(&self.0, &self.1)
    }
}

/// The nearest `bf16`. As for the instruction, a subnormal number counts as zero.
#[inline(always)]
pub(super) fn rounded(x: f32) -> f32 {
    let flushed = if x.abs() < f32::MIN_POSITIVE { 0f32.copysign(x) } else { x };
    elementwise::widen_bf16(elementwise::narrow_bf16(flushed))
}

/// Pairs elements, each as the `bf16` whose bits `narrow` gives.
#[inline(always)]
fn zip<T: Copy>(low: &[T], high: &[T], to: &mut [f32], narrow: impl Fn(T) -> u16) {
    let bits = |&x: &T| u32::from(narrow(x));
    let (both, rest) = to.split_at_mut(high.len());
    for ((to, low), high) in both.iter_mut().zip(low).zip(high) {
        *to = f32::from_bits(bits(low) | bits(high) << 16);
    }
    for (at, to) in (high.len()..).zip(rest) {
        *to = f32::from_bits(low.get(at).map_or(0, bits));
    }
}

fn zip_floats(low: &[f32], high: &[f32], to: &mut [f32]) {
    zip(low, high, to, |x| (rounded(x).to_bits() >> 16) as u16);
}

#[inline(always)]
fn zip_halves(low: &[bf16], high: &[bf16], to: &mut [f32]) {
    zip(low, high, to, bf16::to_bits);
}

/// The dot product of pairs in the instruction's order: the upper halves, and then the lower.
#[derive(Clone, Copy)]
pub(super) struct EmulatedDot;

impl<S: Isa, R: Register<S, Element = f32>> MultiplyAdd<S, R> for EmulatedDot {
    #[inline(always)]
    fn multiply_add(self, left: R, right: R, sum: R) -> R {
        let ([a, b], [c, d]) = (halves(left), halves(right));
        b.mul_add(d, a.mul_add(c, sum))
    }
}

/// The upper and the lower half of each pair, widened.
#[inline(always)]
fn halves<S: Isa, R: Register<S, Element = f32>>(pairs: R) -> [R; 2] {
    let (mut upper, mut lower) = (pairs, pairs);
    for lane in 0..R::LANES {
        let bits = upper.lanes_mut()[lane].to_bits();
        upper.lanes_mut()[lane] = f32::from_bits(bits & 0xffff_0000);
        lower.lanes_mut()[lane] = f32::from_bits(bits << 16);
    }
    [upper, lower]
}
