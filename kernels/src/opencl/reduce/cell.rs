//! The cells of recurrent layers.

use super::super::OpenCl;
use super::super::launch::Source;
use crate::traits::{Cell, MemoryKernel};
use crate::{Buffer, Result, View};

static CELL: Source = source!("cell.cl");

pub fn step(
    device: &OpenCl,
    cell: Cell,
    operands: [View<'_>; 3],
    backward: bool,
) -> Result<Buffer> {
    let ([rows, size, parts], dtype) = (cell.check(operands, backward)?, operands[2].dtype());
    let name = match (cell, backward) {
        (Cell::Lstm, false) => "lstm_step",
        (Cell::Lstm, true) => "lstm_step_backward",
        (Cell::Gru, false) => "gru_step",
        (Cell::Gru, true) => "gru_step_backward",
    };
    let out = device.allocate(dtype, rows * size * parts)?;
    device
        .kernel(&CELL, name, &[dtype], &[])?
        .run(rows * size, &[&rows, &size, &operands, &out])?;
    Ok(out)
}
