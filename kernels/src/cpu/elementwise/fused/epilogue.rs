//! Running a program on each block of a product or a convolution, while the block is in the cache.

use std::marker::PhantomData;
use std::sync::OnceLock;

use super::fold::Totals;
use super::plan::{Geometry, Place, Plan};
use super::tile::Workspace;
use super::{TILE, Tile};
use crate::cpu::Cpu;
use crate::cpu::cache::prefetch_run;
use crate::traits::{Epilogue, Extent};
use crate::{Element, Error, Result};

/// An [`Epilogue`] for the blocks of one result.
pub(in crate::cpu) struct BlockEpilogue<'a, T> {
    plan: Plan,
    /// The address of the result, from which a block's positions follow, and its length.
    origin: usize,
    len: usize,
    neighbour: Option<usize>,
    failure: OnceLock<Error>,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T: Element> BlockEpilogue<'a, T> {
    pub fn new(cpu: &Cpu, epilogue: &'a mut Epilogue<'_, '_>, result: &[T]) -> Result<Self> {
        let Epilogue { program, targets } = epilogue;
        let others = targets.iter().map(|target| target.contents());
        program.check(&Vec::from_iter([(T::DTYPE, result.len())].into_iter().chain(others)))?;
        let is_elementwise = program.instructions.iter().all(|step| step.extent == Extent::Element);
        ensure!(is_elementwise, Argument, "an epilogue cannot reduce");
        let geometry = Geometry { capacity: TILE, width: TILE, line: None, prefetches: false };
        let plan = Plan::new(cpu, program, Some(T::DTYPE), targets, geometry)?;
        let (origin, len) = (result.as_ptr().addr(), result.len());
        let alike =
            plan.places.iter().filter(|place| place.dtype == T::DTYPE && !place.base.is_null());
        let neighbour =
            alike.filter_map(Place::run).next().map(|start| start.addr().wrapping_sub(origin));
        Ok(Self { plan, origin, len, neighbour, failure: OnceLock::new(), borrow: PhantomData })
    }

    /// How many bytes after the result another tensor of its layout lies, which is worth prefetching.
    pub fn neighbour(&self) -> Option<usize> {
        self.neighbour
    }

    /// Applies it to a block of the result, whose rows are `pitch` apart.
    ///
    /// # Safety
    /// The caller must have these elements to itself, for writing.
    pub unsafe fn apply(&self, start: *mut T, [mut rows, mut width]: [usize; 2], mut pitch: usize) {
        if rows == 0 || width == 0 {
            return;
        }
        let first = start.addr().wrapping_sub(self.origin) / size_of::<T>();
        assert!(first < self.len && first + (rows - 1) * pitch + width <= self.len);
        if width == pitch {
            (rows, width, pitch) = (1, rows * width, 0);
        }
        let mut workspace = match Workspace::new(&self.plan, Some(start.wrapping_sub(first).cast()))
        {
            Ok(workspace) => workspace,
            Err(error) => return drop(self.failure.set(error)),
        };
        let (at_once, none) = ((TILE / width).max(1), Totals::default());
        for row in (0..rows).step_by(at_once) {
            // Short runs a pitch apart defeat the processor's own prefetching.
            for ahead in (if row == 0 { 0 } else { row + at_once })..rows.min(row + 2 * at_once) {
                for stream in self.plan.streams.iter().filter(|_| rows > 1) {
                    prefetch_run(
                        stream.address(first + ahead * pitch),
                        width * stream.dtype.size(),
                    );
                }
            }
            for column in (0..width).step_by(TILE) {
                let (rows, width) = (at_once.min(rows - row), TILE.min(width - column));
                let tile = Tile {
                    start: first + row * pitch + column,
                    rows,
                    width,
                    pitch,
                    ..Tile::default()
                };
                // SAFETY: these positions are the block's, as asserted. Only the one who holds them in
                // the result uses them in the other targets.
                unsafe { workspace.compute(&tile, &none) };
            }
        }
    }

    /// Reports what went wrong in any block.
    pub fn finish(self) -> Result<()> {
        self.failure.into_inner().map_or(Ok(()), Err)
    }
}
