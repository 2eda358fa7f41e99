//! Loops that change the element type.

use half::slice::HalfFloatSliceExt;

use super::run::{GROUP, Loop, Run};
use super::{Kernel, widened};
use crate::traits::MAX_OPERANDS;
use crate::{Complex32, Complex64, DType, Element, Scalar, bf16, f16, with_element};

/// The kernel that converts `from` to `to`. Halves have loops only to and from `f32`, and the driver
/// chains those with the rest.
pub(super) fn kernel(from: DType, to: DType) -> Kernel {
    let direct: Option<Loop> = match (from, to) {
        (DType::F16, DType::F32) => Some(widen_f16),
        (DType::F32, DType::F16) => Some(narrow_f16),
        (DType::BF16, DType::F32) => {
            Some(|run| run.unary(|x: bf16| f32::from_bits(u32::from(x.to_bits()) << 16)))
        }
        (DType::F32, DType::BF16) => Some(|run| dispatch!(_ => run.unary(round_to_bf16))),
        _ => None,
    };
    let (from, to) = if direct.is_some() { (from, to) } else { (widened(from), widened(to)) };
    let body = direct.unwrap_or_else(|| between(from, to));
    Kernel { body, inputs: [from; MAX_OPERANDS], output: to }
}

fn between(from: DType, to: DType) -> Loop {
    macro_rules! with_wide {
        ($dtype:expr, $T:ident => $body:expr) => {
            with_element!($dtype, $T => $body; F32 f32, F64 f64, I32 i32, I64 i64, U8 u8, Bool bool,
                Complex32 Complex32, Complex64 Complex64)
        };
    }
    with_wide!(from, A => with_wide!(to, B => (|run| run.unary(convert::<A, B>)) as Loop))
}

/// Rust's `as`, extended to `bool` and complex numbers. The compiler sees through the `Scalar`.
#[inline(always)]
fn convert<A: Element, B: Element>(x: A) -> B {
    B::from_scalar(match (x.to_scalar(), B::DTYPE) {
        (Scalar::Int(x), DType::F32 | DType::Complex32) => Scalar::Float((x as f32).into()),
        (Scalar::Float(x) | Scalar::Complex(x, _), DType::I32) => Scalar::Int((x as i32).into()),
        (Scalar::Float(x) | Scalar::Complex(x, _), DType::U8) => Scalar::Int((x as u8).into()),
        (x, _) => x,
    })
}

/// `bf16::from_f32` without its branches, so that it is vectorised.
#[inline(always)]
fn round_to_bf16(x: f32) -> bf16 {
    let bits = x.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    bf16::from_bits((if x.is_nan() { bits | 1 << 22 } else { rounded } >> 16) as u16)
}

fn widen_f16(run: &Run<'_>) {
    dispatch!(_ => run.groups(#[inline(always)] |halves: &[f16; GROUP], []: &[[f16; GROUP]; 0]| {
        let mut floats = [0.0; GROUP];
        halves.convert_to_f32_slice(&mut floats);
        floats
    }));
}

fn narrow_f16(run: &Run<'_>) {
    dispatch!(_ => run.groups(#[inline(always)] |floats: &[f32; GROUP], []: &[[f32; GROUP]; 0]| {
        let mut halves = [f16::ZERO; GROUP];
        halves.convert_from_f32_slice(floats);
        halves
    }));
}
