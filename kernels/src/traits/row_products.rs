//! Products of one row with weights, as the inputs of a fused program. They are a decoder's linear layers.

use super::rows::expect;
use super::{Program, RowNorm};
use crate::{DType, Layout, Result, View};

/// What the weights multiply: one run of `f32`.
#[derive(Clone, Copy)]
pub enum Row<'a> {
    /// As it is.
    Plain(View<'a>),
    /// The result of a norm, whose weight and bias are runs too.
    Normed(&'a RowNorm<'a>),
}

/// The values of one input of a program: `row · weightᵀ + bias`, at the lines that each position names.
#[derive(Clone, Copy)]
pub struct RowProduct<'a> {
    /// The input's number. Its own view is not read, and only has to have the right type and length.
    pub input: usize,
    /// A view of the result, with an element for each position.
    pub lines: &'a Layout,
    /// A line for each result, of `f32` or of halves.
    pub weight: View<'a>,
    /// An element for each result.
    pub bias: Option<View<'a>>,
}

/// Products that share their row, and whose weights have one type.
pub struct RowProducts<'a> {
    /// The left side of each.
    pub row: Row<'a>,
    /// At least one, and at most [`MOST`](Self::MOST).
    pub products: &'a [RowProduct<'a>],
}

impl<'a> Row<'a> {
    pub(crate) fn source(self) -> View<'a> {
        match self {
            Self::Plain(row) => row,
            Self::Normed(norm) => norm.source,
        }
    }
}

impl RowProducts<'_> {
    /// The most products in one program.
    pub const MOST: usize = 4;

    /// Whether a row of this type and layout and a weight of `(results, len)` can be a [`RowProduct`].
    /// Its sums are not split between work-groups, so a few long ones cannot.
    pub fn suit(dtype: DType, row: &Layout, weight: &Layout) -> bool {
        let (&[results, len], &[_, step]) = (&**weight.sizes(), weight.strides()) else {
            return false;
        };
        let is_run = dtype == DType::F32 && row.len() == len && row.is_contiguous() && step == 1;
        is_run && len >= 16 && results > 0 && (results >= 128 || len <= 4096)
    }

    /// Checks all that a backend relies on, for a program that is itself valid.
    pub fn check(&self, program: &Program<'_>) -> Result<()> {
        let (row, count) = (self.row.source(), self.products.len());
        let is_plain = program.float == DType::F32
            && program.grid.is_none()
            && program.totals().next().is_none();
        ensure!(
            is_plain && (1..=Self::MOST).contains(&count),
            Argument,
            "this program cannot read {count} products"
        );
        if let Row::Normed(norm) = self.row {
            let are_runs = norm.weight.iter().chain(&norm.bias).all(|v| v.layout().is_contiguous());
            ensure!(norm.rows == 1 && are_runs, Argument, "the norm is not one of a single run");
        }
        for (at, &RowProduct { input, lines, weight, bias }) in self.products.iter().enumerate() {
            let is_known = weight.dtype() == DType::F32 || weight.dtype().is_half();
            let is_valid = Self::suit(row.dtype(), row.layout(), weight.layout())
                && is_known
                && weight.dtype() == self.products[0].weight.dtype()
                && lines.len() == program.len
                && lines.fits(weight.layout().sizes()[0])
                && input < program.inputs.len()
                && self.products[..at].iter().all(|other| other.input != input);
            ensure!(is_valid, Argument, "product {at} does not fit its row or its program");
            let results = &weight.layout().sizes()[..1];
            bias.map_or(Ok(()), |bias| expect(bias, "a bias", results, DType::F32))?;
        }
        Ok(())
    }
}
