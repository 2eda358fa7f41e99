//! One step of an LSTM or a GRU, with PyTorch's order of gates.

use tensure_kernels::{Device, Float};
use tensure_shapes::Shape;

use crate::autograd::Var;
use crate::error::Result;
use crate::ops::elementwise::Function::{Add, Mul, Sigmoid, Sub, Tanh};
use crate::ops::elementwise::{binary, unary};
use crate::ops::view;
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

/// A kind of layer as plain values.
#[derive(Clone, Copy)]
pub struct Cell {
    pub(super) gates: usize,
    pub(super) states: usize,
    /// Takes the projections of the input and of the hidden state, and the states.
    pub(super) step: fn(Var, Var, &[Var]) -> Result<Vec<Var>>,
}

/// Input, forget, cell and output gates. The state is a hidden and a cell tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct LstmGates;

/// Reset, update and new gates. The state is a hidden tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct GruGates;

impl Gates for LstmGates {
    type State<S, E, D> = (Tensor<S, E, D>, Tensor<S, E, D>);

    const CELL: Cell = Cell { gates: 4, states: 2, step: lstm };

    fn erase<S, E, D>((hidden, cell): &Self::State<S, E, D>) -> Carried {
        Carried(vec![hidden.var.clone(), cell.var.clone()])
    }

    fn restore<S: Shape, E: Float, D: Device>(Carried(states): Carried) -> Self::State<S, E, D> {
        (Tensor::wrap(states[0].clone()), Tensor::wrap(states[1].clone()))
    }
}

impl Gates for GruGates {
    type State<S, E, D> = Tensor<S, E, D>;

    const CELL: Cell = Cell { gates: 3, states: 1, step: gru };

    fn erase<S, E, D>(hidden: &Tensor<S, E, D>) -> Carried {
        Carried(vec![hidden.var.clone()])
    }

    fn restore<S: Shape, E: Float, D: Device>(mut carried: Carried) -> Tensor<S, E, D> {
        Tensor::wrap(carried.0.remove(0))
    }
}

fn lstm(from_input: Var, from_hidden: Var, states: &[Var]) -> Result<Vec<Var>> {
    let (sums, size) = (binary(Add, from_hidden, from_input)?, states[0].sizes()[1]);
    let gate =
        |function, number: usize| unary(function, view::narrow(&sums, 1, number * size, size)?);
    let kept = binary(Mul, gate(Sigmoid, 1)?, &states[1])?;
    let cell = binary(Add, kept, binary(Mul, gate(Sigmoid, 0)?, gate(Tanh, 2)?)?)?;
    Ok(vec![binary(Mul, gate(Sigmoid, 3)?, unary(Tanh, &cell)?)?, cell])
}

fn gru(from_input: Var, from_hidden: Var, states: &[Var]) -> Result<Vec<Var>> {
    let size = states[0].sizes()[1];
    let part =
        |all: &Var, first: usize, count: usize| view::narrow(all, 1, first * size, count * size);
    let gates = unary(Sigmoid, binary(Add, part(&from_input, 0, 2)?, part(&from_hidden, 0, 2)?)?)?;
    let recalled = binary(Mul, part(&gates, 0, 1)?, part(&from_hidden, 2, 1)?)?;
    let new = unary(Tanh, binary(Add, recalled, part(&from_input, 2, 1)?)?)?;
    let kept = binary(Mul, binary(Sub, &states[0], &new)?, part(&gates, 1, 1)?)?;
    Ok(vec![binary(Add, kept, new)?])
}
