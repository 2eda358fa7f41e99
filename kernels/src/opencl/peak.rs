//! Measuring the most that a device can do.

use std::time::Duration;

use super::launch::{Define, Kernel, Source};
use super::{DeviceKind, OpenCl};
use crate::traits::MemoryKernel;
use crate::{DType, Result};

static PEAK: Source = source!("peak.cl");

/// Enough to hide the latency of two multipliers, and few enough for sixteen registers.
const CHAINS: usize = 12;
/// The most floats in a copy: 256 MiB, which is past the caches.
const COPIED: usize = 64 << 20;

/// The limits of a device, from [`OpenCl::measure_peak`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Peak {
    /// Operations on `f32` in a second, where a multiply-add counts as two.
    pub flops: f64,
    /// The bytes that a copy within the device's memory reads and writes in a second.
    pub bytes_per_second: f64,
}

impl OpenCl {
    /// Times kernels that only multiply and add, or only copy. No operation can be much faster.
    ///
    /// Each kernel's work is doubled until one launch takes `span`, for which 50 ms is enough.
    ///
    /// ```no_run
    /// # use tensure_kernels::opencl::OpenCl;
    /// let peak = OpenCl::try_default()?.measure_peak(std::time::Duration::from_millis(50))?;
    /// println!("{:.0} GFLOP/s, {:.0} GB/s", peak.flops / 1e9, peak.bytes_per_second / 1e9);
    /// # Ok::<(), tensure_kernels::Error>(())
    /// ```
    pub fn measure_peak(&self, span: Duration) -> Result<Peak> {
        // Some drivers fill their vectors from the items of a group, and others from those of one item.
        let wide = self.info().vector_width.next_power_of_two().clamp(4, 16);
        let forms = [(4, 256), (wide, 1)];
        let mut peak = Peak { flops: 0.0, bytes_per_second: 0.0 };
        for &(width, group) in &forms[..1 + usize::from(self.info().kind == DeviceKind::Cpu)] {
            let defines = [Define::Number("WIDTH", width), Define::Number("CHAINS", CHAINS)];
            let kernel = |name| self.kernel(&PEAK, name, &[], &defines);
            let flops = self.arithmetic_rate(kernel("peak_arithmetic")?, width, group, span)?;
            let bytes = self.copy_rate(kernel("peak_copy")?, width, span)?;
            peak.flops = peak.flops.max(flops);
            peak.bytes_per_second = peak.bytes_per_second.max(bytes);
        }
        Ok(peak)
    }

    fn arithmetic_rate(
        &self,
        kernel: Kernel<'_>,
        width: usize,
        group: usize,
        span: Duration,
    ) -> Result<f64> {
        let group = kernel.group_size(group);
        // Some drivers cut a long loop short, so beyond a point it is the groups that grow.
        let shape = |scale: usize| {
            (scale.min(1 << 14), 8 * self.info().compute_units * (scale >> 14).max(1))
        };
        self.rate(span, 1 << 24, &|scale| {
            let (rounds, groups) = shape(scale);
            let out = self.allocate(DType::F32, groups * group * width)?;
            let time = self.least_time(&|| {
                kernel.run_groups(groups, group, &[&(rounds as i32), &[0.5f32, 1.0], &out])
            })?;
            Ok(((2 * CHAINS * rounds) as f64 * out.len() as f64, time))
        })
    }

    fn copy_rate(&self, kernel: Kernel<'_>, width: usize, span: Duration) -> Result<f64> {
        const LEAST: usize = 1024;
        let room = (self.info().memory / 8).min(self.info().max_allocation) / 4;
        self.rate(span, (COPIED as u64).min(room) as usize / LEAST, &|scale| {
            let (len, items) = (scale * LEAST, scale * LEAST / width);
            let (a, b) = (self.allocate(DType::F32, len)?, self.allocate(DType::F32, len)?);
            // There and back, since memory that was never written may be one shared page.
            let time = self.least_time(&|| {
                kernel.run(items, &[&items, &a, &b])?;
                kernel.run(items, &[&items, &b, &a])
            })?;
            Ok((16.0 * len as f64, time))
        })
    }

    /// Work over time, at the first doubling of a scale that takes `span`, or the last up to `most`.
    fn rate(
        &self,
        span: Duration,
        most: usize,
        measure: &dyn Fn(usize) -> Result<(f64, Duration)>,
    ) -> Result<f64> {
        let mut scale = 1;
        loop {
            let (work, time) = measure(scale)?;
            scale *= 2;
            if time >= span || scale > most {
                return Ok(work / time.as_secs_f64().max(1e-9));
            }
        }
    }
}
