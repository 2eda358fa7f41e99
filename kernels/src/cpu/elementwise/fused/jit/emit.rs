//! Turning a tape into a loop over rows. Each row is taken in vectors of 512 bits where the processor has
//! them, then in those of 256, of which the last is masked.

use super::assembler::Operand::{At, Indexed};
use super::assembler::{Assembler, Condition, Operand, Register, Vex};
use super::flags::{Flags, predicate};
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
/// The vectors of 256 bits in which a sum is taken. With them it has the order, and so the bits, of the plain kernel's.
const ACCUMULATORS: u8 = 4;
const WIDE_BYTES: usize = 64;
/// The vector registers that only AVX-512 has start here, and are as many.
const UPPER: Register = 16;

/// Opcodes whose prefix is that of the tape's floats.
const LOAD: u8 = 0x10;
const STORE: u8 = 0x11;

const MASKED_LOAD: Vex = Vex(2, 1, 0x2c);
const MASKED_STORE: Vex = Vex(2, 1, 0x2e);
const BLEND: Vex = Vex(3, 1, 0x4a);
const EXTRACT_HALF: Vex = Vex(3, 1, 0x19);
const BLEND_BY_FLAGS: Vex = Vex(2, 1, 0x65);
const FLAGS_TO_VECTOR: Vex = Vex(2, 2, 0x38);
const VECTOR_TO_FLAGS: Vex = Vex(2, 2, 0x39);
const EXTRACT_WIDE_HALF: Vex = Vex(3, 1, 0x1b);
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
pub fn emit(tape: &Tape, has_avx512: bool) -> (Vec<u8>, usize) {
    let count = tape.ops.iter().filter(|op| matches!(op, Op::Sum { .. })).count();
    assert!(count <= MOST_SUMS && !(count > 0 && tape.is_double));
    let sums = Vec::from_iter((1..=count as u8).map(|sum| MASK - sum * ACCUMULATORS));
    let mut emitter = Emitter {
        tape,
        code: Assembler::default(),
        held: Vec::new(),
        flags: Flags::default(),
        spilled: vec![None],
        sums: &sums,
        widest: if has_avx512 { Form::Wide } else { Form::Whole },
        form: Form::Whole,
    };
    emitter.function();
    let frame = emitter.spill_offset(emitter.spilled.len());
    (emitter.code.bytes, frame)
}

/// The vectors that a body works on.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Wide,
    Whole,
    Masked,
}

impl Form {
    fn bytes(self) -> usize {
        if self == Self::Wide { WIDE_BYTES } else { VECTOR_BYTES }
    }
}

