//! Softmax, cross entropy and the norms.

use super::super::OpenCl;
use super::super::launch::{Argument, Binder, Define, Fault, Kernel, Local, Source, real};
use super::VECTOR;
use crate::traits::{
    CrossEntropy, MemoryKernel, ReduceKernel, ReducePlan, RowNorm, SliceKernel, float_rows,
};
use crate::{Buffer, DType, Layout, Result, Scalar, View, ViewMut};

static SOFTMAX: Source = source!("team.cl", "softmax.cl");
static NORM: Source = source!("team.cl", "moments.cl", "norm.cl");

/// The rows in a partial sum of the gradients of a weight and a bias.
const PART: usize = 32;

/// A view, or a null pointer with a layout.
struct Optional<'a>(Option<View<'a>>);

impl Argument for Optional<'_> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        match self.0 {
            Some(view) => view.bind(binder),
            None => None::<&Buffer>.bind(binder).and_then(|()| Layout::SCALAR.bind(binder)),
        }
    }
}

/// A view, or a dense copy of it if its rows are strided. Kernels pass over a row several times, and
/// one strided pass is cheaper.
struct UnitStride<'a>(View<'a>, Option<Buffer>);

impl<'a> UnitStride<'a> {
    fn new(device: &OpenCl, view: View<'a>) -> Result<Self> {
        let strided = view.layout().inner_stride().unsigned_abs() > 1;
        Ok(Self(view, strided.then(|| device.copy_dense(view)).transpose()?))
    }
}

impl Argument for UnitStride<'_> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        match &self.1 {
            Some(copy) => View::new(copy, &self.0.layout().densified())?.bind(binder),
            None => self.0.bind(binder),
        }
    }
}

/// Rows that each get a team of items, as `team.cl` describes.
#[derive(Clone, Copy)]
struct Teams<'a> {
    device: &'a OpenCl,
    dtype: DType,
    rows: usize,
    len: usize,
}

impl<'a> Teams<'a> {
    /// For the rows of `source`. `alike` must have its sizes and type.
    fn new(device: &'a OpenCl, source: View<'_>, alike: View<'_>) -> Result<Self> {
        let (rows, len) = float_rows(source, alike)?;
        Ok(Self { device, dtype: source.dtype(), rows, len })
    }

    /// Room for an element for each of the rows'.
    fn allocate(self) -> Result<Buffer> {
        self.device.allocate(self.dtype, self.rows * self.len)
    }

    /// Room for `count` `Real`s for each row.
    fn allocate_per_row(self, count: usize) -> Result<Buffer> {
        self.device.allocate(self.dtype.widened(), self.rows.saturating_mul(count))
    }

    /// Launches a kernel whose parameters start with `ROWS`.
    fn run(
        self,
        source: &'static Source,
        name: &'static str,
        rest: &[&dyn Argument],
    ) -> Result<()> {
        if self.rows * self.len == 0 {
            return Ok(());
        }
        self.launch(self.device.kernel(source, name, &[self.dtype], &[])?, 256, rest)
    }

    /// Launches in groups of up to `most` items.
    fn launch(self, kernel: Kernel<'_>, most: usize, rest: &[&dyn Argument]) -> Result<()> {
        let Self { device, dtype, rows, len } = self;
        let group = kernel.group_size(if device.is_gpu_style() { most } else { 1 });
        let lanes = len.div_ceil(4).next_power_of_two().min(group);
        let teams: &[&dyn Argument] =
            &[&[rows, len], &(lanes as i32), &Local(group * dtype.widened().size())];
        kernel.run_groups(rows.div_ceil(group / lanes), group, &[teams, rest].concat())
    }
}

/// Rows for `softmax.cl`, which are cut into pieces if they are too few to fill a device.
struct Pieces<'a> {
    /// One for each piece.
    teams: Teams<'a>,
    whole: usize,
    count: usize,
    /// Two `Real`s for each piece, if rows are cut.
    partial: Option<Buffer>,
}

