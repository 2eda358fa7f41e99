//! A batch of products as the kernels see it, and its rewritings.

use super::super::OpenCl;
use super::super::launch::{Argument, Binder, Define, Kernel, Longs, Source, Used};
use crate::traits::Product;
use crate::{Buffer, DType, Layout, Result};

/// A batch of matrices in a buffer.
#[derive(Clone, Copy)]
pub(super) struct Matrices<'a> {
    pub buffer: &'a Buffer,
    /// Where each matrix starts.
    starts: Layout,
    /// The distance between rows, and between columns.
    pub steps: [isize; 2],
}

impl<'a> Matrices<'a> {
    pub fn new(buffer: &'a Buffer, layout: &Layout) -> Self {
        let batch = layout.rank() - 2;
        let steps = [layout.strides()[batch], layout.strides()[batch + 1]];
        let [starts] = Layout::coalesce([&layout.split_axes(batch).0]);
        Self { buffer, starts, steps }
    }

    fn transposed(self) -> Self {
        Self { steps: [self.steps[1], self.steps[0]], ..self }
    }

    /// The batch as one tall matrix, if all of its rows are evenly spaced.
    fn stacked(self, rows: usize) -> Option<Self> {
        let &[between] = self.starts.strides() else { return None };
        let step = if rows == 1 { between } else { self.steps[0] };
        let first = self.first()?;
        (step.checked_mul(rows as isize) == Some(between))
            .then_some(Self { steps: [step, self.steps[1]], ..first })
    }

    fn first(self) -> Option<Self> {
        Some(Self { starts: Layout::strided(&[1], &[0], self.starts.offset()).ok()?, ..self })
    }

    /// The real (0) or imaginary (1) parts, in the buffer read as real numbers.
    fn part(self, part: usize) -> Result<Self> {
        let double = |step: isize| step.wrapping_mul(2);
        let strides: Vec<_> = self.starts.strides().iter().copied().map(double).collect();
        let offset = self.starts.offset().wrapping_mul(2) + part;
        let starts = Layout::strided(self.starts.sizes(), &strides, offset)?;
        Ok(Self { starts, steps: self.steps.map(double), ..self })
    }
}

/// `target = start ± left · right`. As an argument it sets the `PRODUCT_PARAMETERS` of `product.cl`.
#[derive(Clone, Copy)]
pub(super) struct Problem<'a> {
    pub dtype: DType,
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub left: Matrices<'a>,
    pub right: Matrices<'a>,
    pub target: Matrices<'a>,
    /// One matrix, with a step of zero.
    bias: Option<Matrices<'a>>,
    pub accumulate: bool,
    negate: bool,
    /// The length of a stretch of `k`. Each stretch writes a whole batch of its own.
    pub span: usize,
}

impl<'a> Problem<'a> {
    pub fn new(product: &Product<'a>, target: Matrices<'a>, accumulate: bool) -> Self {
        let (m, k, n) = product.dimensions();
        let [left, right] =
            [product.left, product.right].map(|side| Matrices::new(side.buffer(), side.layout()));
        let bias = product.bias.map(|bias| Matrices {
            buffer: bias.buffer(),
            starts: bias.layout().split_axes(0).0,
            steps: [0, bias.layout().inner_stride()],
        });
        let (dtype, span) = (product.dtype(), k.max(1));
        let problem =
            Self { dtype, m, k, n, left, right, target, bias, accumulate, negate: false, span };
        problem.stacked().unwrap_or(problem)
    }

