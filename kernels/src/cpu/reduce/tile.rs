//! The piece of a reduction that one call of a vector loop sees.

use smallvec::SmallVec;

use super::lanes;

/// The most lines in a tile, and so the most terms that one lane of a wide tile adds in a row.
pub const LINES: usize = 64;
/// The longest line along the terms, which leaves each lane 64 of them.
pub const LONGEST_LINE: usize = 2048;
/// The most results that a tile can have.
pub const WIDTH: usize = 1024;

/// One value for each result of a tile.
pub type PerResult<T> = SmallVec<[T; WIDTH]>;

/// Contiguous lines of one length.
pub struct Tile<'a, T> {
    pub data: &'a [T],
    pub starts: &'a [usize],
    pub len: usize,
    /// Whether each line holds one term of every result, and not the terms of one result.
    pub across: bool,
}

impl<T: Copy> Tile<'_, T> {
    pub fn results(&self) -> usize {
        if self.across { self.len } else { self.starts.len() }
    }

    pub fn terms(&self) -> usize {
        if self.across { self.starts.len() } else { self.len }
    }

    /// The first term of a result.
    #[inline(always)]
    pub fn first(&self, result: usize) -> T {
        self.data[if self.across { self.starts[0] + result } else { self.starts[result] }]
    }

    /// Sets each result to the join of `term(index, element, given[result])` over its terms.
    #[inline(always)]
    pub fn fold(
        &self,
        out: &mut [T],
        given: &[T],
        identity: T,
        term: impl Fn(i32, T, T) -> T,
        join: impl Fn(T, T) -> T,
    ) {
        if self.across {
            out.fill(identity);
            for (index, &start) in self.starts.iter().enumerate() {
                let line = &self.data[start..][..self.len];
                for ((out, &x), &given) in out.iter_mut().zip(line).zip(given) {
                    *out = join(*out, term(index as i32, x, given));
                }
            }
        } else {
            for ((out, &start), &given) in out.iter_mut().zip(self.starts).zip(given) {
                *out = lanes::fold(
                    &self.data[start..][..self.len],
                    identity,
                    #[inline(always)]
                    |index, x| term(index, x, given),
                    &join,
                );
            }
        }
    }
}
