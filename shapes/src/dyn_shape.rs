//! The shape whose rank is known only at run time.

use core::{
    fmt,
    ops::{Deref, DerefMut},
};

use crate::{DimType, Shape, shape::write_tuple};

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 8;

/// A shape whose rank is known only at run time: an inline list of up to [`MAX_RANK`] sizes.
///
/// ```
/// use tensure_shapes::DynShape;
///
/// let shape = DynShape::new(&[2, 3]);
/// assert_eq!((shape.len(), shape[1]), (2, 3));
/// assert_eq!(shape.to_string(), "(2, 3)");
/// assert!(DynShape::try_new(&[1; 9]).is_err());
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct DynShape {
    // Zero past `rank`, so that the derived comparisons hold.
    sizes: [usize; MAX_RANK],
    rank: usize,
}

/// A shape was given more than [`MAX_RANK`] axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankError {
    rank: usize,
}

impl fmt::Display for RankError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a tensor has at most {MAX_RANK} axes, not {}", self.rank)
    }
}

impl core::error::Error for RankError {}

impl DynShape {
    /// The shape of these sizes.
    ///
    /// # Panics
    /// If there are more than [`MAX_RANK`].
    #[inline]
    #[track_caller]
    pub fn new(sizes: &[usize]) -> Self {
        match Self::try_new(sizes) {
            Ok(shape) => shape,
            Err(error) => panic!("{error}"),
        }
    }

    /// [`new`](Self::new), returning an error in place of a panic.
    #[inline]
    pub fn try_new(sizes: &[usize]) -> Result<Self, RankError> {
        let mut shape = Self { sizes: [0; MAX_RANK], rank: sizes.len() };
        let used = shape.sizes.get_mut(..sizes.len()).ok_or(RankError { rank: sizes.len() })?;
        used.copy_from_slice(sizes);
        Ok(shape)
    }
}

impl Shape for DynShape {
    const DIMS: Option<&'static [DimType]> = None;

    #[inline]
    fn to_dyn(&self) -> DynShape {
        *self
    }

    #[inline]
    fn from_sizes(sizes: &[usize]) -> Option<Self> {
        Self::try_new(sizes).ok()
    }
}

impl Deref for DynShape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.sizes[..self.rank]
    }
}

impl DerefMut for DynShape {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.sizes[..self.rank]
    }
}

impl AsRef<[usize]> for DynShape {
    fn as_ref(&self) -> &[usize] {
        self
    }
}

impl TryFrom<&[usize]> for DynShape {
    type Error = RankError;

    fn try_from(sizes: &[usize]) -> Result<Self, RankError> {
        Self::try_new(sizes)
    }
}

impl<const N: usize> From<[usize; N]> for DynShape {
    fn from(sizes: [usize; N]) -> Self {
        const { assert!(N <= MAX_RANK, "a tensor has at most 8 axes") };
        Self::new(&sizes)
    }
}

impl<const N: usize> PartialEq<[usize; N]> for DynShape {
    fn eq(&self, sizes: &[usize; N]) -> bool {
        **self == *sizes
    }
}

impl fmt::Display for DynShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_tuple(self, f)
    }
}

impl fmt::Debug for DynShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_tuple(self, f)
    }
}
