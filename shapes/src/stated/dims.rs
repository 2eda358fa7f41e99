//! Lists of dimensions in `const` code.

use super::Text;
use crate::DimType::{self, Fixed, Named, Unnamed};

/// A list under construction, long enough for any slice.
pub(super) struct Dims {
    dims: [DimType; 12],
    len: usize,
}

impl Dims {
    pub(super) const fn new() -> Self {
        Self { dims: [Unnamed; _], len: 0 }
    }

    /// `dims` with the size `new` in place of the axes `first` to `last`.
    pub(super) const fn merged(dims: &[DimType], first: usize, last: usize, new: DimType) -> Self {
        let mut list = Self::new();
        let mut axis = 0;
        while axis < dims.len() {
            list.push(if axis == first { new } else { dims[axis] });
            axis = if axis == first { last + 1 } else { axis + 1 };
        }
        list
    }

    /// The named dimensions of `dims`.
    pub(super) const fn names(mut dims: &[DimType]) -> Self {
        let mut list = Self::new();
        while let [dim, rest @ ..] = dims {
            if let Named(_) = dim {
                list.push(*dim);
            }
            dims = rest;
        }
        list
    }

    pub(super) const fn push(&mut self, dim: DimType) {
        self.dims[self.len] = dim;
        self.len += 1;
    }

    pub(super) const fn as_slice(&self) -> &[DimType] {
        self.dims.split_at(self.len).0
    }

    /// Stops the build unless a result of these dimensions may be stated as `stated`.
    #[track_caller]
    pub(super) const fn confirm(&self, operation: &str, stated: &[DimType]) {
        let mut agree = self.len == stated.len();
        let mut axis = 0;
        while agree && axis < self.len {
            agree = may_become(self.dims[axis], stated[axis]);
            axis += 1;
        }
        if !agree {
            let mut text = Text::new();
            text.str(operation).str(": the result has the shape ").shape(self.as_slice());
            text.str(", not ").shape(stated).fail();
        }
    }
}

/// Whether a dimension may be stated as another. A name can be forgotten but not changed.
pub(super) const fn may_become(actual: DimType, stated: DimType) -> bool {
    matches!((actual, stated), (Unnamed, _) | (_, Unnamed) | (Fixed(_), Named(_)))
        || same(actual, stated)
}

pub(super) const fn same(a: DimType, b: DimType) -> bool {
    match (a, b) {
        (Fixed(a), Fixed(b)) => a == b,
        (Named(a), Named(b)) => {
            let (mut a, mut b) = (a.as_bytes(), b.as_bytes());
            while let ([x, a_rest @ ..], [y, b_rest @ ..]) = (a, b)
                && *x == *y
            {
                (a, b) = (a_rest, b_rest);
            }
            a.is_empty() && b.is_empty()
        }
        (Unnamed, Unnamed) => true,
        _ => false,
    }
}

/// How many of `dims` are `wanted`.
pub(super) const fn count(mut dims: &[DimType], wanted: DimType) -> usize {
    let mut count = 0;
    while let [dim, rest @ ..] = dims {
        count += same(*dim, wanted) as usize;
        dims = rest;
    }
    count
}

/// The product of the `Const` sizes, and whether there are no others.
pub(super) const fn fixed_product(mut dims: &[DimType]) -> (usize, bool) {
    let (mut product, mut all_fixed) = (1usize, true);
    while let [dim, rest @ ..] = dims {
        match dim {
            Fixed(size) => product = product.saturating_mul(*size),
            _ => all_fixed = false,
        }
        dims = rest;
    }
    (product, all_fixed)
}

pub(super) const fn from_size(size: Option<usize>) -> DimType {
    match size {
        Some(size) => Fixed(size),
        None => Unnamed,
    }
}

/// The axis that `index` names among `rank`.
pub(super) const fn axis_at(index: isize, rank: usize) -> Option<usize> {
    let axis = if index < 0 { some!(rank.checked_add_signed(index)) } else { index as usize };
    if axis < rank { Some(axis) } else { None }
}
