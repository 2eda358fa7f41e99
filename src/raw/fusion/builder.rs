//! Gathering nodes into the steps of one kernel.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tensure_kernels::traits::{Extent, Instruction, MAX_OPERANDS, Map, Opcode, Over, Reduction};
use tensure_kernels::{DType, Layout};

use super::compose::compose;
use super::node::{Deferred, Expression, Term};
use super::replay::is_made_of_broadcasts;
use crate::error::Error;
use crate::raw::RawTensor;

/// The words of arguments that a generated kernel's steps and stores may take. OpenCL promises 128 in all.
const MOST_WORDS: usize = 100;
/// The most reductions in a kernel for a GPU. Each is a loop with barriers, and one driver took over ten minutes to build dozens.
const MOST_REDUCTIONS: usize = 4;
/// The most steps in a kernel.
const MOST_STEPS: usize = 128;

/// Why a node cannot join a kernel now.
pub(super) enum Refusal {
    /// It belongs in a later one.
    Later,
    /// This inlined node must have its elements first.
    Needs(Arc<Deferred>),
    /// An operand could not be computed.
    Failed(Error),
}

/// A node that a kernel computes whole and in its own order, and so can store.
pub(super) struct Member {
    pub node: Arc<Deferred>,
    pub expression: Arc<Expression>,
    /// The number of its instruction.
    pub value: usize,
}

#[derive(Default)]
pub(super) struct Builder {
    pub shape: Shape,
    pub members: Vec<Member>,
    /// A product or a convolution is the first, and reads the first target.
    pub instructions: Vec<Instruction>,
    pub inputs: Vec<RawTensor>,
    /// The inputs and inlined nodes so far: each one's address, its coalesced view and its instruction.
    known: Vec<(usize, Layout, usize)>,
}

/// What the members so far have settled.
#[derive(Clone, Copy, Default)]
pub(super) struct Shape {
    pub len: usize,
    pub float: Option<DType>,
    pub columns: Option<usize>,
    /// The rows of a group, if columns are reduced.
    pub group: Option<usize>,
    reduces_rows: bool,
    reductions: usize,
    words: usize,
}

type Added<T = usize> = Result<T, Refusal>;

impl Builder {
    /// Adds a node, or else changes nothing.
    pub fn add(&mut self, node: &Arc<Deferred>) -> Added<()> {
        let panicked =
            || Refusal::Failed(error!(Argument, "the kernel that was to compute it panicked"));
        let expression = node.expression().ok_or_else(panicked)?;
        let (shape, lens) =
            (self.shape, [self.instructions.len(), self.inputs.len(), self.known.len()]);
        let mut value = self.add_steps(node, &expression);
        // It may need a target, and an operand that only it holds needs none.
        let is_passed_on = |operand: &&Arc<Deferred>| {
            Arc::strong_count(operand) == 2 && self.member(operand).is_some()
        };
        self.shape.words =
            self.shape.words + 3 - 3 * expression.pending().filter(is_passed_on).count();
        let is_full = self.instructions.len() > MOST_STEPS
            || self.shape.words > MOST_WORDS && !node.device.keeps_tiles();
        if is_full && value.is_ok() {
            value = Err(Refusal::Later);
        }
        // A node always fits a kernel by itself, once nothing is inlined into it.
        if matches!(value, Err(Refusal::Later)) && self.members.is_empty() {
            let inlined = expression.pending().find(|operand| operand.is_inlined.load(Relaxed));
            value = Err(inlined.cloned().map_or_else(panicked, Refusal::Needs));
        }
        if value.is_err() {
            self.shape = shape;
            self.instructions.truncate(lens[0]);
            self.inputs.truncate(lens[1]);
            self.known.truncate(lens[2]);
        }
        self.members.push(Member { node: node.clone(), expression, value: value? });
        Ok(())
    }

