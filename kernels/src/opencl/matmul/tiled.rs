//! The matrix product for GPUs: choosing its tile.

use super::super::OpenCl;
use super::super::launch::{Define, Source};
use super::Problem;
use crate::Result;

static TILED: Source = source!("product.cl", "tiled.cl");

/// The steps of `k` in one stage of local memory.
const DEPTH: usize = 16;

/// `(SIDE, BLOCKS)` of `tiled.cl`, from the largest tile to the smallest.
const TILES: [(usize, usize); 6] = [(16, 2), (16, 1), (8, 1), (4, 1), (2, 1), (1, 1)];

impl OpenCl {
    pub(super) fn multiply_tiled(&self, problem: &Problem<'_>) -> Result<()> {
        let (Problem { m, n, dtype, .. }, info) = (*problem, self.info());
        let size = dtype.widened().size();
        for (side, blocks) in TILES {
            let (items, tile) = (side * side, 4 * blocks * side);
            let groups = problem.jobs() * m.div_ceil(tile) * n.div_ceil(tile);
            // A large tile pays only if it is mostly full, and leaves no compute unit idle.
            let pays = tile <= 32 || (m.min(n) > tile / 2 && groups >= info.compute_units);
            // 64 sums of 8 bytes would not stay in registers.
            let fits = self.group_size(items) == items
                && 2 * DEPTH * (tile + 4) * size <= info.local_memory
                && blocks * size <= 8;
            if !(pays && fits) {
                continue;
            }
            let defines = [("SIDE", side), ("BLOCKS", blocks), ("DEPTH", DEPTH)];
            let defines = defines.map(|(name, number)| Define::Number(name, number));
            let kernel = self.kernel(&TILED, "matmul_tiled", &[dtype], &defines)?;
            if kernel.group_size(items) == items {
                return kernel.run_groups(groups, items, &[problem]);
            }
        }
        self.multiply_rows(problem)
    }
}