impl<'a> Pieces<'a> {
    fn uncut(teams: Teams<'a>) -> Self {
        Self { teams, whole: teams.len, count: 1, partial: None }
    }

    /// The cut follows the sizes and not the number of cores, and so do the result's bits.
    fn new(teams: Teams<'a>) -> Result<Self> {
        let Teams { device, rows, len: whole, .. } = teams;
        let (workers, least) = if device.is_gpu_style() { (512, 256) } else { (64, 16 << 10) };
        let wanted = (workers / rows.max(1)).min(whole / least);
        // Below that, the second launch costs more than it saves.
        if wanted < 4 || whole < 16 * least || rows == 0 {
            return Ok(Self::uncut(teams));
        }
        let len = whole.div_ceil(wanted).next_multiple_of(64);
        let count = whole.div_ceil(len);
        let teams = Teams { rows: rows * count, len, ..teams };
        Ok(Self { teams, whole, count, partial: Some(teams.allocate_per_row(2)?) })
    }

    /// For a loss, whose smoothing needs whole rows. It writes the pieces' scales.
    fn of_loss(teams: Teams<'a>, loss: &CrossEntropy<'_>) -> Result<Self> {
        let pieces = if loss.smoothing > 0.0 { Self::uncut(teams) } else { Self::new(teams)? };
        pieces.prepare("scale_pieces", &[&loss.logits]).map(|()| pieces)
    }

    /// Launches a kernel that fills `partial`, if rows are cut.
    fn prepare(&self, name: &'static str, rest: &[&dyn Argument]) -> Result<()> {
        if self.partial.is_some() { self.run(name, rest) } else { Ok(()) }
    }

    /// Launches a kernel whose parameters start with `PIECES`.
    fn run(&self, name: &'static str, rest: &[&dyn Argument]) -> Result<()> {
        let (Teams { device, dtype, rows, len }, split) = (self.teams, self.partial.is_some());
        if rows * len == 0 {
            return Ok(());
        }
        let kernel = device.kernel(&SOFTMAX, name, &[dtype], &[Define::Flag("SPLIT", split)])?;
        let pieces: &[&dyn Argument] = &[&[self.whole, self.count], &self.partial.as_ref()];
        // Short pieces get a small group each, and not a share of a large one.
        let most = if split && len < 1024 { 64 } else { 256 };
        self.teams.launch(kernel, most, &[pieces, rest].concat())
    }
}

fn filled(device: &OpenCl, dtype: DType, len: usize, value: f64) -> Result<Buffer> {
    let mut buffer = device.allocate(dtype, len)?;
    device
        .fill_region(ViewMut::new(&mut buffer, &Layout::dense(&[len])?)?, Scalar::Float(value))?;
    Ok(buffer)
}

pub fn softmax(device: &OpenCl, source: View<'_>, log: bool) -> Result<Buffer> {
    let teams = Teams::new(device, source, source)?;
    let out = teams.allocate()?;
    let (pieces, source) = (Pieces::new(teams)?, UnitStride::new(device, source)?);
    pieces.prepare("scale_pieces", &[&source])?;
    pieces.run("softmax_forward", &[&source, &log, &out])?;
    Ok(out)
}

pub fn softmax_backward(
    device: &OpenCl,
    result: View<'_>,
    upstream: View<'_>,
    log: bool,
) -> Result<Buffer> {
    let teams = Teams::new(device, result, upstream)?;
    let out = teams.allocate()?;
    let views = [UnitStride::new(device, result)?, UnitStride::new(device, upstream)?];
    let pieces = Pieces::new(teams)?;
    pieces.prepare("softmax_backward_pieces", &[&views, &log])?;
    pieces.run("softmax_backward", &[&views, &log, &out])?;
    Ok(out)
}

/// `LOSS` in `softmax.cl`.
impl Argument for CrossEntropy<'_> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        let shares = [1.0 - self.smoothing, self.smoothing / self.classes as f64];
        let parts: [&dyn Argument; _] = [
            &[self.logits, self.labels],
            &Optional(self.weights),
            &shares.map(|share| real(share, self.logits.dtype())),
            &self.ignored.is_some(),
            &self.ignored.unwrap_or(0),
        ];
        parts.bind(binder)
    }
}

