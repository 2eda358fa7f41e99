//! What the file readers share.

use std::path::Path;

use tensure_kernels::{Element, Scalar};

use crate::error::Error;

/// Puts the file's name before an error's text.
pub(super) fn in_file(path: &Path, error: Error) -> Error {
    Error::new(error.kind(), format_args!("{}: {error}", path.display()))
}

/// A real value as an `E`. A float may round it but not overflow, and other types must keep it.
#[inline]
pub(super) fn fit<E: Element>(value: Scalar) -> Option<E> {
    let element = E::from_scalar(value);
    let fits = match (element.to_scalar(), value) {
        (Scalar::Int(kept), Scalar::Int(value)) => kept == value,
        // 2^63 saturates to i64::MAX, which rounds back to it.
        (Scalar::Int(kept), _) => kept as f64 == value.real() && kept != i64::MAX,
        (kept, _) => kept.real().is_finite() || !value.real().is_finite(),
    };
    fits.then_some(element)
}
