//! Matrix products.

use super::{
    Epilogue, Extent, FusionKernel, Instruction, Opcode, Precision, Program, Row, RowProduct,
    RowProducts,
};
use crate::{Buffer, DType, Layout, Result, View, ViewMut};

/// A batch of matrix products: `(.., m, k)` by `(.., k, n)`, plus a bias of `(n,)` on every row.
///
/// Both sides have the same leading sizes. A side that the batch shares has stride 0 there. Beside
/// an `f32` left side, the right may hold halves if the device [widens](MatMulKernel::widens_right_sides) them.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub(crate) left: View<'a>,
    pub(crate) right: View<'a>,
    pub(crate) bias: Option<View<'a>>,
    pub(crate) result: Layout,
    /// Whether the right side is likely to be used again unchanged. It changes no result.
    pub is_frozen: bool,
    /// What it multiplies in.
    pub precision: Precision,
}

impl<'a> Product<'a> {
    /// Checks that the operands fit each other.
    #[inline(always)]
    pub fn new(left: View<'a>, right: View<'a>, bias: Option<View<'a>>) -> Result<Self> {
        let (a, b) = (left.layout().sizes(), right.layout().sizes());
        let n = match (&**a, &**b) {
            ([batch @ .., _, k], [same @ .., inner, n]) if batch.iter().eq(same) && k == inner => {
                *n
            }
            _ => bail!(Shape, "cannot multiply shape {a} by {b}"),
        };
        if !(left.dtype() == DType::F32 && right.dtype().is_half()) {
            right.buffer().expect_dtype(left.dtype())?;
        }
        if let Some(bias) = bias {
            let sizes = bias.layout().sizes();
            ensure!(**sizes == [n], Shape, "a bias of shape {sizes} does not fit {n} columns");
            bias.buffer().expect_dtype(left.dtype())?;
        }
        let result = Layout::dense_in_place(&a.with(a.len() - 1, n))?;
        Ok(Self { left, right, bias, result, is_frozen: false, precision: Precision::Full })
    }

    /// The layout of the result.
    #[inline]
    pub fn result(&self) -> &Layout {
        &self.result
    }

    /// The type of the result.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.left.dtype()
    }

    /// `(m, k, n)`.
    #[inline]
    pub fn dimensions(&self) -> (usize, usize, usize) {
        let (sizes, last) = (self.left.layout().sizes(), self.result.rank() - 1);
        (sizes[last - 1], sizes[last], self.result.sizes()[last])
    }
}

/// Multiplies matrices of any number type. Halves accumulate in `f32`, and integers wrap.
pub trait MatMulKernel: FusionKernel {
    /// Computes a product.
    fn multiply_matrices(&self, product: &Product<'_>) -> Result<Buffer>;

    /// Computes a product and runs a program on it, with the same bits as one after the other.
    fn multiply_with_epilogue(
        &self,
        product: &Product<'_>,
        epilogue: Epilogue<'_, '_>,
    ) -> Result<Buffer> {
        epilogue.after(self, self.multiply_matrices(product)?)
    }

    /// Adds a product of a differentiable type to a buffer that has its layout.
    fn add_product(&self, product: &Product<'_>, sum: &mut Buffer) -> Result<()> {
        add_in_passes(self, product, sum)
    }

    /// Whether a product may have an `f32` left side and halves on the right.
    fn widens_right_sides(&self) -> bool {
        false
    }

    /// Runs a program without reductions, some of whose inputs are products of one row. Only a device
    /// with [costly launches](crate::AnyDevice::has_costly_launches) can.
    fn run_on_products(
        &self,
        _program: &Program<'_>,
        _products: &RowProducts<'_>,
        _targets: &mut [ViewMut<'_>],
    ) -> Result<()> {
        bail!(Device, "this device does not fuse products of a row")
    }

    /// One whole product of a row, which [suits](RowProducts::suit).
    fn multiply_row(
        &self,
        row: Row<'_>,
        weight: View<'_>,
        bias: Option<View<'_>>,
    ) -> Result<Buffer> {
        let (len, dtype) = (weight.layout().sizes()[0], DType::F32);
        let (lines, unread) = (&Layout::dense(&[len])?, Layout::strided(&[len], &[0], 0)?);
        let program = Program {
            len,
            grid: None,
            float: dtype,
            instructions: &[Instruction { step: Opcode::Input(0), dtype, extent: Extent::Element }],
            inputs: &[View::new(row.source().buffer(), &unread)?],
            stores: &[0],
        };
        let products = &[RowProduct { input: 0, lines, weight, bias }];
        let mut out = self.allocate(dtype, len)?;
        let targets = &mut [ViewMut::new(&mut out, lines)?];
        self.run_on_products(&program, &RowProducts { row, products }, targets)?;
        Ok(out)
    }
}

/// [`MatMulKernel::add_product`] as separate kernels.
pub(crate) fn add_in_passes(
    device: &(impl MatMulKernel + ?Sized),
    product: &Product<'_>,
    sum: &mut Buffer,
) -> Result<()> {
    let (values, layout) = (device.multiply_matrices(product)?, &product.result);
    device.add_region(View::new(&values, layout)?, ViewMut::new(sum, layout)?)
}
