//! What a fused kernel computes.

use crate::traits::{Function, MAX_OPERANDS, Map, Reduction};
use crate::{DType, Layout, Result, Scalar, View, ViewMut};

/// The most elements in a row whose reduction later steps can read.
const LONGEST_ROW: usize = 16 << 10;

/// A list of steps over `len` positions. An input or a target has an element for each position, or
/// for each row, in the row-major order of its own sizes.
pub struct Program<'a> {
    /// The number of positions, which is not zero.
    pub len: usize,
    /// How the positions make rows, if a step reduces rows or columns.
    pub grid: Option<Grid>,
    /// The type of its floats: `f32` or `f64`. Any other value is a `bool`.
    pub float: DType,
    /// Each reads only those before it.
    pub instructions: &'a [Instruction],
    /// What [`Opcode::Input`] reads.
    pub inputs: &'a [View<'a>],
    /// The instruction whose values go to each target.
    pub stores: &'a [usize],
}

/// Positions as groups of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The positions in a row.
    pub columns: usize,
    /// The rows in a group.
    pub group: usize,
}

/// A step, and what it gives.
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    /// What it does.
    pub step: Opcode,
    /// The type of its values.
    pub dtype: DType,
    /// What it has a value for.
    pub extent: Extent,
}

/// What an [`Instruction`] has a value for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Each position.
    Element,
    /// Each row.
    Row,
    /// A reduction that is complete only when the program is. No step can read it.
    Total,
}

/// What an [`Instruction`] does. Its operands are the numbers of earlier ones.
#[derive(Clone, Copy, Debug)]
pub enum Opcode {
    /// Reads the input with this number.
    Input(usize),
    /// Reads `count` inputs from `first` on as one. Each is cut into `rows` equal pieces, which take turns.
    /// Only a backend that [keeps tiles](super::FusionKernel::keeps_tiles) has it.
    #[allow(missing_docs)]
    Concat { first: usize, count: usize, rows: usize },
    /// Reads what the target with this number held at the start.
    Target(usize),
    /// One value throughout.
    Constant(Scalar),
    /// An elementwise kernel.
    Map(Map, [usize; MAX_OPERANDS]),
    /// Repeats each row's value along the row.
    Broadcast(usize),
    /// A sum, mean, product, minimum or maximum.
    Reduce(Reduction, Over, usize),
}

/// The terms of one result of a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Over {
    /// A row.
    Row,
    /// A column of a group.
    Column,
    /// Every position.
    All,
}

impl Over {
    /// What such a reduction has a value for, where a row has so many columns.
    pub fn extent(self, columns: usize) -> Extent {
        if self == Self::Row && columns <= LONGEST_ROW { Extent::Row } else { Extent::Total }
    }
}

impl Opcode {
    /// The instructions that it reads.
    pub fn operands(&self) -> &[usize] {
        match self {
            Self::Map(map, operands) => &operands[..map.arity().unwrap_or(0)],
            Self::Broadcast(operand) | Self::Reduce(_, _, operand) => std::slice::from_ref(operand),
            Self::Input(_) | Self::Concat { .. } | Self::Target(_) | Self::Constant(_) => &[],
        }
    }

    /// [`operands`](Self::operands), for numbering them anew.
    pub fn operands_mut(&mut self) -> &mut [usize] {
        match self {
            Self::Map(map, operands) => &mut operands[..map.arity().unwrap_or(0)],
            Self::Broadcast(operand) | Self::Reduce(_, _, operand) => std::slice::from_mut(operand),
            Self::Input(_) | Self::Concat { .. } | Self::Target(_) | Self::Constant(_) => &mut [],
        }
    }

    /// The first of the inputs that it reads, and their count.
    pub fn inputs_mut(&mut self) -> Option<(&mut usize, usize)> {
        match self {
            Self::Input(input) => Some((input, 1)),
            Self::Concat { first, count, .. } => Some((first, *count)),
            _ => None,
        }
    }

    /// The type that `map` is taken in, if a program can hold it with operands and a result of these
    /// types. A scalar has no type.
    pub fn domain(map: Map, operands: &[Option<DType>], result: DType) -> Option<DType> {
        let types = || operands.iter().flatten().copied().chain([result]);
        let dtype = types().find(|&dtype| dtype != DType::Bool).unwrap_or(DType::Bool);
        let is_logic = matches!(map, Map::Value(Function::And | Function::Or));
        let fits = |(index, operand): (usize, &Option<DType>)| {
            operand.is_none_or(|operand| operand == map.operand_type(index, dtype))
        };
        let is_typed = match (map, operands) {
            (Map::Value(Function::Convert), [Some(_)]) => {
                types().all(|other| other == dtype || other == DType::Bool)
            }
            _ => operands.iter().enumerate().all(fits) && result == map.result_type(dtype),
        };
        let is_known = match dtype {
            DType::Bool => is_logic,
            DType::F32 | DType::F64 => map.function().is_defined_for(dtype),
            _ => false,
        };
        (is_known && is_typed && map.arity() == Some(operands.len())).then_some(dtype)
    }

    /// Whether a program can hold this reduction.
    pub fn can_reduce(op: Reduction, dtype: DType) -> bool {
        matches!(
            op,
            Reduction::Sum | Reduction::Mean | Reduction::Prod | Reduction::Min | Reduction::Max
        ) && matches!(dtype, DType::F32 | DType::F64)
    }
}

