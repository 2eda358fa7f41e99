//! The contiguous fast path: `f32` operands that are each one row-major run, or one value.
//!
//! This is most calls, and on a small tensor the driver's setting up would cost more than the work.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::floats;
use super::run::{GROUP, Loop, Run, Strip};
use crate::cpu::parallel;
use crate::traits::{Function, MAX_OPERANDS, Map, Operand};
use crate::{DType, Element, Result, ViewMut};

/// Where an operand's element at position zero is, or its one value.
#[derive(Clone, Copy)]
enum Input {
    Run(*const f32),
    Repeated(f32),
}

struct Work<'a> {
    body: Loop,
    inputs: &'a [Input],
    output: *mut f32,
}

// SAFETY: tasks share it to read the inputs, and each writes only its own range of the output.
unsafe impl Sync for Work<'_> {}

/// Computes `map` if this path can, and says whether it did.
#[inline]
pub(super) fn attempt(
    map: Map,
    operands: &[Operand<'_>],
    target: &mut ViewMut<'_>,
) -> Result<bool> {
    let layout = target.layout;
    if target.buffer.dtype() != DType::F32 || !layout.is_contiguous() {
        return Ok(false);
    }
    let (Some(body), len @ 1..) = (floats::find(map, DType::F32), layout.len()) else {
        return Ok(false);
    };
    if map.arity() != Some(operands.len()) {
        return Ok(false);
    }
    let output = target.buffer.host_mut::<f32>()?[layout.offset()..].as_mut_ptr();
    let mut inputs = [Input::Run(output); MAX_OPERANDS];
    for (input, operand) in inputs.iter_mut().zip(operands) {
        match *operand {
            Operand::Target => {}
            Operand::Scalar(value) => *input = Input::Repeated(f32::from_scalar(value)),
            Operand::View(view) => {
                let from = view.layout();
                if view.dtype() != DType::F32 || (from.sizes() != layout.sizes() && from.rank() > 0)
                {
                    return Ok(false);
                }
                let elements = &view.buffer().host::<f32>()?[from.offset()..];
                *input = if from.rank() > 0 && from.is_contiguous() {
                    Input::Run(elements.as_ptr())
                } else if from.is_uniform() {
                    Input::Repeated(elements[0])
                } else {
                    return Ok(false);
                };
            }
        }
    }
    let is_costly = map.function() as usize >= Function::FIRST_COSTLY as usize;
    let grain = if is_costly { parallel::GRAIN / 4 } else { parallel::GRAIN };
    let work = Work { body, inputs: &inputs[..operands.len()], output };
    // SAFETY: views stay inside their buffers, each run has the target's `len` elements, and the
    // tasks' ranges are disjoint. Only `Operand::Target` can be in the target's buffer.
    parallel::for_each_range(len, grain, |positions| unsafe { work.compute(positions) });
    Ok(true)
}

impl Work<'_> {
    /// # Safety
    /// The output and each run must have elements at these positions. Nothing else may use the
    /// output's, except a run that is the output itself.
    #[inline(always)]
    unsafe fn compute(&self, positions: Range<usize>) {
        let (groups, tail) = (positions.len() / GROUP, positions.len() % GROUP);
        let (mut strips, count) = (Strip::UNUSED, self.inputs.len());
        let mut padded = [const { MaybeUninit::<[f32; GROUP]>::uninit() }; MAX_OPERANDS];
        let strip =
            |start: *const f32, repeats| Strip { start: start.cast(), dtype: DType::F32, repeats };
        // SAFETY: each run, and the output, has `groups` groups and `tail` more elements from the
        // first position. What repeats or is left over is read from a whole group on the stack.
        unsafe {
            for (index, input) in self.inputs.iter().enumerate() {
                strips[index] = match *input {
                    Input::Run(start) => strip(start.add(positions.start), false),
                    Input::Repeated(value) => {
                        strip(padded[index].write([value; GROUP]).as_ptr(), true)
                    }
                };
            }
            let output = self.output.add(positions.start);
            if groups > 0 {
                (self.body)(Run::new(&strips[..count], output.cast(), DType::F32, groups));
            }
            if tail == 0 {
                return;
            }
            for (index, input) in self.inputs.iter().enumerate() {
                if let Input::Run(start) = *input {
                    let group = padded[index].write([0.0; GROUP]).as_mut_ptr();
                    group.copy_from_nonoverlapping(start.add(positions.end - tail), tail);
                    strips[index] = strip(group, false);
                }
            }
            let mut last = [0f32; GROUP];
            (self.body)(Run::new(&strips[..count], last.as_mut_ptr().cast(), DType::F32, 1));
            output.add(groups * GROUP).copy_from_nonoverlapping(last.as_ptr(), tail);
        }
    }
}
