//! The nodes that wait in a scope, and the order in which they become kernels.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use tensure_kernels::ViewMut;

use super::LARGE;
use super::builder::{Builder, Refusal};
use super::demand::Demand;
use super::launch::launch;
use super::node::{Deferred, lock};
use super::storage::Storage;
use crate::context::IdMap;
use crate::error::Result;
use crate::sorting::sort_by_key;

/// The most nodes that wait to be looked at.
const MOST_WAITING: usize = 96;
/// The most large buffers that may live on only because waiting nodes read them.
const MOST_PINNED: usize = 2;

/// Its lock is held while kernels run, so a thread that needs a node waits for whoever computes it.
#[derive(Default)]
pub(super) struct Graph(Mutex<Nodes>);

#[derive(Default)]
struct Nodes {
    /// In the order of their making. A node that nothing holds is never computed.
    waiting: Vec<Weak<Deferred>>,
    /// Those that are [inlined](Deferred::is_inlined).
    inlined: Vec<Weak<Deferred>>,
    /// Those that are [lazy](super::lazy), in the order of their making.
    lazy: Vec<Weak<Deferred>>,
    /// The large buffers that the waiting ones read, counted once for each use.
    reads: usize,
}

impl Graph {
    pub fn add(&self, node: &Arc<Deferred>) {
        let nodes = &mut *lock(&self.0);
        nodes.waiting.push(Arc::downgrade(node));
        let before = nodes.reads;
        nodes.reads += large_inputs(node).len();
        let may_pin = nodes.reads > 2 * MOST_PINNED && nodes.reads / 2 > before / 2;
        if nodes.waiting.len() >= MOST_WAITING || may_pin && nodes.pinned() > MOST_PINNED {
            let waiting = nodes.take_waiting();
            nodes.sweep(waiting, &mut Demand::default());
        }
    }

    /// Adds a node whose operands have their elements, and which no kernel need compute but those that read it.
    pub fn add_inlined(&self, node: &Arc<Deferred>) {
        lock(&self.0).inline(node);
    }

    pub fn add_lazy(&self, node: &Arc<Deferred>) {
        let lazy = &mut lock(&self.0).lazy;
        if lazy.len() == lazy.capacity() {
            lazy.retain(|node| node.strong_count() > 0);
        }
        lazy.push(Arc::downgrade(node));
    }

    /// Computes all that waits, except what is cheaper to compute at each use.
    pub fn flush(&self) {
        let nodes = &mut *lock(&self.0);
        let waiting = nodes.take_waiting();
        nodes.sweep(waiting, &mut Demand::default());
    }

    /// [`flush`](Self::flush), after which `node` has its result.
    pub fn compute(&self, node: &Arc<Deferred>) {
        let nodes = &mut *lock(&self.0);
        let waiting = nodes.take_waiting();
        nodes.sweep(waiting, &mut Demand::of(node));
        nodes.materialise(node);
    }

    /// [`flush`](Self::flush), and computes a new node into a region, or `adds` it there.
    pub fn compute_into(&self, node: Arc<Deferred>, region: ViewMut<'_>, adds: bool) -> Result<()> {
        let nodes = &mut *lock(&self.0);
        let (mut waiting, id) = (nodes.take_waiting(), node.id);
        let mut demand = Demand { region: Some((id, region)), adds, ..Demand::of(&node) };
        waiting.push_back(node);
        nodes.sweep(waiting, &mut demand);
        demand.failure.map_or(Ok(()), Err)
    }

    /// Computes every node that something other than a node holds.
    pub fn finish(&self) -> Result<()> {
        let nodes = &mut *lock(&self.0);
        if nodes.waiting.is_empty() && nodes.inlined.is_empty() && nodes.lazy.is_empty() {
            return Ok(());
        }
        let mut all = Vec::from_iter(alive(&std::mem::take(&mut nodes.inlined)));
        all.retain(|node| node.is_inlined.swap(false, Relaxed));
        all.extend(nodes.take_waiting());
        sort_by_key(&mut all, |node| [node.id.number(), 0]);
        let mut uses = IdMap::<usize>::default();
        for expression in all.iter().filter_map(|node| node.expression()) {
            expression.pending().for_each(|operand| *uses.entry(operand.id).or_default() += 1);
        }
        let is_held =
            |node: &&Arc<Deferred>| Arc::strong_count(node) > 1 + uses.get(&node.id).unwrap_or(&0);
        let roots = all.iter().filter(is_held).map(|node| node.id).collect();
        let mut demand = Demand { roots, ..Demand::default() };
        nodes.sweep(all.into(), &mut demand);
        // The latest come first, since a product may be all that holds its norm.
        for node in std::mem::take(&mut nodes.lazy).iter().rev().filter_map(Weak::upgrade) {
            demand.failure = demand.failure.or(node.force().err());
        }
        demand.failure.map_or(Ok(()), Err)
    }
}

