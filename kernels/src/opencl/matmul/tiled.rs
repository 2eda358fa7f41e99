//! The matrix product for GPUs, and the choice of the tile that it shares with convolutions.

use super::super::launch::{Argument, Define, Kernel, Source};
use super::super::tuning::Question;
use super::super::{DeviceKind, OpenCl, Tuning};
use super::Problem;
use crate::{DType, Result};

static TILED: Source = source!("blocks.cl", "product.cl", "tile.cl", "tiled.cl");

/// The steps of `k` in one stage of local memory.
pub const DEPTH: usize = 16;

/// `(SIDE, BLOCKS)` of `tile.cl`, from the largest tile to the smallest. The choice changes no bit.
const TILES: [(usize, usize); 6] = [(16, 2), (16, 1), (8, 1), (4, 1), (2, 1), (1, 1)];

/// How many of them are worth timing. The others are for devices with tiny work-groups.
const TIMED: usize = 3;

/// The results that a kernel on `tile.cl` computes: `jobs` matrices of `m` by `n`.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub dtype: DType,
    pub jobs: usize,
    pub m: usize,
    pub n: usize,
    /// The terms of each sum.
    pub k: usize,
    /// Whether memory runs along `k` in each operand, where one kernel takes both ways.
    pub along_k: [bool; 2],
    /// Whether a second launch gives the same result.
    pub is_repeatable: bool,
    /// The local memory that it takes for each column of a tile and step of a stage, besides the stages.
    pub table_bytes: usize,
}

impl OpenCl {
    pub(super) fn multiply_tiled(&self, problem: &Problem<'_>) -> Result<()> {
        let Problem { m, n, span: k, dtype, left, right, .. } = *problem;
        let along_k = [left.steps[1], right.steps[0]].map(|step| step.unsigned_abs() == 1);
        let (jobs, is_repeatable) = (problem.jobs(), !problem.accumulate);
        let tiling = Tiling { dtype, jobs, m, n, k, along_k, is_repeatable, table_bytes: 0 };
        let are_f16 = [left, right].iter().all(|side| side.buffer.dtype() == DType::F16);
        let halves = [Define::Flag("IN_HALVES", self.0.settings.fp16)];
        let halves = &halves[..usize::from(are_f16)];
        let build = |tile: &[Define]| {
            problem.kernel(self, &TILED, "matmul_tiled", &[tile, halves].concat())
        };
        match self.run_tiled(&tiling, &build, &[problem])? {
            true => Ok(()),
            false => self.multiply_rows(problem),
        }
    }

    /// Launches a group for each tile of the fastest size, or else the largest that suits, and says
    /// whether any does.
    pub(in crate::opencl) fn run_tiled<'a>(
        &self,
        tiling: &Tiling,
        build: &dyn Fn(&[Define]) -> Result<Kernel<'a>>,
        arguments: &[&dyn Argument],
    ) -> Result<bool> {
        let Tiling { dtype, jobs, m, n, k, along_k, is_repeatable, table_bytes } = *tiling;
        let (size, info) = (dtype.widened().size(), self.info());
        // The items of a group, the side of its tile, and the groups.
        let shape = |form: usize| {
            let (side, blocks) = TILES[form];
            let tile = 4 * blocks * side;
            (side * side, tile, jobs * m.div_ceil(tile) * n.div_ceil(tile))
        };
        // An item of an Intel GPU has the registers for 16 sums, and not for 64.
        let is_cramped = info.kind != DeviceKind::Cpu && info.vendor.contains("Intel");
        let fits = |&form: &usize| {
            let (items, tile, _) = shape(form);
            let memory = 2 * DEPTH * (tile + 4) * size + (tile + DEPTH) * table_bytes;
            // 64 sums of 8 bytes would not stay in registers.
            self.group_size(items) == items
                && memory <= info.local_memory
                && TILES[form].1 * size <= 8
                && (TILES[form].1 == 1 || !is_cramped)
        };
        // A large tile pays only if it is mostly full, and leaves no compute unit idle.
        let pays = |&form: &usize| {
            let (_, tile, groups) = shape(form);
            tile <= 32 || (m.min(n) > tile / 2 && groups >= info.compute_units)
        };
        let kernel_of = |form: usize| {
            let defines = [("SIDE", TILES[form].0), ("BLOCKS", TILES[form].1), ("DEPTH", DEPTH)];
            build(&defines.map(|(name, number)| Define::Number(name, number)))
        };
        for usual in (0..TILES.len()).filter(fits).filter(pays) {
            let (kernel, items) = (kernel_of(usual)?, shape(usual).0);
            if kernel.group_size(items) != items {
                continue;
            }
            let launch = |form: usize| {
                let (items, _, groups) = shape(form);
                if form == usual { kernel } else { kernel_of(form)? }
                    .run_groups(groups, items, arguments)
            };
            let others = (0..TIMED).filter(fits).filter(|&form| form != usual);
            let forms = &Vec::from_iter(std::iter::once(usual).chain(others));
            let (level, subject, sizes) =
                (Tuning::Tiles, (kernel.identity(), along_k), [jobs, m, n, k]);
            let question = Question { level, subject, sizes, forms, is_repeatable };
            return launch(self.fastest(question, &launch)?).map(|()| true);
        }
        Ok(false)
    }
}