    fn add_steps(&mut self, node: &Deferred, expression: &Expression) -> Added {
        let first = self.members.first();
        let is_near = first.is_none_or(|first| first.node.device.shares_memory_with(&node.device));
        let is_epilogue =
            first.is_some_and(|first| matches!(*first.expression, Expression::Kernel(..)));
        if first.is_none() {
            self.shape.len = if let Expression::Reduce { sizes, .. } = expression {
                sizes.iter().product()
            } else {
                node.len
            };
        }
        match expression {
            _ if !is_near => Err(Refusal::Later),
            Expression::Kernel(..) if first.is_none() => {
                self.push(Opcode::Target(0), node.dtype, Extent::Element)
            }
            Expression::Map(map, terms) => {
                let is_of_rows = |operand| {
                    self.member(operand)
                        .is_some_and(|value| self.instructions[value].extent == Extent::Row)
                };
                let rows = self.shape.columns.map(|columns| self.shape.len / columns);
                let extent = match node.len {
                    len if len == self.shape.len => Extent::Element,
                    len if Some(len) == rows && expression.pending().any(is_of_rows) => Extent::Row,
                    _ => return Err(Refusal::Later),
                };
                self.map(node, *map, terms, extent, &mut |tensor| Ok(tensor.clone()))
            }
            Expression::Concat(_, axis) if node.len == self.shape.len => {
                self.concat(node, expression, *axis)
            }
            Expression::Reduce { op, source: Term::Tensor(source), sizes, .. } if !is_epilogue => {
                self.reduce(*op, source, *sizes)
            }
            _ => Err(Refusal::Later),
        }
    }

    /// `through` gives the view of an operand that is wanted.
    fn map(
        &mut self,
        node: &Deferred,
        map: Map,
        terms: &[Term],
        extent: Extent,
        through: &mut dyn FnMut(&RawTensor) -> Added<RawTensor>,
    ) -> Added {
        let types = terms
            .iter()
            .map(|term| if let Term::Tensor(tensor) = term { Some(tensor.dtype()) } else { None });
        let domain = types.flatten().find(|dtype| dtype.is_float()).unwrap_or(node.dtype);
        let mut operands = [0; MAX_OPERANDS];
        for (index, term) in terms.iter().enumerate() {
            operands[index] = match term {
                Term::Tensor(tensor) => self.operand(through(tensor)?, extent)?,
                Term::Scalar(value) => {
                    self.shape.words += 1;
                    self.push(Opcode::Constant(*value), map.operand_type(index, domain), extent)?
                }
            };
        }
        self.push(Opcode::Map(map, operands), node.dtype, extent)
    }

    fn concat(&mut self, node: &Deferred, parts: &Expression, axis: usize) -> Added {
        let first = self.inputs.len();
        self.inputs.extend(parts.tensors().cloned());
        let (count, rows) =
            (self.inputs.len() - first, self.inputs[first].sizes()[..axis].iter().product());
        self.push(Opcode::Concat { first, count, rows }, node.dtype, Extent::Element)
    }

    fn reduce(
        &mut self,
        op: Reduction,
        source: &RawTensor,
        [outer, terms, inner]: [usize; 3],
    ) -> Added {
        let (over, columns, group) = match (outer, inner) {
            (1, 1) => (Over::All, None, None),
            (_, 1) => (Over::Row, Some(terms), None),
            _ => (Over::Column, Some(inner), Some(terms)),
        };
        let shape = &mut self.shape;
        let differ = |a: Option<usize>, b: Option<usize>| a.zip(b).is_some_and(|(a, b)| a != b);
        let is_other = outer * terms * inner != shape.len
            || differ(columns, shape.columns)
            || differ(group, shape.group);
        (shape.columns, shape.group) = (shape.columns.or(columns), shape.group.or(group));
        shape.reduces_rows |= over != Over::Column;
        shape.reductions += 1;
        shape.words += 3;
        if is_other
            || shape.reduces_rows && shape.group.is_some() && !source.device().keeps_tiles()
            || shape.reductions > MOST_REDUCTIONS && source.device().has_costly_launches()
        {
            return Err(Refusal::Later);
        }
        let operand = self.operand(source.clone(), Extent::Element)?;
        self.push(Opcode::Reduce(op, over, operand), source.dtype(), over.extent(terms))
    }

