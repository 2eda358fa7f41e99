//! One step of an LSTM or a GRU, with PyTorch's order of gates.

use tensure_kernels::traits::Cell;
use tensure_kernels::{Device, Float};
use tensure_shapes::Shape;

use crate::autograd::Var;
use crate::error::Result;
use crate::ops::view;
use crate::raw::RawTensor;
use crate::tensor::Tensor;

/// What a layer carries from step to step, with the hidden state first. Other crates cannot name
/// it, which seals the trait.
pub struct Carried(pub(super) Vec<Var>);

/// The kind of a [`Recurrent`](super::Recurrent) layer.
pub trait Gates: Copy + Default + std::fmt::Debug + Send + Sync + 'static {
    /// What the layer carries: tensors of shape `S`.
    type State<S, E, D>;

    #[doc(hidden)]
    const CELL: Cell;

    #[doc(hidden)]
    fn erase<S, E, D>(state: &Self::State<S, E, D>) -> Carried;

    #[doc(hidden)]
    fn restore<S: Shape, E: Float, D: Device>(carried: Carried) -> Self::State<S, E, D>;
}

/// Input, forget, cell and output gates. The state is a hidden and a cell tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct LstmGates;

/// Reset, update and new gates. The state is a hidden tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct GruGates;

impl Gates for LstmGates {
    type State<S, E, D> = (Tensor<S, E, D>, Tensor<S, E, D>);

    const CELL: Cell = Cell::Lstm;

    fn erase<S, E, D>((hidden, cell): &Self::State<S, E, D>) -> Carried {
        Carried(vec![hidden.var.clone(), cell.var.clone()])
    }

    fn restore<S: Shape, E: Float, D: Device>(Carried(states): Carried) -> Self::State<S, E, D> {
        (Tensor::wrap(states[0].clone()), Tensor::wrap(states[1].clone()))
    }
}

impl Gates for GruGates {
    type State<S, E, D> = Tensor<S, E, D>;

    const CELL: Cell = Cell::Gru;

    fn erase<S, E, D>(hidden: &Tensor<S, E, D>) -> Carried {
        Carried(vec![hidden.var.clone()])
    }

    fn restore<S: Shape, E: Float, D: Device>(mut carried: Carried) -> Tensor<S, E, D> {
        Tensor::wrap(carried.0.remove(0))
    }
}

/// The new states, given the projections of the input and of the hidden state, and the old states.
pub(super) fn step(cell: Cell, projections: [&Var; 2], states: &[Var]) -> Result<Vec<Var>> {
    let inputs = [projections[0], projections[1], &states[cell.states() - 1]];
    let (old, views) = (inputs[2], [inputs[0].view()?, inputs[1].view()?, inputs[2].view()?]);
    let (rows, size) = (old.sizes()[0], old.sizes()[1]);
    let parts = move |all: &RawTensor, first: usize, count: usize| {
        Ok(all.with_layout(all.layout().narrow(1, first * size, count * size)?))
    };
    let kept = RawTensor::dense(old.device().cell_rows(cell, views)?, &[rows, cell.kept() * size])?;
    let new: Result<RawTensor> = parts(&kept, 0, cell.states());
    // The outputs stay until the last step, and must not keep gates that no gradient needs.
    let new = if inputs.iter().any(|input| input.needs_grad()) { new? } else { new?.compact()? };
    let new = Var::record(new, &inputs, |_| {
        let old = old.raw().clone();
        move |upstream, inputs| {
            let (views, starts) = ([kept.view()?, upstream.view()?, old.view()?], cell.gradients());
            let all = old.device().cell_rows_backward(cell, views)?;
            let all = RawTensor::dense(all, &[rows, (starts[2] + 1) * size])?;
            let counts = [cell.gates(), cell.gates(), 1];
            (0..3).try_for_each(|input| {
                inputs.add(input, |_| parts(&all, starts[input], counts[input]))
            })
        }
    });
    (0..cell.states()).map(|state| view::narrow(&new, 1, state * size, size)).collect()
}