pub fn cross_entropy(device: &OpenCl, loss: &CrossEntropy<'_>) -> Result<(Buffer, Buffer)> {
    let teams = Teams::new(device, loss.logits, loss.logits)?;
    let (dtype, wide) = (teams.dtype, teams.dtype.widened());
    let forward = |outs: [Option<&Buffer>; 2]| {
        Pieces::of_loss(teams, loss)?
            .run("cross_entropy_forward", &[loss, &outs, &Fault("cross_entropy", "label")])
    };
    if !loss.averaged {
        let each = device.allocate(dtype, loss.rows)?;
        forward([Some(&each), None])?;
        return Ok((each, filled(device, wide, 1, 1.0)?));
    }
    if loss.rows == 0 {
        return Ok((filled(device, dtype, 1, f64::NAN)?, filled(device, wide, 1, 0.0)?));
    }
    let pairs = teams.allocate_per_row(2)?;
    forward([None, Some(&pairs)])?;
    let sums = device.reduce_planned(&ReducePlan::column_sums(&pairs, 2, wide)?)?;
    let (mean, divisor) = (device.allocate(dtype, 1)?, device.allocate(wide, 1)?);
    device
        .kernel(&SOFTMAX, "cross_entropy_mean", &[dtype], &[Define::Flag("SPLIT", false)])?
        .run_tasks(1, &[&sums, &mean, &divisor])?;
    Ok((mean, divisor))
}

pub fn cross_entropy_backward(
    device: &OpenCl,
    loss: &CrossEntropy<'_>,
    divisor: &Buffer,
    upstream: View<'_>,
) -> Result<Buffer> {
    loss.check_backward(divisor, upstream)?;
    let teams = Teams::new(device, loss.logits, loss.logits)?;
    let out = teams.allocate()?;
    Pieces::of_loss(teams, loss)?
        .run("cross_entropy_backward", &[loss, divisor, &upstream, &out])?;
    Ok(out)
}

/// The scaling, eps, the source and the weight.
impl Argument for RowNorm<'_> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        let eps = real(self.eps, self.source.dtype());
        let parts: [&dyn Argument; _] =
            [&(self.scaling as i32), &eps, &self.source, &Optional(self.weight)];
        parts.bind(binder)
    }
}

pub fn norm(device: &OpenCl, norm: &RowNorm<'_>) -> Result<Buffer> {
    let teams = Teams::new(device, norm.source, norm.source)?;
    let out = teams.allocate()?;
    teams.run(&NORM, "norm_forward", &[norm, &Optional(norm.bias), &out])?;
    Ok(out)
}

pub fn norm_backward(
    device: &OpenCl,
    norm: &RowNorm<'_>,
    upstream: View<'_>,
    affine: bool,
) -> Result<(Buffer, Option<Buffer>)> {
    let teams = Teams::new(device, norm.source, upstream)?;
    let (Teams { dtype, rows, len, .. }, out) = (teams, teams.allocate()?);
    if out.is_empty() {
        return Ok((out, affine.then(|| filled(device, dtype, 2 * len, 0.0)).transpose()?));
    }
    let saved = affine.then(|| teams.allocate_per_row(4)).transpose()?;
    teams.run(&NORM, "norm_backward", &[norm, &upstream, &out, &saved.as_ref()])?;
    let Some(saved) = saved else { return Ok((out, None)) };
    let parts = rows.div_ceil(PART);
    let partial = device.allocate(saved.dtype(), parts * 2 * len)?;
    let items = parts * if device.is_gpu_style() { len } else { len.div_ceil(VECTOR) };
    let kernel = device.kernel(&NORM, "norm_affine_parts", &[dtype], &[])?;
    kernel.run_tasks(items, &[&[rows, len, PART], &[norm.source, upstream], &saved, &partial])?;
    Ok((out, Some(device.reduce_planned(&ReducePlan::column_sums(&partial, 2 * len, dtype)?)?)))
}