impl Program<'_> {
    /// Checks all that a backend relies on. Each target has a type and a number of elements.
    pub(crate) fn check(&self, targets: &[(DType, usize)]) -> Result<()> {
        let Grid { columns, group } = self.grid.unwrap_or(Grid { columns: self.len, group: 1 });
        let is_whole = self.len > 0 && self.len.is_multiple_of(columns.saturating_mul(group));
        let is_float = matches!(self.float, DType::F32 | DType::F64);
        ensure!(
            is_whole && is_float,
            Argument,
            "{:?} does not fit {} positions",
            self.grid,
            self.len
        );
        let kind = |index: usize| match self.instructions.get(index)? {
            Instruction { dtype, extent: Extent::Element, .. } => Some((*dtype, self.len)),
            Instruction { dtype, extent: Extent::Row, .. } => Some((*dtype, self.len / columns)),
            Instruction { extent: Extent::Total, .. } => None,
        };
        for (index, &Instruction { step, dtype, extent }) in self.instructions.iter().enumerate() {
            let operands = step.operands();
            let has = |operand: usize, extent| self.instructions[operand].extent == extent;
            let type_of = |operand: usize| self.instructions[operand].dtype;
            let is_valid = operands.iter().all(|&operand| operand < index)
                && (dtype == self.float || dtype == DType::Bool)
                && (extent != Extent::Row || self.grid.is_some() && columns <= LONGEST_ROW)
                && match step {
                    Opcode::Input(input) => self.inputs.get(input).is_some_and(|view| {
                        kind(index) == Some((view.dtype(), view.layout().len()))
                    }),
                    Opcode::Concat { first, count, rows } => {
                        let parts = self.inputs.get(first..first + count).unwrap_or_default();
                        let lens = || parts.iter().map(|part| part.layout().len());
                        parts.iter().all(|part| part.dtype() == dtype)
                            && lens().all(|len| len > 0 && len.is_multiple_of(rows))
                            && lens().sum::<usize>() == self.len
                            && extent == Extent::Element
                    }
                    Opcode::Target(target) => {
                        kind(index).is_some_and(|kind| targets.get(target) == Some(&kind))
                            && self.stores.get(target).is_some_and(|&store| store >= index)
                    }
                    Opcode::Constant(_) => extent != Extent::Total,
                    Opcode::Map(map, all) => {
                        let types = all.map(|at| operands.contains(&at).then(|| type_of(at)));
                        Opcode::domain(map, &types[..operands.len()], dtype).is_some()
                            && operands.iter().all(|&operand| has(operand, extent))
                            && extent != Extent::Total
                    }
                    Opcode::Broadcast(row) => {
                        has(row, Extent::Row) && extent == Extent::Element && type_of(row) == dtype
                    }
                    Opcode::Reduce(op, over, terms) => {
                        Opcode::can_reduce(op, dtype)
                            && kind(terms) == Some((dtype, self.len))
                            && has(terms, Extent::Element)
                            && (over == Over::All || self.grid.is_some())
                            && extent == over.extent(columns)
                    }
                };
            ensure!(is_valid, Argument, "{step:?} is no valid step {index} of a program");
        }
        let stores = self.stores.iter().enumerate();
        let stores =
            stores.map(|(at, store)| kind(*store).filter(|_| !self.stores[..at].contains(store)));
        let is_stored = stores.eq(targets.iter().copied().map(Some));
        ensure!(is_stored, Argument, "the targets do not fit the program's stores");
        Ok(())
    }

    /// [`check`](Self::check), given the targets themselves.
    pub(crate) fn check_targets(&self, targets: &[ViewMut<'_>]) -> Result<()> {
        self.check(&Vec::from_iter(targets.iter().map(ViewMut::contents)))
    }

    /// The totals, in order: each one's instruction, reduction and terms.
    pub(crate) fn totals(&self) -> impl Iterator<Item = (usize, Reduction, Over)> {
        self.instructions.iter().enumerate().filter_map(|(index, instruction)| match instruction {
            Instruction { step: Opcode::Reduce(op, over, _), extent: Extent::Total, .. } => {
                Some((index, *op, *over))
            }
            _ => None,
        })
    }

    /// Whether a step has a value for each row, so that no row can be cut.
    pub(crate) fn has_rows(&self) -> bool {
        self.instructions.iter().any(|instruction| instruction.extent == Extent::Row)
    }

    /// The lengths of the evenly strided runs of each input or target that has several, and an element for each position.
    pub(crate) fn runs(&self, targets: &[ViewMut<'_>]) -> Vec<usize> {
        let inputs = self.inputs.iter().map(|input| input.layout());
        let layouts = inputs.chain(targets.iter().map(|target| target.layout));
        let strided = layouts.filter(|layout| layout.len() == self.len && !layout.is_contiguous());
        strided.filter_map(|layout| Layout::coalesce([layout])[0].sizes().last().copied()).collect()
    }

    /// The grid, or else one whose rows are the shortest runs.
    pub(crate) fn grid_or_runs(&self, targets: &[ViewMut<'_>]) -> Grid {
        let has_columns = self.totals().any(|(.., over)| over == Over::Column);
        let columns = self.grid.map(|grid| grid.columns);
        let columns = columns.or_else(|| self.runs(targets).into_iter().min()).unwrap_or(self.len);
        self.grid.filter(|_| has_columns).unwrap_or(Grid { columns, group: self.len / columns })
    }

    /// How many terms a result of such a reduction has.
    pub(crate) fn terms(&self, over: Over) -> usize {
        match (over, self.grid) {
            (Over::Row, Some(grid)) => grid.columns,
            (Over::Column, Some(grid)) => grid.group,
            _ => self.len,
        }
    }
}

impl ViewMut<'_> {
    /// The type and the number of its elements.
    pub(crate) fn contents(&self) -> (DType, usize) {
        (self.buffer.dtype(), self.layout.len())
    }
}
