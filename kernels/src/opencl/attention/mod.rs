//! Fused attention on an OpenCL device.
//!
//! The gradient takes two passes that each compute the scores again, one for the queries and one
//! for the keys and values. That costs two more products than one pass would, and needs no atomics.

use super::OpenCl;
use super::launch::{Argument, Binder, Define, Local, Longs, Source, Used, real};
use crate::traits::{
    Attention, AttentionGradients, AttentionKernel, AttentionSaved, AttentionSizes,
    ElementwiseKernel, Function, Map, MemoryKernel, Operand,
};
use crate::{Buffer, DType, Layout, Result, Scalar, View, ViewMut};

static ROWS: Source = source!("problem.cl", "rows.cl");
static TILES: Source = source!("problem.cl", "tiles.cl");
static LANES: Source = source!("problem.cl", "lanes.cl");

/// Up to this many queries are faster one at a time than as a tile that is mostly empty.
const FEW: usize = 3;

/// The local memory in which a kernel of tiles.cl describes its operands and masks, at most.
const DESCRIPTIONS: usize = 512;

/// On a GPU, so few queries have their keys split until there are this many work-groups. It is no
/// device's count, so the bits depend on none.
const WANTED_GROUPS: usize = 256;
/// The fewest keys in a split, and the most that are not worth the launch that merges splits.
const LEAST_SPAN: usize = 16;
const MOST_UNSPLIT: usize = 64;

impl AttentionKernel for OpenCl {
    fn attend(
        &self,
        attention: &Attention<'_>,
        for_gradient: bool,
    ) -> Result<(Buffer, Option<Buffer>)> {
        let (dtype, sizes) = (attention.dtype(), attention.sizes);
        let decodes = sizes.queries <= FEW && !for_gradient;
        if !decodes && attention.operands[1].dtype() != dtype {
            let (keys, values) = (self.widened(attention, 1)?, self.widened(attention, 2)?);
            let mut wide = *attention;
            wide.operands[1] = View::new(&keys.0, &keys.1)?;
            wide.operands[2] = View::new(&values.0, &values.1)?;
            return self.attend(&wide, for_gradient);
        }
        let result = self.allocate(dtype, attention.result.len())?;
        let statistics =
            for_gradient.then(|| self.allocate(dtype.widened(), attention.statistics_len()));
        let statistics = statistics.transpose()?;
        if result.is_empty() {
            return Ok((result, statistics));
        }
        let (problem, out) =
            (Problem::new(self, attention)?, Strided::new(&result, &attention.result));
        if decodes {
            problem.attend_one_at_a_time(&out)?;
        } else {
            let owned = [sizes.heads, sizes.queries, sizes.value_width];
            problem.run(["attend_lanes", "attend_tiles"], owned, &[&out, &statistics.as_ref()])?;
        }
        Ok((result, statistics))
    }

    fn attention_gradients(
        &self,
        attention: &Attention<'_>,
        saved: &AttentionSaved<'_>,
        upstream: View<'_>,
        of_scores: bool,
    ) -> Result<AttentionGradients> {
        attention.check_saved(saved, upstream)?;
        let (dtype, idle) = (attention.dtype(), attention.result.is_empty());
        let allocate = |layout: &Layout, zeroed: bool| -> Result<Buffer> {
            let mut buffer = self.allocate(dtype, layout.len())?;
            if zeroed {
                self.fill_region(ViewMut::new(&mut buffer, layout)?, Scalar::ZERO)?;
            }
            Ok(buffer)
        };
        let (layouts, len) = attention.gradient_layouts()?;
        let operands = allocate(&Layout::dense(&[len])?, idle)?;
        let scores = of_scores.then(|| allocate(&attention.score_layout()?, true)).transpose()?;
        if !idle {
            let AttentionSizes { heads, key_heads, queries, keys, width, value_width, .. } =
                attention.sizes;
            let problem = Problem::new(self, attention)?;
            let (upstream, means) = (Strided::of(upstream), problem.means(saved.result, upstream)?);
            let known = [saved.statistics, &means];
            let [of_queries, of_keys, of_values] =
                layouts.each_ref().map(|layout| Strided::new(&operands, layout));
            problem.run(
                ["query_gradient_lanes", "query_gradient_tiles"],
                [heads, queries, width],
                &[&upstream, &known, &of_queries, &scores.as_ref()],
            )?;
            problem.run(
                ["key_gradient_lanes", "key_gradient_tiles"],
                [key_heads, keys, width.max(value_width)],
                &[&upstream, &known, &of_keys, &of_values],
            )?;
        }
        Ok(AttentionGradients { operands, scores })
    }
}

