//! The memory that a program reads and writes.

use crate::cpu::Cpu;
use crate::cpu::elementwise::cursor::{Path, Source};
use crate::cpu::elementwise::driver::StridedInput;
use crate::{DType, Layout, Result, View};

/// Where the elements of an input or a target are.
pub struct Place {
    pub base: *const u8,
    pub dtype: DType,
    pub len: usize,
    /// Where its one run starts, unless it is strided.
    offset: usize,
    strided: Option<Box<StridedInput>>,
}

/// A place that tiles go through from its start to its end, and which is so worth prefetching.
pub struct Stream {
    start: *const u8,
    pub dtype: DType,
    /// Its elements for each position: 1, or less for a part of a concatenation.
    rate: f64,
}

impl Stream {
    #[inline(always)]
    pub fn address(&self, position: usize) -> *const u8 {
        self.start.wrapping_add((position as f64 * self.rate) as usize * self.dtype.size())
    }
}

impl Place {
    /// An input, which is copied first if it is large and transposed.
    pub fn of_input(cpu: &Cpu, view: View<'_>) -> Result<Self> {
        let layout = view.layout();
        let strided =
            (!layout.is_contiguous()).then(|| StridedInput::new(cpu, view, &layout.densified()));
        let strided = strided.transpose()?;
        let buffer =
            strided.as_ref().and_then(|strided| strided.copy.as_ref()).unwrap_or(view.buffer());
        let base = buffer.host_bytes()?.as_ptr();
        Ok(Self { base, dtype: view.dtype(), len: layout.len(), offset: layout.offset(), strided })
    }

    pub fn new(base: *const u8, dtype: DType, layout: &Layout) -> Self {
        let strided =
            || Box::new(StridedInput { layout: Layout::coalesce([layout])[0], copy: None });
        Self {
            base,
            dtype,
            len: layout.len(),
            offset: layout.offset(),
            strided: (!layout.is_contiguous()).then(strided),
        }
    }

    #[inline(always)]
    pub fn source(&self) -> Source<'_> {
        let path = match &self.strided {
            Some(strided) => Path::Strided(&strided.layout),
            None => Path::Linear(self.offset, 1),
        };
        Source { base: self.base, dtype: self.dtype, path }
    }

    /// The address of its first element, if they are one run.
    #[inline(always)]
    pub fn run(&self) -> Option<*const u8> {
        self.strided.is_none().then(|| self.base.wrapping_add(self.offset * self.dtype.size()))
    }

    /// As a stream that is spread over so many positions, if it is one run.
    pub fn stream(&self, positions: usize) -> Option<Stream> {
        let start = self.run().filter(|_| !self.base.is_null())?;
        Some(Stream { start, dtype: self.dtype, rate: self.len as f64 / positions as f64 })
    }

    /// Whether it has one value along each `line` of positions, or else throughout.
    pub fn is_constant_along(&self, line: Option<usize>) -> bool {
        self.strided.as_ref().is_some_and(|strided| {
            match (&**strided.layout.sizes(), strided.layout.strides()) {
                (_, [0]) => true,
                ([.., run], [.., 0]) => line.is_some_and(|line| run.is_multiple_of(line)),
                _ => false,
            }
        })
    }

    /// The length of a run that it repeats, as a bias does, and the positions that do so together.
    #[inline(always)]
    pub fn period(&self) -> Option<[usize; 2]> {
        let layout = &self.strided.as_ref()?.layout;
        match (&**layout.sizes(), layout.strides()) {
            ([.., repeats, run], [.., 0, _]) => Some([*run, run * repeats]),
            ([len], [0]) => Some([1, *len]),
            _ => None,
        }
    }
}
