//! Rules about element types that only this crate can state, because it defines their classes.

use crate::{Complex, Complex32, Complex64, Differentiable, Element, Float, Integer, Number, Real};

/// A scalar type that can meet a tensor of `E` in an elementwise operation.
///
/// Floats go with float and complex tensors, complex numbers with complex tensors, integers with
/// integer tensors, and `bool` with `bool`.
#[diagnostic::on_unimplemented(
    message = "a scalar of `{Self}` does not go with a tensor of `{E}`",
    note = "write a float such as `2.0` for a float tensor, and an integer for an integer tensor"
)]
pub trait ScalarFor<E>: Element {}

#[diagnostic::do_not_recommend]
impl<T: Float, E: Differentiable> ScalarFor<E> for T {}
#[diagnostic::do_not_recommend]
impl<E: Integer> ScalarFor<E> for i32 {}
#[diagnostic::do_not_recommend]
impl<E: Integer> ScalarFor<E> for i64 {}
#[diagnostic::do_not_recommend]
impl<E: Integer> ScalarFor<E> for u8 {}
#[diagnostic::do_not_recommend]
impl ScalarFor<bool> for bool {}
#[diagnostic::do_not_recommend]
impl<T> ScalarFor<Complex<T>> for Complex32 {}
#[diagnostic::do_not_recommend]
impl<T> ScalarFor<Complex<T>> for Complex64 {}

/// A number with an absolute value.
#[diagnostic::on_unimplemented(
    message = "this operation needs numbers, and the tensor holds `{Self}`"
)]
pub trait Magnitude: Number {
    /// The type of the absolute value: that of a complex number's parts, else the type itself.
    type Real: Real;
}

#[diagnostic::do_not_recommend]
impl<E: Real> Magnitude for E {
    type Real = E;
}

impl Magnitude for Complex32 {
    type Real = f32;
}

impl Magnitude for Complex64 {
    type Real = f64;
}
