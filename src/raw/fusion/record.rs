//! Deciding whether an operation waits, and making its node. Each function gives `None` for an operation
//! that must run now, as one does whose operands are wrong: its kernel then says what is.

use std::sync::Arc;

use smallvec::SmallVec;
use tensure_kernels::traits::{Epilogue, Function, MAX_OPERANDS, Map, Opcode, Reduction};
use tensure_kernels::{AnyDevice, Buffer, DType, Layout, Sizes, ViewMut};

use super::graph::Graph;
use super::node::{Deferred, Expression, Term};
use super::replay::is_made_of_broadcasts;
use super::storage::Storage;
use super::{LARGE, current_graph, is_deferring};
use crate::error::Result;
use crate::raw::RawTensor;

/// The most terms of a reduction that is written out as elementwise steps.
const MOST_UNROLLED: usize = 4;
/// The least elements that the pieces of a concatenation must average for a kernel to read them as they lie.
const SHORTEST_PIECE: usize = 32;

/// Whether an elementwise operation on so many elements gains from waiting.
#[inline]
pub(crate) fn is_worth_deferring(device: &AnyDevice, len: usize) -> bool {
    len >= LARGE || device.has_costly_launches() && len > 0
}

/// Whether an operation on a small tensor should wait: it follows a reduction, and so may be a step for each row.
fn follows_reduction(tensor: &RawTensor) -> bool {
    let is_reduced = |node: &Arc<Deferred>| node.len < LARGE;
    tensor.storage.pending().is_some_and(is_reduced)
}

/// An operand for a node of `graph`, with this layout. A node of another thread's is computed first.
fn operand(graph: &Arc<Graph>, tensor: &RawTensor, layout: Layout) -> Result<RawTensor> {
    let mut tensor =
        if layout == *tensor.layout { tensor.clone() } else { tensor.with_layout(layout) };
    if !tensor.storage.pending().is_some_and(|node| Arc::ptr_eq(&node.graph, graph)) {
        tensor.storage.settle()?;
    }
    Ok(tensor)
}

fn tensor(node: Deferred, layout: Arc<Layout>) -> RawTensor {
    let node = Arc::new(node);
    node.graph.add(&node);
    RawTensor { storage: Storage::Deferred(node), layout }
}

/// An elementwise kernel, whose result has this gapless layout.
#[inline(never)]
pub(crate) fn defer_map(
    map: Map,
    mut terms: SmallVec<[Term; MAX_OPERANDS]>,
    device: &AnyDevice,
    dtype: DType,
    layout: &Arc<Layout>,
) -> Result<Option<RawTensor>> {
    let mut types = SmallVec::<[_; MAX_OPERANDS]>::new();
    let mut waits = is_worth_deferring(device, layout.len());
    for term in &terms {
        let tensor = if let Term::Tensor(tensor) = term { Some(tensor) } else { None };
        if tensor.is_some_and(|tensor| !tensor.device().shares_memory_with(device)) {
            return Ok(None);
        }
        waits |= !layout.is_empty() && tensor.is_some_and(follows_reduction);
        types.push(tensor.map(RawTensor::dtype));
    }
    let fits = waits && Opcode::domain(map, &types, dtype).is_some();
    let Some(graph) = current_graph().filter(|_| fits) else { return Ok(None) };
    for term in &mut terms {
        if let Term::Tensor(tensor) = term {
            *tensor = operand(&graph, tensor, tensor.layout.in_order_of(layout)?)?;
        }
    }
    let node = Deferred::new(graph, device, dtype, layout.len(), Expression::Map(map, terms));
    Ok(Some(tensor(node, layout.clone())))
}

