//! Fused programs on an OpenCL device: one generated kernel for each structure.

use super::generate::{Generated, generate};
use super::{SHARE, defines};
use crate::opencl::OpenCl;
use crate::opencl::launch::{Argument, Define, Local, Source};
use crate::traits::{
    ElementwiseKernel, FusionKernel, Grid, MemoryKernel, Opcode, Operand, Over, Program, join_parts,
};
use crate::{Buffer, Result, ViewMut, interned};

static FUSED: Source =
    source!("access.cl", "special.cl", "floats.cl", "../reduce/team.cl", "fused.cl");

/// The rows that one item goes down, if columns are reduced.
const DEPTH: usize = 64;
/// The positions of a team on a GPU, and the terms of a partial total, unless a row must be whole.
const TEAM_SHARE: usize = 1024;
/// The lanes of a vector on a CPU driver.
const LANES: usize = 16;

impl FusionKernel for OpenCl {
    fn run_program(
        &self,
        program: &Program<'_>,
        targets: &mut [ViewMut<'_>],
    ) -> Result<Vec<Buffer>> {
        program.check_targets(targets)?;
        if let [target] = targets
            && self.run_single_map(program, target)?
        {
            return Ok(Vec::new());
        }
        let by_columns = program.totals().any(|(.., over)| over == Over::Column);
        let has_others =
            program.has_rows() || program.totals().any(|(.., over)| over != Over::Column);
        ensure!(
            !(by_columns && has_others),
            Argument,
            "a kernel cannot reduce both rows and columns"
        );
        let (is_gpu, len) = (self.is_gpu_style(), program.len);
        let Grid { columns, group } = match program.grid {
            Some(_) => program.grid_or_runs(targets),
            None => Grid { columns: len, group: 1 },
        };
        let run = if is_gpu {
            columns
        } else {
            program.runs(targets).into_iter().fold(columns, common_divisor)
        };
        let is_short = is_gpu || program.totals().next().is_some();
        let width = if program.has_rows() {
            columns
        } else {
            columns.min(if is_short { TEAM_SHARE } else { SHARE })
        };
        let depth = if by_columns {
            DEPTH
        } else if is_gpu {
            1
        } else {
            (SHARE / width).clamp(1, group)
        };
        let (down, across) = (group.div_ceil(depth), columns.div_ceil(width));
        let sizes = |over| match over {
            Over::Row => [group, across, 1],
            Over::Column => [len / columns / group, down, columns],
            Over::All => [1, group * across, 1],
        };
        let parts = program
            .totals()
            .map(|(.., over)| self.allocate(program.float, sizes(over).iter().product()));
        let parts = parts.collect::<Result<Vec<_>>>()?;

        let Generated { parameters, body, arguments, .. } = generate(program, targets, &parts, &[]);
        let own = [
            Define::Flag("BY_COLUMNS", by_columns),
            Define::Text("PARAMETERS", interned(parameters)),
            Define::Text("BODY", interned(body)),
        ];
        let defines = [&defines([0, u8::MAX.into()], program.float, false)[..], &own].concat();
        let name = if by_columns { "run_by_columns" } else { "run_by_rows" };
        let kernel = self.kernel(&FUSED, name, &[program.float], &defines)?;
        let grid = [columns, group, run, depth, width];
        let rest = Vec::from_iter(
            [&grid as &dyn Argument].into_iter().chain(arguments.iter().map(|it| &**it)),
        );
        if by_columns {
            let items = sizes(Over::Column)[0]
                * down
                * (columns / run)
                * run.div_ceil(if is_gpu { 1 } else { LANES });
            kernel.run_tasks(items, &[&[&items as &dyn Argument], &rest[..]].concat())?;
        } else {
            let size = kernel.group_size(if is_gpu { 256 } else { 1 });
            let (teams, lanes) = (down * across, width.div_ceil(4).next_power_of_two().min(size));
            let head: &[&dyn Argument] =
                &[&[teams, width], &(lanes as i32), &Local(size * program.float.size())];
            kernel.run_groups(teams.div_ceil(size / lanes), size, &[head, &rest].concat())?;
        }
        drop(rest);
        drop(arguments);
        program
            .totals()
            .zip(parts)
            .map(|((_, op, over), parts)| join_parts(self, op, parts, sizes(over)))
            .collect()
    }

    fn keeps_tiles(&self) -> bool {
        false
    }
}

impl OpenCl {
    /// Runs a program of one map with the kernel that is built already, and says whether it is one.
    fn run_single_map(&self, program: &Program<'_>, target: &mut ViewMut<'_>) -> Result<bool> {
        let (last, others) = program.instructions.split_last().expect("it has a store");
        let operand = |index: &usize| match others[*index].step {
            Opcode::Input(input) => Some(Operand::View(program.inputs[input])),
            Opcode::Target(_) => Some(Operand::Target),
            Opcode::Constant(value) => Some(Operand::Scalar(value)),
            _ => None,
        };
        let operands = last.step.operands().iter().map(operand).collect::<Option<Vec<_>>>();
        let layout =
            program.inputs.first().map_or(*target.layout, |input| input.layout().densified());
        let is_plain = program.stores == [others.len()]
            && program.totals().next().is_none()
            && target.layout.is_dense()
            && program.inputs.iter().all(|input| input.layout().sizes() == layout.sizes());
        let (Opcode::Map(map, _), Some(operands), true) = (last.step, operands, is_plain) else {
            return Ok(false);
        };
        self.map_elements(map, &operands, ViewMut::new(target.buffer, &layout)?).map(|()| true)
    }
}

pub fn common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { common_divisor(b, a % b) }
}
