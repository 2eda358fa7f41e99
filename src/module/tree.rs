//! What every model and layer can do, and the walk over its parts by which it does so.

use std::any::Any;
use std::fmt::{self, Display, Write};
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tensure_kernels::{AnyDevice, Device, Float, RandomStream};
use tensure_macros::operation;
use tensure_shapes::DynShape;

use super::convert::{Conversion, FromModule, WithDevice, WithDtype};
use super::handle::Handle;
use super::named::{NamedParam, Occurrence, check_ties, merge};
use super::slot::Role;
use super::stream::Binding;
use super::summary::Summary;
use crate::error::Result;
use crate::tensor::Tensor;

/// A tree of named parameters and buffers. Derive it with `#[derive(Module)]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a module",
    note = "add `#[derive(Module)]` to it, or mark the field `#[module(skip)]`",
    note = "a tensor in a module is held in a `Param`, a `Buffer` or a `Constant`"
)]
pub trait Module {
    /// Calls [`Visitor::child`] on each part.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// The parameters in the order of the fields. A tied one comes once.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let model = (Linear::<3, 2>::new(&dev), Linear::<2, 1>::new(&dev).without_bias());
    /// let names: Vec<_> = model.named_parameters().iter().map(|p| p.name().to_owned()).collect();
    /// assert_eq!(names, ["0.weight", "0.bias", "1.weight"]);
    /// ```
    fn named_parameters(&self) -> Vec<NamedParam> {
        with_role(named_slots(self), Role::Parameter)
    }

    /// The buffers in the order of the fields.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// assert_eq!(BatchNorm::<3>::new(&Cpu::default()).named_buffers()[0].name(), "running_mean");
    /// ```
    fn named_buffers(&self) -> Vec<NamedParam> {
        with_role(named_slots(self), Role::Buffer)
    }

    /// The number of elements in all parameters, frozen or not.
    fn parameter_count(&self) -> usize {
        self.named_parameters().iter().map(NamedParam::numel).sum()
    }

    /// A table of shapes and parameter counts, to print.
    fn summary(&self) -> Summary {
        Summary::new(named_slots(self))
    }

    /// Stops tracking and optimising the parameters. Call it on a field to freeze that part.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let mut layer = Linear::<3, 2>::new(&Cpu::default());
    /// layer.freeze();
    /// assert!(!layer.weight.tensor().is_tracked());
    /// ```
    fn freeze(&mut self) {
        self.named_parameters().iter_mut().for_each(|parameter| parameter.set_trainable(false));
    }

    /// Undoes [`freeze`](Self::freeze).
    fn unfreeze(&mut self) {
        self.named_parameters().iter_mut().for_each(|parameter| parameter.set_trainable(true));
    }

    /// Makes dropout drop, and batch norm use and record each batch's statistics. Modules start so.
    fn train(&mut self) {
        set_training(self, true);
    }

    /// Turns dropout off, and makes batch norm use its running statistics. Tracking is not affected.
    fn eval(&mut self) {
        set_training(self, false);
    }

    /// A copy that shares nothing with this module, as PyTorch's `copy.deepcopy`. Ties, freezing
    /// and modes stay. `clone` differs in that it shares whatever is in an `Arc`.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// use std::sync::Arc;
    ///
    /// let blocks = vec![Arc::new(Linear::<3, 3>::new(&Cpu::default()))];
    /// assert!(blocks.clone()[0].weight.is_tied_to(&blocks[0].weight));
    /// assert!(!blocks.deep_clone()[0].weight.is_tied_to(&blocks[0].weight));
    /// ```
    #[doc(alias("deepcopy"))]
    #[operation]
    #[must_use = "this gives a copy, and leaves the module as it was"]
    fn try_deep_clone(&self) -> Result<Self>
    where
        Self: FromModule<Self> + Sized,
    {
        Self::from_module(self, &mut conversion(self, None, false)?)
    }

    /// A [copy](Self::deep_clone) that runs with other tensors in place of the trainable
    /// parameters, as meta-learning needs. Gradients flow through it to whatever those came from.
    ///
    /// `replace` gets each such parameter with its tensor, a tied one once, and gives one of the same
    /// sizes. To replace only some, or where the parameters differ in element type or device, see
    /// [`Param::substitute`](crate::nn::Param::substitute).
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let weight = Param::new(&Cpu::default().tensor(3f32));
    /// let doubled = weight.with_parameters(|_, w: Tensor<DynShape>| w * 2.0);
    /// assert_eq!(doubled.tensor().square().backward().get(&weight).item(), 24.);
    /// ```
    #[doc(alias("functional_call"))]
    #[operation]
    #[must_use = "this gives a copy, and leaves the module as it was"]
    fn try_with_parameters<E: Float, D: Device>(
        &self,
        mut replace: impl FnMut(&NamedParam, Tensor<DynShape, E, D>) -> Tensor<DynShape, E, D>,
    ) -> Result<Self>
    where
        Self: FromModule<Self> + Sized,
    {
        let copy = self.try_deep_clone()?;
        for (original, mut copied) in self.named_parameters().iter().zip(copy.named_parameters()) {
            if original.is_trainable() {
                copied.try_substitute(&replace(original, original.try_tensor()?))?;
            }
        }
        Ok(copy)
    }

