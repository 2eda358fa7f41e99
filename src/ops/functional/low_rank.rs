//! A low-rank change to a weight, as operations read it.

use tensure_kernels::{DType, Scalar};

use crate::autograd::Var;
use crate::error::Result;
use crate::ops::create::distributions::Law;
use crate::ops::elementwise::{Function, binary, cast, keep_where};
use crate::ops::indexing::index_select;
use crate::ops::matmul::{Affine, linear, matmul};
use crate::ops::view;

/// The matrix `scale · up · down`, which is added to a weight.
#[derive(Clone)]
pub(crate) struct LowRank {
    /// `(rank, columns)`, which LoRA calls A.
    pub down: Var,
    /// `(rows, rank)`, which LoRA calls B.
    pub up: Var,
    pub scale: f64,
    /// The share of its input that a product with it drops now.
    pub dropout: f64,
}

fn scaled(x: Var, factor: f64) -> Result<Var> {
    if factor == 1.0 { Ok(x) } else { binary(Function::Mul, x, Scalar::Float(factor)) }
}

impl LowRank {
    /// `y + x · changeᵀ`, by way of a result that is only as wide as the rank.
    pub fn add_product(&self, y: Var, x: &Var) -> Result<Var> {
        let (mut x, kept) = (x.clone(), 1.0 - self.dropout);
        if kept < 1.0 {
            // On the parameter's handle, whose random stream is the model's.
            let mask = Law::Bernoulli(kept).sample(self.down.device(), DType::Bool, x.sizes())?;
            x = keep_where(&mask, &x)?;
        }
        let narrow = linear(&x, Affine { weight: &self.down, bias: None })?;
        let narrow = scaled(narrow, self.scale / kept)?;
        binary(Function::Add, linear(&narrow, Affine { weight: &self.up, bias: None })?, y)
    }

    /// A weight, or its rows at `indices`, with the change added in at least `f32`.
    pub fn added_to(&self, rows: &Var, indices: Option<&Var>) -> Result<Var> {
        let up = indices.map_or(Ok(self.up.clone()), |at| index_select(&self.up, 0, at))?;
        let wide = |x: &Var| cast(x, rows.dtype().widened());
        let change = matmul(&scaled(wide(&up)?, self.scale)?, &wide(&self.down)?, None)?;
        cast(&binary(Function::Add, change, wide(rows)?)?, rows.dtype())
    }

    /// The change to `len` rows from `start`.
    pub fn rows(&self, start: usize, len: usize) -> Result<Self> {
        Ok(Self { up: view::narrow(&self.up, 0, start, len)?, ..self.clone() })
    }
}
