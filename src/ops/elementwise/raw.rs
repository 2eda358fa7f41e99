//! Elementwise operations outside the graph, for fused gradient rules and for work that has no gradient.

use std::sync::Arc;

use tensure_kernels::traits::{Function, MAX_OPERANDS, Map, Operand};
use tensure_kernels::{AnyDevice, Buffer, DType, Layout, Scalar, Sizes, ViewMut};

use super::input::AsInput;
use crate::autograd::Input;
use crate::error::Result;
use crate::raw::fusion::{Term, defer_map, is_deferring, is_worth_deferring};
use crate::raw::{RawTensor, densified};

/// A function of two operands, of which one may be a scalar.
pub fn binary(
    function: Function,
    mut a: impl AsInput<RawTensor>,
    mut b: impl AsInput<RawTensor>,
) -> Result<RawTensor> {
    launch(Map::Value(function), &mut [a.as_input(), b.as_input()], None)
}

/// `(x - mean) * scale + shift`.
pub fn normalize(home: &AnyDevice, operands: [&RawTensor; 4]) -> Result<RawTensor> {
    launch_on(Some(home), Map::Value(Function::Normalize), &mut operands.map(Input::Shared), None)
}

/// `a` where `mask` is true, else `b`. One of the two may be a scalar.
pub fn choose(
    mask: &RawTensor,
    mut a: impl AsInput<RawTensor>,
    mut b: impl AsInput<RawTensor>,
) -> Result<RawTensor> {
    launch(
        Map::Value(Function::Choose),
        &mut [Input::Shared(mask), a.as_input(), b.as_input()],
        None,
    )
}

/// The tensor in another element type, or itself if it has that type.
pub fn cast(x: &RawTensor, dtype: DType) -> Result<RawTensor> {
    if x.dtype() == dtype {
        return Ok(x.clone());
    }
    launch(Map::Value(Function::Convert), &mut [Input::Shared(x)], Some(dtype))
}

