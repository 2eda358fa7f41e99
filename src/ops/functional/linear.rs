//! What reads a weight in the form that it is held in: linear maps, and looking up rows.

use std::fmt;
use std::marker::PhantomData;

use tensure_kernels::cpu::Cpu;
use tensure_kernels::quantized::QuantizedMatrix;
use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::{Axis, Dim, LinearShape, Shape, UnflattenShape, stated};

use super::low_rank::LowRank;
use crate::autograd::Var;
use crate::error::Result;
use crate::ops::elementwise::cast;
use crate::ops::indexing::index_select;
use crate::ops::matmul::{self, Affine};
use crate::ops::{quantized, view};
use crate::tensor::{Tensor, Types};

/// A matrix of `E` that may be held in a narrower type, as a frozen parameter is after a load with
/// [`keep_half`](crate::io::LoadOptions::keep_half), or quantised. What takes one widens only the part that it
/// is reading. [`Param::as_weight`](crate::nn::Param::as_weight) gives a parameter's, with any
/// [adapter](crate::nn::Lora) that it has.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let table = Param::new(&dev.tensor([[0f32, 1.], [2., 3.], [4., 5.]])).as_weight();
/// assert_eq!(table.lookup(&dev.tensor([2, 0])).array(), [[4., 5.], [0., 1.]]);
/// assert_eq!(table.rows(1, Const::<2>).lookup(&dev.tensor(0)).array(), [2., 3.]);
/// ```
pub struct Weight<Rows, Columns, E = f32, D = Cpu> {
    held: Var,
    /// The values of a quantised weight, for which `held` only stands in.
    blocks: Option<QuantizedMatrix>,
    adapter: Option<Box<LowRank>>,
    types: Types<(Rows, Columns), E, D>,
}

impl<Rows: Dim, Columns: Dim, E: Float, D: Device> Weight<Rows, Columns, E, D> {
    /// A tensor as a weight. Its gradient flows.
    pub fn new(matrix: &Tensor<(Rows, Columns), E, D>) -> Self {
        Self::held(matrix.var.clone(), None, None)
    }

    pub(crate) fn held(
        held: Var,
        blocks: Option<QuantizedMatrix>,
        adapter: Option<Box<LowRank>>,
    ) -> Self {
        Self { held, blocks, adapter, types: PhantomData }
    }

    /// A view of `len` rows from `start`.
    #[operation]
    pub fn try_rows<Len: Dim>(&self, start: usize, len: Len) -> Result<Weight<Len, Columns, E, D>> {
        const { stated::narrow::<(Rows, Columns), Axis<0>>("rows", Len::STATIC) };
        let held = view::narrow(&self.held, 0, start, len.size())?;
        let blocks = self.blocks.as_ref().map(|blocks| blocks.narrow(start, len.size()));
        let adapter = self.adapter.as_ref().map(|all| all.rows(start, len.size()).map(Box::new));
        Ok(Weight::held(held, blocks.transpose()?, adapter.transpose()?))
    }

    /// The row for each index.
    #[doc(alias("embedding"))]
    #[operation]
    pub fn try_lookup<S: Shape>(
        &self,
        indices: &Tensor<S, i64, D>,
    ) -> Result<Tensor<<(Rows, Columns) as UnflattenShape<Axis<0>, S>>::Out, E, D>>
    where
        (Rows, Columns): UnflattenShape<Axis<0>, S>,
    {
        let mut rows = match &self.blocks {
            Some(blocks) => quantized::lookup(blocks, &self.held, &indices.var, E::DTYPE)?,
            None => cast(&index_select(&self.held, 0, &indices.var)?, E::DTYPE)?,
        };
        if let Some(adapter) = &self.adapter {
            rows = adapter.added_to(&rows, Some(&indices.var))?;
        }
        rows.with_splits_of(&indices.var).map(Tensor::wrap)
    }
}

impl<Rows, Columns, E, D> Clone for Weight<Rows, Columns, E, D> {
    fn clone(&self) -> Self {
        let (blocks, adapter) = (self.blocks.clone(), self.adapter.clone());
        Self { held: self.held.clone(), blocks, adapter, types: PhantomData }
    }
}

impl<Rows, Columns, E, D> fmt::Debug for Weight<Rows, Columns, E, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Weight(shape={}, held as {})", self.held.sizes(), self.held.dtype())
    }
}

/// `x · weightᵀ + bias` on the last axis.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::ops::{Weight, linear};
///
/// let dev = Cpu::default();
/// let (weight, bias) = (Weight::new(&dev.tensor([[10f32, 1.]])), dev.tensor([-20.]));
/// assert_eq!(linear(&dev.tensor([[1., 2.], [3., 4.]]), &weight, Some(&bias)).array(), [[-8.], [14.]]);
/// ```
#[operation]
pub fn try_linear<S: LinearShape<In, Out>, In: Dim, Out: Dim, E: Float, D: Device>(
    x: &Tensor<S, E, D>,
    weight: &Weight<Out, In, E, D>,
    bias: Option<&Tensor<(Out,), E, D>>,
) -> Result<Tensor<<S as LinearShape<In, Out>>::Out, E, D>> {
    const { S::CHECK };
    let parts = (&weight.held, &weight.blocks, weight.adapter.as_deref());
    layer(&x.var, parts, bias.map(|bias| &bias.var)).map(Tensor::wrap)
}

fn layer(
    x: &Var,
    (weight, blocks, adapter): (&Var, &Option<QuantizedMatrix>, Option<&LowRank>),
    bias: Option<&Var>,
) -> Result<Var> {
    let rows = weight.sizes()[0];
    let len = bias.map_or(rows, |bias| bias.sizes()[0]);
    ensure!(len == rows, Shape, "a bias of {len} does not go with a weight of {}", weight.sizes());
    let y = match blocks {
        Some(blocks) => quantized::linear(x, blocks, Affine { weight, bias }),
        None => matmul::linear(x, Affine { weight, bias }),
    };
    match adapter {
        Some(adapter) => adapter.add_product(y?, x),
        None => y,
    }
}
