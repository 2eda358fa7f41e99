//! The OpenCL backend: choosing a device, and its settings.

// A family of kernels needs only `launch` and `prelude.cl`, whose headers say how to write one.
#[macro_use]
mod program;

mod attention;
mod batch_norm;
mod block;
mod cache;
mod conv;
mod discover;
mod driver;
mod elementwise;
mod fault;
mod indexing;
mod launch;
mod listing;
mod matmul;
mod memory;
mod optimizer;
mod options;
mod peak;
mod pooling;
#[cfg(feature = "quantized")]
mod quantized;
mod queue;
mod random;
mod reduce;
mod resample;
mod running;
mod runtime;
mod search;
mod sequence;
mod transfer;
mod tuning;

use std::fmt;
use std::sync::Arc;

pub use cache::Cache;
pub use discover::{DeviceChoice, DeviceInfo, DeviceKind};
pub use options::{KernelFamily, Options};
pub use peak::Peak;
pub use tuning::Tuning;

use crate::sealed::Sealed;
use crate::{AnyDevice, Backend, Device, RandomStream, Result};
use runtime::{Lease, Runtime};

/// An OpenCL 1.2 device: a GPU of any maker, or a CPU driver.
///
/// Operations are queued, and only reading a result waits. So an index that is out of range is
/// reported by the same thread's next read or [`Device::synchronize`], or by an earlier read of the
/// spoilt result on another thread. Threads that only share a model do not get each other's errors.
///
/// Each `OpenCl::default()` has a random stream and settings of its own. All that are on one
/// physical device share its queue, memory and programs, and their tensors mix freely.
///
/// ```no_run
/// # use tensure_kernels::opencl::{KernelFamily, OpenCl, Options};
/// for info in OpenCl::devices()? {
///     println!("{info}");
/// }
/// let radeon = OpenCl::by_name("radeon")?;
/// let forced = OpenCl::with_options(Options::default().family(KernelFamily::Gpu))?;
/// assert_eq!(forced.family(), KernelFamily::Gpu);
/// # Ok::<(), tensure_kernels::Error>(())
/// ```
#[derive(Clone)]
pub struct OpenCl(Arc<Handle>);

struct Handle {
    settings: options::Settings,
    stream: RandomStream,
    faults: fault::Faults,
    runtime: Lease,
}

impl OpenCl {
    /// The device that `TENSURE_OPENCL_DEVICE` names; else the best GPU; else any device.
    pub fn try_default() -> Result<Self> {
        Self::with_options(Options::default())
    }

    /// The device at this place in [`OpenCl::devices`].
    pub fn by_index(index: usize) -> Result<Self> {
        Self::with_options(Options::default().device(DeviceChoice::Index(index)))
    }

    /// The best device whose name, vendor or platform contains `name`, in any case.
    pub fn by_name(name: &str) -> Result<Self> {
        Self::with_options(Options::default().device(DeviceChoice::Name(name.into())))
    }

    /// A device with these options. The environment gives those that are not set.
    pub fn with_options(options: Options) -> Result<Self> {
        let options = options.or_environment()?;
        let runtime = Runtime::lease(discover::choose(options.device.as_ref())?)?;
        let settings = options.settle(runtime.info)?;
        let (stream, faults) = Default::default();
        Ok(Self(Arc::new(Handle { settings, stream, faults, runtime })))
    }

    /// Every usable device of every installed driver, or an error that says why there is none.
    pub fn devices() -> Result<Vec<DeviceInfo>> {
        discover::devices().map(<[_]>::to_vec)
    }

    /// What this device is, and its limits.
    pub fn info(&self) -> &DeviceInfo {
        self.runtime().info
    }

    /// The kind of kernels in use.
    pub fn family(&self) -> KernelFamily {
        self.0.settings.family
    }

    /// Whether `f64` and `Complex64` tensors can be made here.
    pub fn supports_f64(&self) -> bool {
        self.0.settings.fp64
    }

    /// Whether both are on one physical device, so that their tensors mix.
    pub fn shares_memory_with(&self, other: &Self) -> bool {
        std::ptr::eq(self.runtime(), other.runtime())
    }

    /// Gives the memory that is kept for reuse back to the driver.
    pub fn empty_cache(&self) {
        self.runtime().free_spare_memory();
    }

    fn runtime(&self) -> &'static Runtime {
        self.0.runtime.get()
    }
}

impl Default for OpenCl {
    /// # Panics
    /// Where [`OpenCl::try_default`] returns an error.
    #[track_caller]
    fn default() -> Self {
        match Self::try_default() {
            Ok(device) => device,
            Err(error) => panic!("{error}"),
        }
    }
}

impl fmt::Debug for OpenCl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OpenCl({}: {})", self.info().index, self.info().name)
    }
}

impl Sealed for OpenCl {}

impl Backend for OpenCl {
    fn random_stream(&self) -> &RandomStream {
        &self.0.stream
    }
}

impl Device for OpenCl {
    #[inline]
    fn erase(&self) -> AnyDevice {
        AnyDevice::OpenCl(self.clone())
    }

    #[inline]
    fn recover(device: &AnyDevice) -> Option<&Self> {
        match device {
            AnyDevice::OpenCl(device) => Some(device),
            AnyDevice::Cpu(_) => None,
        }
    }
}
