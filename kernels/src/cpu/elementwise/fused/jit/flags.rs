//! Comparisons, and AVX-512's registers for their results, which have a bit for each lane.

use super::assembler::Register;
use crate::cpu::elementwise::tape::{Binary, Op, Value};

/// They are numbered from 1, since 0 stands for no mask.
const COUNT: usize = 7;

/// The value in each register. They are taken in turn.
#[derive(Default)]
pub struct Flags {
    held: [Option<Value>; COUNT],
    taken: usize,
}

impl Flags {
    pub fn take(&mut self, value: Value) -> Register {
        let index = self.taken % COUNT;
        (self.held[index], self.taken) = (Some(value), self.taken + 1);
        index as Register + 1
    }

    pub fn find(&self, value: Value) -> Option<Register> {
        self.held.iter().position(|&held| held == Some(value)).map(|index| index as Register + 1)
    }

    /// Whether the comparison `at` needs no vector: only selections read it, before its register is taken again.
    pub fn suffice(ops: &[Op], at: usize) -> bool {
        let (value, mut taken) = (at as Value, 0);
        ops[at + 1..].iter().all(|&op| match op {
            Op::Select([test, a, b]) if test == value => taken < COUNT && a != value && b != value,
            _ => {
                let compares = matches!(op, Op::Binary(op, _) if predicate(op).is_some());
                taken += usize::from(compares || matches!(op, Op::Select(_)));
                !op.values().contains(&value)
            }
        })
    }
}

/// The last byte of a comparison.
pub fn predicate(op: Binary) -> Option<u8> {
    match op {
        Binary::Equal => Some(0x00),
        Binary::Less => Some(0x11),
        Binary::LessOrEqual => Some(0x12),
        Binary::Unordered => Some(0x03),
        _ => None,
    }
}