    /// The instruction that has a tensor's elements, in the row-major order of its sizes.
    fn operand(&mut self, mut tensor: RawTensor, extent: Extent) -> Added {
        let ([view], dtype) = (Layout::coalesce([tensor.layout()]), tensor.dtype());
        let address = tensor.storage.address();
        if let Some(&(.., value)) =
            self.known.iter().find(|known| known.0 == address && known.1 == view)
        {
            return Ok(value);
        }
        let value = match tensor.storage.pending() {
            None => {
                tensor.storage.settle().map_err(Refusal::Failed)?;
                self.shape.words += 1 + 2 * view.rank();
                self.inputs.push(tensor);
                self.push(Opcode::Input(self.inputs.len() - 1), dtype, extent)?
            }
            Some(node) if node.is_lazy => {
                self.shape.words += 1 + 2 * view.rank() + super::lazy::PRODUCT_WORDS;
                self.inputs.push(tensor);
                self.push(Opcode::Input(self.inputs.len() - 1), dtype, extent)?
            }
            Some(node) => match self.member(node) {
                Some(value) => self.view_of_member(value, node, &view, extent)?,
                None if node.is_inlined.load(Relaxed) => self.inline(node, &view, extent)?,
                None => return Err(Refusal::Later),
            },
        };
        self.known.push((address, view, value));
        Ok(value)
    }

    /// A member's values are there only for the current position, or for its row.
    fn view_of_member(
        &mut self,
        value: usize,
        node: &Deferred,
        view: &Layout,
        extent: Extent,
    ) -> Added {
        match (self.instructions[value].extent, extent, view.strides()) {
            (own, _, [1]) if own == extent && view.len() == node.len => Ok(value),
            (Extent::Row, Extent::Element, [1, 0]) if view.sizes()[0] == node.len => {
                self.push(Opcode::Broadcast(value), node.dtype, extent)
            }
            _ => Err(Refusal::Later),
        }
    }

    /// Computes a view of a node from the same view of its operands. A view that repeats elements, or
    /// that does not run along the memory of large operands, would make that costly.
    fn inline(&mut self, node: &Arc<Deferred>, view: &Layout, extent: Extent) -> Added {
        let (expression, needs) = (node.expression(), || Refusal::Needs(node.clone()));
        let is_whole = view.strides() == [1] && view.len() == node.len;
        let is_along = view.inner_stride() == 1 || is_made_of_broadcasts(node);
        let (map, terms) = match expression.as_deref() {
            Some(parts @ Expression::Concat(_, axis)) if is_whole && extent == Extent::Element => {
                return self.concat(node, parts, *axis);
            }
            Some(Expression::Map(map, terms)) if is_along && !view.strides().contains(&0) => {
                (map, terms)
            }
            _ => return Err(needs()),
        };
        self.map(node, *map, terms, extent, &mut |tensor| match is_whole {
            true => Ok(tensor.clone()),
            false => Ok(tensor.with_layout(compose(view, tensor.layout()).ok_or_else(needs)?)),
        })
    }

    fn push(&mut self, step: Opcode, dtype: DType, extent: Extent) -> Added {
        if dtype.is_float() && *self.shape.float.get_or_insert(dtype) != dtype {
            return Err(Refusal::Later);
        }
        self.instructions.push(Instruction { step, dtype, extent });
        Ok(self.instructions.len() - 1)
    }

    fn member(&self, node: &Arc<Deferred>) -> Option<usize> {
        position(&self.members, node).map(|member| self.members[member].value)
    }
}

/// A node's place among members, which are in the order of their ids.
pub(super) fn position(members: &[Member], node: &Deferred) -> Option<usize> {
    members.binary_search_by_key(&node.id, |member| member.node.id).ok()
}
