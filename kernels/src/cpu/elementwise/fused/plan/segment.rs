//! Several steps as one compiled loop.

use std::sync::Arc;

use super::super::jit::Code;
use super::Action;
use crate::DType;
use crate::cpu::elementwise::floats;
use crate::cpu::elementwise::tape::{Op, Traced, Tracer};
use crate::traits::{Extent, Function, MAX_OPERANDS, Map, Opcode, Over, Reduction};

/// What one of a loop's operands is. Each but the last has the number of a step.
#[derive(Clone, Copy)]
pub enum Role {
    /// An earlier pass's values.
    Values(usize),
    /// Its one value for each row.
    RowValues(usize),
    Result(usize),
    /// The results of a reduction along rows.
    RowSums(usize),
    /// The sums of the tile's rows, which go into a total.
    Parts(usize),
    /// The sums so far of a reduction along columns.
    ColumnSums(usize),
    /// The next tile of the stream with this number.
    Ahead(usize),
}

pub struct Segment {
    pub code: Arc<Code>,
    pub constants: Vec<u64>,
    pub roles: Vec<Role>,
    /// Whether its elements are the tile's rows.
    pub is_of_rows: bool,
}

/// Whether a compiled loop can hold a map.
pub fn can_trace(map: Map) -> bool {
    map == Map::Value(Function::Convert) || floats::traced(map).is_some()
}

struct Writer<'a> {
    tracer: &'a Tracer,
    actions: &'a [Action],
    values: Vec<Option<Traced<'a>>>,
    roles: Vec<Role>,
}

impl Segment {
    /// Compiles these steps, on rows of `columns`. It also prefetches `streams`.
    pub fn new(
        actions: &[Action],
        steps: &[usize],
        columns: usize,
        streams: std::ops::Range<usize>,
    ) -> Option<Self> {
        let first = actions[steps[0]].instruction;
        let tracer = Tracer::new(first.dtype == DType::F64);
        let values = vec![None; actions.len()];
        let mut writer = Writer { tracer: &tracer, actions, values, roles: Vec::new() };
        // What a target held is read before anything is written.
        for &operand in steps.iter().flat_map(|&step| &actions[step].operands) {
            if let Opcode::Target(_) = actions[operand].instruction.step {
                writer.value(operand, true);
            }
        }
        steps.iter().for_each(|&step| writer.add(step, columns));
        for stream in streams {
            tracer.push(Op::Prefetch { operand: writer.operand(Role::Ahead(stream)) });
        }
        let roles = writer.roles;
        let (tape, constants) = tracer.finish(roles.len());
        Some(Self {
            code: Code::of(tape)?,
            constants,
            is_of_rows: actions[steps[0]].reads_rows(),
            roles,
        })
    }
}

impl<'a> Writer<'a> {
    fn operand(&mut self, role: Role) -> u16 {
        self.roles.push(role);
        self.roles.len() as u16 - 1
    }

    /// A step's values, for one that has a value for each element or else for each row.
    fn value(&mut self, step: usize, for_elements: bool) -> Traced<'a> {
        if let Some(known) = self.values[step] {
            return known;
        }
        let Action { instruction, is_splat, .. } = self.actions[step];
        let value = match instruction.step {
            Opcode::Constant(scalar) => {
                let bytes = scalar.to_bytes(instruction.dtype);
                self.tracer.bits(u128::from_le_bytes(bytes) as u64)
            }
            Opcode::Target(_) => {
                self.tracer.push(Op::Read { operand: self.operand(Role::Values(step)) })
            }
            _ if is_splat || for_elements && instruction.extent == Extent::Row => {
                self.tracer.push(Op::Splat { operand: self.operand(Role::RowValues(step)) })
            }
            _ => self.tracer.push(Op::Load { operand: self.operand(Role::Values(step)) }),
        };
        *self.values[step].insert(value)
    }

    fn add(&mut self, step: usize, columns: usize) {
        let (action, tracer) = (&self.actions[step], self.tracer);
        let for_elements = !action.reads_rows();
        let mut arguments = [self.value(action.operands[0], for_elements); MAX_OPERANDS];
        for (argument, &operand) in arguments.iter_mut().zip(&action.operands) {
            *argument = self.value(operand, for_elements);
        }
        let (first, extent) = (arguments[0], action.instruction.extent);
        let op = match action.instruction.step {
            Opcode::Map(map, _) => {
                let value = floats::traced(map).map_or(first, |formula| formula(&arguments));
                self.values[step] = Some(value);
                if !action.has_memory {
                    return;
                }
                Op::Store { operand: self.operand(Role::Result(step)), value: value.value }
            }
            Opcode::Reduce(_, Over::Column, _) => {
                let operand = self.operand(Role::ColumnSums(step));
                Op::Store { operand, value: (tracer.push(Op::Read { operand }) + first).value }
            }
            // A power of two rounds nothing, and keeps the sum in range wherever the mean is.
            Opcode::Reduce(Reduction::Mean, ..) => {
                let scale = (columns.next_power_of_two() as f64).recip();
                let divisor = Some(tracer.index_of(columns as f64 * scale));
                Op::Sum {
                    operand: self.operand(Role::RowSums(step)),
                    term: (first * scale).value,
                    divisor,
                }
            }
            _ => {
                let role = if extent == Extent::Row { Role::RowSums } else { Role::Parts };
                Op::Sum { operand: self.operand(role(step)), term: first.value, divisor: None }
            }
        };
        tracer.push(op);
    }
}
