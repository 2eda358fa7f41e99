//! Turning a tape into a loop of AVX2 instructions over rows, whose last vector is masked.

use super::assembler::Operand::{At, Indexed};
use super::assembler::{Assembler, Condition, Operand, Register, Vex};
use super::tape::{Binary, Op, Tape, Value};
use super::{MOST_SUMS, Pointer, VECTOR_BYTES};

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

const LOAD: Vex = Vex(1, 0, 0x10);
const STORE: Vex = Vex(1, 0, 0x11);
const MASKED_LOAD: Vex = Vex(2, 1, 0x2c);
const MASKED_STORE: Vex = Vex(2, 1, 0x2e);
const BLEND: Vex = Vex(3, 1, 0x4a);
const EXTRACT_HALF: Vex = Vex(3, 1, 0x19);
const UNPACK_HIGH: Vex = Vex(1, 1, 0x15);
const DUPLICATE_ODD: Vex = Vex(1, 2, 0x16);

const MOVE: &[u8] = &[0x8b];
const ADD: &[u8] = &[0x03];
const ADD_TO_MEMORY: &[u8] = &[0x01];
const TEST: &[u8] = &[0x85];
const COMPARE: &[u8] = &[0x3b];
const XOR: &[u8] = &[0x33];
/// With a byte, and the extension that makes it an addition.
const ADD_BYTE: (&[u8], Register) = (&[0x83], 0);
const DECREMENT: (&[u8], Register) = (&[0xff], 1);
const PREFETCH: (&[u8], Register) = (&[0x0f, 0x18], 1);
const PUSH: u8 = 0x50;
const POP: u8 = 0x58;
const ZERO_UPPER_AND_RETURN: [u8; 4] = [0xc5, 0xf8, 0x77, 0xc3];

/// The code, and the bytes of its frame.
pub fn emit(tape: &Tape) -> (Vec<u8>, usize) {
    let sums = tape.ops.iter().filter(|op| matches!(op, Op::Sum { .. })).count();
    assert!(sums <= MOST_SUMS);
    let mut emitter = Emitter {
        tape,
        code: Assembler::default(),
        held: vec![None; MASK as usize - sums],
        spilled: Vec::new(),
        is_masked: false,
    };
    emitter.function(sums as u8);
    let frame = emitter.spill_offset(emitter.spilled.len());
    (emitter.code.bytes, frame)
}

struct Emitter<'a> {
    tape: &'a Tape,
    code: Assembler,
    /// The value in each vector register, and in each place for a spill.
    held: Vec<Option<Value>>,
    spilled: Vec<Option<Value>>,
    is_masked: bool,
}

impl Emitter<'_> {
    fn function(&mut self, sums: u8) {
        let pointers = &POINTERS[..self.tape.operands.min(POINTERS.len())];
        let saved = pointers.get(2..).unwrap_or_default();
        saved.iter().for_each(|&register| self.code.stack(PUSH, register));
        for (operand, &register) in pointers.iter().enumerate() {
            self.code.integer(MOVE, register, At(FRAME, operand * size_of::<Pointer>()));
        }

        let row = self.code.bytes.len();
        (MASK - sums..MASK).for_each(|sum| self.binary(Binary::Xor, sum, [sum, sum]));
        self.code.integer(XOR, OFFSET, Operand::Register(OFFSET));
        self.unless_zero(WHOLE_BYTES, |this| {
            let start = this.code.bytes.len();
            this.body(false);
            this.code.integer(ADD_BYTE.0, ADD_BYTE.1, Operand::Register(OFFSET));
            this.code.bytes.push(VECTOR_BYTES as u8);
            this.code.integer(COMPARE, OFFSET, Operand::Register(WHOLE_BYTES));
            let jump = this.code.jump_if(Condition::Below);
            this.code.link(jump, start);
        });
        self.unless_zero(MASK_ADDRESS, |this| {
            this.code.wide(LOAD, [MASK, 0], At(MASK_ADDRESS, 0));
            this.body(true);
        });
        self.write_sums();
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

    fn unless_zero(&mut self, register: Register, then: fn(&mut Self)) {
        self.code.integer(TEST, register, Operand::Register(register));
        let jump = self.code.jump_if(Condition::Zero);
        then(self);
        self.code.link(jump, self.code.bytes.len());
    }

    fn body(&mut self, is_masked: bool) {
        self.is_masked = is_masked;
        self.held.fill(None);
        self.spilled.fill(None);
        let mut sum = MASK;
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
                    let term = if is_masked { self.result(at) } else { a };
                    if is_masked {
                        self.binary(Binary::And, term, [a, MASK]);
                    }
                    sum -= 1;
                    self.binary(Binary::Add, sum, [sum, term]);
                }
                Op::Prefetch { operand } => {
                    let line = Indexed(self.pointer(operand), OFFSET);
                    self.code.integer(PREFETCH.0, PREFETCH.1, line);
                }
            }
        }
    }

    /// Adds the lanes of each sum by halves. No other value is in use by then.
    fn write_sums(&mut self) {
        let (add, mut sum, half) = (self.packed(0x58), MASK, 0);
        let scalar = |opcode| Vex(1, 2 + u8::from(self.tape.is_double), opcode);
        let (divide, store) = (scalar(0x5e), scalar(0x11));
        for &op in &self.tape.ops {
            let Op::Sum { operand, divisor, .. } = op else { continue };
            sum -= 1;
            self.code.wide(EXTRACT_HALF, [sum, 0], Operand::Register(half));
            self.code.bytes.push(1);
            self.code.narrow(add, [sum, sum], Operand::Register(half));
            let swaps = [(UNPACK_HIGH, sum), (DUPLICATE_ODD, 0)];
            for &(swap, second) in &swaps[..2 - usize::from(self.tape.is_double)] {
                self.code.narrow(swap, [half, second], Operand::Register(sum));
                self.code.narrow(add, [sum, sum], Operand::Register(half));
            }
            if let Some(index) = divisor {
                self.code.narrow(divide, [sum, sum], constant(index));
            }
            let to = At(self.pointer(operand), 0);
            self.code.narrow(store, [sum, 0], to);
        }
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
