//! Calls that rustc does not look behind.

/// Calls a function through a pointer, which LLVM makes a plain call again.
///
/// In a release build rustc walks all that each function can reach, to rule out cycles before it
/// inlines. Nearly every operation reaches the same few large parts of this crate, and hiding the
/// ways into those takes seconds off every user's first build.
macro_rules! by_pointer {
    (@any $argument:expr) => { _ };
    ($function:expr $(, $argument:expr)*) => {{
        let function: fn($(by_pointer!(@any $argument)),*) -> _ = $function;
        function($($argument),*)
    }};
}