/// A reduction of `axes`, which are distinct, to a row-major tensor of `sizes`.
#[inline(never)]
pub(in crate::raw) fn defer_reduction(
    op: Reduction,
    source: &RawTensor,
    axes: &[usize],
    sizes: &[usize],
) -> Result<Option<RawTensor>> {
    let (layout, is_pending) = (source.layout(), source.storage.pending().is_some());
    let is_large = layout.len() >= LARGE && (is_pending || source.device().keeps_tiles());
    let is_repeated = layout.axes().any(|(size, stride)| size > 1 && stride == 0);
    let fits = (is_large || follows_reduction(source) && !layout.is_empty())
        && !is_repeated
        && Opcode::can_reduce(op, source.dtype());
    let Some(graph) = current_graph().filter(|_| fits) else { return Ok(None) };

    // The axes of more than one element in the order of memory, and the last run of reduced ones.
    let all = layout.memory_order();
    let order = SmallVec::<[usize; 8]>::from_iter(
        all.iter().copied().filter(|&axis| layout.sizes()[axis] > 1),
    );
    let is_reduced = |axis: &usize| axes.contains(axis);
    let keeps_order = order.iter().filter(|axis| !is_reduced(axis)).is_sorted();
    let Some(end) = order.iter().rposition(is_reduced).filter(|_| keeps_order) else {
        return Ok(None);
    };
    let start = order[..end].iter().rposition(|axis| !is_reduced(axis)).map_or(0, |kept| kept + 1);
    let own_sizes =
        SmallVec::<[usize; 8]>::from_iter(order.iter().map(|&axis| layout.sizes()[axis]));
    let strides =
        SmallVec::<[isize; 8]>::from_iter(order.iter().map(|&axis| layout.strides()[axis]));
    let parts = [&own_sizes[..start], &own_sizes[start..=end], &own_sizes[end + 1..]];
    let counts = parts.map(|sizes| sizes.iter().product::<usize>());

    let terms = operand(&graph, source, Layout::strided(&own_sizes, &strides, layout.offset())?)?;
    let is_short =
        counts[1] <= MOST_UNROLLED && axes.len() == 1 && counts[2] == 1 && counts[0] >= LARGE;
    if is_short && let Some(result) = unroll(op, &terms)? {
        return Ok(Some(result.into_layout(Layout::dense(sizes)?)));
    }
    let run = Sizes::new(&SmallVec::<[usize; 8]>::from_iter(start..=end))?;
    let expression =
        Expression::Reduce { op, source: Term::Tensor(terms), axes: run, sizes: counts };
    let node =
        Deferred::new(graph, source.device(), source.dtype(), counts[0] * counts[2], expression);
    // Any other reduced axes are those of a second, smaller reduction.
    let others = SmallVec::<[usize; 8]>::from_iter((0..start).filter(|&at| is_reduced(&order[at])));
    if others.is_empty() {
        return Ok(Some(tensor(node, Arc::new(Layout::dense(sizes)?))));
    }
    let partial = tensor(node, Arc::new(Layout::dense(&[parts[0], &[counts[2]]].concat())?));
    partial.reduce(op, &others, sizes).map(Some)
}

/// Reduces the last axis by elementwise steps on its slices, if the terms come from small tensors, as
/// the differences of all pairs of points do. No loop then runs along that short axis.
fn unroll(op: Reduction, terms: &RawTensor) -> Result<Option<RawTensor>> {
    let function = match op {
        Reduction::Sum => Function::Add,
        Reduction::Prod => Function::Mul,
        Reduction::Min => Function::Minimum,
        Reduction::Max => Function::Maximum,
        _ => return Ok(None),
    };
    if !terms.storage.pending().is_some_and(|node| is_made_of_broadcasts(node)) {
        return Ok(None);
    }
    let (last, device) = (terms.rank() - 1, terms.device());
    let slice = |index| terms.layout.select(last, index).map(|layout| terms.with_layout(layout));
    let mut result = slice(0)?;
    let layout = Arc::new(result.layout.densified());
    for index in 1..terms.sizes()[last] {
        let pair = [result, slice(index)?].map(Term::Tensor).into_iter().collect();
        match defer_map(Map::Value(function), pair, device, terms.dtype(), &layout)? {
            Some(joined) => result = joined,
            None => return Ok(None),
        }
    }
    Ok(Some(result))
}