    /// An independent copy on another device. Ties, freezing and modes stay.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let layer = Linear::<3, 2>::new(&Cpu::default());
    /// let moved = layer.to_device(&Cpu::default());
    /// assert_eq!(moved.weight.tensor().array(), layer.weight.tensor().array());
    /// ```
    #[operation]
    #[must_use = "this gives a copy, and leaves the module as it was"]
    fn try_to_device<D: Device>(&self, device: &D) -> Result<<Self as WithDevice<D>>::Output>
    where
        Self: WithDevice<D> + Sized,
    {
        FromModule::from_module(self, &mut conversion(self, Some(device.erase()), true)?)
    }

    /// An independent copy with another float type. Ties, freezing and modes stay.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let wide: Linear<3, 2, f64> = Linear::<3, 2>::new(&Cpu::default()).to_dtype::<f64>();
    /// assert_eq!(wide.parameter_count(), 8);
    /// ```
    #[operation]
    #[must_use = "this gives a copy, and leaves the module as it was"]
    fn try_to_dtype<E: Float>(&self) -> Result<<Self as WithDtype<E>>::Output>
    where
        Self: WithDtype<E> + Sized,
    {
        FromModule::from_module(self, &mut conversion(self, None, true)?)
    }
}

fn with_role(mut all: Vec<NamedParam>, role: Role) -> Vec<NamedParam> {
    all.retain(|named| named.slot.role == role);
    all
}

/// The walk comes first, so that the copy gets the ties that the module's structure calls for.
fn conversion(module: &dyn Module, device: Option<AnyDevice>, is_move: bool) -> Result<Conversion> {
    check_ties(&named_slots(module)).map(|()| Conversion::new(device, is_move))
}

fn set_training<M: Module + ?Sized>(module: &M, training: bool) {
    walk(module, Some(training));
}

/// A module's parameters and buffers, each once, in the order of their first paths.
pub(crate) fn named_slots<M: Module + ?Sized>(module: &M) -> Vec<NamedParam> {
    walk(module, None)
}

/// What a module's parts [note](Visitor::note), in the order of the fields.
pub(super) fn notes(module: &dyn Module) -> Vec<Box<dyn Any>> {
    // Settling the ties can move a parameter to another slot, so that comes first.
    named_slots(module);
    let mut found = Findings { notes: Some(Vec::new()), ..Findings::default() };
    module.visit(&mut Visitor { found: &mut found, thread: PhantomData });
    found.notes.unwrap_or_default()
}

fn walk<M: Module + ?Sized>(module: &M, training: Option<bool>) -> Vec<NamedParam> {
    let mut found = Findings { training, ..Findings::default() };
    module.visit(&mut Visitor { found: &mut found, thread: PhantomData });
    found.finish()
}

/// Goes through a module and keeps the dotted path of where it is, as in `blocks.0.norm.weight`.
pub struct Visitor<'a> {
    found: &'a mut Findings,
    /// A walk is in the order of the fields, and so stays on its thread.
    thread: PhantomData<*const ()>,
}

#[derive(Default)]
struct Findings {
    path: String,
    /// The mode to put each layer in, if any.
    training: Option<bool>,
    tensors: Vec<Occurrence>,
    generators: Vec<Binding>,
    /// What the parts say of themselves, if the walk asks.
    notes: Option<Vec<Box<dyn Any>>>,
}

impl Findings {
    fn path(&self) -> &str {
        self.path.get(1..).unwrap_or("")
    }

    /// Settles the ties, and gives the generators the model's stream.
    fn finish(self) -> Vec<NamedParam> {
        let all = merge(self.tensors);
        if !self.generators.is_empty() {
            let parameters = all.iter().filter(|named| named.slot.role == Role::Parameter);
            let streams = parameters.map(|named| named.slot.stream());
            // Reversed, so that the first of several equals wins.
            if let Some(stream) = streams.rev().max_by_key(RandomStream::precedence) {
                self.generators.iter().for_each(|binding| binding.set(&stream));
            }
        }
        all
    }
}

impl fmt::Debug for Visitor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Visitor").field("path", &self.found.path()).finish_non_exhaustive()
    }
}

impl Visitor<'_> {
    /// Visits a part of the module under a name. An empty name adds nothing to the path.
    pub fn child<M: Module + ?Sized>(&mut self, name: impl Display, child: &M) {
        let parent = self.enter(&name);
        child.visit(self);
        self.found.path.truncate(parent);
    }

    fn enter(&mut self, name: &dyn Display) -> usize {
        let path = &mut self.found.path;
        let parent = path.len();
        write!(path, ".{name}").expect("a String takes any text");
        if path.len() == parent + 1 {
            path.pop();
        }
        parent
    }

    pub(super) fn handle(&mut self, handle: &Handle) {
        self.found.tensors.push(Occurrence::new(self.found.path(), handle));
    }

    /// Keeps what `note` makes of the present path, if the walk is for [`notes`].
    pub(super) fn note(&mut self, note: impl FnOnce(&str) -> Box<dyn Any>) {
        if let Some(mut notes) = self.found.notes.take() {
            notes.push(note(self.found.path()));
            self.found.notes = Some(notes);
        }
    }

    pub(super) fn generator(&mut self, binding: &Binding) {
        self.found.generators.push(binding.clone());
    }

    pub(super) fn mode(&mut self, evaluating: &AtomicBool) {
        self.found.training.inspect(|training| evaluating.store(!training, Relaxed));
    }
}
