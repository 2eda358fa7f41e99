//! Ordering a program's steps so that as many as possible share a compiled loop.
//!
//! Each step gets a *stage*. These go round in threes: steps that keep their own loops, then one compiled
//! loop over the elements, and then one over the rows.

use super::super::jit::MOST_SUMS;
use super::segment::can_trace;
use super::{Action, Geometry};
use crate::DType;
use crate::cpu::lanes::LONGEST_LINE;
use crate::traits::{Extent, Opcode, Over, Reduction};

const KINDS: usize = 3;

impl Action {
    /// Whether it is in a compiled loop.
    pub fn is_compiled(&self) -> bool {
        !self.stage.is_multiple_of(KINDS)
    }

    /// Whether its operands have a value for each row.
    pub fn reads_rows(&self) -> bool {
        self.instruction.extent == Extent::Row && matches!(self.instruction.step, Opcode::Map(..))
    }
}

/// Gives the steps their stages. A compiled one then reads a row's value in place of its broadcast.
pub fn schedule(actions: &mut [Action], geometry: Geometry) {
    let mut sums = Vec::new();
    for index in 0..actions.len() {
        let action = &actions[index];
        let is_float = |&step: &usize| actions[step].instruction.dtype.is_float();
        let earliest = action.operands.iter().map(|&step| actions[step].stage).max().unwrap_or(0);
        let stage_of = |kind: usize| earliest + (kind + KINDS - earliest % KINDS) % KINDS;
        let is_compiled = match action.instruction.step {
            Opcode::Map(map, _) => {
                action.operands.iter().chain([&index]).all(is_float) && can_trace(map)
            }
            Opcode::Reduce(op, Over::Column, _) => op == Reduction::Sum,
            Opcode::Reduce(op, ..) => {
                let fits = match action.instruction.extent {
                    Extent::Row => {
                        matches!(op, Reduction::Sum | Reduction::Mean) && geometry.line.is_some()
                    }
                    _ => op == Reduction::Sum,
                };
                let has_room =
                    sums.iter().filter(|&&stage| stage == stage_of(1)).count() < MOST_SUMS;
                let fits = fits
                    && has_room
                    && action.instruction.dtype == DType::F32
                    && geometry.line.unwrap_or(geometry.capacity) <= LONGEST_LINE;
                sums.extend(fits.then(|| stage_of(1)));
                fits
            }
            _ => false,
        };
        actions[index].stage =
            stage_of(usize::from(is_compiled) << usize::from(action.reads_rows()));
        for at in 0..actions[index].operands.len() {
            let operand = actions[actions[index].operands[at]].instruction.step;
            if let (Opcode::Broadcast(row), true) =
                (operand, is_compiled && geometry.line.is_some())
                && matches!(actions[row].instruction.step, Opcode::Map(..) | Opcode::Reduce(..))
            {
                actions[index].operands[at] = row;
            }
        }
    }
    delay(actions);
}

/// Moves a step to its first reader if that keeps no more values waiting in slots.
fn delay(actions: &mut [Action]) {
    let mut needed = vec![usize::MAX; actions.len()];
    for index in (0..actions.len()).rev() {
        let action = &actions[index];
        let is_computed = |&&step: &&usize| {
            matches!(actions[step].instruction.step, Opcode::Map(..)) && !actions[step].reads_rows()
        };
        let may_wait = match action.instruction.step {
            Opcode::Map(..) => action.operands.iter().filter(is_computed).count() <= 1,
            Opcode::Target(_) | Opcode::Reduce(..) => false,
            _ => true,
        };
        if may_wait && needed[index] < usize::MAX {
            actions[index].stage = needed[index] - (needed[index] - action.stage) % KINDS;
        }
        for &operand in &actions[index].operands {
            needed[operand] = needed[operand].min(actions[index].stage);
        }
    }
}
