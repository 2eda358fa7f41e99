//! The shared, type-erased place where a parameter or a buffer keeps its values.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard, Weak};

use tensure_kernels::DType;

use crate::autograd::{Id, Var};
use crate::error::{Result, or_panic};
use crate::ops::elementwise::raw::cast;
use crate::raw::RawTensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Saved and optimised.
    Parameter,
    /// Only saved.
    Buffer,
}

/// Values under an id that stays through every write. Their sizes, type and device never change.
pub(crate) struct Slot {
    pub id: Id,
    pub role: Role,
    /// The type that operations see. A frozen parameter's values can be held in a narrower one.
    pub dtype: DType,
    values: RwLock<RawTensor>,
    trainable: AtomicBool,
    /// Counts the writes.
    version: AtomicUsize,
    /// Whether anything has read the values.
    used: AtomicBool,
    /// How many handles were ever made.
    seats: AtomicUsize,
}

impl Slot {
    /// The values in the type that they are held in.
    pub fn held(&self) -> RawTensor {
        // Tested first, so that threads that share a model do not fight over the cache line.
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
        self.values.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The values, widened if they are held in a narrower type.
    pub fn try_values(&self) -> Result<RawTensor> {
        let held = self.held();
        if held.dtype() == self.dtype { Ok(held) } else { cast(&held, self.dtype) }
    }

    /// [`try_values`](Self::try_values), which can fail only for want of memory to widen them in.
    pub fn values(&self) -> RawTensor {
        or_panic(self.try_values())
    }

    /// The values as an operation's input, tracked unless frozen, and perhaps in a narrower type.
    pub fn held_var(&self) -> Result<Var> {
        let (mut held, trainable) = (self.held(), self.is_trainable());
        if trainable && held.dtype() != self.dtype {
            held = self.widened()?.clone();
        }
        Ok(Var::leaf(held, self.id, trainable))
    }

    /// The values as an operation's input: tracked unless frozen.
    pub fn var(&self) -> Result<Var> {
        let held = self.held_var()?;
        if held.dtype() == self.dtype {
            return Ok(held);
        }
        Ok(Var::leaf(cast(&held, self.dtype)?, self.id, false))
    }

    /// [`write`](Self::write), with the values in their full type from now on, as training needs.
    pub fn widened(&self) -> Result<RwLockWriteGuard<'_, RawTensor>> {
        let mut values = self.write();
        if values.dtype() != self.dtype {
            *values = cast(&values, self.dtype)?;
        }
        Ok(values)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, RawTensor> {
        self.version.fetch_add(1, Relaxed);
        self.values.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes other values of the same sizes and type.
    pub fn replace(&self, values: &RawTensor) -> Result<()> {
        let mut current = self.write();
        let (old, new) = (current.sizes(), values.sizes());
        ensure!(old == new, Shape, "values of shape {new} cannot replace those of shape {old}");
        let device = current.device();
        *current = if device.shares_memory_with(values.device()) {
            values.clone()
        } else {
            values.to_device(device)?
        };
        Ok(())
    }

    pub fn is_trainable(&self) -> bool {
        self.trainable.load(Relaxed)
    }

    pub fn set_trainable(&self, trainable: bool) {
        self.trainable.store(trainable && self.role == Role::Parameter, Relaxed);
    }
}

/// One of the places in a model that hold a slot. Tied parameters are several handles on one.
pub(super) struct Handle {
    pub slot: Arc<Slot>,
    seat: usize,
}

impl Handle {
    pub fn new(values: RawTensor, role: Role, trainable: bool) -> Self {
        Self::typed(values.dtype(), values, role, trainable)
    }

    fn typed(dtype: DType, values: RawTensor, role: Role, trainable: bool) -> Self {
        Self::on(Arc::new(Slot {
            id: Id::fresh(),
            role,
            dtype,
            values: RwLock::new(values),
            trainable: trainable.into(),
            version: 0.into(),
            used: false.into(),
            seats: 0.into(),
        }))
    }

    /// Another handle on a slot.
    pub fn on(slot: Arc<Slot>) -> Self {
        Self { seat: slot.seats.fetch_add(1, Relaxed), slot }
    }

    /// A new slot like this one, with these values for this type.
    pub fn like(&self, dtype: DType, values: RawTensor) -> Self {
        Self::typed(dtype, values, self.slot.role, self.slot.is_trainable())
    }

    fn copy(&self) -> Self {
        self.like(self.slot.dtype, self.slot.held())
    }
}

/// A copy of a tied slot that the slot's other handles can still join.
struct OpenCopy {
    source: Id,
    source_version: usize,
    seats_taken: Vec<usize>,
    copy: Weak<Slot>,
}

thread_local! {
    static OPEN_COPIES: RefCell<Vec<OpenCopy>> = const { RefCell::new(Vec::new()) };
}

/// A clone has a slot of its own, and the clones of tied handles share one.
///
/// `Clone` gives a field no word of its neighbours. So the first handle to be cloned leaves its
/// copy open on this thread, and each other handle joins it, once, until the copy is used or the
/// source changes.
impl Clone for Handle {
    fn clone(&self) -> Self {
        let (source, source_version) = (self.slot.id, self.slot.version.load(Relaxed));
        if self.slot.seats.load(Relaxed) == 1 {
            return self.copy();
        }
        OPEN_COPIES.with_borrow_mut(|open| {
            let untouched =
                |copy: &Arc<Slot>| !copy.used.load(Relaxed) && copy.version.load(Relaxed) == 0;
            if let Some(entry) = open.iter_mut().find(|entry| entry.source == source)
                && entry.source_version == source_version
                && !entry.seats_taken.contains(&self.seat)
                && let Some(copy) = entry.copy.upgrade().filter(untouched)
            {
                entry.seats_taken.push(self.seat);
                return Self::on(copy);
            }
            let first = self.copy();
            let copy = Arc::downgrade(&first.slot);
            open.retain(|entry| entry.source != source && entry.copy.strong_count() > 0);
            open.push(OpenCopy { source, source_version, seats_taken: vec![self.seat], copy });
            first
        })
    }
}
