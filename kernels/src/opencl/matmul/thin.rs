//! Products with few rows, such as a vector by a matrix.

use super::super::OpenCl;
use super::super::launch::{Local, Source};
use super::Problem;
use crate::Result;

static THIN: Source = source!("blocks.cl", "product.cl", "thin.cl");

/// The elements of the right operand that are worth a task on a CPU driver.
const TASK: usize = 1 << 17;

impl OpenCl {
    pub(super) fn multiply_dots(&self, problem: &Problem<'_>) -> Result<()> {
        let Problem { m, n, span, dtype, .. } = *problem;
        if self.is_gpu_style() {
            let kernel = problem.kernel(self, &THIN, "matmul_dots_grouped", &[])?;
            let items = kernel.group_size(64);
            let sums = Local(items * dtype.widened().size());
            return kernel.run_groups(problem.jobs() * m * n, items, &[problem, &sums]);
        }
        let width = TASK.div_ceil(span).next_multiple_of(4);
        let kernel = problem.kernel(self, &THIN, "matmul_dots", &[])?;
        kernel.run_groups(problem.jobs() * m * n.div_ceil(width), 1, &[problem, &width])
    }

    pub(super) fn multiply_rows(&self, problem: &Problem<'_>) -> Result<()> {
        let Problem { m, n, span, dtype, .. } = *problem;
        let rows = problem.jobs() * m;
        if self.is_gpu_style() {
            let kernel = problem.kernel(self, &THIN, "matmul_elements", &[])?;
            return kernel.run(rows * n, &[problem, &(rows * n)]);
        }
        let kernel = problem.kernel(self, &THIN, "matmul_rows", &[])?;
        let size = dtype.widened().size();
        // Long runs suit the prefetcher, so columns are cut only as far as the cores need.
        let cuts =
            self.info().compute_units.div_ceil(rows).min(n.saturating_mul(span) / TASK).max(1);
        let widest = kernel.local_memory().min(16 << 10) / size / 8 * 8;
        let width = n.div_ceil(cuts).next_multiple_of(8).min(widest.max(8));
        kernel.run_groups(rows * n.div_ceil(width), 1, &[problem, &width, &Local(width * size)])
    }
}
