//! Matrix products.

use crate::sealed::Sealed;
use crate::{Buffer, DType, Layout, Result, View};

/// A batch of matrix products: `(.., m, k)` by `(.., k, n)`, plus a bias of `(n,)` on every row.
///
/// Both sides have the same leading sizes. A side that the batch shares has stride 0 there.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub(crate) left: View<'a>,
    pub(crate) right: View<'a>,
    pub(crate) bias: Option<View<'a>>,
    pub(crate) result: Layout,
}

impl<'a> Product<'a> {
    /// Checks that the operands fit each other.
    #[inline]
    pub fn new(left: View<'a>, right: View<'a>, bias: Option<View<'a>>) -> Result<Self> {
        let (a, b) = (left.layout().sizes(), right.layout().sizes());
        let n = match (&**a, &**b) {
            ([batch @ .., _, k], [same @ .., inner, n]) if batch == same && k == inner => *n,
            _ => bail!(Shape, "cannot multiply shape {a} by {b}"),
        };
        right.buffer().expect_dtype(left.dtype())?;
        if let Some(bias) = bias {
            let sizes = bias.layout().sizes();
            ensure!(**sizes == [n], Shape, "a bias of shape {sizes} does not fit {n} columns");
            bias.buffer().expect_dtype(left.dtype())?;
        }
        Ok(Self { left, right, bias, result: Layout::dense(&a.with(a.len() - 1, n))? })
    }

    /// The layout of the result.
    #[inline]
    pub fn result(&self) -> &Layout {
        &self.result
    }

    /// The type of all of the elements.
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
pub trait MatMulKernel: Sealed {
    /// Computes a product.
    fn multiply_matrices(&self, product: &Product<'_>) -> Result<Buffer>;
}
