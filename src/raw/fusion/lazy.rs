//! A norm and linear layers of a single row, as in decoding, where launches cost more than kernels.
//!
//! Such a node is *lazy*: its operands have their elements, so it waits outside the graph and no sweep
//! computes it. A kernel that reads a lazy product multiplies the lines of the weight that it needs, and
//! normalises the row on the way. Anything else that needs a lazy node computes it whole.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tensure_kernels::traits::{Program, Row, RowNorm, RowProduct, RowProducts, Scaling};
use tensure_kernels::{AnyDevice, Buffer, DType, Layout, View, ViewMut};

use super::current_graph;
use super::node::{Deferred, Expression, Standalone};
use super::storage::Storage;
use crate::context::{Label, charged_to};
use crate::error::Result;
use crate::raw::RawTensor;

/// The words of arguments that a product takes beyond those of a plain input.
pub(super) const PRODUCT_WORDS: usize = 5;

/// `source` has its elements, unless it is the whole of a lazy norm that a product reads.
struct Lazy {
    source: RawTensor,
    weight: Option<RawTensor>,
    bias: Option<RawTensor>,
    /// The scaling and `eps` of a norm. A product has none.
    norm: Option<(Scaling, f64)>,
    /// Whether a kernel has multiplied for itself. The next one has the product stored.
    was_read: AtomicBool,
}

/// A norm whose operands have been checked, if it can wait.
#[inline(never)]
pub(crate) fn defer_norm(
    device: &AnyDevice,
    norm: (Scaling, f64),
    source: &RawTensor,
    affine: [Option<&RawTensor>; 2],
) -> Result<Option<RawTensor>> {
    let (layout, [weight, bias]) = (source.layout(), affine);
    let is_row = !layout.is_empty() && layout.sizes().last() == Some(&layout.len());
    let are_runs = affine.iter().flatten().chain([&source]).all(|x| x.layout().is_contiguous());
    if !(is_row && are_runs && source.dtype() == DType::F32) {
        return Ok(None);
    }
    defer(device, layout.densified(), source, [weight, bias], Some(norm))
}

/// `row · weightᵀ + bias` of shape `(1, results)`, if it can wait.
#[inline(never)]
pub(crate) fn defer_product(
    device: &AnyDevice,
    row: &RawTensor,
    weight: &RawTensor,
    bias: Option<&RawTensor>,
) -> Result<Option<RawTensor>> {
    let fits =
        |bias: &RawTensor| bias.dtype() == DType::F32 && **bias.sizes() == weight.sizes()[..1];
    let is_known = weight.dtype() == DType::F32 || weight.dtype().is_half();
    let suits = RowProducts::suit(row.dtype(), row.layout(), weight.layout());
    if !(suits && is_known && bias.is_none_or(fits)) {
        return Ok(None);
    }
    defer(device, Layout::dense(&[1, weight.sizes()[0]])?, row, [Some(weight), bias], None)
}

fn defer(
    device: &AnyDevice,
    layout: Layout,
    source: &RawTensor,
    affine: [Option<&RawTensor>; 2],
    norm: Option<(Scaling, f64)>,
) -> Result<Option<RawTensor>> {
    let is_near = |x: &&RawTensor| x.device().shares_memory_with(device);
    let fits = is_near(&source) && affine.iter().flatten().all(is_near);
    let Some(graph) = current_graph().filter(|_| fits) else { return Ok(None) };
    let (mut source, [mut weight, mut bias]) = (source.clone(), affine.map(Option::<&_>::cloned));
    let is_normed = Held::of(&source).is_some_and(|held| held.lazy().norm.is_some());
    if !(norm.is_none() && is_normed && source.is_compact()) {
        source.settle()?;
    }
    weight.iter_mut().chain(&mut bias).try_for_each(RawTensor::settle)?;
    let lazy = Box::new(Lazy { source, weight, bias, norm, was_read: false.into() });
    let node = Deferred::new(graph, device, DType::F32, layout.len(), Expression::Lazy(lazy));
    let node = Arc::new(node);
    node.graph.add_lazy(&node);
    Ok(Some(RawTensor { storage: Storage::Deferred(node), layout: Arc::new(layout) }))
}

fn view(tensor: &Option<RawTensor>) -> Result<Option<View<'_>>> {
    tensor.as_ref().map(RawTensor::view).transpose()
}

