//! Batch norm on the CPU: one pass for the sums of each channel, and one to apply them.

mod factors;
mod grid;
mod sums;

pub(super) use self::factors::{Factors, Region};
use self::grid::Grid;
use super::Cpu;
use super::matmul::MatrixMut;
use super::parallel::{self, GRAIN};
use super::working::{Elements, Working};
use crate::traits::blocks::Cut;
use crate::traits::{
    BatchNormKernel, ChannelNorm, ChannelOrder, MemoryKernel, channel_count, expect_floats,
};
use crate::{Buffer, DType, Layout, Result, View};

impl BatchNormKernel for Cpu {
    fn channel_moments(&self, source: View<'_>) -> Result<Buffer> {
        channel_count(source)?;
        match source.dtype() {
            DType::F64 => Source::<f64>::new(self, source)?.moments(),
            _ => Source::<f32>::new(self, source)?.moments(),
        }
    }

    fn norm_channels(&self, norm: &ChannelNorm<'_>, source: View<'_>) -> Result<(Buffer, Layout)> {
        norm.check(source, source)?;
        match source.dtype() {
            DType::F64 => Source::<f64>::new(self, source)?.map(norm, None),
            _ => Source::<f32>::new(self, source)?.map(norm, None),
        }
    }

    fn norm_channels_affine_gradient(
        &self,
        norm: &ChannelNorm<'_>,
        source: View<'_>,
        upstream: View<'_>,
    ) -> Result<Buffer> {
        norm.check(source, upstream)?;
        match source.dtype() {
            DType::F64 => Source::<f64>::new(self, source)?.affine_gradient(norm, upstream),
            _ => Source::<f32>::new(self, source)?.affine_gradient(norm, upstream),
        }
    }

    fn norm_channels_backward(
        &self,
        norm: &ChannelNorm<'_>,
        source: View<'_>,
        upstream: View<'_>,
        affine: View<'_>,
    ) -> Result<(Buffer, Layout)> {
        norm.check(source, upstream)?;
        expect_floats("sums", affine, &[2, source.layout().sizes()[1]], source.dtype())?;
        match source.dtype() {
            DType::F64 => Source::<f64>::new(self, source)?.map(norm, Some([upstream, affine])),
            _ => Source::<f32>::new(self, source)?.map(norm, Some([upstream, affine])),
        }
    }
}

/// A source without gaps.
struct Source<'a, T> {
    cpu: &'a Cpu,
    elements: Elements<'a, T>,
    grid: Grid,
}

impl<'a, T: Working> Source<'a, T> {
    fn new(cpu: &'a Cpu, source: View<'a>) -> Result<Self> {
        let (order, sizes) = (ChannelOrder::of(source.layout()), source.layout().sizes());
        let elements = Elements::arranged(cpu, source, order.layout(sizes)?)?;
        Ok(Self { cpu, elements, grid: Grid::new(order.around_channels(sizes)) })
    }

    fn alike(&self, view: View<'a>) -> Result<Elements<'a, T>> {
        Elements::arranged(self.cpu, view, self.elements.layout)
    }

    /// A buffer of two rows, from a pair of numbers for each channel.
    fn rows(&self, pairs: &[f64]) -> Result<Buffer> {
        let mut out = self.cpu.allocate(T::DTYPE, pairs.len())?;
        out.host_mut()?.iter_mut().zip(pairs).for_each(|(out, &value)| *out = T::of(value));
        Ok(out)
    }

    fn moments(&self) -> Result<Buffer> {
        self.rows(&sums::moments(&self.grid, self.elements.data())?)
    }

    fn affine_gradient(&self, norm: &ChannelNorm<'_>, upstream: View<'a>) -> Result<Buffer> {
        let factors = Factors::<T>::new(norm, &self.grid, None)?;
        let (x, upstream) = (self.elements.data(), self.alike(upstream)?);
        let mut sums = sums::gradients(&self.grid, x, upstream.data(), factors.means())?;
        let variance = factors::vector::<T>(norm.vectors[1], 0)?;
        for (channel, sum) in sums[..self.grid.channels].iter_mut().enumerate() {
            *sum /= (variance(channel) + norm.eps).sqrt();
        }
        self.rows(&sums)
    }

    /// The result or, given the gradients of that and of the weight and bias, that of the source.
    fn map(
        &self,
        norm: &ChannelNorm<'_>,
        gradients: Option<[View<'a>; 2]>,
    ) -> Result<(Buffer, Layout)> {
        let (layout, x) = (self.elements.layout, self.elements.data());
        let mut out = self.cpu.allocate(T::DTYPE, layout.len())?;
        let factors = Factors::<T>::new(norm, &self.grid, gradients.map(|[_, affine]| affine))?;
        let upstream = gradients.map(|[upstream, _]| self.alike(upstream)).transpose()?;
        let upstream = upstream.as_ref().map(Elements::data);
        let (Grid { rows, columns, run, .. }, flat) = (&self.grid, self.grid.is_flat());
        let [count, len] = if flat { [*rows, *columns] } else { [rows * columns, *run] };
        let (across, matrix) =
            (Cut::new(len, GRAIN, 16), MatrixMut::dense(out.host_mut::<T>()?, count, len));
        let down = Cut::new(count, GRAIN / across.size, 1);
        parallel::for_each(down.count() * across.count(), |task| {
            let (rows, part) =
                (down.piece(task / across.count()), across.piece(task % across.count()));
            let region = Region {
                sizes: [rows.len(), part.len()],
                offset: rows.start * len + part.start,
                stride: len,
                column: if flat { part.start } else { rows.start % columns },
                flat,
            };
            // SAFETY: each task has its own block.
            factors.apply(unsafe { matrix.share(rows, part) }, &region, Some(x), upstream);
        });
        Ok((out, layout))
    }
}
