//! Running Cargo from a test.

use std::process::Command;

/// Cargo, without the variables that describe this test's package. Some build scripts watch those,
/// and would run again here and once more in the next ordinary build.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in
        names.filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo
}
