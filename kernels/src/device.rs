//! What a device is, with its type known or erased.

use std::fmt::Debug;
use std::ops::Deref;

use crate::cpu::Cpu;
use crate::traits::*;
use crate::{RandomStream, Result};

/// Every family of kernels. Shape-erased operations reach a device through `dyn Backend`.
pub trait Backend:
    MemoryKernel
    + SliceKernel
    + ConcatAlongKernel
    + RandomKernel
    + SequenceKernel
    + ElementwiseKernel
    + ReduceKernel
    + FusionKernel
    + SoftmaxKernel
    + NormKernel
    + RecurrentKernel
    + ScanKernel
    + SortKernel
    + RunningKernel
    + SearchKernel
    + ResampleKernel
    + MatMulKernel
    + IndexKernel
    + ConvKernel
    + PoolKernel
    + BatchNormKernel
    + AttentionKernel
    + OptimizerKernel
    + Debug
    + Send
    + Sync
    + 'static
{
    /// The stream that the device's random tensors are drawn from.
    #[doc(hidden)]
    fn random_stream(&self) -> &RandomStream;

    /// The kernels that only some backends have.
    #[doc(hidden)]
    fn optional_kernels(&self) -> Option<&dyn OptionalKernels> {
        None
    }
}

/// Where tensors live and operations run. It is the only bound that device-generic code needs.
///
/// A device is a cheap handle. Its clones share one random stream.
pub trait Device: Backend + Clone {
    /// Restarts the random stream. One seed gives one stream on every device and thread count.
    ///
    /// A new device starts from seed 0.
    fn seed(&self, seed: u64) {
        self.random_stream().restart(seed);
    }

    /// Waits for all queued work, and reports any error that it met. Reading a tensor does this too.
    fn synchronize(&self) -> Result<()> {
        self.finish_queued()
    }

    #[doc(hidden)]
    fn erase(&self) -> AnyDevice;

    #[doc(hidden)]
    fn recover(device: &AnyDevice) -> Option<&Self>;
}

/// A device with its type erased.
#[derive(Clone)]
pub enum AnyDevice {
    /// The host.
    Cpu(Cpu),
    /// An OpenCL device.
    #[cfg(feature = "opencl")]
    OpenCl(crate::opencl::OpenCl),
}

impl AnyDevice {
    /// This handle if it is the CPU's, and else a new one.
    pub(crate) fn host(&self) -> Result<Cpu> {
        Cpu::recover(self).cloned().map_or_else(Cpu::try_default, Ok)
    }

    /// Whether a small kernel costs far more to launch than to run, as on a GPU, so that even small
    /// operations gain from being fused.
    #[inline]
    pub fn has_costly_launches(&self) -> bool {
        match self {
            Self::Cpu(_) => false,
            #[cfg(feature = "opencl")]
            Self::OpenCl(device) => device.family() == crate::opencl::KernelFamily::Gpu,
        }
    }

    /// Whether kernels of one device can use the buffers of the other.
    #[inline]
    pub fn shares_memory_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Cpu(_), Self::Cpu(_)) => true,
            #[cfg(feature = "opencl")]
            (Self::OpenCl(a), Self::OpenCl(b)) => a.shares_memory_with(b),
            #[cfg(feature = "opencl")]
            _ => false,
        }
    }
}

impl Debug for AnyDevice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (**self).fmt(f)
    }
}

impl Deref for AnyDevice {
    type Target = dyn Backend;

    #[inline]
    fn deref(&self) -> &dyn Backend {
        match self {
            Self::Cpu(cpu) => cpu,
            #[cfg(feature = "opencl")]
            Self::OpenCl(device) => device,
        }
    }
}
