//! Fused programs on the CPU.
//!
//! A program runs over tiles that stay in a core's caches, in a few passes. Neighbouring steps of
//! arithmetic are one [compiled](jit) loop, and any other step has the loop of its separate kernel. A
//! task is a *block* of rows and columns, whose sizes depend on the program's alone.

mod blocks;
mod epilogue;
mod fold;
mod jit;
mod lines;
mod plan;
mod tile;

pub(in crate::cpu) use epilogue::BlockEpilogue;

use self::blocks::{Blocks, TILE, Tile};
use self::fold::Totals;
use self::plan::Plan;
use self::tile::Workspace;
use crate::cpu::Cpu;
use crate::cpu::parallel;
use crate::traits::{FusionKernel, Program};
use crate::{Buffer, Result, ViewMut};

impl FusionKernel for Cpu {
    fn run_program(
        &self,
        program: &Program<'_>,
        targets: &mut [ViewMut<'_>],
    ) -> Result<Vec<Buffer>> {
        program.check_targets(targets)?;
        let blocks = Blocks::new(program, targets);
        let plan = Plan::new(self, program, None, targets, blocks.geometry)?;
        let totals = Totals::new(self, program, &blocks)?;
        let (count, per_task) = (blocks.counts.iter().product::<usize>(), blocks.per_task());
        parallel::try_for_each(count.div_ceil(per_task), |task| {
            let mut workspace = Workspace::new(&plan, None)?;
            for block in task * per_task..count.min((task + 1) * per_task) {
                // SAFETY: the blocks cover the program's positions once, and each is in one task.
                blocks
                    .for_each_tile(block, &mut |tile| unsafe { workspace.compute(tile, &totals) });
            }
            Ok(())
        })?;
        totals.finish(self)
    }

    fn keeps_tiles(&self) -> bool {
        true
    }
}
