//! A short list with one number for each axis.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::Result;

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 8;

/// Up to [`MAX_RANK`] sizes or axis numbers, held inline. Prints as `(2, 3)`.
#[derive(Clone, Copy, Eq)]
pub struct Sizes {
    pub(super) rank: usize,
    /// Zero past `rank`.
    pub(super) values: [usize; MAX_RANK],
}

impl Sizes {
    /// The empty list: the sizes of a scalar.
    pub const SCALAR: Self = Self { rank: 0, values: [0; MAX_RANK] };

    /// A copy of `sizes`.
    #[inline]
    pub fn new(sizes: &[usize]) -> Result<Self> {
        ensure!(
            sizes.len() <= MAX_RANK,
            Shape,
            "shape {} has more than {MAX_RANK} axes",
            Tuple(sizes)
        );
        let values = std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(0));
        Ok(Self { rank: sizes.len(), values })
    }

    /// Adds a size at the end.
    #[inline]
    pub fn push(&mut self, size: usize) -> Result<()> {
        ensure!(self.rank < MAX_RANK, Shape, "shape {self} cannot have more than {MAX_RANK} axes");
        self.values[self.rank] = size;
        self.rank += 1;
        Ok(())
    }

    /// Sorts the list, keeping the order of equal keys. It is far less code than the standard sort.
    pub fn order_by(&mut self, key: impl Fn(usize) -> usize) {
        for next in 1..self.rank {
            let mut at = next;
            while at > 0 && key(self.values[at - 1]) > key(self.values[at]) {
                self.values.swap(at - 1, at);
                at -= 1;
            }
        }
    }

    /// The list with one size changed.
    #[inline]
    pub fn with(mut self, axis: usize, size: usize) -> Self {
        self[axis] = size;
        self
    }

    /// The list with one size left out.
    #[inline]
    pub fn without(mut self, axis: usize) -> Self {
        self[axis] = 0;
        self[axis..].rotate_left(1);
        self.rank -= 1;
        self
    }
}

/// Without the call to `memcmp` that a derived comparison makes.
impl PartialEq for Sizes {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.rank == other.rank
                && (0..self.rank.min(MAX_RANK)).all(|axis| self.values[axis] == other.values[axis]))
    }
}

impl Deref for Sizes {
    type Target = [usize];
    #[inline]
    fn deref(&self) -> &[usize] {
        &self.values[..self.rank]
    }
}

impl DerefMut for Sizes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.values[..self.rank]
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Tuple(self).fmt(f)
    }
}

impl fmt::Debug for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Prints a list as Rust and NumPy print a tuple: `()`, `(3,)`, `(2, 3)`.
pub struct Tuple<'a, T>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for Tuple<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self.0.iter().map(T::to_string).collect();
        write!(f, "({}{})", entries.join(", "), if entries.len() == 1 { "," } else { "" })
    }
}
