//! Fused programs that read products of one row, on a GPU: a norm, linear layers and what follows them in one launch.

use super::defines;
use super::generate::{Generated, generate};
use crate::opencl::OpenCl;
use crate::opencl::launch::{Argument, Define, Local, Source};
use crate::traits::{Program, Row, RowProducts};
use crate::{DType, Result, View, ViewMut, interned};

static PRODUCTS: Source = source!(
    "access.cl",
    "special.cl",
    "floats.cl",
    "../reduce/team.cl",
    "../reduce/moments.cl",
    "fused.cl",
    "products.cl"
);

/// The items of a work-group, and the fewest that share one sum.
const GROUP: usize = 128;
const LEAST_LANES: usize = 32;
/// Teams share a group only while that leaves so many groups. It is no device's count, so the bits depend on none.
const WANTED_GROUPS: usize = 128;
/// Beyond so many groups a team takes several positions, since each group has to measure the row.
const MOST_GROUPS: usize = 2048;

impl OpenCl {
    pub(in crate::opencl) fn run_program_on_products(
        &self,
        program: &Program<'_>,
        products: &RowProducts<'_>,
        targets: &mut [ViewMut<'_>],
    ) -> Result<()> {
        ensure!(self.is_gpu_style(), Device, "only the kernels for GPUs fuse products of a row");
        program.check_targets(targets)?;
        products.check(program)?;
        let (vectors, scaling, eps) = match products.row {
            Row::Plain(row) => ([Some(row), None, None], 0, 0.0),
            Row::Normed(norm) => {
                ([Some(norm.source), norm.weight, norm.bias], norm.scaling as i32, norm.eps as f32)
            }
        };
        let starts = vectors.map(|view| view.map_or(0, |view| view.layout().offset()));
        let (len, weights) = (products.row.source().layout().len(), products.products);
        let lines = weights.iter().map(|product| product.weight.layout());
        let lines = lines.flat_map(|layout| [layout.offset(), layout.strides()[0].unsigned_abs()]);
        let is_aligned = lines.chain(starts).chain([len]).all(|number| number.is_multiple_of(4));

        let Generated { parameters, lines, body, arguments } =
            generate(program, targets, &[], weights);
        let own = [
            Define::Number("PRODUCTS", weights.len()),
            Define::Flag("NORMED", matches!(products.row, Row::Normed(_))),
            Define::Flag("ALIGNED", is_aligned),
            Define::Text("PARAMETERS", interned(parameters)),
            Define::Text("LINES", interned(lines)),
            Define::Text("BODY", interned(body)),
        ];
        let defines = [&defines([0, u8::MAX.into()], DType::F32, false)[..], &own].concat();
        let types = [DType::F32, weights[0].weight.dtype()];
        let kernel = self.kernel(&PRODUCTS, "run_on_products", &types, &defines)?;

        let (size, positions) = (kernel.group_size(GROUP), program.len);
        let sharing = 1 << (positions / WANTED_GROUPS).max(1).ilog2();
        let lanes = (size / sharing).max(LEAST_LANES).min(size);
        let turns = positions.div_ceil(size / lanes).div_ceil(MOST_GROUPS);
        let teams = positions.div_ceil(turns);
        let buffers = vectors.map(|view| view.map(View::buffer));
        let head: [&dyn Argument; _] = [
            &[teams, len],
            &(lanes as i32),
            &Local(size * size_of::<f32>()),
            &[positions, turns],
            &scaling,
            &eps,
        ];
        let vectors = (0..3).flat_map(|at| [&buffers[at] as &dyn Argument, &starts[at]]);
        let rest = arguments.iter().map(|argument| &**argument);
        let all = Vec::from_iter(head.into_iter().chain(vectors).chain(rest));
        kernel.run_groups(teams.div_ceil(size / lanes), size, &all)
    }
}
