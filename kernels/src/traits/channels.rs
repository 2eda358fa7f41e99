//! Where the channels of `(batch, channels, ..)` lie in memory.

use crate::{Layout, Result, Sizes};

/// The two orders without gaps that kernels give to a tensor of `(batch, channels, ..)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelOrder {
    /// Row-major: a plane for each channel.
    First,
    /// The channels of one position are neighbours.
    Last,
}

impl ChannelOrder {
    /// The order that a layout of two or more axes has, or is nearest to.
    pub fn of(layout: &Layout) -> Self {
        let last = layout.sizes()[1] > 1 && layout.strides()[1] == 1 && !layout.is_contiguous();
        if last { Self::Last } else { Self::First }
    }

    /// These sizes in this order.
    pub(crate) fn layout(self, sizes: &[usize]) -> Result<Layout> {
        if self == Self::First {
            return Layout::dense(sizes);
        }
        let mut moved = Sizes::new(sizes)?.without(1);
        moved.push(sizes[1])?;
        let layout = Layout::dense(&moved)?;
        Ok((1..sizes.len() - 1).rev().fold(layout, |layout, axis| layout.swap_axes(axis, axis + 1)))
    }

    /// These sizes in memory: what lies outside the channels, the channels, and what lies inside.
    pub(crate) fn around_channels(self, sizes: &[usize]) -> [usize; 3] {
        let positions = sizes[2..].iter().product();
        match self {
            Self::First => [sizes[0], sizes[1], positions],
            Self::Last => [sizes[0] * positions, sizes[1], 1],
        }
    }
}
