//! Writes the table between `Const<N>` and typenum's integers, which `src/table.rs` includes.

use std::{env, fmt::Write, fs, path::Path};

// rustc compares every pair of impls on `Const`, so the build time is quadratic in the table's size.
const EVERY_SIZE_UP_TO: usize = 4096;
const MULTIPLES_UP_TO: usize = 65_536;
const ROW: usize = 64;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let mut table = String::new();
    for size in (0..EVERY_SIZE_UP_TO).chain((EVERY_SIZE_UP_TO..=MULTIPLES_UP_TO).step_by(ROW)) {
        let (row, column) = (size / ROW, size % ROW);
        let bits = binary(size);
        writeln!(table, "impl ToBits for Const<{size}> {{ type Bits = {bits}; }}")?;
        if column == 0 {
            writeln!(table, "pub struct Row{row};")?;
            writeln!(table, "impl ToRow for {} {{ type Row = Row{row}; }}", binary(row))?;
        }
        let column = binary(column);
        writeln!(table, "impl Cell<{column}> for Row{row} {{ type Dim = Const<{size}>; }}")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("table.rs"), table)?)
}

/// typenum's type for `number`.
fn binary(number: usize) -> String {
    match number {
        0 => "UTerm".to_owned(),
        _ => format!("UInt<{}, B{}>", binary(number / 2), number % 2),
    }
}
