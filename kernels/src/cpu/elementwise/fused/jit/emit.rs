//! Turning a tape into a loop of AVX2 instructions over rows, whose last vector is masked.

use super::assembler::Operand::{At, Indexed};
use super::assembler::{Assembler, Condition, Operand, Register, Vex};
use super::{MOST_SUMS, Pointer, VECTOR_BYTES};
use crate::cpu::elementwise::tape::{Binary, Op, Tape, Value};

/// The arguments, where the System V convention puts them. The frame has a [`Pointer`] for each operand, and
/// then the spilled vectors.
const FRAME: Register = 7;
const CONSTANTS: Register = 6;
const ROWS: Register = 2;
const WHOLE_BYTES: Register = 1;
const MASK_ADDRESS: Register = 8;
/// The bytes from the start of a row.
const OFFSET: Register = 9;
const SCRATCH: Register = 0;
/// For the first operands. All but the first two belong to the caller.
const POINTERS: [Register; 8] = [10, 11, 3, 5, 12, 13, 14, 15];

/// The vector register for the mask. The sums come below it.
const MASK: Register = 15;
/// The vectors in which a sum is taken. With them it has the order, and so the bits, of the plain kernel's.
const ACCUMULATORS: u8 = 4;

const LOAD: Vex = Vex(1, 0, 0x10);
const STORE: Vex = Vex(1, 0, 0x11);
const MASKED_LOAD: Vex = Vex(2, 1, 0x2c);
const MASKED_STORE: Vex = Vex(2, 1, 0x2e);
const BLEND: Vex = Vex(3, 1, 0x4a);
const EXTRACT_HALF: Vex = Vex(3, 1, 0x19);
const UNPACK_HIGH: Vex = Vex(1, 1, 0x15);
const DUPLICATE_ODD: Vex = Vex(1, 2, 0x16);
const ADD_ONE: Vex = Vex(1, 2, 0x58);
const DIVIDE_ONE: Vex = Vex(1, 2, 0x5e);
const STORE_ONE: Vex = Vex(1, 2, 0x11);

const LOAD_ADDRESS: &[u8] = &[0x8d];
const MOVE: &[u8] = &[0x8b];
const ADD: &[u8] = &[0x03];
const ADD_TO_MEMORY: &[u8] = &[0x01];
const TEST: &[u8] = &[0x85];
const COMPARE: &[u8] = &[0x3b];
const XOR: &[u8] = &[0x33];
/// An opcode and its extension.
const DECREMENT: (&[u8], Register) = (&[0xff], 1);
const PREFETCH: (&[u8], Register) = (&[0x0f, 0x18], 1);
const PUSH: u8 = 0x50;
const POP: u8 = 0x58;
const ZERO_UPPER_AND_RETURN: [u8; 4] = [0xc5, 0xf8, 0x77, 0xc3];

/// The code, and the bytes of its frame.
pub fn emit(tape: &Tape) -> (Vec<u8>, usize) {
    let count = tape.ops.iter().filter(|op| matches!(op, Op::Sum { .. })).count();
    assert!(count <= MOST_SUMS && !(count > 0 && tape.is_double));
    let sums = Vec::from_iter((1..=count as u8).map(|sum| MASK - sum * ACCUMULATORS));
    let mut emitter = Emitter {
        tape,
        code: Assembler::default(),
        held: vec![None; sums.last().copied().unwrap_or(MASK).into()],
        spilled: vec![None],
        sums: &sums,
        is_masked: false,
    };
    emitter.function();
    let frame = emitter.spill_offset(emitter.spilled.len());
    (emitter.code.bytes, frame)
}

struct Emitter<'a> {
    tape: &'a Tape,
    code: Assembler,
    /// The value in each vector register, and in each place for a spill.
    held: Vec<Option<Value>>,
    spilled: Vec<Option<Value>>,
    /// The first accumulator of each sum.
    sums: &'a [Register],
    is_masked: bool,
}

