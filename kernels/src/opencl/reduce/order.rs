//! Running sums and sorting.

use super::super::OpenCl;
use super::super::launch::Source;
use crate::traits::{MemoryKernel, Reduction, check_sort, row_sizes};
use crate::{Buffer, DType, Layout, Result, View};

static SCAN: Source = source!("scan.cl");
static SORT: Source = source!("sort.cl");

/// The length of the runs that are sorted by counting. It is a power of two.
const FIRST_RUN: usize = 16;

pub fn cumsum(device: &OpenCl, source: View<'_>) -> Result<Buffer> {
    let ((rows, len), result) = (row_sizes(source)?, Reduction::Sum.result_dtype(source.dtype())?);
    let out = device.allocate(result, rows * len)?;
    if out.is_empty() {
        return Ok(out);
    }
    let piece = if device.is_gpu_style() { 32 } else { 256 };
    let (pieces, total) = (len.div_ceil(piece), result.widened());
    let kernel = |name| device.kernel(&SCAN, name, &[source.dtype(), total, result], &[]);
    let mut earlier = None;
    if pieces > 1 {
        let totals = device.allocate(total, rows * pieces)?;
        kernel("sum_pieces")?.run_tasks(rows * pieces, &[&[rows, len, piece], &source, &totals])?;
        earlier = Some(cumsum(device, View::new(&totals, &Layout::dense(&[rows, pieces])?)?)?);
    }
    kernel("scan_pieces")?
        .run_tasks(rows * pieces, &[&[rows, len, piece], &source, &earlier.as_ref(), &out])?;
    Ok(out)
}

pub fn argsort(
    device: &OpenCl,
    source: View<'_>,
    descending: bool,
    count: usize,
) -> Result<Buffer> {
    let (rows, len) = check_sort(source, count)?;
    if rows * count == 0 {
        return device.allocate(DType::I64, 0);
    }
    let kernel = |name| device.kernel(&SORT, name, &[source.dtype()], &[]);
    // The pitch, the keys and the positions of a pass that leaves runs of this length.
    let target = |run: usize| -> Result<_> {
        let pitch = if run >= len { count } else { len };
        let allocate = || device.allocate(DType::I64, rows * pitch);
        Ok((pitch, [allocate()?, allocate()?]))
    };
    let (mut run, (pitch, mut sorted)) = (FIRST_RUN, target(FIRST_RUN)?);
    kernel("sort_runs")?
        .run(rows * len, &[&[rows, len, count, run, pitch], &sorted, &source, &descending])?;
    let share = if device.is_gpu_style() { 8 } else { 1024 };
    while run < len {
        let (pitch, merged) = target(2 * run)?;
        let items = rows * len.div_ceil(2 * run) * count.min(2 * run).div_ceil(share);
        kernel("merge_runs")?
            .run_tasks(items, &[&[rows, len, count, run, pitch], &merged, &sorted, &share])?;
        (run, sorted) = (2 * run, merged);
    }
    let [_, positions] = sorted;
    Ok(positions)
}