/// A concatenation, which the kernels that read it gather a tile at a time. A
/// whole result that waits is better computed in its place.
#[inline(never)]
pub(crate) fn defer_concat(
    device: &AnyDevice,
    parts: &[&RawTensor],
    axis: usize,
) -> Result<Option<RawTensor>> {
    let layout = Layout::joined(&mut parts.iter().map(|part| part.layout()), axis)?;
    let dtype = parts[0].dtype();
    let suits = |part: &&RawTensor| {
        let is_like = part.dtype() == dtype && part.device().shares_memory_with(device);
        let is_along =
            part.layout.inner_stride() == 1 || part.layout.len() < LARGE / SHORTEST_PIECE;
        is_like && is_along && !part.layout.is_empty() && !(part.is_pending() && part.is_whole())
    };
    let fits = layout.len() >= LARGE
        && (2..=MAX_OPERANDS).contains(&parts.len())
        && layout.sizes()[axis..].iter().product::<usize>() >= SHORTEST_PIECE * parts.len()
        && matches!(dtype, DType::F32 | DType::F64)
        && device.keeps_tiles()
        && parts.iter().all(suits);
    let Some(graph) = current_graph().filter(|_| fits) else { return Ok(None) };
    let mut terms = SmallVec::new();
    for mut part in parts.iter().map(|&part| part.clone()) {
        part.settle()?;
        terms.push(Term::Tensor(part));
    }
    let node = Arc::new(Deferred::new(
        graph,
        device,
        dtype,
        layout.len(),
        Expression::Concat(terms, axis),
    ));
    node.graph.add_inlined(&node);
    Ok(Some(RawTensor { storage: Storage::Deferred(node), layout: Arc::new(layout) }))
}

/// Runs a product or a convolution whose result has this gapless layout, or lets it wait for an
/// epilogue. `prepare` is called only for that, and gives a call that owns its operands.
///
/// What is waiting runs first, so that the results of two are never needed at once.
#[inline]
pub(crate) fn defer_kernel<K>(
    name: &'static str,
    (device, dtype): (&AnyDevice, DType),
    layout: &Layout,
    prepare: impl FnOnce() -> K,
) -> Option<RawTensor>
where
    K: Fn(Option<Epilogue<'_, '_>>) -> Result<Buffer> + Send + Sync + 'static,
{
    let fits = layout.len() >= LARGE && matches!(dtype, DType::F32 | DType::F64) && is_deferring();
    let graph = fits.then(current_graph)??;
    graph.flush();
    let expression = Expression::Kernel(name, Box::new(prepare()));
    Some(tensor(Deferred::new(graph, device, dtype, layout.len(), expression), Arc::new(*layout)))
}

/// Copies `source` to a region of its sizes, or `adds` it there. If it still waits, it is computed there.
pub(in crate::raw) fn copy_into(
    source: &RawTensor,
    buffer: &mut Buffer,
    region: &Layout,
    adds: bool,
) -> Result<()> {
    let (device, layout) = (source.device(), source.layout());
    let is_along = |layout: &Layout| {
        layout.inner_stride() == 1 && layout.sizes().last() >= Some(&SHORTEST_PIECE)
    };
    let fits = source.sizes() == region.sizes()
        && source.dtype() == buffer.dtype()
        && device.shares_memory_with(buffer.device())
        && is_worth_deferring(device, layout.len())
        && (layout.is_contiguous() || is_along(layout) && device.keeps_tiles())
        && !(adds && region.overlaps());
    let target = ViewMut::new(buffer, region)?;
    let Some(node) = source.storage.pending().filter(|node| fits && node.dtype != DType::Bool)
    else {
        let view = source.view()?;
        return if adds {
            device.add_region(view, target)
        } else {
            device.copy_region(view, target)
        };
    };
    let copy = Expression::Map(
        Map::Value(Function::Convert),
        [Term::Tensor(source.clone())].into_iter().collect(),
    );
    let copy = Deferred::new(node.graph.clone(), &node.device, node.dtype, region.len(), copy);
    node.graph.compute_into(Arc::new(copy), target, adds)
}
