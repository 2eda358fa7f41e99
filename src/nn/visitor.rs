//! The walk over a module's parts.

use std::fmt::{self, Display, Write};

use super::handle::Handle;
use super::{Mode, Module};

/// Goes through a module and keeps the dotted path of where it is, as in `blocks.0.norm.weight`.
pub struct Visitor<'a> {
    path: String,
    found: &'a mut dyn FnMut(&str, Part<'_>),
}

/// A leaf of a module.
pub(super) enum Part<'a> {
    Handle(&'a Handle),
    Mode(&'a Mode),
}

impl fmt::Debug for Visitor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Visitor")
            .field("path", &self.path.get(1..).unwrap_or(""))
            .finish_non_exhaustive()
    }
}

impl Visitor<'_> {
    /// Visits a part of the module under a name. An empty name adds nothing to the path.
    pub fn child<M: Module + ?Sized>(&mut self, name: impl Display, child: &M) {
        let parent = self.enter(&name);
        child.visit(self);
        self.path.truncate(parent);
    }

    fn enter(&mut self, name: &dyn Display) -> usize {
        let parent = self.path.len();
        write!(self.path, ".{name}").expect("a String takes any text");
        if self.path.len() == parent + 1 {
            self.path.pop();
        }
        parent
    }

    pub(super) fn handle(&mut self, handle: &Handle) {
        (self.found)(self.path.get(1..).unwrap_or(""), Part::Handle(handle));
    }

    pub(super) fn mode(&mut self, mode: &Mode) {
        (self.found)(self.path.get(1..).unwrap_or(""), Part::Mode(mode));
    }
}

/// Calls `found` with each leaf and its path, in the order of the fields.
pub(super) fn walk<M: Module + ?Sized>(module: &M, found: &mut dyn FnMut(&str, Part<'_>)) {
    module.visit(&mut Visitor { path: String::new(), found });
}
