//! From the numbers in a file to a tensor's elements.

use tensure_kernels::{Element, Scalar};

use crate::error::Result;

/// Beyond this a float is whole whatever was written, so it is no evidence of an integer.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;

/// A real value as an `E`. A float may round it but not overflow, and other types must keep it.
#[inline]
pub(super) fn fit<E: Element>(value: Scalar) -> Option<E> {
    let element = E::from_scalar(value);
    let fits = match (element.to_scalar(), value) {
        (Scalar::Int(kept), Scalar::Int(value)) => kept == value,
        (Scalar::Int(kept), _) => {
            kept as f64 == value.real() && value.real().abs() < EXACT_INTEGERS
        }
        (kept, _) => kept.real().is_finite() || !value.real().is_finite(),
    };
    fits.then_some(element)
}

/// An empty list that can take `count` elements.
pub(super) fn room_for_elements<E: Element>(count: usize) -> Result<Vec<E>> {
    let mut elements = Vec::new();
    let room = elements.try_reserve_exact(count).is_ok();
    ensure!(room, Memory, "cannot allocate {count} elements of {}", E::DTYPE);
    Ok(elements)
}
