//! The cells of recurrent layers.

use super::rows::{expect, float_rows};
use crate::{Result, View};

/// What turns a step's projections and the old state into the new state, with PyTorch's gates.
///
/// Every operand and result is a matrix with a row for each sequence. A row is made of *parts* as
/// long as the hidden state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cell {
    /// Its old state is the cell's. It keeps the new hidden and cell states, the input, forget, cell
    /// and output gates, and the tanh of the cell state.
    Lstm,
    /// Its old state is the hidden one. It keeps the new state, the reset, update and new gates, and
    /// the last part of the hidden state's projection.
    Gru,
}

impl Cell {
    /// The parts of a projection.
    pub const fn gates(self) -> usize {
        match self {
            Self::Lstm => 4,
            Self::Gru => 3,
        }
    }

    /// The parts of the new state, with which a step's result starts.
    pub const fn states(self) -> usize {
        match self {
            Self::Lstm => 2,
            Self::Gru => 1,
        }
    }

    /// The parts of a step's result.
    pub const fn kept(self) -> usize {
        self.states() + self.gates() + 1
    }

    /// The parts at which the gradients of the input's projection, the hidden state's projection
    /// and the old state start. The last ends the row.
    pub const fn gradients(self) -> [usize; 3] {
        match self {
            Self::Lstm => [0, 0, 4],
            Self::Gru => [0, 3, 6],
        }
    }

    /// Checks the operands of a step or of its gradient. Gives the number of rows, the length of a
    /// part, and the parts of the result.
    pub(crate) fn check(self, [a, b, state]: [View<'_>; 3], backward: bool) -> Result<[usize; 3]> {
        let (rows, size) = float_rows(state, state)?;
        let parts = match backward {
            false => [self.gates(), self.gates(), 1, self.kept()],
            true => [self.kept(), self.states(), 1, self.gradients()[2] + 1],
        };
        for (view, parts) in [a, b, state].into_iter().zip(parts) {
            expect(view, "a cell's operand", &[rows, size.saturating_mul(parts)], state.dtype())?;
        }
        crate::Layout::dense(&[rows, parts[3], size]).map(|_| [rows, size, parts[3]])
    }
}
