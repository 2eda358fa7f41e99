//! The places in a model that hold a slot, and what their clones know of their ties.
//!
//! `Clone` gives a field no word of its neighbours. So the clone of a tied handle notes only which
//! tie it came from, and which place in it, and the module in which it is found [settles](super::ties)
//! the rest.
//!
//! A clone can be written before any module has been walked, and must be tied by then. Until a
//! module says otherwise, it therefore shares a slot with the clones of the tie's other places that
//! its thread made just before it and that nothing has used, as in a clone of a whole model.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, ThreadId};

use super::slot::{Slot, lock};
use crate::context::{Id, IdMap, is_recording};
use crate::error::Result;

/// One of the places in a model that hold a slot. Tied parameters are several handles on one.
pub(super) enum Handle {
    /// One that keeps its slot for good. The id is its place.
    Fixed(Arc<Tie>, Id),
    /// The clone of a tied handle, which a walk can move to another slot.
    Cloned(Arc<Membership>),
}

/// A slot, with what its handles share.
pub(super) struct Tie {
    pub slot: Arc<Slot>,
    /// How many handles were ever on it.
    pub handles: AtomicUsize,
    /// Whether it is known which handles belong on it.
    pub is_settled: AtomicBool,
    /// Whether it began as a copy of a clone that had been changed.
    pub began_changed: bool,
    clones: Mutex<Clones>,
}

/// The clones that were made of a tie in its present state.
#[derive(Default)]
struct Clones {
    /// The slot's version, and whether it is trainable.
    state: (usize, bool),
    family: Weak<Family>,
    latest: Vec<LatestCopy>,
}

/// A thread's latest copy of a tie, which the clones of its other places may join.
struct LatestCopy {
    thread: ThreadId,
    places: Vec<Id>,
    tie: Weak<Tie>,
    family: Weak<Family>,
}

/// All clones of one tie's handles that began with the same values.
pub(super) struct Family {
    /// How many places that tie has.
    pub places: usize,
    is_trainable: bool,
    pub members: Mutex<IdMap<Member>>,
}

pub(super) struct Member {
    /// The place that it is a clone of.
    pub place: Id,
    pub tie: Arc<Tie>,
    /// Whether a graph may have it as an input.
    pub is_in_graph: bool,
}

/// A handle's entry in its family.
pub(super) struct Membership {
    pub family: Arc<Family>,
    pub key: Id,
}

impl Membership {
    fn with<T>(&self, action: impl FnOnce(&mut Member) -> T) -> T {
        action(lock(&self.family.members).get_mut(&self.key).expect("it is there until dropped"))
    }

    pub fn slot(&self) -> Arc<Slot> {
        self.with(|member| member.tie.slot.clone())
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        // The values, and any graph behind them, go once the lock is free.
        let member = lock(&self.family.members).remove(&self.key);
        drop(member);
    }
}

impl Family {
    /// Whether a member's slot is as the family began.
    pub fn is_unchanged(&self, tie: &Tie) -> bool {
        !tie.began_changed && tie.state() == (0, self.is_trainable)
    }
}

impl Tie {
    pub fn new(slot: Arc<Slot>, began_changed: bool) -> Arc<Self> {
        let (handles, is_settled, clones) = Default::default();
        Arc::new(Self { slot, handles, is_settled, began_changed, clones })
    }

    fn state(&self) -> (usize, bool) {
        (self.slot.version(), self.slot.is_trainable())
    }

    /// The family and the tie for a clone of one place. An unsettled tie gives its own family, so
    /// that what is in doubt of it stays so of its copy.
    fn copy_for(
        self: &Arc<Self>,
        place: Id,
        own: Option<&Arc<Family>>,
    ) -> (Arc<Family>, Arc<Self>) {
        let (mut clones, thread, state) =
            (lock(&self.clones), thread::current().id(), self.state());
        if clones.state != state {
            *clones = Clones { state, ..Clones::default() };
        }
        if let Some(latest) = clones.latest.iter_mut().find(|latest| latest.thread == thread)
            && !latest.places.contains(&place)
            && let Some(tie) = latest.tie.upgrade().filter(|tie| tie.slot.is_untouched())
            && let Some(family) = latest.family.upgrade()
        {
            latest.places.push(place);
            return (family, tie);
        }
        let family = own.cloned().or_else(|| clones.family.upgrade()).unwrap_or_else(|| {
            // Each place holds the tie, and so does the caller.
            let (places, members) = (Arc::strong_count(self) - 1, Mutex::default());
            let family = Arc::new(Family { places, is_trainable: state.1, members });
            clones.family = Arc::downgrade(&family);
            family
        });
        let tie = Self::new(self.slot.copy(), own.is_some_and(|own| !own.is_unchanged(self)));
        clones.latest.retain(|latest| latest.thread != thread && latest.tie.strong_count() > 0);
        clones.latest.push(LatestCopy {
            thread,
            places: vec![place],
            tie: Arc::downgrade(&tie),
            family: Arc::downgrade(&family),
        });
        (family, tie)
    }
}

impl Handle {
    /// The first handle on a slot.
    pub fn new(slot: Arc<Slot>) -> Self {
        Self::on(Tie::new(slot, false))
    }

    pub fn on(tie: Arc<Tie>) -> Self {
        tie.handles.fetch_add(1, Relaxed);
        tie.is_settled.store(true, Relaxed);
        Self::Fixed(tie, Id::fresh())
    }

    /// Another handle on the same slot, which no walk can part from this one.
    pub fn tie(&self) -> Self {
        match self {
            Self::Fixed(tie, _) => Self::on(tie.clone()),
            Self::Cloned(membership) => membership.with(|member| Self::on(member.tie.clone())),
        }
    }

    /// Whether another handle is on the slot.
    pub fn is_tied(&self) -> bool {
        match self {
            Self::Fixed(tie, _) => Arc::strong_count(tie) > 1,
            Self::Cloned(membership) => {
                membership.with(|member| Arc::strong_count(&member.tie) > 1)
            }
        }
    }

    pub fn slot(&self) -> Cow<'_, Arc<Slot>> {
        match self {
            Self::Fixed(tie, _) => Cow::Borrowed(&tie.slot),
            Self::Cloned(membership) => Cow::Owned(membership.slot()),
        }
    }

    /// What `read` gives of the slot, as an operation's input.
    pub fn input<T>(&self, read: fn(&Slot) -> Result<T>) -> Result<T> {
        match self {
            Self::Fixed(tie, _) => read(&tie.slot),
            Self::Cloned(membership) => read(&membership.with(|member| {
                member.is_in_graph |= is_recording();
                member.tie.slot.clone()
            })),
        }
    }
}

/// A clone has a slot of its own, and the clones of tied handles share one.
impl Clone for Handle {
    fn clone(&self) -> Self {
        let (tie, place, family) = match self {
            Self::Fixed(tie, place) => (tie.clone(), *place, None),
            Self::Cloned(own) => own.with(|member| {
                let is_in_doubt = !member.tie.is_settled.load(Relaxed);
                (member.tie.clone(), member.place, is_in_doubt.then_some(&own.family))
            }),
        };
        if family.is_none() && tie.handles.load(Relaxed) == 1 {
            return Self::new(tie.slot.copy());
        }
        let ((family, tie), key) = (tie.copy_for(place, family), Id::fresh());
        tie.handles.fetch_add(1, Relaxed);
        lock(&family.members).insert(key, Member { place, tie, is_in_graph: false });
        Self::Cloned(Arc::new(Membership { family, key }))
    }
}
