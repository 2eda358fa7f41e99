//! What `einsum!` runs: it contracts operands two at a time, each pair with one matrix product.

use tensure_kernels::{Device, Number, Scalar, Sizes};
use tensure_shapes::Shape;

use super::elementwise::{self, Function};
use super::{matmul::matmul, shape::joined, view};
use crate::autograd::Var;
use crate::error::{Result, named, or_panic};
use crate::raw::RawTensor;
use crate::tensor::Tensor;

/// The equation gives each axis a letter. Letters that the result lacks are summed over, and a
/// letter that is repeated in one operand takes a diagonal. With no `->`, the result has the letters
/// that occur once, in alphabetical order.
///
/// The compiler checks that each letter stands for one dimension, and works out the result's shape.
/// The operands are borrowed.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let q = dev.tensor([[[1f32, 2.]]]);
/// let k = dev.tensor([[[1., 0.], [0., 1.], [1., 1.]]]);
/// let scores: Tensor<Rank3<1, 1, 3>> = einsum!("bqd,bkd->bqk", q, k);
/// assert_eq!(scores.array(), [[[1., 2., 3.]]]);
/// ```
///
/// # Panics
/// Where [`try_einsum!`](crate::try_einsum) returns an error, with the same text.
pub use tensure_macros::einsum;
/// ```
/// # use tensure::prelude::*;
/// let (a, b) = (Cpu::default().tensor(vec![1f32, 2.]), Cpu::default().tensor(vec![3.]));
/// assert_eq!(try_einsum!("i,i->", a, a).unwrap().item(), 5.);
/// assert!(try_einsum!("i,i->", a, b).is_err());
/// ```
pub use tensure_macros::try_einsum;

pub(crate) mod public {
    /// What the macros' expansions call.
    #[doc(hidden)]
    pub mod einsum_support {
        pub use super::super::{Operand, run as einsum, try_run as try_einsum};
    }
}

pub(crate) mod prelude {
    pub use super::{einsum, try_einsum};
}

/// A tensor, and a letter for each of its axes.
pub struct Operand<'a> {
    var: &'a Var,
    letters: &'static str,
}

impl<'a> Operand<'a> {
    /// Erases the types of `tensor`.
    pub fn new<S, E, D>(tensor: &'a Tensor<S, E, D>, letters: &'static str) -> Self {
        Self { var: &tensor.var, letters }
    }
}

