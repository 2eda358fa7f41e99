//! Choosing which of a kernel's values get memory.
//!
//! A value that only the kernel reads gets none. One that something else holds may never be read: it
//! may be a variable that is still in scope. So if it is cheap and its operands take no more memory than
//! it would, it is *inlined*: left as an expression, and computed again inside any kernel that reads it.

use std::sync::Arc;

use smallvec::SmallVec;
use tensure_kernels::traits::{Argument, Derivative, Extent, Function, Map};

use super::LARGE;
use super::builder::{Builder, Member, position};
use super::demand::Demand;
use super::node::{Deferred, Expression};
use crate::raw::RawTensor;

/// The most additions, or their like, that cost less than writing an element and reading it again.
const CHEAP: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Dropped,
    Inlined,
    Stored,
}

/// The fate of each member. `later` are the nodes that the next kernels compute.
pub(super) fn fates(builder: &Builder, later: &[Arc<Deferred>], demand: &Demand<'_>) -> Vec<Fate> {
    let members = &builder.members[..];
    let operands = |member: usize| {
        members[member].expression.pending().filter_map(|node| position(members, node))
    };
    let mut uses = vec![0; members.len()];
    (0..members.len()).flat_map(operands).for_each(|operand| uses[operand] += 1);
    let is_small = |Member { node, expression, value }: &Member| {
        node.len < LARGE
            || builder.instructions[*value].extent != Extent::Element
            || matches!(**expression, Expression::Reduce { .. })
    };
    // The source of a copy into a region is held by the caller, who is most likely done with it.
    let copied = demand.region.as_ref().and_then(|(id, _)| {
        members
            .iter()
            .rposition(|member| member.node.id == *id)
            .and_then(|copy| operands(copy).next())
    });

    let mut fates = Vec::with_capacity(members.len());
    for (index, member) in members.iter().enumerate() {
        let is_held = Arc::strong_count(&member.node) > 1 + uses[index];
        let is_leaf = |node: &Deferred| {
            position(members, node)
                .is_some_and(|at| fates[at] == Fate::Stored || is_small(&members[at]))
        };
        let can_inline = || {
            let mut replay = Replay::default();
            let room = if copied == Some(index) {
                usize::MAX
            } else if Arc::strong_count(&member.node) == 2 + uses[index]
                && reads_along(later, &member.node)
            {
                // Its one reader is next, and storing it would move its bytes three times.
                member.node.bytes().saturating_mul(3)
            } else {
                member.node.bytes().saturating_mul(5) / 4
            };
            !is_small(member) && replay.add(&member.expression, &is_leaf) && replay.bytes <= room
        };
        fates.push(match demand.has(&member.node) {
            false if !is_held => Fate::Dropped,
            false if can_inline() => Fate::Inlined,
            _ => Fate::Stored,
        });
    }
    for index in (0..members.len()).rev() {
        for operand in operands(index) {
            if fates[index] == Fate::Inlined && fates[operand] == Fate::Dropped {
                fates[operand] =
                    if is_small(&members[operand]) { Fate::Stored } else { Fate::Inlined };
            }
        }
    }
    fates
}

/// Whether any of `readers` goes through all of a node, along its memory.
fn reads_along(readers: &[Arc<Deferred>], node: &Arc<Deferred>) -> bool {
    let is_along = |tensor: &RawTensor| {
        tensor.storage.pending().is_some_and(|read| Arc::ptr_eq(read, node))
            && tensor.is_whole()
            && tensor.layout.is_gapless()
            && tensor.layout.inner_stride() == 1
    };
    readers
        .iter()
        .filter_map(|reader| reader.expression())
        .any(|reader| reader.tensors().any(is_along))
}

/// Whether a node is cheap, and reads far less memory than it would take.
pub(super) fn is_made_of_broadcasts(node: &Deferred) -> bool {
    let mut replay = Replay::default();
    node.expression().is_some_and(|expression| replay.add(&expression, &|_| false))
        && replay.bytes <= node.bytes() / 16
}

/// What it takes to compute a value again.
#[derive(Default)]
struct Replay {
    cost: usize,
    /// The buffers that it reads, by their addresses, and their bytes together.
    leaves: SmallVec<[usize; 8]>,
    bytes: usize,
}

impl Replay {
    /// Says whether it is still cheap. A node that `is_leaf` will have memory.
    fn add(&mut self, expression: &Expression, is_leaf: &dyn Fn(&Deferred) -> bool) -> bool {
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
