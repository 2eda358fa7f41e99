//! What it costs to compute a value again, in place of storing it.

use smallvec::SmallVec;
use tensure_kernels::traits::{Argument, Derivative, Function, Map};

use super::node::{Deferred, Expression};

/// The most additions, or their like, that cost less than writing an element and reading it again.
const CHEAP: usize = 12;

/// Whether a node is cheap, and reads far less memory than it would take.
pub(super) fn is_made_of_broadcasts(node: &Deferred) -> bool {
    let mut replay = Replay::default();
    node.expression().is_some_and(|expression| replay.add(&expression, &|_| false))
        && replay.bytes <= node.bytes() / 16
}

/// What it takes to compute a value again.
#[derive(Default)]
pub(super) struct Replay {
    cost: usize,
    /// The buffers that it reads, by their addresses, and their bytes together.
    leaves: SmallVec<[usize; 8]>,
    pub bytes: usize,
}

impl Replay {
    /// Says whether it is still cheap. A node that `is_leaf` will have memory.
    pub fn add(&mut self, expression: &Expression, is_leaf: &dyn Fn(&Deferred) -> bool) -> bool {
        self.cost += match expression {
            Expression::Map(map, _) => cost(*map),
            Expression::Concat(..) => 1,
            _ => return false,
        };
        self.cost <= CHEAP
            && expression.tensors().all(|tensor| {
                let storage = &tensor.storage;
                if let Some(node) = storage.pending().filter(|node| !is_leaf(node)) {
                    return node
                        .expression()
                        .is_some_and(|expression| self.add(&expression, is_leaf));
                }
                if !self.leaves.contains(&storage.address()) {
                    self.leaves.push(storage.address());
                    // A large part of a buffer is taken to have siblings, which keep the rest alive anyway.
                    let part = tensor.layout.len().min(storage.len());
                    let len = if part >= storage.len() / 4 { part } else { storage.len() };
                    self.bytes += len * storage.dtype().size();
                }
                true
            })
    }
}

fn cost(map: Map) -> usize {
    let function = map.function();
    let reads_result = |input: u8| {
        matches!(
            function.derivative(input.into()),
            Some(Derivative::Kernel(_, [_, Argument::Output]))
        )
    };
    match map {
        Map::Gradient(_, input) if reads_result(input) => 2,
        _ if function as usize >= Function::FIRST_COSTLY as usize => 8,
        _ if matches!(
            function,
            Function::Div | Function::Recip | Function::Sqrt | Function::Rsqrt
        ) =>
        {
            2
        }
        _ => 1,
    }
}