fn alive(nodes: &[Weak<Deferred>]) -> impl Iterator<Item = Arc<Deferred>> {
    nodes.iter().filter_map(Weak::upgrade).filter(|node| node.result().is_none())
}

/// The address of each large buffer that a node reads, and how many hold that.
fn large_inputs(node: &Deferred) -> Vec<(usize, usize)> {
    let Some(expression) = node.expression() else { return Vec::new() };
    let large = expression.tensors().filter_map(|tensor| match &tensor.storage {
        Storage::Ready(buffer) if buffer.len() >= LARGE => {
            Some((tensor.storage.address(), Arc::strong_count(buffer)))
        }
        _ => None,
    });
    large.collect()
}

impl Nodes {
    fn take_waiting(&mut self) -> VecDeque<Arc<Deferred>> {
        let waiting = alive(&self.waiting).collect();
        self.waiting.clear();
        self.reads = 0;
        waiting
    }

    /// How many large buffers would be freed if the waiting nodes were computed.
    fn pinned(&self) -> usize {
        let reads = Vec::from_iter(alive(&self.waiting).flat_map(|node| large_inputs(&node)));
        let is_last_holder = |&(at, &(address, holders)): &(usize, &(usize, usize))| {
            reads[..=at].iter().filter(|read| read.0 == address).count() == holders
        };
        reads.iter().enumerate().filter(is_last_holder).count()
    }

    /// Makes a kernel of the first node and of all later ones that can join it, and so on until none is left.
    fn sweep(&mut self, waiting: VecDeque<Arc<Deferred>>, demand: &mut Demand<'_>) {
        by_pointer!(Self::launch_all, self, waiting, demand)
    }

    fn launch_all(&mut self, mut waiting: VecDeque<Arc<Deferred>>, demand: &mut Demand<'_>) {
        while !waiting.is_empty() {
            let (mut builder, mut later) = (Builder::default(), Vec::new());
            for node in waiting.drain(..waiting.len().min(MOST_WAITING)) {
                if node.result().is_none() && !self.join(&mut builder, &node, demand) {
                    later.push(node);
                }
            }
            launch(builder, &later, demand).iter().for_each(|node| self.inline(node));
            later.into_iter().rev().for_each(|node| waiting.push_front(node));
        }
    }

    fn inline(&mut self, node: &Arc<Deferred>) {
        node.is_inlined.store(true, Relaxed);
        if self.inlined.len() == self.inlined.capacity() {
            self.inlined
                .retain(|node| node.upgrade().is_some_and(|node| node.is_inlined.load(Relaxed)));
        }
        self.inlined.push(Arc::downgrade(node));
    }

    /// Gives a node memory if it is inlined.
    fn materialise(&mut self, node: &Arc<Deferred>) {
        if node.is_inlined.swap(false, Relaxed) {
            self.sweep([node.clone()].into(), &mut Demand::of(node));
        }
    }

    /// Says whether a node is dealt with. One always is by a kernel that has no other.
    fn join(
        &mut self,
        builder: &mut Builder,
        node: &Arc<Deferred>,
        demand: &mut Demand<'_>,
    ) -> bool {
        loop {
            match builder.add(node) {
                Ok(()) => return true,
                Err(Refusal::Later) => return false,
                Err(Refusal::Needs(operand)) => self.materialise(&operand),
                Err(Refusal::Failed(error)) => {
                    demand.failure.get_or_insert_with(|| error.clone());
                    node.set_result(Err(error));
                    node.drop_expression();
                    return true;
                }
            }
        }
    }
}
