//! rustdoc, with its JSON output unlocked on a stable toolchain.
//!
//! Setting the variable for Cargo itself would make it build every dependency again.

use std::process::{Command, ExitCode};

fn main() -> std::io::Result<ExitCode> {
    let mut rustdoc = Command::new("rustdoc");
    let status = rustdoc.env("RUSTC_BOOTSTRAP", "1").args(std::env::args_os().skip(1)).status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
