//! The `f32` loops on plain slices, for kernels that apply a function to what they have just made.

use super::floats;
use super::run::{GROUP, Loop, Run, Strip};
use crate::DType;
use crate::traits::Map;

/// A function of one or two `f32`. It gives the same bits as the elementwise kernel.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct RowLoop(Loop);

impl RowLoop {
    /// The loop of `map`, if that takes this many operands.
    pub fn find(map: Map, operands: usize) -> Option<Self> {
        floats::find(map, DType::F32).filter(|_| map.arity() == Some(operands)).map(Self)
    }

    /// Replaces each value with the function of it and, if that takes two, of one of `others`.
    pub fn apply(self, values: &mut [f32], others: &[f32]) {
        let (groups, rest) = values.as_chunks_mut::<GROUP>();
        let (other_groups, other_rest) = others.as_chunks::<GROUP>();
        self.apply_to_groups(groups, other_groups);
        if !rest.is_empty() {
            let (mut last, mut other) = ([[0.0; GROUP]], [[0.0; GROUP]]);
            last[0][..rest.len()].copy_from_slice(rest);
            other[0][..other_rest.len()].copy_from_slice(other_rest);
            self.apply_to_groups(&mut last, &other);
            rest.copy_from_slice(&last[0][..rest.len()]);
        }
    }

    fn apply_to_groups(self, values: &mut [[f32; GROUP]], others: &[[f32; GROUP]]) {
        let (groups, output) = (values.len(), values.as_mut_ptr().cast::<u8>());
        let strip = |start| Strip { start, dtype: DType::F32, repeats: false };
        let inputs = [strip(output.cast_const()), strip(others.as_ptr().cast())];
        let inputs = &inputs[..if others.len() == groups { 2 } else { 1 }];
        // SAFETY: each input has this many groups, and the output is the first of them.
        (self.0)(unsafe { Run::new(inputs, output, DType::F32, groups) });
    }
}