    /// A kernel that starts from `product.cl`, built for the types of the two sides.
    pub fn kernel<'d>(
        &self,
        device: &'d OpenCl,
        source: &'static Source,
        name: &'static str,
        defines: &[Define],
    ) -> Result<Kernel<'d>> {
        let [left, right] = [self.left, self.right].map(|side| side.buffer.dtype());
        let (dtype, wide) = match left {
            _ if left == right => return device.kernel(source, name, &[self.dtype], defines),
            DType::F32 => (right, "WIDE_LEFT"),
            _ => (left, "WIDE_RIGHT"),
        };
        device.kernel(source, name, &[dtype], &[defines, &[Define::Flag(wide, true)]].concat())
    }

    pub fn batches(&self) -> usize {
        self.target.starts.len()
    }

    pub fn splits(&self) -> usize {
        self.k.div_ceil(self.span).max(1)
    }

    /// The number of separate products that a kernel computes.
    pub fn jobs(&self) -> usize {
        self.batches() * self.splits()
    }

    /// A batch that shares its right side, as one product.
    fn stacked(&self) -> Option<Self> {
        if self.batches() == 1 || !self.right.starts.is_uniform() {
            return None;
        }
        let (left, target) = (self.left.stacked(self.m)?, self.target.stacked(self.m)?);
        Some(Self { m: self.m * self.batches(), left, right: self.right.first()?, target, ..*self })
    }

    /// This problem or its transpose: the one with at most `few` rows, or else the one that writes
    /// along rows.
    pub fn oriented(&self, few: usize) -> Self {
        let [down, across] = self.target.steps.map(isize::unsigned_abs);
        if !(if self.m.min(self.n) <= few { self.n < self.m } else { down < across }) {
            return *self;
        }
        Self {
            m: self.n,
            n: self.m,
            left: self.right.transposed(),
            right: self.left.transposed(),
            target: self.target.transposed(),
            bias: self.bias.map(Matrices::transposed),
            ..*self
        }
    }

    /// The bare products of at most `splits` stretches of `k`, written densely into `partial`.
    pub fn split(&self, splits: usize, partial: &'a Buffer) -> Result<Self> {
        Ok(Self {
            target: Matrices::new(partial, &Layout::dense(&[self.batches(), self.m, self.n])?),
            bias: None,
            accumulate: false,
            negate: false,
            span: self.k.div_ceil(splits).max(1).next_multiple_of(16),
            ..*self
        })
    }

    /// The real products that make up a complex one, in the order that they must run.
    pub fn real_parts(&self) -> Result<[Self; 4]> {
        let dtype = if self.dtype == DType::Complex64 { DType::F64 } else { DType::F32 };
        let term = |left: usize, right: usize| -> Result<Self> {
            let (part, first) = (left ^ right, left == 0);
            Ok(Self {
                dtype,
                left: self.left.part(left)?,
                right: self.right.part(right)?,
                target: self.target.part(part)?,
                bias: self.bias.filter(|_| first).map(|bias| bias.part(part)).transpose()?,
                accumulate: self.accumulate || !first,
                negate: left + right == 2,
                ..*self
            })
        };
        Ok([term(0, 0)?, term(0, 1)?, term(1, 0)?, term(1, 1)?])
    }
}

impl Argument for Problem<'_> {
    fn bind(&self, binder: &mut Binder<'_>) -> Result<()> {
        let sides = [self.left, self.right, self.target];
        let counts = [self.m, self.k, self.n, self.batches(), self.span];
        let steps = sides
            .iter()
            .map(|side| side.steps)
            .chain([self.bias.map_or([0; 2], |bias| bias.steps)]);
        let rest = [
            self.bias.map_or(0, |bias| bias.starts.offset()),
            self.bias.is_some().into(),
            self.accumulate.into(),
            self.negate.into(),
        ];
        let long = |number: usize| number as i64;
        let steps = steps.flatten().map(|step| step as i64);
        let mut fields = counts.map(long).into_iter().chain(steps).chain(rest.map(long));
        Longs::<17>(std::array::from_fn(|_| fields.next().unwrap_or(0))).bind(binder)?;
        let Self { m, k, n, .. } = *self;
        for (side, each) in sides.into_iter().zip([[m, k], [k, n], [m, n * self.splits()]]) {
            let Used(buffer, matrices) = Used::through(side.buffer, &side.starts);
            Used(buffer, each.into_iter().fold(matrices, usize::saturating_mul)).bind(binder)?;
            side.starts.bind(binder)?;
        }
        self.bias.map(|bias| bias.buffer).bind(binder)
    }
}
