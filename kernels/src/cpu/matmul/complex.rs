//! A complex product, as a real one.
//!
//! A row of complex numbers is a row of twice as many real ones. So `(a + bi)·R` is `a·R + i(b·R)`,
//! and one real product with the rows of `a` above those of `b` gives both parts.

use num_traits::Float;

use super::gemm::Gemm;
use super::matrix::{Matrix, MatrixMut, Start, pieces};
use super::pack::copy_elements;
use super::tiny::{is_tiny, tiny_by_elements};
use crate::cpu::block::Scratch;
use crate::{Complex, Element, Result};

/// The most rows of one real product, which bounds the working memory.
const ROWS: usize = 96;

impl<T: Gemm + Float> Gemm for Complex<T>
where
    Self: Element,
{
    fn product(
        left: Matrix<'_, Self>,
        right: Matrix<'_, Self>,
        mut out: MatrixMut<'_, Self>,
        start: Start<'_, Self>,
    ) -> Result<()> {
        if is_tiny(left.shape(), right.shape()) {
            tiny_by_elements(left, right, out, start);
            return Ok(());
        }
        let (terms, columns, most) = (right.rows, right.columns, ROWS.min(left.rows));
        let mut copy = Scratch::new(if right.has_runs() { 0 } else { terms * columns })?;
        let right = right.parts_in_rows().unwrap_or_else(|| {
            copy_elements(right, MatrixMut::dense(&mut copy, terms, columns));
            Matrix::dense(&copy, terms, columns).parts_in_rows().expect("its rows are runs")
        });
        let (mut parts, mut sums) =
            (Scratch::<T>::new(2 * most * terms)?, Scratch::new(4 * most * columns)?);
        out.begin(start);
        for rows in pieces(left.rows, ROWS) {
            let count = rows.len();
            let (real, imaginary) = parts.split_at_mut(count * terms);
            let lines = real.chunks_exact_mut(terms).zip(imaginary.chunks_exact_mut(terms));
            for (row, (real, imaginary)) in rows.clone().zip(lines) {
                for (term, (re, im)) in real.iter_mut().zip(imaginary).enumerate() {
                    Complex { re: *re, im: *im } = left.at(row, term);
                }
            }
            let both = MatrixMut::dense(&mut sums, 2 * count, 2 * columns);
            T::product(Matrix::dense(&parts, 2 * count, terms), right, both, Start::Zero)?;
            let (of_real, of_imaginary) = sums.as_chunks().0.split_at(count * columns);
            let lines = of_real.chunks_exact(columns).zip(of_imaginary.chunks_exact(columns));
            for (row, (a, b)) in rows.zip(lines) {
                for (sum, (&[ac, ad], &[bc, bd])) in out.row(row).iter_mut().zip(a.iter().zip(b)) {
                    *sum = *sum + Complex::new(ac - bd, ad + bc);
                }
            }
        }
        Ok(())
    }
}
