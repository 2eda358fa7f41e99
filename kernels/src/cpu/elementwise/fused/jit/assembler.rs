//! Encoding the few x86-64 instructions that a loop is made of.

/// A general register, or a vector register, by its number.
pub type Register = u8;

/// What an instruction's ModRM byte names.
#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    /// A base and a displacement.
    At(Register, usize),
    /// The sum of two registers.
    Indexed(Register, Register),
}

/// A vector instruction: the numbers of its opcode map and of its implied prefix, and its opcode.
#[derive(Clone, Copy)]
pub struct Vex(pub u8, pub u8, pub u8);

/// The second byte of a conditional jump.
#[derive(Clone, Copy)]
pub enum Condition {
    Below = 0x82,
    NotBelow = 0x83,
    Zero = 0x84,
    NotZero = 0x85,
    NotAbove = 0x86,
    Above = 0x87,
}

#[derive(Default)]
pub struct Assembler {
    pub bytes: Vec<u8>,
}

impl Assembler {
    /// An instruction on 512 bits, under the mask register with that number unless it is 0.
    pub fn zmm(
        &mut self,
        Vex(map, prefix, opcode): Vex,
        is_double: bool,
        [first, second, mask]: [Register; 3],
        operand: Operand,
    ) {
        let fifth_bit = if let Operand::Register(other) = operand { other >> 4 << 1 } else { 0 };
        let high = (high_bits(first, operand) | fifth_bit) << 5 | first & 16;
        let low = u8::from(is_double) << 7 | (!second & 15) << 3 | 4 | prefix;
        let length = 0x40 | (!second & 16) >> 1 | mask;
        self.bytes.extend([0x62, !high & 0xf0 | map, low, length, opcode]);
        // A displacement of one byte would count in operands, and not in bytes.
        self.modrm(first, operand, 0);
    }

    /// An instruction on 256 bits. One with no second register takes 0 for it.
    pub fn ymm(&mut self, vex: Vex, registers: [Register; 2], operand: Operand) {
        self.vex(vex, 1, registers, operand);
    }

    /// An instruction on 128 bits, or on one element.
    pub fn xmm(&mut self, vex: Vex, registers: [Register; 2], operand: Operand) {
        self.vex(vex, 0, registers, operand);
    }

    fn vex(&mut self, vex: Vex, length: u8, [first, second]: [Register; 2], operand: Operand) {
        let Vex(map, prefix, opcode) = vex;
        let (high, low) = (!high_bits(first, operand) << 5, (!second & 15) << 3 | length << 2);
        self.bytes.extend([0xc4, high | map, low | prefix, opcode]);
        self.modrm(first, operand, 127);
    }

    /// An instruction on 64-bit integers. `register` is an extension of some opcodes.
    pub fn integer(&mut self, opcode: &[u8], register: Register, operand: Operand) {
        self.bytes.push(0x48 | high_bits(register, operand));
        self.bytes.extend(opcode);
        self.modrm(register, operand, 127);
    }

    /// An instruction whose opcode holds its register: a push or a pop.
    pub fn stack(&mut self, opcode: u8, register: Register) {
        self.bytes.extend([0x40 | register >> 3, opcode | register & 7]);
    }

    /// Gives what [`link`](Self::link) needs to aim it.
    pub fn jump_if(&mut self, condition: Condition) -> usize {
        self.bytes.extend([0x0f, condition as u8, 0, 0, 0, 0]);
        self.bytes.len()
    }

    pub fn link(&mut self, jump: usize, destination: usize) {
        let distance = destination.wrapping_sub(jump) as u32;
        self.bytes[jump - 4..jump].copy_from_slice(&distance.to_le_bytes());
    }

    /// An address always has a SIB byte and a displacement, since then no register is a special case.
    fn modrm(&mut self, register: Register, operand: Operand, most_in_a_byte: u32) {
        const NO_INDEX: Register = 4;
        let register = (register & 7) << 3;
        let (base, index, displacement) = match operand {
            Operand::Register(other) => return self.bytes.push(0xc0 | register | other & 7),
            Operand::At(base, displacement) => (base, NO_INDEX, displacement as u32),
            Operand::Indexed(base, index) => (base, index, 0),
        };
        let (mode, len) = if displacement <= most_in_a_byte { (0x44, 1) } else { (0x84, 4) };
        self.bytes.extend([mode | register, (index & 7) << 3 | base & 7]);
        self.bytes.extend(&displacement.to_le_bytes()[..len]);
    }
}

/// The bits R, X and B: the fourth of the register, the index and the base.
fn high_bits(register: Register, operand: Operand) -> u8 {
    let (base, index) = match operand {
        Operand::Register(base) | Operand::At(base, _) => (base, 0),
        Operand::Indexed(base, index) => (base, index),
    };
    (register & 8) >> 1 | (index & 8) >> 2 | (base & 8) >> 3
}
