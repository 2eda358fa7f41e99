//! Loops that change the element type.

use super::run::Loop;
use super::{Kernel, halves};
use crate::traits::MAX_OPERANDS;
use crate::{Complex32, Complex64, DType, Element, Scalar, with_element};

/// The kernel that converts `from` to `to`. Halves have loops only to and from `f32`, and the driver
/// chains those with the rest.
pub(super) fn kernel(from: DType, to: DType) -> Kernel {
    let direct: Option<Loop> = match (from, to) {
        (DType::F16, DType::F32) => Some(|run| {
            let (from, [], to) = run.slices::<_, f32, _, 0>();
            halves::widen(from, to);
        }),
        (DType::F32, DType::F16) => Some(|run| {
            let (from, [], to) = run.slices::<_, f32, _, 0>();
            halves::narrow(from, to);
        }),
        (DType::BF16, DType::F32) => Some(|run| dispatch!(_ => run.unary(halves::widen_bf16))),
        (DType::F32, DType::BF16) => Some(|run| dispatch!(_ => run.unary(halves::narrow_bf16))),
        _ => None,
    };
    let (from, to) = if direct.is_some() { (from, to) } else { (from.widened(), to.widened()) };
    let body = direct.unwrap_or_else(|| between(from, to));
    Kernel { body, inputs: [from; MAX_OPERANDS], output: to, takes_slices: true }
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
