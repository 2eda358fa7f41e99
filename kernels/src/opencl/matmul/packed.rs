//! The matrix product for CPU drivers: choosing its tile, and sharing the work between cores.

use super::super::OpenCl;
use super::super::launch::{Define, Local, Source};
use super::Problem;
use crate::Result;

static PACKED: Source = source!("blocks.cl", "product.cl", "packed.cl");

/// The most steps of `k` in one pass. A strip of this length stays in the first-level cache.
const STRETCH: usize = 256;
/// The most bytes of panels, which stay in the second-level cache.
const PANELS: usize = 272 << 10;
/// The multiply-adds that are worth waking another core for.
const TASK: usize = 1 << 19;

impl OpenCl {
    pub(super) fn multiply_packed(&self, problem: &Problem<'_>) -> Result<()> {
        let Problem { m, n, span, dtype, .. } = *problem;
        let size = dtype.widened().size();
        // A row of the tile is two registers, and AVX-512 has the registers for more rows.
        let register = if self.info().vector_width >= 16 { 64 } else { 32 };
        let columns = (2 * register / size).min(32);
        let rows = if register == 64 || size == 1 { 8 } else { 6 };
        let lanes = columns.min(16);
        let defines = [("ROWS", rows), ("LANES", lanes), ("VECTORS", columns / lanes)];
        let defines = defines.map(|(name, number)| Define::Number(name, number));
        let kernel = problem.kernel(self, &PACKED, "matmul_packed", &defines)?;

        let room = kernel.local_memory().min(PANELS) / size;
        let longest = (room / (2 * columns + 8) / 8 * 8).clamp(8, STRETCH);
        let stretch = span.div_ceil(span.div_ceil(longest)).next_multiple_of(8);
        let widest = (room / (stretch + 1)).saturating_sub(8).max(columns) / columns * columns;
        let [height, width] = self.share(problem, [rows, columns], widest);
        let scratch = Local(((stretch + 1) * width + 8 * stretch) * size);
        let tasks = problem.jobs() * m.div_ceil(height) * n.div_ceil(width);
        kernel.run_groups(tasks, 1, &[problem, &height, &width, &stretch, &scratch])
    }

    /// The rows and columns of one task, in whole tiles. Each task packs its own operands, so there
    /// are only as many as keep the cores evenly busy.
    fn share(&self, problem: &Problem<'_>, tile: [usize; 2], widest: usize) -> [usize; 2] {
        let (sizes, jobs) = ([problem.m, problem.n], problem.jobs());
        let work = (jobs * problem.m * problem.n).saturating_mul(problem.span);
        let cores = self.info().compute_units.min(work / TASK).max(1);
        let mut cuts = [1, problem.n.div_ceil(widest)];
        loop {
            let block = [0, 1].map(|i| sizes[i].div_ceil(cuts[i]).next_multiple_of(tile[i]));
            let tasks = jobs * sizes[0].div_ceil(block[0]) * sizes[1].div_ceil(block[1]);
            let axis = usize::from(block[1] >= block[0]);
            if tasks.is_multiple_of(cores) || tasks >= 8 * cores || block[axis] <= 2 * tile[axis] {
                return block;
            }
            cuts[axis] += 1;
        }
    }
}