/// Runs a kernel. The result's type follows from the last tensor's unless `dtype` gives it.
#[inline]
pub(super) fn launch(
    map: Map,
    inputs: &mut [Input<'_, RawTensor>],
    dtype: Option<DType>,
) -> Result<RawTensor> {
    by_pointer!(launch_on, None, map, inputs, dtype)
}

/// [`launch`], with a new result on the handle `home`, if there is one.
pub(super) fn launch_on(
    home: Option<&AnyDevice>,
    map: Map,
    inputs: &mut [Input<'_, RawTensor>],
    dtype: Option<DType>,
) -> Result<RawTensor> {
    let Some(last) = inputs.iter().rev().find_map(Input::tensor) else {
        bail!(Argument, "an elementwise operation needs a tensor among its operands");
    };
    let dtype = dtype.unwrap_or_else(|| map.result_type(last.dtype()));
    // Most operands are row-major and of one shape.
    let is_like_last = |tensor: &RawTensor| tensor.sizes() == last.sizes() || tensor.rank() == 0;
    let layout = if inputs.iter().filter_map(Input::tensor).all(is_like_last)
        && last.layout().is_contiguous()
    {
        densified(last.shared_layout())
    } else {
        result_layout(inputs)?
    };
    if (is_worth_deferring(last.device(), layout.len())
        || inputs.iter().filter_map(Input::tensor).any(RawTensor::was_deferred))
        && let Some(deferred) = defer(home, map, inputs, dtype, &layout)?
    {
        return Ok(deferred);
    }

    let mut operands = [Operand::Scalar(Scalar::ZERO); MAX_OPERANDS];
    let (count, mut reused, mut device) = (inputs.len(), None, None);
    for (input, operand) in inputs.iter_mut().zip(&mut operands) {
        let tensor = match input {
            Input::Scalar(value) => {
                *operand = Operand::Scalar(*value);
                continue;
            }
            Input::Spare(tensor) => {
                if reused.is_none() && can_hold(tensor, &layout, dtype) {
                    (*operand, reused) = (Operand::Target, Some(&mut **tensor));
                    continue;
                }
                &**tensor
            }
            Input::Shared(tensor) => tensor,
            Input::Absent => unreachable!("a function has no optional operand"),
        };
        *operand = Operand::View(tensor.view()?);
        device = home.or(Some(tensor.device()));
    }
    let run = |buffer: &mut Buffer| {
        let own;
        let device = match device {
            Some(device) => device,
            None => {
                own = buffer.device().clone();
                &own
            }
        };
        device.map_elements(map, &operands[..count], ViewMut::new(buffer, &layout)?)
    };
    if let Some(tensor) = reused {
        run(tensor.unique_mut().expect("it has no other holder").0)?;
        return Ok(tensor.clone());
    }
    let mut buffer = device.expect("there is a tensor").allocate(dtype, layout.len())?;
    run(&mut buffer)?;
    Ok(RawTensor::new(buffer, layout))
}

/// Lets an operation wait inside `fused`. If it does not, a spare operand may now be the only holder of its buffer.
#[inline(never)]
fn defer(
    home: Option<&AnyDevice>,
    map: Map,
    inputs: &mut [Input<'_, RawTensor>],
    dtype: DType,
    layout: &Arc<Layout>,
) -> Result<Option<RawTensor>> {
    let term = |input: &Input<'_, RawTensor>| match input {
        Input::Scalar(value) => Term::Scalar(*value),
        _ => Term::Tensor(input.tensor().expect("a function has no optional operand").clone()),
    };
    if is_deferring()
        && let Some(device) =
            home.or(inputs.iter().rev().find_map(Input::tensor).map(RawTensor::device))
        && let Some(deferred) =
            defer_map(map, inputs.iter().map(term).collect(), device, dtype, layout)?
    {
        return Ok(Some(deferred));
    }
    for input in inputs {
        if let Input::Spare(tensor) = input {
            tensor.settle()?;
        }
    }
    Ok(None)
}

/// Whether a result can be written over `tensor`. A part of a larger buffer would keep all of it alive.
fn can_hold(tensor: &RawTensor, layout: &Layout, dtype: DType) -> bool {
    !tensor.is_shared() && tensor.dtype() == dtype && tensor.layout() == layout && tensor.is_whole()
}

/// The operands' sizes broadcast together. The order is row-major, unless all the operands that are
/// whole and gapless agree on another, as transposed and channels-last tensors do.
#[inline(never)]
fn result_layout(inputs: &[Input<'_, RawTensor>]) -> Result<Arc<Layout>> {
    let layouts = || inputs.iter().filter_map(Input::tensor).map(RawTensor::layout);
    let first = layouts().next().expect("there is a tensor");
    let mut sizes = *first.sizes();
    for other in layouts().skip(1).map(Layout::sizes) {
        if *other != sizes {
            sizes = broadcast(&sizes, other)?;
        }
    }
    let whole = || layouts().filter(|layout| *layout.sizes() == sizes);
    if !whole().any(Layout::is_contiguous) {
        let mut orders = whole().filter(|layout| layout.is_gapless()).map(Layout::strides);
        if let Some(strides) = orders.next()
            && orders.all(|other| other == strides)
        {
            return Layout::strided(&sizes, strides, 0).map(Arc::new);
        }
    }
    Layout::dense(&sizes).map(Arc::new)
}

fn broadcast(a: &Sizes, b: &Sizes) -> Result<Sizes> {
    let (mut sizes, shorter) = if a.len() >= b.len() { (*a, b) } else { (*b, a) };
    for (size, &other) in sizes.iter_mut().rev().zip(shorter.iter().rev()) {
        ensure!(
            *size == other || *size == 1 || other == 1,
            Shape,
            "cannot combine shapes {a} and {b}"
        );
        *size = if *size == 1 { other } else { *size };
    }
    Ok(sizes)
}

#[cfg(test)]
mod tests {
    use tensure_kernels::Device;
    use tensure_kernels::cpu::Cpu;

    use super::*;

    fn ones(sizes: &[usize]) -> RawTensor {
        RawTensor::full(&Cpu::default().erase(), DType::F32, sizes, Scalar::ONE).unwrap()
    }

    #[test]
    fn a_result_takes_only_a_whole_buffer_that_nothing_else_holds() {
        let place = |x: &RawTensor| std::ptr::from_ref(x.buffer().unwrap());
        let (held, spare) = (ones(&[4]), ones(&[4]));
        let start = place(&spare);
        assert_eq!(place(&binary(Function::Add, held.clone(), spare).unwrap()), start);
        assert_ne!(place(&binary(Function::Mul, held.clone(), 2.0).unwrap()), place(&held));
        let part = held.into_layout(Layout::dense(&[2]).unwrap());
        assert_eq!(binary(Function::Mul, part, 2.0).unwrap().buffer().unwrap().len(), 2);
    }

    #[test]
    fn a_result_keeps_the_order_that_its_operands_agree_on() {
        let turned = ones(&[2, 3]).transposed();
        let strides = |other: &RawTensor| {
            binary(Function::Add, &turned, other).unwrap().layout().strides().to_vec()
        };
        assert_eq!(strides(&turned), [1, 3]);
        assert_eq!(strides(&ones(&[2])), [1, 3]);
        assert_eq!(strides(&ones(&[3, 2])), [2, 1]);
    }
}
