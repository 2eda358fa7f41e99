//! The error type, and what `#[operation]` builds an operation's two forms from.

pub use tensure_kernels::{Error, ErrorKind, Result};

use crate::context::Span;

/// Runs an operation's body, and puts the operation's name on its error and in any profile.
#[inline(always)]
pub fn named<T>(operation: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let span = by_pointer!(Span::forward, operation);
    let mut result = body();
    by_pointer!(finish, span, operation, result.as_mut().err());
    result
}

/// [`named`], where the operations inside count as this one in a profile.
#[inline(always)]
pub fn opaque<T>(operation: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let span = Span::opaque(operation);
    let mut result = body();
    by_pointer!(finish, span, operation, result.as_mut().err());
    result
}

/// Not generic, since every use of an operation in a program would otherwise compile it again.
fn finish(span: Span, operation: &'static str, error: Option<&mut Error>) {
    span.end();
    if let Some(error) = error {
        *error = error.clone().during(operation);
    }
}

/// Panics with an error's text, at the line of the user's call.
#[inline(always)]
#[track_caller]
pub fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => fail(error),
    }
}

#[cold]
#[track_caller]
fn fail(error: Error) -> ! {
    panic!("{error}")
}
