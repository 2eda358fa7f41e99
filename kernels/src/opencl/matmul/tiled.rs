//! The matrix product for GPUs, and the choice of the tile that it shares with convolutions.

use super::super::OpenCl;
use super::super::launch::{Argument, Define, Kernel, Source};
use super::Problem;
use crate::{DType, Result};

static TILED: Source = source!("blocks.cl", "product.cl", "tile.cl", "tiled.cl");

/// The steps of `k` in one stage of local memory.
pub const DEPTH: usize = 16;

/// `(SIDE, BLOCKS)` of `tile.cl`, from the largest tile to the smallest. The choice changes no bit.
const TILES: [(usize, usize); 6] = [(16, 2), (16, 1), (8, 1), (4, 1), (2, 1), (1, 1)];

/// The results that a kernel on `tile.cl` computes: `jobs` matrices of `m` by `n`.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub dtype: DType,
    pub jobs: usize,
    pub m: usize,
    pub n: usize,
    /// The local memory that it takes for each column of a tile and step of a stage, besides the stages.
    pub table_bytes: usize,
}

impl OpenCl {
    pub(super) fn multiply_tiled(&self, problem: &Problem<'_>) -> Result<()> {
        let Problem { m, n, dtype, .. } = *problem;
        let tiling = Tiling { dtype, jobs: problem.jobs(), m, n, table_bytes: 0 };
        let build = |defines: &[Define]| problem.kernel(self, &TILED, "matmul_tiled", defines);
        match self.run_tiled(&tiling, &build, &[problem])? {
            true => Ok(()),
            false => self.multiply_rows(problem),
        }
    }

    /// Launches a group for each tile of the largest size that suits, and says whether any does.
    pub(in crate::opencl) fn run_tiled<'a>(
        &self,
        tiling: &Tiling,
        build: &dyn Fn(&[Define]) -> Result<Kernel<'a>>,
        arguments: &[&dyn Argument],
    ) -> Result<bool> {
        let (Tiling { dtype, jobs, m, n, table_bytes }, info) = (*tiling, self.info());
        let size = dtype.widened().size();
        for (side, blocks) in TILES {
            let (items, tile) = (side * side, 4 * blocks * side);
            let groups = jobs * m.div_ceil(tile) * n.div_ceil(tile);
            // A large tile pays only if it is mostly full, and leaves no compute unit idle.
            let pays = tile <= 32 || (m.min(n) > tile / 2 && groups >= info.compute_units);
            let memory = 2 * DEPTH * (tile + 4) * size + (tile + DEPTH) * table_bytes;
            // 64 sums of 8 bytes would not stay in registers.
            let fits = self.group_size(items) == items
                && memory <= info.local_memory
                && blocks * size <= 8;
            if !(pays && fits) {
                continue;
            }
            let defines = [("SIDE", side), ("BLOCKS", blocks), ("DEPTH", DEPTH)];
            let kernel = build(&defines.map(|(name, number)| Define::Number(name, number)))?;
            if kernel.group_size(items) == items {
                return kernel.run_groups(groups, items, arguments).map(|()| true);
            }
        }
        Ok(false)
    }
}
