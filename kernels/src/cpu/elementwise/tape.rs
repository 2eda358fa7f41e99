//! The body of a loop as a list of vector operations. Running a formula on [`Traced`] values writes it.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use super::lanes::{Elementary, Lanes};

/// The number of an [`Op`], which stands for its result.
pub type Value = u16;

/// An `operand` is the number of an array that the loop is called with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The elements of an operand that the loop does not write. They may be read late, or twice.
    Load {
        operand: u16,
    },
    /// The elements that an operand has at this point.
    Read {
        operand: u16,
    },
    /// The one element that an operand has for each row.
    Splat {
        operand: u16,
    },
    Constant {
        index: u16,
    },
    Binary(Binary, [Value; 2]),
    Sqrt(Value),
    /// The second value where the first holds, else the third.
    Select([Value; 3]),
    Store {
        operand: u16,
        value: Value,
    },
    /// Writes the sum of each row's `f32` terms, over the constant with that index if there is one.
    Sum {
        operand: u16,
        term: Value,
        divisor: Option<u16>,
    },
    Prefetch {
        operand: u16,
    },
}

/// A comparison gives a mask, whose lanes have all bits set or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// These two give the second where the first is not beyond it, as for NaN.
    Lesser,
    Greater,
    And,
    /// The bits of the second that the first lacks.
    AndNot,
    Or,
    Xor,
    Equal,
    Less,
    LessOrEqual,
    Unordered,
}

impl Op {
    pub fn values(&self) -> &[Value] {
        match self {
            Self::Binary(_, values) => values,
            Self::Select(values) => values,
            Self::Sqrt(value) | Self::Store { value, .. } | Self::Sum { term: value, .. } => {
                std::slice::from_ref(value)
            }
            _ => &[],
        }
    }
}

/// All that machine code depends on. It has no size, address or constant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tape {
    pub ops: Vec<Op>,
    pub operands: usize,
    /// Whether its floats are `f64`.
    pub is_double: bool,
}

/// A tape that is being written, and the bits of its constants.
pub struct Tracer(RefCell<(Tape, Vec<u64>)>);

impl Tracer {
    pub fn new(is_double: bool) -> Self {
        Self(RefCell::new((Tape { is_double, ..Tape::default() }, Vec::new())))
    }

    #[inline(never)]
    pub fn push(&self, op: Op) -> Traced<'_> {
        let ops = &mut self.0.borrow_mut().0.ops;
        // Formulas often repeat a constant or a test, and looking far back would cost more than it saves.
        let is_pure = matches!(op, Op::Constant { .. } | Op::Binary(..));
        let back =
            ops.iter().rev().take(if is_pure { 32 } else { 0 }).position(|&known| known == op);
        ops.extend(back.is_none().then_some(op));
        let value = Value::try_from(ops.len() - 1 - back.unwrap_or(0)).expect("a program is short");
        Traced { tracer: self, value }
    }

    /// The index of a constant.
    pub fn index_of(&self, value: f64) -> u16 {
        let is_double = self.0.borrow().0.is_double;
        self.index_of_bits(if is_double {
            value.to_bits()
        } else {
            (value as f32).to_bits().into()
        })
    }

    fn index_of_bits(&self, bits: u64) -> u16 {
        let constants = &mut self.0.borrow_mut().1;
        let known = constants.iter().position(|&known| known == bits);
        constants.extend(known.is_none().then_some(bits));
        known.unwrap_or(constants.len() - 1) as u16
    }

    #[inline(never)]
    pub fn constant(&self, value: f64) -> Traced<'_> {
        self.bits_at(self.index_of(value))
    }

    /// A constant, given the bits of its element.
    pub fn bits(&self, bits: u64) -> Traced<'_> {
        self.bits_at(self.index_of_bits(bits))
    }

    fn bits_at(&self, index: u16) -> Traced<'_> {
        self.push(Op::Constant { index })
    }

    pub fn finish(self, operands: usize) -> (Tape, Vec<u64>) {
        let (tape, constants) = self.0.into_inner();
        (Tape { operands, ..tape }, constants)
    }
}

/// A value or a mask on a tape.
#[derive(Clone, Copy)]
pub struct Traced<'a> {
    tracer: &'a Tracer,
    pub value: Value,
}

impl Traced<'_> {
    #[inline(never)]
    fn with(self, op: Binary, other: Self) -> Self {
        self.tracer.push(Op::Binary(op, [self.value, other.value]))
    }
}

impl Elementary for Traced<'_> {
    type Mask = Self;

    fn abs(self) -> Self {
        self.constant(-0.0).with(Binary::AndNot, self)
    }

    fn recip(self) -> Self {
        self.constant(1.0) / self
    }

    fn sqrt(self) -> Self {
        self.tracer.push(Op::Sqrt(self.value))
    }

    fn below(self, other: Self) -> Self {
        self.with(Binary::Less, other)
    }

    fn at_most(self, other: Self) -> Self {
        self.with(Binary::LessOrEqual, other)
    }

    fn equals(self, other: Self) -> Self {
        self.with(Binary::Equal, other)
    }

    fn positive(self) -> Self {
        self.constant(0.0).below(self)
    }

    fn negative(self) -> Self {
        self.below(self.constant(0.0))
    }

    fn zero(self) -> Self {
        self.equals(self.constant(0.0))
    }

    fn nan(self) -> Self {
        self.with(Binary::Unordered, self)
    }

    fn finite(self) -> Self {
        self.abs().below(self.constant(f64::INFINITY))
    }
}

impl Lanes for Traced<'_> {
    fn constant(self, value: f64) -> Self {
        self.tracer.constant(value)
    }

    fn when(self, mask: Self, other: Self) -> Self {
        self.tracer.push(Op::Select([mask.value, self.value, other.value]))
    }

    fn lesser(self, other: Self) -> Self {
        self.with(Binary::Lesser, other)
    }

    fn greater(self, other: Self) -> Self {
        self.with(Binary::Greater, other)
    }

    fn only(self, mask: Self) -> Self {
        mask & self
    }

    fn unless(self, mask: Self) -> Self {
        mask.with(Binary::AndNot, self)
    }
}

impl Neg for Traced<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.with(Binary::Xor, self.constant(-0.0))
    }
}

impl Not for Traced<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.with(Binary::Xor, self.tracer.bits(u64::MAX))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl $trait for Traced<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.with(Binary::$op, other)
            }
        }

        impl $trait<f64> for Traced<'_> {
            type Output = Self;

            fn $method(self, other: f64) -> Self {
                self.with(Binary::$op, self.constant(other))
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);
