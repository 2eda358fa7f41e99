//! The tensors that a module owns: parameters, which are learned, and buffers, which are not.

use std::fmt;
use std::marker::PhantomData;

use tensure_kernels::cpu::Cpu;
use tensure_kernels::{Device, Element, Float};
use tensure_macros::operation;
use tensure_shapes::{Dim, Shape};

use super::adapter::AdapterCell;
use super::handle::Handle;
use super::{Conversion, FromModule, Module, Role, Slot, Visitor, WithDevice, WithDtype};
use crate::autograd::{Splits, Var};
use crate::error::{Result, or_panic};
use crate::ops::Weight;
use crate::raw::RawTensor;
use crate::tensor::{GhostTensor, HasGhost, Tensor, Types, shape_of};

/// A tensor that an optimizer changes. It is tracked until it is [frozen](Module::freeze).
///
/// A clone starts with the same values and is independent from then on.
///
/// ```
/// # use tensure::prelude::*;
/// let mut weight = Param::new(&Cpu::default().tensor([1f32, 2.]));
/// let gradients = weight.tensor().square().sum().backward();
/// assert_eq!(gradients.get(&weight).array(), [2., 4.]);
/// Sgd::new(0.25).step(&mut weight, &gradients)?;
/// assert_eq!(weight.tensor().array(), [0.5, 1.]);
/// # Ok::<(), tensure::Error>(())
/// ```
pub struct Param<S, E = f32, D = Cpu> {
    handle: Handle,
    adapter: AdapterCell,
    splits: Splits,
    types: Types<S, E, D>,
}

/// A tensor that is saved with a module and never optimised, such as a running mean. It can be
/// set through a shared reference, so `forward` can update it.
///
/// ```
/// # use tensure::prelude::*;
/// let calls = Buffer::new(&Cpu::default().tensor(0i64));
/// calls.set(&(calls.tensor() + 1));
/// assert_eq!((calls.tensor().item(), calls.parameter_count()), (1, 0));
/// ```
pub struct Buffer<S, E = f32, D = Cpu> {
    handle: Handle,
    splits: Splits,
    types: Types<S, E, D>,
}

impl<S: Shape, E: Float, D: Device> Param<S, E, D> {
    /// A trainable parameter that starts with these values.
    pub fn new(values: &Tensor<S, E, D>) -> Self {
        Self {
            handle: Handle::new(Slot::new(values.var.raw().clone(), Role::Parameter)),
            adapter: AdapterCell::default(),
            splits: values.var.splits.clone(),
            types: PhantomData,
        }
    }

    /// Replaces the values with others of the same sizes. Ties stay.
    #[operation]
    pub fn try_set(&mut self, values: &Tensor<S, E, D>) -> Result<()> {
        self.splits.check(&values.var.splits)?;
        self.handle.slot().replace(values.var.raw())
    }

    /// Whether it is tracked and optimised.
    pub fn is_trainable(&self) -> bool {
        self.handle.slot().is_trainable()
    }

    /// Makes the parameter stand for `tensor` until it is next written or frozen. A layer then
    /// computes with that tensor, and gradients flow on to whatever it came from. Ties stay.
    ///
    /// Do this to a copy of the model, so that the original keeps its parameters.
    /// [`with_parameters`](Module::with_parameters) does both, for all of them.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let scale = dev.tensor(2f32).trace();
    /// let mut layer = Linear::<2, 1>::new(&dev).without_bias();
    /// layer.weight.substitute(&(dev.tensor([[1., 10.]]) * &scale));
    /// let y = layer.forward(&dev.tensor([3., 4.])).sum();
    /// assert_eq!((y.item(), y.backward().get(&scale).item()), (86., 43.));
    /// ```
    #[operation]
    pub fn try_substitute(&mut self, tensor: &Tensor<S, E, D>) -> Result<()> {
        self.splits.check(&tensor.var.splits)?;
        self.handle.slot().stand_for(&tensor.var)
    }

