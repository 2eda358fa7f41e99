//! Reading and writing elements at run-time indices, on an OpenCL device.

use super::OpenCl;
use super::launch::{Argument, Binder, Define, Fault, Source};
use super::memory::same_size;
use crate::traits::{
    IndexKernel, MemoryKernel, ReduceKernel, Reduction, ScanKernel, SortKernel, check_sample,
    check_scatter, line_starts, weight_bits, without_repeats, working_type,
};
use crate::{Buffer, DType, Draw, Layout, Result, View, ViewMut};

static MOVES: Source = source!("moves.cl");
static SAMPLE: Source = source!("../philox.cl", "sample.cl");

/// The longest stretch that one item of a CPU driver moves.
const SHARE: usize = 4096;

/// A block of a scatter's tree has 2^BITS of the level below.
const BITS: usize = 6;
/// So many values for one place are still added one by one, and so have the CPU's bits.
const IN_ORDER: usize = 1024;

const BAD_WEIGHT: Fault = Fault("multinomial", "the negative or non-finite weight at position");
const FEW_WEIGHTS: Fault = Fault("multinomial", "with too few positive weights, sample");

/// A buffer with `LINES` of `moves.cl`.
struct Lines<'a> {
    buffer: &'a Buffer,
    starts: Layout,
    along: isize,
}

impl Argument for Lines<'_> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        let parts: [&dyn Argument; _] =
            [self.buffer, &self.starts, &[self.along, self.starts.inner_stride()]];
        parts.bind(binder)
    }
}

fn last_size(layout: &Layout) -> usize {
    layout.sizes()[layout.rank() - 1]
}

impl IndexKernel for OpenCl {
    fn gather_along(&self, source: View<'_>, index: View<'_>, axis: usize) -> Result<Buffer> {
        let starts = line_starts(source.layout(), index, axis)?;
        let (len, out) = (starts.len(), self.allocate(source.dtype(), starts.len())?);
        if len == 0 {
            return Ok(out);
        }
        let [starts, places] = Layout::coalesce([&starts, index.layout()]);
        let (width, share) = (last_size(&starts), if self.is_gpu_style() { 1 } else { SHARE });
        let kernel = self.kernel(
            &MOVES,
            "gather_stretches",
            &[same_size(source.dtype())],
            &Join::Write.defines(),
        )?;
        let arguments: &[&dyn Argument] = &[
            &[len, width, share, source.layout().sizes()[axis]],
            &source.layout().strides()[axis],
            source.buffer(),
            &starts,
            &starts.inner_stride(),
            index.buffer(),
            &places,
            &places.inner_stride(),
            &out,
            &Fault("gather or index_select", "index"),
        ];
        kernel.run_tasks(len / width * width.div_ceil(share), arguments)?;
        Ok(out)
    }

    fn scatter_along(
        &self,
        target: ViewMut<'_>,
        index: View<'_>,
        source: View<'_>,
        axis: usize,
        add: bool,
    ) -> Result<()> {
        self.scatter(target, index, source, axis, if add { Join::Add } else { Join::Write })
    }

    fn scatter_extremes(
        &self,
        target: ViewMut<'_>,
        index: View<'_>,
        source: View<'_>,
        axis: usize,
        greatest: bool,
    ) -> Result<()> {
        let dtype = source.dtype();
        ensure!(working_type(dtype)? == dtype, DType, "cannot compare {dtype} at indices");
        self.scatter(
            target,
            index,
            source,
            axis,
            if greatest { Join::Greatest } else { Join::Least },
        )
    }