impl OpenCl {
    /// A copy of one of the operands in the queries' type.
    fn widened(&self, attention: &Attention<'_>, operand: usize) -> Result<(Buffer, Layout)> {
        let view = attention.operands[operand];
        let layout = view.layout().densified();
        let mut buffer = self.allocate(attention.dtype(), layout.len())?;
        let target = ViewMut::new(&mut buffer, &layout)?;
        self.map_elements(Map::Value(Function::Convert), &[Operand::View(view)], target)?;
        Ok((buffer, layout))
    }
}

/// A pointer and its `Strides`.
#[derive(Default)]
struct Strided<'a>(Option<Used<'a>>, [i64; 5]);

impl<'a> Strided<'a> {
    fn new(buffer: &'a Buffer, layout: &Layout) -> Self {
        let [a, b, c, d] = std::array::from_fn(|axis| layout.strides()[axis] as i64);
        Self(Some(Used::through(buffer, layout)), [layout.offset() as i64, a, b, c, d])
    }

    fn of(view: View<'a>) -> Self {
        Self::new(view.buffer(), view.layout())
    }
}

impl Argument for Strided<'_> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        self.0.bind(binder)?;
        Longs(self.1).bind(binder)
    }
}

/// An attention with a result that is not empty, as `PROBLEM_PARAMETERS`.
struct Problem<'a> {
    device: &'a OpenCl,
    attention: &'a Attention<'a>,
    sizes: Longs<7>,
    masks: [Strided<'a>; 3],
}

impl Argument for Problem<'_> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        self.sizes.bind(binder)?;
        real(self.attention.scale, self.attention.dtype()).bind(binder)?;
        self.attention.operands.map(Strided::of).bind(binder)?;
        self.masks.bind(binder)
    }
}