    /// The same parameter, to be used in a second place. It is stepped and saved once, and stays
    /// tied through loading, `to_device`, `to_dtype`, `deep_clone` and `clone`. An
    /// [adapter](crate::nn::Lora) belongs to one place, and is not shared.
    ///
    /// The clones of tied parameters are tied if one module holds them, in whatever order they were
    /// made. Any call on that module, such as a step or `parameter_count`, sees to it. Before then,
    /// clones that one thread made one after the other count as tied, as they do when it clones a
    /// whole model. If that was wrong and one has been changed meanwhile, a step is an error.
    /// [`deep_clone`](Module::deep_clone) depends on no order, and ties nothing across two calls.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let weight = Param::new(&Cpu::default().tensor([1f32, 2.]));
    /// let model = (weight.tie(), weight);
    /// let copy = model.clone();
    /// assert_eq!(model.parameter_count(), 2);
    /// assert!(copy.0.is_tied_to(&copy.1) && !copy.0.is_tied_to(&model.0));
    /// ```
    #[must_use = "this gives the second handle, to put in the other layer"]
    pub fn tie(&self) -> Self {
        let (adapter, splits) = (AdapterCell::default(), self.splits.clone());
        Self { handle: self.handle.tie(), adapter, splits, types: PhantomData }
    }

    /// Whether the two are one parameter.
    pub fn is_tied_to(&self, other: &Self) -> bool {
        self.handle.slot().id == other.handle.slot().id
    }
}

impl<Rows: Dim, Columns: Dim, E: Float, D: Device> Param<(Rows, Columns), E, D> {
    /// The matrix for [`linear`](crate::ops::linear) or a [lookup](Weight::lookup). Unlike
    /// [`tensor`](Self::tensor), it widens nothing that is held in half precision or quantised.
    #[operation]
    pub fn try_as_weight(&self) -> Result<Weight<Rows, Columns, E, D>> {
        let (held, blocks) = self.handle.input(Slot::held_var)?;
        let (held, blocks) = (held.with_splits(self.splits.clone()), blocks.map(|all| all.matrix));
        Ok(Weight::held(held, blocks, self.adapter.change()?))
    }
}

impl Visitor<'_> {
    /// [`child`](Self::child) for a matrix that its layer gives to [`linear`](crate::ops::linear), so
    /// that [`Lora`](crate::nn::Lora) can adapt it. `#[module(linear)]` on a field calls this.
    ///
    /// A matrix named `weight` or `in_proj_weight` is chosen by its layer's path, and any other by its own.
    pub fn linear<Out: Dim, In: Dim, E: Float, D: Device>(
        &mut self,
        name: &str,
        weight: &Param<(Out, In), E, D>,
    ) {
        weight.adapter.visit(name, &weight.handle, self);
    }
}

impl<S: Shape, E: Element, D: Device> HasGhost<S, E, D> for Param<S, E, D> {
    fn ghost(&self) -> GhostTensor<S, E, D> {
        let own = or_panic(self.handle.input(Slot::var)).with_splits(self.splits.clone());
        Tensor::<S, E, D>::wrap(own).ghost()
    }
}

impl<S: Shape, E: Element, D: Device> Buffer<S, E, D> {
    /// A buffer that starts with these values.
    pub fn new(values: &Tensor<S, E, D>) -> Self {
        Self {
            handle: Handle::new(Slot::new(values.var.raw().clone(), Role::Buffer)),
            splits: values.var.splits.clone(),
            types: PhantomData,
        }
    }

    /// Replaces the values with others of the same sizes. No gradient flows through a buffer.
    /// It does nothing while a [`checkpointed`](crate::ops::checkpointed) function is replayed.
    #[operation]
    pub fn try_set(&self, values: &Tensor<S, E, D>) -> Result<()> {
        if crate::context::is_replaying() {
            Ok(())
        } else {
            self.splits.check(&values.var.splits)?;
            self.handle.slot().replace(values.var.raw())
        }
    }

