//! Matrix products on an OpenCL device.
//!
//! Every kernel multiplies real numbers and writes the type that it computes in. A complex product
//! is four real ones. Sums that are split along `k`, and results that are halves, pass through a
//! buffer of partial sums.

mod packed;
mod problem;
mod thin;
pub(super) mod tiled;

use super::launch::Source;
use super::tuning::Question;
use super::{OpenCl, Tuning};
use crate::traits::{MatMulKernel, MemoryKernel, Product, Program, Row, RowProducts};
use crate::{Buffer, DType, Result, View, ViewMut};
use problem::{Matrices, Problem};

static GATHER: Source = source!("product.cl", "gather.cl");

/// What a product is added to.
#[derive(Clone, Copy)]
pub(super) enum Start<'a> {
    /// Nothing: the target is overwritten.
    Zero,
    /// What the target holds.
    Existing,
    /// A vector of `n` elements, on every row.
    Bias(View<'a>),
}

impl MatMulKernel for OpenCl {
    fn multiply_matrices(&self, product: &Product<'_>) -> Result<Buffer> {
        let (left, right) = (product.left, product.right);
        if self.is_gpu_style() && right.layout().rank() == 2 {
            let weight = right.layout().swap_axes(0, 1);
            let weight = View::new(right.buffer(), &weight)?;
            if RowProducts::suit(left.dtype(), left.layout(), weight.layout()) {
                return self.multiply_row(Row::Plain(left), weight, product.bias);
            }
        }
        let mut out = self.allocate(product.dtype(), product.result().len())?;
        let start = product.bias.map_or(Start::Zero, Start::Bias);
        let target = ViewMut::new(&mut out, product.result())?;
        self.multiply_into(left, right, start, target)?;
        Ok(out)
    }

    fn widens_right_sides(&self) -> bool {
        true
    }

    fn run_on_products(
        &self,
        program: &Program<'_>,
        products: &RowProducts<'_>,
        targets: &mut [ViewMut<'_>],
    ) -> Result<()> {
        self.run_program_on_products(program, products, targets)
    }
}

/// The kernel for a problem.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// Few rows, and a right side whose columns are runs of memory.
    Dots,
    /// Few rows, and any other right side.
    Rows,
    /// Register tiles.
    Blocks,
}

impl OpenCl {
    /// Sets a region of `(.., m, n)` to `start` plus `(.., m, k)` by `(.., k, n)`, with any strides.
    ///
    /// The target has the operands' type, or `f32` if they are halves.
    pub(super) fn multiply_into(
        &self,
        left: View<'_>,
        right: View<'_>,
        start: Start<'_>,
        target: ViewMut<'_>,
    ) -> Result<()> {
        let bias = if let Start::Bias(bias) = start { Some(bias) } else { None };
        let (product, dtype) = (Product::new(left, right, bias)?, left.dtype());
        let (sizes, room) = (product.result().sizes(), target.layout.sizes());
        ensure!(sizes == room, Shape, "cannot write shape {sizes} into a region of shape {room}");
        ensure!(dtype != DType::Bool, DType, "cannot multiply matrices of {dtype}");
        if target.buffer.dtype() != dtype.widened() {
            target.buffer.expect_dtype(dtype)?;
        }
        if target.layout.is_empty() {
            return Ok(());
        }
        let target = Matrices::new(target.buffer, target.layout);
        let problem = Problem::new(&product, target, matches!(start, Start::Existing));
        if dtype.is_complex() {
            problem.real_parts()?.iter().try_for_each(|part| self.solve(part))
        } else {
            self.solve(&problem)
        }
    }

    fn solve(&self, problem: &Problem<'_>) -> Result<()> {
        let few = if self.is_gpu_style() { 4 } else { 2 };
        let problem = problem.oriented(few);
        let Problem { m, k, n, right, .. } = problem;
        let tiny = self.is_gpu_style() && m * n <= 64;
        let method = match right.steps[0].unsigned_abs() <= right.steps[1].unsigned_abs() || n == 1
        {
            _ if m > few && k > 0 && !tiny => Method::Blocks,
            true if k >= 16 => Method::Dots,
            _ => Method::Rows,
        };
        let (usual, batches) = (self.splits(&problem, method), problem.batches());
        let launch = |splits| self.solve_in_parts(&problem, method, splits);
        if self.0.settings.tuning < Tuning::All || !self.is_gpu_style() {
            return launch(usual);
        }
        let is_sensible = |&splits: &usize| {
            splits > 0 && k / splits >= 64 && batches * m * n <= (16 << 20) / splits
        };
        let others = [usual / 2, 2 * usual, 4 * usual].into_iter().filter(is_sensible);
        let forms = &Vec::from_iter(std::iter::once(usual).chain(others));
        let (subject, sizes) = ((problem.dtype, method as u8), [batches, m, n, k]);
        let is_repeatable = !problem.accumulate;
        let question = Question { level: Tuning::All, subject, sizes, forms, is_repeatable };
        launch(self.fastest(question, &launch)?)
    }

    fn solve_in_parts(&self, problem: &Problem<'_>, method: Method, splits: usize) -> Result<()> {
        let launch = |problem: &Problem<'_>| match method {
            Method::Blocks if self.is_gpu_style() => self.multiply_tiled(problem),
            Method::Blocks => self.multiply_packed(problem),
            Method::Dots => self.multiply_dots(problem),
            Method::Rows => self.multiply_rows(problem),
        };
        let sum_type = problem.dtype.widened();
        let target_type = problem.target.buffer.dtype();
        if splits == 1 && !target_type.is_half() {
            return launch(problem);
        }
        let len = problem.batches() * problem.m * problem.n;
        let partial = self.allocate(sum_type, len * splits)?;
        let split = problem.split(splits, &partial)?;
        launch(&split)?;
        let types = [problem.dtype, if target_type.is_half() { target_type } else { sum_type }];
        let kernel = self.kernel(&GATHER, "matmul_gather", &types, &[])?;
        kernel.run(len, &[problem, &partial, &split.splits()])
    }

    /// Into how many stretches to cut `k`, so that a small result still fills the device. It does
    /// not depend on the number of cores, so neither do the result's bits.
    fn splits(&self, problem: &Problem<'_>, method: Method) -> usize {
        let Problem { m, k, n, .. } = *problem;
        let (results_each, workers, least) = match (self.is_gpu_style(), method) {
            (true, Method::Blocks) => ([64, 64], 128, 256),
            (true, Method::Dots) => ([1, 1], 1024, 2048),
            (true, Method::Rows) => ([1, 64], 1024, 64),
            (false, Method::Blocks) => ([64, 64], 8, 2048),
            (false, Method::Dots) => ([1, 8], 8, 16 << 10),
            (false, Method::Rows) => ([1, 256], 8, 1024),
        };
        let busy = problem.batches() * m.div_ceil(results_each[0]) * n.div_ceil(results_each[1]);
        (workers / busy).min(k / least).max(1)
    }
}
