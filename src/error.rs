//! The error type, and what `#[operation]` builds an operation's two forms from.

pub use tensure_kernels::{Error, ErrorKind, Result};

/// Runs an operation's body, and puts the operation's name on its error.
#[inline(always)]
pub(crate) fn named<T>(operation: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    match body() {
        Ok(value) => Ok(value),
        Err(error) => Err(error.during(operation)),
    }
}

/// Panics with an error's text, at the line of the user's call.
#[inline(always)]
#[track_caller]
pub(crate) fn or_panic<T>(result: Result<T>) -> T {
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