struct Emitter<'a> {
    tape: &'a Tape,
    code: Assembler,
    /// The value in each vector register that a body may use, and in each place for a spill.
    held: Vec<(Register, Option<Value>)>,
    spilled: Vec<Option<Value>>,
    flags: Flags,
    /// The first accumulator of each sum.
    sums: &'a [Register],
    widest: Form,
    form: Form,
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
        // An instruction on 256 bits clears the rest of its register too.
        sums.iter().for_each(|&sum| self.clear(sum));
        if !sums.is_empty() || self.widest == Form::Wide {
            self.groups();
        }
        self.code.integer(COMPARE, OFFSET, Operand::Register(WHOLE_BYTES));
        let skip = self.code.jump_if(Condition::NotBelow);
        self.body(Form::Whole, 0);
        self.code.integer(COMPARE, OFFSET, Operand::Register(WHOLE_BYTES));
        let again = self.code.jump_if(Condition::Below);
        self.code.link(again, skip);
        self.code.link(skip, self.code.bytes.len());
        sums.iter().for_each(|&sum| self.add_lanes(sum));

        self.code.integer(TEST, MASK_ADDRESS, Operand::Register(MASK_ADDRESS));
        let skip = self.code.jump_if(Condition::Zero);
        self.code.ymm(self.packed(LOAD), [MASK, 0], At(MASK_ADDRESS, 0));
        self.body(Form::Masked, 1);
        for &sum in sums {
            let lanes = self.spill_offset(0);
            self.code.ymm(self.packed(STORE), [sum + 1, 0], At(FRAME, lanes));
            for lane in (lanes..lanes + VECTOR_BYTES).step_by(size_of::<f32>()) {
                self.code.xmm(ADD_ONE, [sum, sum], At(FRAME, lane));
            }
        }
        self.code.link(skip, self.code.bytes.len());

        let mut sums = sums.iter();
        for &op in &self.tape.ops {
            let Op::Sum { operand, divisor, .. } = op else { continue };
            let sum = *sums.next().expect("each has its registers");
            if let Some(index) = divisor {
                self.code.xmm(DIVIDE_ONE, [sum, sum], constant(index));
            }
            let to = At(self.pointer(operand), 0);
            self.code.xmm(STORE_ONE, [sum, 0], to);
        }
    }

    /// Goes through the row in groups of the widest vectors, one for each accumulator, and then joins those.
    fn groups(&mut self) {
        let form = self.widest;
        let bytes = match self.sums {
            [] => form.bytes(),
            _ => usize::from(ACCUMULATORS) * VECTOR_BYTES,
        };
        let accumulators = (bytes / form.bytes()) as u8;
        let compare_next = |code: &mut Assembler| {
            code.integer(LOAD_ADDRESS, SCRATCH, At(OFFSET, bytes));
            code.integer(COMPARE, SCRATCH, Operand::Register(WHOLE_BYTES));
        };
        compare_next(&mut self.code);
        let skip = self.code.jump_if(Condition::Above);
        for &sum in self.sums {
            (sum + 1..sum + accumulators).for_each(|other| self.clear(other));
        }
        let start = self.code.bytes.len();
        (0..accumulators).for_each(|accumulator| self.body(form, accumulator));
        compare_next(&mut self.code);
        let again = self.code.jump_if(Condition::NotAbove);
        self.code.link(again, start);
        for &sum in self.sums {
            let half = accumulators / 2;
            (sum..sum + half).for_each(|to| self.binary(Binary::Add, to, [to, to + half]));
            if form == Form::Wide {
                self.vector(EXTRACT_WIDE_HALF, [sum, 0], Operand::Register(sum + 1));
                self.code.bytes.push(1);
            }
            self.code.ymm(self.packed(opcode(Binary::Add)), [sum, sum], Operand::Register(sum + 1));
        }
        self.code.link(skip, self.code.bytes.len());
    }

    fn clear(&mut self, register: Register) {
        self.code.ymm(self.packed(opcode(Binary::Xor)), [register; 2], Operand::Register(register));
    }

    /// Leaves the sum of a vector's lanes in its first.
    fn add_lanes(&mut self, sum: Register) {
        let (add, other) = (self.packed(opcode(Binary::Add)), sum + 1);
        self.code.ymm(EXTRACT_HALF, [sum, 0], Operand::Register(other));
        self.code.bytes.push(1);
        self.code.xmm(add, [sum, sum], Operand::Register(other));
        for (swap, second) in [(UNPACK_HIGH, sum), (DUPLICATE_ODD, 0)] {
            self.code.xmm(swap, [other, second], Operand::Register(sum));
            self.code.xmm(add, [sum, sum], Operand::Register(other));
        }
    }

    /// Computes one vector, and moves on. Terms are added to that accumulator, or if masked replace it.
    fn body(&mut self, form: Form, accumulator: u8) {
        let is_masked = form == Form::Masked;
        let upper = UPPER..if form == Form::Wide { 2 * UPPER } else { UPPER };
        let free = (0..self.sums.last().copied().unwrap_or(MASK)).chain(upper);
        (self.form, self.flags) = (form, Flags::default());
        self.held = free.map(|register| (register, None)).collect();
        self.spilled.fill(None);
        let mut sums = self.sums.iter().map(|sum| sum + accumulator);
        for (at, &op) in self.tape.ops.iter().enumerate() {
            if form == Form::Wide && self.with_flags(at) {
                continue;
            }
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
                    self.vector(self.packed(0x51), [to, 0], Operand::Register(a));
                }
                Op::Select(_) => {
                    let to = self.result(at);
                    self.vector(BLEND, [to, c], Operand::Register(b));
                    self.code.bytes.push(a << 4);
                }
                Op::Store { operand, .. } => {
                    let to = Indexed(self.pointer(operand), OFFSET);
                    let (store, mask) =
                        if is_masked { (MASKED_STORE, MASK) } else { (self.packed(STORE), 0) };
                    self.vector(store, [a, mask], to);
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
        self.code.integer(LOAD_ADDRESS, OFFSET, At(OFFSET, form.bytes()));
    }

    /// Writes the operation `at` if it is one that AVX-512 does through its flags, and says whether it is.
    fn with_flags(&mut self, at: usize) -> bool {
        let ops = &self.tape.ops;
        match ops[at] {
            Op::Binary(op, values) if predicate(op).is_some() => {
                let (from, flags) =
                    (values.map(|value| self.fetch(value, at)), self.flags.take(at as Value));
                self.binary(op, flags, from);
                if !Flags::suffice(ops, at) {
                    let to = self.result(at);
                    self.vector(FLAGS_TO_VECTOR, [to, 0], Operand::Register(flags));
                }
            }
            Op::Select([test, a, b]) => {
                let flags = self.flags.find(test).unwrap_or_else(|| {
                    let (from, flags) = (self.fetch(test, at), self.flags.take(test));
                    self.vector(VECTOR_TO_FLAGS, [flags, 0], Operand::Register(from));
                    flags
                });
                let ([a, b], to) = ([a, b].map(|value| self.fetch(value, at)), self.result(at));
                self.code.zmm(
                    BLEND_BY_FLAGS,
                    self.tape.is_double,
                    [to, b, flags],
                    Operand::Register(a),
                );
            }
            _ => return false,
        }
        true
    }

    /// An instruction on the body's vectors.
    fn vector(&mut self, vex: Vex, [first, second]: [Register; 2], operand: Operand) {
        match self.form {
            Form::Wide => self.code.zmm(vex, self.tape.is_double, [first, second, 0], operand),
            Form::Whole | Form::Masked => self.code.ymm(vex, [first, second], operand),
        }
    }

    fn packed(&self, opcode: u8) -> Vex {
        Vex(1, self.tape.is_double.into(), opcode)
    }

    fn binary(&mut self, op: Binary, to: Register, [a, b]: [Register; 2]) {
        self.vector(self.packed(opcode(op)), [to, a], Operand::Register(b));
        self.code.bytes.extend(predicate(op));
    }

    fn load(&mut self, op: Op, to: Register) {
        let broadcast = Vex(2, 1, 0x18 + u8::from(self.tape.is_double));
        let (load, mask, from) = match op {
            Op::Constant { index } => (broadcast, 0, constant(index)),
            Op::Splat { operand } => (broadcast, 0, At(self.pointer(operand), 0)),
            Op::Load { operand } | Op::Read { operand } => {
                let (load, mask) = match self.form {
                    Form::Masked => (MASKED_LOAD, MASK),
                    Form::Whole | Form::Wide => (self.packed(LOAD), 0),
                };
                (load, mask, Indexed(self.pointer(operand), OFFSET))
            }
            _ => unreachable!("any other value is in a register, or spilled"),
        };
        self.vector(load, [to, mask], from);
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
        if let Some(&(register, _)) = self.held.iter().find(|held| held.1 == Some(value)) {
            return register;
        }
        let to = self.place(value, at, at);
        match self.spilled.iter().position(|&spilled| spilled == Some(value)) {
            Some(place) => {
                self.vector(self.packed(LOAD), [to, 0], At(FRAME, self.spill_offset(place)))
            }
            None => self.load(self.tape.ops[usize::from(value)], to),
        }
        to
    }

    /// A register for the result of the operation `at`, which may be one that it reads.
    fn result(&mut self, at: usize) -> Register {
        self.place(at as Value, at, at + 1)
    }

    /// Gives `new` the register whose value is needed last from the operation `next` on.
    fn place(&mut self, new: Value, at: usize, next: usize) -> Register {
        let ops = &self.tape.ops;
        let wait = |value: Option<Value>, from: usize| {
            let reader = |value| ops[from..].iter().position(|op| op.values().contains(&value));
            value.and_then(reader).unwrap_or(usize::MAX)
        };
        let waits = self.held.iter().map(|held| wait(held.1, next));
        let (longest, index) = waits.zip(0usize..).max().expect("there are registers");
        let register = self.held[index].0;
        let Some(value) = self.held[index].1.replace(new) else { return register };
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
            self.vector(self.packed(STORE), [register, 0], At(FRAME, self.spill_offset(place)));
        }
        register
    }

    fn spill_offset(&self, place: usize) -> usize {
        (self.tape.operands * size_of::<Pointer>()).next_multiple_of(WIDE_BYTES)
            + place * self.widest.bytes()
    }
}

fn constant(index: u16) -> Operand {
    At(CONSTANTS, usize::from(index) * size_of::<u64>())
}

fn opcode(op: Binary) -> u8 {
    match op {
        Binary::Add => 0x58,
        Binary::Sub => 0x5c,
        Binary::Mul => 0x59,
        Binary::Div => 0x5e,
        Binary::Lesser => 0x5d,
        Binary::Greater => 0x5f,
        Binary::And => 0x54,
        Binary::AndNot => 0x55,
        Binary::Or => 0x56,
        Binary::Xor => 0x57,
        Binary::Equal | Binary::Less | Binary::LessOrEqual | Binary::Unordered => 0xc2,
    }
}
