//! Choosing which of a kernel's values get memory.
//!
//! A value that only the kernel reads gets none. One that something else holds may never be read: it
//! may be a variable that is still in scope. So if it is cheap and its operands take no more memory than
//! it would, it is *inlined*: left as an expression, and computed again inside any kernel that reads it.

use std::sync::Arc;

use tensure_kernels::traits::Extent;

use super::LARGE;
use super::builder::{Builder, Member, position};
use super::demand::Demand;
use super::node::{Deferred, Expression};
use super::replay::Replay;
use crate::raw::RawTensor;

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