impl Emitter<'_> {
    fn function(&mut self) {
        let pointers = &POINTERS[..self.tape.operands.min(POINTERS.len())];
        let saved = pointers.get(2..).unwrap_or_default();
        saved.iter().for_each(|&register| self.code.stack(PUSH, register));
        for (operand, &register) in pointers.iter().enumerate() {
            self.code.integer(MOVE, register, At(FRAME, operand * size_of::<Pointer>()));
        }

        let row = self.code.bytes.len();
        self.row();
        for operand in 0..self.tape.operands {
            let start = operand * size_of::<Pointer>();
            let step = At(FRAME, start + std::mem::offset_of!(Pointer, step));
            match POINTERS.get(operand) {
                Some(&register) => self.code.integer(ADD, register, step),
                None => {
                    self.code.integer(MOVE, SCRATCH, step);
                    self.code.integer(ADD_TO_MEMORY, SCRATCH, At(FRAME, start));
                }
            }
        }
        self.code.integer(DECREMENT.0, DECREMENT.1, Operand::Register(ROWS));
        let jump = self.code.jump_if(Condition::NotZero);
        self.code.link(jump, row);

        saved.iter().rev().for_each(|&register| self.code.stack(POP, register));
        self.code.bytes.extend(ZERO_UPPER_AND_RETURN);
    }

    fn row(&mut self) {
        let sums = self.sums;
        self.code.integer(XOR, OFFSET, Operand::Register(OFFSET));
        sums.iter().for_each(|&sum| self.binary(Binary::Xor, sum, [sum, sum]));
        if !sums.is_empty() {
            self.groups();
        }
        self.code.integer(COMPARE, OFFSET, Operand::Register(WHOLE_BYTES));
        let skip = self.code.jump_if(Condition::NotBelow);
        self.body(false, 0);
        self.code.integer(COMPARE, OFFSET, Operand::Register(WHOLE_BYTES));
        let again = self.code.jump_if(Condition::Below);
        self.code.link(again, skip);
        self.code.link(skip, self.code.bytes.len());
        sums.iter().for_each(|&sum| self.add_lanes(sum));

        self.code.integer(TEST, MASK_ADDRESS, Operand::Register(MASK_ADDRESS));
        let skip = self.code.jump_if(Condition::Zero);
        self.code.wide(LOAD, [MASK, 0], At(MASK_ADDRESS, 0));
        self.body(true, 1);
        for &sum in sums {
            let lanes = self.spill_offset(0);
            self.code.wide(STORE, [sum + 1, 0], At(FRAME, lanes));
            for lane in (lanes..lanes + VECTOR_BYTES).step_by(size_of::<f32>()) {
                self.code.narrow(ADD_ONE, [sum, sum], At(FRAME, lane));
            }
        }
        self.code.link(skip, self.code.bytes.len());

        let mut sums = sums.iter();
        for &op in &self.tape.ops {
            let Op::Sum { operand, divisor, .. } = op else { continue };
            let sum = *sums.next().expect("each has its registers");
            if let Some(index) = divisor {
                self.code.narrow(DIVIDE_ONE, [sum, sum], constant(index));
            }
            let to = At(self.pointer(operand), 0);
            self.code.narrow(STORE_ONE, [sum, 0], to);
        }
    }

    /// Goes through the row's whole groups of a vector for each accumulator, and then joins those.
    fn groups(&mut self) {
        let compare_next = |code: &mut Assembler| {
            code.integer(
                LOAD_ADDRESS,
                SCRATCH,
                At(OFFSET, usize::from(ACCUMULATORS) * VECTOR_BYTES),
            );
            code.integer(COMPARE, SCRATCH, Operand::Register(WHOLE_BYTES));
        };
        compare_next(&mut self.code);
        let skip = self.code.jump_if(Condition::Above);
        for &sum in self.sums {
            (sum + 1..sum + ACCUMULATORS)
                .for_each(|other| self.binary(Binary::Xor, other, [other, other]));
        }
        let start = self.code.bytes.len();
        (0..ACCUMULATORS).for_each(|accumulator| self.body(false, accumulator));
        compare_next(&mut self.code);
        let again = self.code.jump_if(Condition::NotAbove);
        self.code.link(again, start);
        for &sum in self.sums {
            for (to, from) in [(0, 2), (1, 3), (0, 1)] {
                self.binary(Binary::Add, sum + to, [sum + to, sum + from]);
            }
        }
        self.code.link(skip, self.code.bytes.len());
    }

    /// Leaves the sum of a vector's lanes in its first.
    fn add_lanes(&mut self, sum: Register) {
        let (add, other) = (self.packed(0x58), sum + 1);
        self.code.wide(EXTRACT_HALF, [sum, 0], Operand::Register(other));
        self.code.bytes.push(1);
        self.code.narrow(add, [sum, sum], Operand::Register(other));
        for (swap, second) in [(UNPACK_HIGH, sum), (DUPLICATE_ODD, 0)] {
            self.code.narrow(swap, [other, second], Operand::Register(sum));
            self.code.narrow(add, [sum, sum], Operand::Register(other));
        }
    }

    /// Computes one vector, and moves on. Terms are added to that accumulator, or if masked replace it.
    fn body(&mut self, is_masked: bool, accumulator: u8) {
        self.is_masked = is_masked;
        self.held.fill(None);
        self.spilled.fill(None);
        let mut sums = self.sums.iter().map(|sum| sum + accumulator);
        for (at, &op) in self.tape.ops.iter().enumerate() {
            let mut from = [0; 3];
            for (register, &value) in from.iter_mut().zip(op.values()) {
                *register = self.fetch(value, at);
            }
            let [a, b, c] = from;
            match op {
                Op::Load { .. } | Op::Splat { .. } | Op::Constant { .. } => {}
                Op::Read { .. } => {
                    let to = self.result(at);
                    self.load(op, to);
                }
                Op::Binary(op, _) => {
                    let to = self.result(at);
                    self.binary(op, to, [a, b]);
                }
                Op::Sqrt(_) => {
                    let to = self.result(at);
                    self.code.wide(self.packed(0x51), [to, 0], Operand::Register(a));
                }
                Op::Select(_) => {
                    let to = self.result(at);
                    self.code.wide(BLEND, [to, c], Operand::Register(b));
                    self.code.bytes.push(a << 4);
                }
                Op::Store { operand, .. } => {
                    let to = Indexed(self.pointer(operand), OFFSET);
                    let (store, mask) = if is_masked { (MASKED_STORE, MASK) } else { (STORE, 0) };
                    self.code.wide(store, [a, mask], to);
                }
                Op::Sum { .. } => {
                    let sum = sums.next().expect("each has its registers");
                    let (op, other) =
                        if is_masked { (Binary::And, MASK) } else { (Binary::Add, sum) };
                    self.binary(op, sum, [other, a]);
                }
                Op::Prefetch { operand } => {
                    let line = Indexed(self.pointer(operand), OFFSET);
                    self.code.integer(PREFETCH.0, PREFETCH.1, line);
                }
            }
        }
        self.code.integer(LOAD_ADDRESS, OFFSET, At(OFFSET, VECTOR_BYTES));
    }

    fn packed(&self, opcode: u8) -> Vex {
        Vex(1, self.tape.is_double.into(), opcode)
    }

    fn binary(&mut self, op: Binary, to: Register, [a, b]: [Register; 2]) {
        let (opcode, predicate) = match op {
            Binary::Add => (0x58, None),
            Binary::Sub => (0x5c, None),
            Binary::Mul => (0x59, None),
            Binary::Div => (0x5e, None),
            Binary::And => (0x54, None),
            Binary::AndNot => (0x55, None),
            Binary::Or => (0x56, None),
            Binary::Xor => (0x57, None),
            Binary::Equal => (0xc2, Some(0x00)),
            Binary::Less => (0xc2, Some(0x11)),
            Binary::LessOrEqual => (0xc2, Some(0x12)),
            Binary::Unordered => (0xc2, Some(0x03)),
        };
        self.code.wide(self.packed(opcode), [to, a], Operand::Register(b));
        self.code.bytes.extend(predicate);
    }

    fn load(&mut self, op: Op, to: Register) {
        let broadcast = Vex(2, 1, 0x18 + u8::from(self.tape.is_double));
        let (load, mask, from) = match op {
            Op::Constant { index } => (broadcast, 0, constant(index)),
            Op::Splat { operand } => (broadcast, 0, At(self.pointer(operand), 0)),
            Op::Load { operand } | Op::Read { operand } => {
                let (load, mask) = if self.is_masked { (MASKED_LOAD, MASK) } else { (LOAD, 0) };
                (load, mask, Indexed(self.pointer(operand), OFFSET))
            }
            _ => unreachable!("any other value is in a register, or spilled"),
        };
        self.code.wide(load, [to, mask], from);
    }

    /// A register with the start of an operand's row.
    fn pointer(&mut self, operand: u16) -> Register {
        POINTERS.get(usize::from(operand)).copied().unwrap_or_else(|| {
            self.code.integer(
                MOVE,
                SCRATCH,
                At(FRAME, usize::from(operand) * size_of::<Pointer>()),
            );
            SCRATCH
        })
    }

    /// A register with a value that the operation `at` reads.
    fn fetch(&mut self, value: Value, at: usize) -> Register {
        if let Some(register) = self.held.iter().position(|&held| held == Some(value)) {
            return register as Register;
        }
        let to = self.vacate(at, at);
        self.held[usize::from(to)] = Some(value);
        match self.spilled.iter().position(|&spilled| spilled == Some(value)) {
            Some(place) => self.code.wide(LOAD, [to, 0], At(FRAME, self.spill_offset(place))),
            None => self.load(self.tape.ops[usize::from(value)], to),
        }
        to
    }

    /// A register for the result of the operation `at`, which may be one that it reads.
    fn result(&mut self, at: usize) -> Register {
        let to = self.vacate(at, at + 1);
        self.held[usize::from(to)] = Some(at as Value);
        to
    }

    /// Empties the register whose value is needed last from the operation `next` on.
    fn vacate(&mut self, at: usize, next: usize) -> Register {
        let ops = &self.tape.ops;
        let wait = |value: Option<Value>, from: usize| {
            let reader = |value| ops[from..].iter().position(|op| op.values().contains(&value));
            value.and_then(reader).unwrap_or(usize::MAX)
        };
        let waits = self.held.iter().map(|&held| wait(held, next));
        let (longest, register) = waits.zip(0..).max().expect("there are registers");
        let Some(value) = self.held[usize::from(register)].take() else { return register };
        let is_in_memory = self.spilled.contains(&Some(value))
            || matches!(
                ops[usize::from(value)],
                Op::Load { .. } | Op::Splat { .. } | Op::Constant { .. }
            );
        if longest < usize::MAX && !is_in_memory {
            let free = self.spilled.iter().position(|&spilled| wait(spilled, at) == usize::MAX);
            self.spilled.extend(free.is_none().then_some(None));
            let place = free.unwrap_or(self.spilled.len() - 1);
            self.spilled[place] = Some(value);
            self.code.wide(STORE, [register, 0], At(FRAME, self.spill_offset(place)));
        }
        register
    }

    fn spill_offset(&self, place: usize) -> usize {
        (self.tape.operands * size_of::<Pointer>()).next_multiple_of(VECTOR_BYTES)
            + place * VECTOR_BYTES
    }
}

fn constant(index: u16) -> Operand {
    At(CONSTANTS, usize::from(index) * size_of::<u64>())
}