impl Lazy {
    fn as_norm(&self) -> Result<RowNorm<'_>> {
        let (scaling, eps) = self.norm.expect("it is a norm");
        RowNorm::new(scaling, eps, self.source.view()?, view(&self.weight)?, view(&self.bias)?)
    }

    fn product_weight(&self) -> &RawTensor {
        self.weight.as_ref().expect("a product has a weight")
    }

    /// Lends out a product's row.
    fn with_row<T>(&self, then: impl FnOnce(Row<'_>) -> Result<T>) -> Result<T> {
        match Held::of(&self.source) {
            Some(norm) => then(Row::Normed(&norm.lazy().as_norm()?)),
            None => then(Row::Plain(self.source.view()?)),
        }
    }
}

impl Standalone for Lazy {
    fn compute(&self, node: &Deferred) -> Result<Buffer> {
        let norm = self.source.storage.pending().and_then(|norm| norm.label);
        charged_to(&Vec::from_iter(norm.into_iter().chain(node.label)), || {
            if self.norm.is_some() {
                return node.device.norm_rows(&self.as_norm()?);
            }
            let (weight, bias) = (self.product_weight().view()?, view(&self.bias)?);
            self.with_row(|row| node.device.multiply_row(row, weight, bias))
        })
    }
}

/// A lazy node's expression, which lasts even if another thread computes the node meanwhile.
struct Held(Arc<Expression>);

impl Held {
    fn of(tensor: &RawTensor) -> Option<Self> {
        tensor.storage.pending().filter(|node| node.is_lazy)?.expression().map(Self)
    }

    fn lazy(&self) -> &Lazy {
        let Expression::Lazy(lazy) = &*self.0 else { unreachable!("its node is lazy") };
        (&**lazy as &dyn Any).downcast_ref().expect("only this file makes lazy nodes")
    }
}

/// The operations of the lazy nodes among a kernel's inputs, for a profile.
pub(super) fn labels(inputs: &[RawTensor]) -> Vec<Label> {
    inputs.iter().filter_map(|input| input.storage.pending()?.label).collect()
}

/// The inputs of a kernel that it multiplies for itself: each one's number, view and product.
pub(super) struct Products(Vec<(usize, RawTensor, Held)>);

impl Products {
    /// Takes those that share their row and their weights' type, and leaves stand-ins. A product is
    /// taken once, if the kernel reads all of it and at most twice over. Only a plain kernel takes any.
    pub fn take(inputs: &mut [RawTensor], is_plain: bool) -> Result<Self> {
        let mut taken = Vec::<(usize, RawTensor, Held)>::new();
        for (number, input) in inputs.iter().enumerate().filter(|_| is_plain) {
            let Some(held) = Held::of(input).filter(|held| held.lazy().norm.is_none()) else {
                continue;
            };
            let (lazy, address) = (held.lazy(), input.storage.address());
            let views = inputs.iter().filter(|other| other.storage.address() == address);
            let read: usize = views.map(|view| view.layout.len()).sum();
            let is_like = |(.., first): &(_, _, Held)| {
                let first = first.lazy();
                first.source.is_same(&lazy.source)
                    && first.product_weight().dtype() == lazy.product_weight().dtype()
            };
            if (input.storage.len()..=2 * input.storage.len()).contains(&read)
                && !lazy.was_read.load(Relaxed)
                && taken.len() < RowProducts::MOST
                && taken.first().is_none_or(is_like)
            {
                taken.push((number, input.clone(), held));
            }
        }
        for (number, input, held) in &taken {
            let lazy = held.lazy();
            lazy.was_read.store(true, Relaxed);
            let norm = Held::of(&lazy.source);
            let row = &norm.as_ref().map_or(lazy, Held::lazy).source;
            inputs[*number] = row.with_layout(Layout::strided(&[input.layout.len()], &[0], 0)?);
        }
        Ok(Self(taken))
    }

    /// Runs the kernel, and gives its totals.
    pub fn run(
        &self,
        device: &AnyDevice,
        program: &Program<'_>,
        targets: &mut [ViewMut<'_>],
    ) -> Result<Vec<Buffer>> {
        let Some((.., first)) = self.0.first() else { return device.run_program(program, targets) };
        let mut products = Vec::with_capacity(self.0.len());
        for (input, lines, held) in &self.0 {
            let (weight, bias) = (held.lazy().product_weight().view()?, view(&held.lazy().bias)?);
            products.push(RowProduct { input: *input, lines: lines.layout(), weight, bias });
        }
        first.lazy().with_row(|row| {
            device.run_on_products(program, &RowProducts { row, products: &products }, targets)
        })?;
        Ok(Vec::new())
    }
}
