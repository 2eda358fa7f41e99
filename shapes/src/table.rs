//! The table between `Const<N>` and typenum's binary integers.
//!
//! Stable Rust cannot compute with const parameters in a type, but it can look them up.

use core::ops::{BitAnd, Shr};

use typenum::{B0, B1, U6, U63, UInt, UTerm};

use crate::{Const, Dim};

/// A `Const<N>` in the table.
pub trait ToBits {
    type Bits;
}

/// A typenum integer in the table.
pub trait FromBits {
    type Dim: Dim;
}

/// The way back is split into rows of 64, since rustc compares every pair of impls on one type.
pub trait ToRow {
    type Row;
}

/// One size in a row.
pub trait Cell<Column> {
    type Dim: Dim;
}

impl<Bits, Column, Out: Dim> FromBits for Bits
where
    Bits: BitAnd<U63, Output = Column> + Shr<U6, Output: ToRow<Row: Cell<Column, Dim = Out>>>,
{
    type Dim = Out;
}

include!(concat!(env!("OUT_DIR"), "/table.rs"));