    /// [Sets](Self::set) the values to a function of the present ones. No update is lost when
    /// threads share the buffer: if another wrote meanwhile, `change` is called again.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let calls = Buffer::new(&Cpu::default().tensor(0i64));
    /// std::thread::scope(|scope| {
    ///     for _ in 0..4 {
    ///         scope.spawn(|| calls.update(|count| count.try_add(1)));
    ///     }
    /// });
    /// assert_eq!(calls.tensor().item(), 4);
    /// ```
    #[operation]
    pub fn try_update(
        &self,
        mut change: impl FnMut(&Tensor<S, E, D>) -> Result<Tensor<S, E, D>>,
    ) -> Result<()> {
        update(&self.handle.slot(), &mut |old| {
            let old = Tensor::wrap(Var::from(old).with_splits(self.splits.clone()));
            Ok(change(&old)?.var.with_splits_of(&old.var)?.into_raw())
        })
    }
}

/// No lock is held while `change` runs, since a thread that waits for an operation runs other jobs,
/// and one of those can update the same buffer.
fn update(slot: &Slot, change: &mut dyn FnMut(RawTensor) -> Result<RawTensor>) -> Result<()> {
    while !crate::context::is_replaying() {
        let old = slot.held();
        let mut new = change(old.clone())?;
        let (from, to) = (old.sizes(), *new.sizes());
        ensure!(*from == to, Shape, "values of shape {to} cannot replace those of shape {from}");
        if !old.device().shares_memory_with(new.device()) {
            new = new.to_device(old.device())?;
        }
        // While `old` shares the memory, any write gives the slot other memory.
        let mut current = slot.write();
        if current.is_same(&old) {
            *current = new;
            break;
        }
    }
    Ok(())
}

macro_rules! holders {
    ($($holder:ident $(with $adapter:ident)?),*) => {$(
        impl<S: Shape, E: Element, D: Device> $holder<S, E, D> {
            /// The current values. They are shared, not copied, and a later write leaves them alone.
            ///
            /// Those of a weight with an [adapter](crate::nn::Lora) are computed, with its change added.
            pub fn tensor(&self) -> Tensor<S, E, D> {
                or_panic(self.try_tensor())
            }

            /// [`tensor`](Self::tensor), returning an error where there is no memory to widen a
            /// narrow weight in.
            pub fn try_tensor(&self) -> Result<Tensor<S, E, D>> {
                let values = self.handle.input(Slot::var)?.with_splits(self.splits.clone());
                $(if let Some(change) = self.$adapter.change()? {
                    return change.added_to(&values, None).map(Tensor::wrap);
                })?
                Ok(Tensor::wrap(values))
            }

            /// The shape.
            pub fn shape(&self) -> S {
                or_panic(shape_of(self.handle.slot().held().sizes(), &self.splits))
            }
        }

        impl<S, E, D> Clone for $holder<S, E, D> {
            fn clone(&self) -> Self {
                let (handle, splits) = (self.handle.clone(), self.splits.clone());
                Self { handle, $($adapter: self.$adapter.clone(),)? splits, types: PhantomData }
            }
        }

        impl<S, E, D> fmt::Debug for $holder<S, E, D> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let sizes = *self.handle.slot().held().sizes();
                write!(f, "{}(shape={sizes}, dtype={})", stringify!($holder), self.handle.slot().dtype)
            }
        }

        impl<S, E, D> Module for $holder<S, E, D> {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                visitor.handle(&self.handle);
            }
        }

        impl<S, E0, D0, E: Element, D: Device> FromModule<$holder<S, E0, D0>> for $holder<S, E, D> {
            fn from_module(source: &$holder<S, E0, D0>, conversion: &mut Conversion) -> Result<Self> {
                let handle = conversion.handle::<E, D>(&source.handle)?;
                $(let $adapter = source.$adapter.converted::<E, D>(conversion)?;)?
                Ok(Self { handle, $($adapter,)? splits: source.splits.clone(), types: PhantomData })
            }
        }

        impl<S, E: Element, D0, D: Device> WithDevice<D> for $holder<S, E, D0> {
            type Output = $holder<S, E, D>;
        }

        impl<S, E0: Float, E: Float, D: Device> WithDtype<E> for $holder<S, E0, D> {
            type Output = $holder<S, E, D>;
        }
    )*};
}

holders!(Param with adapter, Buffer);