    fn sample_rows(
        &self,
        weights: View<'_>,
        count: usize,
        replacement: bool,
        draw: Draw,
    ) -> Result<Buffer> {
        let [rows, len, samples] = check_sample(weights, count, replacement)?;
        let kernel = |name| self.kernel(&SAMPLE, name, &[weights.dtype()], &[]);
        let (dense, draw) = (Layout::dense(&[rows, len])?, [draw.seed, draw.number]);
        if !replacement {
            let keys = self.allocate(DType::F32, rows * len)?;
            kernel("gumbel_keys")?
                .run(rows * len, &[&[rows, len], &weights, &draw, &keys, &BAD_WEIGHT])?;
            let drawn = self.argsort_rows(View::new(&keys, &dense)?, true, count)?;
            kernel("check_drawn")?
                .run(rows, &[&[rows, len, count], &keys, &drawn, &FEW_WEIGHTS])?;
            return Ok(drawn);
        }
        let tops = self.reduce_axes(Reduction::Max, weights, &[weights.layout().rank() - 1])?;
        let (whole, out) =
            (self.allocate(DType::I64, rows * len)?, self.allocate(DType::I64, samples)?);
        kernel("quantize_weights")?.run(
            rows * len,
            &[&[rows, len], &weights, &tops, &weight_bits(len), &whole, &BAD_WEIGHT],
        )?;
        let sums = self.cumsum_rows(View::new(&whole, &dense)?)?;
        kernel("search_cumulative")?
            .run(samples, &[&[rows, len, count], &sums, &draw, &out, &FEW_WEIGHTS])?;
        Ok(out)
    }
}

/// How a scattered value meets the element in its place. It is `JOIN` in `moves.cl`.
#[derive(Clone, Copy, PartialEq)]
enum Join {
    Write,
    Add,
    Least,
    Greatest,
}

impl Join {
    fn defines(self) -> [Define; 3] {
        [("JOIN", self as usize), ("BITS", BITS), ("IN_ORDER", IN_ORDER)]
            .map(|(name, value)| Define::Number(name, value))
    }
}

impl OpenCl {
    fn scatter(
        &self,
        target: ViewMut<'_>,
        index: View<'_>,
        source: View<'_>,
        axis: usize,
        join: Join,
    ) -> Result<()> {
        let (starts, dtype) =
            (check_scatter(&target, index, source, axis, join == Join::Add)?, source.dtype());
        if starts.is_empty() {
            return Ok(());
        }
        // Lines that a broadcast repeats are sorted once.
        let (len, last) = (starts.sizes()[axis], starts.rank() - 1);
        let distinct = without_repeats(index.layout())?;
        let distinct = distinct.expand(&distinct.sizes().with(axis, len))?.swap_axes(axis, last);
        let order = self.argsort_rows(View::new(index.buffer(), &distinct)?, false, len)?;
        let sorted = distinct.densified().swap_axes(axis, last).expand(starts.sizes())?;

        let first = |layout: &Layout| layout.select(axis, 0);
        let firsts =
            [first(&starts)?, first(source.layout())?, first(index.layout())?, first(&sorted)?];
        let firsts = Layout::coalesce(firsts.each_ref());
        let views = [
            (&*target.buffer, target.layout),
            (source.buffer(), source.layout()),
            (index.buffer(), index.layout()),
            (&order, &sorted),
        ];
        let [into, views @ ..]: [_; 4] = std::array::from_fn(|i| Lines {
            buffer: views[i].0,
            starts: firsts[i],
            along: views[i].1.strides()[axis],
        });
        let (lines, width) = (firsts[0].len(), last_size(&firsts[0]));
        let share = if firsts[2].inner_stride() == 0 && !self.is_gpu_style() { SHARE } else { 1 };
        let types = [if join == Join::Write { same_size(dtype) } else { dtype }];
        let kernel = |name| self.kernel(&MOVES, name, &types, &join.defines());
        let stretches = lines / width * width.div_ceil(share);

        // The bits and the blocks of each level of the tree. A write needs none.
        let levels = (BITS..usize::BITS as usize).step_by(BITS).map(|bits| (bits, len >> bits));
        let levels =
            levels.take_while(|&(_, blocks)| blocks > 0 && len > IN_ORDER && join != Join::Write);
        let totals =
            self.allocate(dtype, lines * levels.clone().map(|level| level.1).sum::<usize>())?;
        let shared: [&dyn Argument; _] = [&[lines, width, share, len], &views, &totals];
        let (mut below, mut start) = (0, 0);
        for (bits, blocks) in levels {
            kernel("scatter_totals")?
                .run_tasks(stretches * blocks, &[&shared, &(bits as i32), &[below, start]])?;
            (below, start) = (start, start + blocks);
        }
        let (size, fault) =
            (target.layout.sizes()[axis], Fault("scatter, index_add or one_hot", "index"));
        kernel("scatter_sorted")?.run_tasks(stretches * len, &[&shared, &size, &into, &fault])
    }
}