impl<'a> Problem<'a> {
    fn new(device: &'a OpenCl, attention: &'a Attention<'a>) -> Result<Self> {
        let Attention { sizes: n, masks, .. } = attention;
        let spread = |mask: Option<View<'a>>, layout: &dyn Fn(&Layout) -> Result<Layout>| {
            mask.map_or(Ok(Strided::default()), |mask| {
                layout(mask.layout()).map(|layout| Strided::new(mask.buffer(), &layout))
            })
        };
        let masks = [
            spread(masks.keys, &|layout| layout.unsqueeze(1)?.unsqueeze(1))?,
            spread(masks.pairs, &|layout| layout.expand(&n.scores()))?,
            spread(masks.bias, &|layout| layout.expand(&n.scores()))?,
        ];
        let diagonal = attention.diagonal() as usize;
        let sizes = [n.heads, n.group(), n.queries, n.keys, n.width, n.value_width, diagonal];
        Ok(Self { device, attention, sizes: Longs(sizes.map(|size| size as isize as i64)), masks })
    }

    fn dtype(&self) -> DType {
        self.attention.dtype()
    }

    /// The number of queries in all heads.
    fn rows(&self) -> usize {
        self.attention.statistics_len() / 2
    }

    /// Launches a kernel of lanes.cl or its like in tiles.cl, whichever suits the device, for a
    /// result of these heads, rows and columns.
    fn run(
        &self,
        [in_lanes, in_tiles]: [&'static str; 2],
        [heads, rows, columns]: [usize; 3],
        rest: &[&dyn Argument],
    ) -> Result<()> {
        let (device, n) = (self.device, self.attention.sizes);
        let (real_size, types) = (self.dtype().widened().size(), [self.dtype()]);
        if !device.is_gpu_style() {
            let kernel = device.kernel(&LANES, in_lanes, &types, &[])?;
            let room = (n.width + n.value_width).saturating_mul(2 * 16 * real_size);
            if room <= kernel.local_memory() {
                let room = Local(room);
                let arguments = [&[self as &dyn Argument], rest, &[&room]].concat();
                return kernel.run_groups(n.batch * heads * rows.div_ceil(16), 1, &arguments);
            }
        }
        // Short sequences would leave most of a large tile empty.
        let mut side: usize = if n.queries.max(n.keys) <= 32 { 4 } else { 16 };
        loop {
            let (tile, items) = (4 * side, side * side);
            let memory = (tile + 32) * (tile + 1) * real_size + DESCRIPTIONS;
            if side == 1
                || memory <= device.info().local_memory && device.group_size(items) == items
            {
                let kernel =
                    device.kernel(&TILES, in_tiles, &types, &[Define::Number("SIDE", side)])?;
                if kernel.group_size(items) == items {
                    let chunks = columns.div_ceil(tile).max(1);
                    let arguments = [&[self as &dyn Argument], rest, &[&chunks]].concat();
                    let groups = n.batch * heads * rows.div_ceil(tile) * chunks;
                    return kernel.run_groups(groups, items, &arguments);
                }
            }
            side /= 2;
        }
    }

    /// The types of rows.cl: that of the queries, and that of the keys and values.
    fn row_types(&self) -> [DType; 2] {
        [self.dtype(), self.attention.operands[1].dtype()]
    }

    /// The largest group for rows.cl that the device allows.
    fn row_group(&self) -> usize {
        let device = self.device;
        let room = device.info().local_memory / (20 * self.dtype().widened().size());
        device.group_size(if device.is_gpu_style() { room.min(64) } else { 1 })
    }

    fn attend_one_at_a_time(&self, out: &Strided<'_>) -> Result<()> {
        let (device, rows, wide) = (self.device, self.rows(), self.dtype().widened());
        let AttentionSizes { keys, value_width, .. } = self.attention.sizes;
        let span = match device.is_gpu_style() && keys > MOST_UNSPLIT {
            true => keys.div_ceil(WANTED_GROUPS.div_ceil(rows)).max(LEAST_SPAN),
            false => keys.max(1),
        };
        let splits = keys.div_ceil(span).max(1);
        let scores = device.allocate(wide, rows.saturating_mul(keys))?;
        let partial = device
            .allocate(wide, if splits > 1 { rows * splits * (value_width + 2) } else { 0 })?;
        let build = |name, group| {
            device.kernel(&ROWS, name, &self.row_types(), &[Define::Number("GROUP", group)])
        };
        let mut group = self.row_group();
        let kernel = loop {
            let kernel = build("attend_one_query", group)?;
            if kernel.group_size(group) == group {
                break kernel;
            }
            group /= 2;
        };
        kernel.run_groups(
            rows * splits,
            group,
            &[self, out, &scores, &[splits, span], &partial],
        )?;
        if splits == 1 {
            return Ok(());
        }
        let len = rows * value_width;
        build("attend_merge", group)?.run_tasks(len, &[&len, &self.sizes, out, &splits, &partial])
    }

    fn means(&self, result: View<'_>, upstream: View<'_>) -> Result<Buffer> {
        let means = self.device.allocate(self.dtype().widened(), self.rows())?;
        let (views, defines) =
            ([result, upstream].map(Strided::of), [Define::Number("GROUP", self.row_group())]);
        let kernel = self.device.kernel(&ROWS, "attention_means", &self.row_types(), &defines)?;
        kernel.run(self.rows(), &[&self.rows(), &self.sizes, &views, &means])?;
        Ok(means)
    }
}
