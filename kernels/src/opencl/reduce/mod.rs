//! Reductions and other operations along axes, on an OpenCL device.

mod axes;
mod cell;
mod order;
mod rows;

use super::OpenCl;
use crate::traits::{Cell, CrossEntropy, ReduceKernel, ReducePlan, RowNorm};
use crate::{Buffer, Result, View};

/// The lanes of the vectors that the kernels for CPU drivers use.
const VECTOR: usize = 16;

impl ReduceKernel for OpenCl {
    fn reduce_planned(&self, plan: &ReducePlan<'_>) -> Result<Buffer> {
        axes::reduce(self, plan)
    }

    fn softmax_rows(&self, source: View<'_>, log: bool) -> Result<Buffer> {
        rows::softmax(self, source, log)
    }

    fn softmax_rows_backward(
        &self,
        result: View<'_>,
        upstream: View<'_>,
        log: bool,
    ) -> Result<Buffer> {
        rows::softmax_backward(self, result, upstream, log)
    }

    fn norm_rows(&self, norm: &RowNorm<'_>) -> Result<Buffer> {
        rows::norm(self, norm)
    }

    fn norm_rows_backward(
        &self,
        norm: &RowNorm<'_>,
        upstream: View<'_>,
        affine: bool,
    ) -> Result<(Buffer, Option<Buffer>)> {
        rows::norm_backward(self, norm, upstream, affine)
    }

    fn cross_entropy_rows(&self, loss: &CrossEntropy<'_>) -> Result<(Buffer, Buffer)> {
        rows::entropy(self, loss)
    }

    fn cross_entropy_rows_backward(
        &self,
        loss: &CrossEntropy<'_>,
        divisor: &Buffer,
        upstream: View<'_>,
    ) -> Result<Buffer> {
        rows::entropy_backward(self, loss, divisor, upstream)
    }

    fn cell_rows(&self, cell: Cell, operands: [View<'_>; 3]) -> Result<Buffer> {
        cell::step(self, cell, operands, false)
    }

    fn cell_rows_backward(&self, cell: Cell, operands: [View<'_>; 3]) -> Result<Buffer> {
        cell::step(self, cell, operands, true)
    }

    fn cumsum_rows(&self, source: View<'_>) -> Result<Buffer> {
        order::cumsum(self, source)
    }

    fn argsort_rows(&self, source: View<'_>, descending: bool, count: usize) -> Result<Buffer> {
        order::argsort(self, source, descending, count)
    }
}