/// Evaluates an equation that the macro has checked.
pub fn try_run<S: Shape, E: Number, D: Device>(
    operands: &[Operand<'_>],
    output: &str,
) -> Result<Tensor<S, E, D>> {
    named("einsum", || Tensor::checked(evaluate(operands, output.as_bytes())?))
}

/// [`try_run`], with a panic in place of an error.
#[track_caller]
pub fn run<S: Shape, E: Number, D: Device>(
    operands: &[Operand<'_>],
    output: &str,
) -> Tensor<S, E, D> {
    or_panic(try_run(operands, output))
}

fn evaluate(operands: &[Operand<'_>], output: &[u8]) -> Result<Var> {
    check_sizes(operands)?;
    let mut terms = operands.iter().map(Term::new).collect::<Result<Vec<_>>>()?;
    for place in 0..terms.len() {
        let needed = needed_besides(&terms, [place; 2], output);
        terms[place] = terms[place].summed_to(&needed)?;
    }
    while let Some([first, second]) = cheapest_pair(&terms, output) {
        let needed = needed_besides(&terms, [first, second], output);
        let right = terms.remove(second);
        terms[first] = terms[first].contract(&right, &needed)?;
    }
    terms[0].arranged(output)
}

fn check_sizes(operands: &[Operand<'_>]) -> Result<()> {
    let mut seen = [None; 128];
    for Operand { var, letters } in operands {
        for (letter, &size) in letters.bytes().zip(var.sizes().iter()) {
            let (first_size, first) = *seen[usize::from(letter)].get_or_insert((size, var.sizes()));
            ensure!(
                size == first_size,
                Shape,
                "axis `{}` has size {first_size} in shape {first} and {size} in shape {}",
                char::from(letter),
                var.sizes()
            );
        }
    }
    Ok(())
}

/// The letters of the result and of the terms that are not in `pair`.
fn needed_besides(terms: &[Term], pair: [usize; 2], output: &[u8]) -> Vec<u8> {
    let others = terms.iter().enumerate().filter(|(place, _)| !pair.contains(place));
    others.flat_map(|(_, term)| &term.letters).chain(output).copied().collect()
}

/// The two terms whose contraction has the fewest elements.
fn cheapest_pair(terms: &[Term], output: &[u8]) -> Option<[usize; 2]> {
    let pairs = (0..terms.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
    pairs.min_by_key(|&pair| {
        let needed = needed_besides(terms, pair, output);
        let [left, right] = pair.map(|place| &terms[place]);
        let axes =
            left.axes().chain(right.axes().filter(|(letter, _)| !left.letters.contains(letter)));
        axes.filter(|(letter, _)| needed.contains(letter))
            .fold(1usize, |count, (_, size)| count.saturating_mul(size))
    })
}

/// A tensor whose axes have distinct letters.
#[derive(Clone)]
struct Term {
    var: Var,
    letters: Vec<u8>,
}

impl Term {
    /// Takes the diagonal for each letter that `operand` repeats.
    fn new(operand: &Operand<'_>) -> Result<Self> {
        let (mut var, mut letters) = (operand.var.clone(), operand.letters.as_bytes().to_vec());
        while let Some((first, second)) = (0..letters.len()).find_map(|second| {
            Some((letters[..second].iter().position(|&l| l == letters[second])?, second))
        }) {
            var = view::region(&var, |layout| layout.diagonal(first, second))?;
            letters.remove(second);
            letters[first..].rotate_left(1);
        }
        Ok(Self { var, letters })
    }

    fn axes(&self) -> impl Iterator<Item = (u8, usize)> {
        self.letters.iter().copied().zip(self.var.sizes().iter().copied())
    }

    fn letters_where(&self, wanted: impl Fn(&u8) -> bool) -> Vec<u8> {
        self.letters.iter().copied().filter(wanted).collect()
    }

    fn places(&self, letters: &[u8]) -> Result<Sizes> {
        let place = |letter| self.letters.iter().position(|own| own == letter);
        Sizes::new(&letters.iter().filter_map(place).collect::<Vec<_>>())
    }

    fn sizes(&self, letters: &[u8]) -> Result<Sizes> {
        let mut sizes = self.places(letters)?;
        sizes.iter_mut().for_each(|place| *place = self.var.sizes()[*place]);
        Ok(sizes)
    }

    /// The tensor with its axes in the order of `letters`.
    fn arranged(&self, letters: &[u8]) -> Result<Var> {
        view::permute(&self.var, &self.places(letters)?)
    }

    /// The tensor as matrices. Batch axes stay apart, since merging them could take a copy.
    fn matrices(&self, batch: &[u8], rows: &[u8], columns: &[u8]) -> Result<Var> {
        let matrix = [self.sizes(rows)?.iter().product(), self.sizes(columns)?.iter().product()];
        let arranged = self.arranged(&[batch, rows, columns].concat())?;
        view::reshape(&arranged, &joined(&[&self.sizes(batch)?, &matrix])?)
    }

    /// Sums over the axes that are not `needed`, as a product with ones.
    fn summed_to(&self, needed: &[u8]) -> Result<Self> {
        let letters = self.letters_where(|letter| !needed.contains(letter));
        if letters.is_empty() {
            return Ok(self.clone());
        }
        let one = RawTensor::full(self.var.device(), self.var.dtype(), &[], Scalar::Int(1))?;
        self.contract(&Self { var: one.expand(&self.sizes(&letters)?)?.into(), letters }, needed)
    }

    /// Multiplies by `right`, and sums over the shared axes that are not `needed`.
    fn contract(&self, right: &Self, needed: &[u8]) -> Result<Self> {
        let batch = self.letters_where(|l| right.letters.contains(l) && needed.contains(l));
        let inner = self.letters_where(|l| right.letters.contains(l) && !needed.contains(l));
        let rows = self.letters_where(|l| !right.letters.contains(l));
        let columns = right.letters_where(|l| !self.letters.contains(l));
        let sizes = joined(&[&self.sizes(&batch)?, &self.sizes(&rows)?, &right.sizes(&columns)?])?;
        let left = self.matrices(&batch, &rows, &inner)?;
        let right = right.matrices(&batch, &inner, &columns)?;
        // With nothing to sum, the matrices are columns and rows, and often single elements.
        let product = if inner.is_empty() {
            elementwise::binary(Function::Mul, &left, &right)?
        } else {
            matmul(&left, &right, None)?
        };
        Ok(Self { var: view::reshape(&product, &sizes)?, letters: [batch, rows, columns].concat() })
    }
}
