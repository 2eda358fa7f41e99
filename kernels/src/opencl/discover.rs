//! Finding the devices, and choosing one.

use std::cmp::Reverse;
use std::fmt;
use std::sync::OnceLock;

use opencl3::device::{
    CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU,
    CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, Device,
};
use opencl3::error_codes::{CL_PLATFORM_NOT_FOUND_KHR, ClError, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform::{Platform, get_platforms};

use crate::Result;
use crate::cpu::sharing;

/// Which device to open.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The one at this place in [`OpenCl::devices`](super::OpenCl::devices).
    Index(usize),
    /// The best one whose name, vendor or platform contains this text, in any case.
    Name(String),
}

/// An OpenCL device and its limits. It prints as one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its place in [`OpenCl::devices`](super::OpenCl::devices).
    pub index: usize,
    /// The name that the driver gives it.
    pub name: String,
    /// Its maker.
    pub vendor: String,
    /// The name of the driver's platform.
    pub platform: String,
    /// The driver's version.
    pub driver: String,
    /// The kind of hardware.
    pub kind: DeviceKind,
    /// The number of cores or multiprocessors.
    pub compute_units: usize,
    /// The bytes of its memory.
    pub memory: u64,
    /// The most bytes in one tensor.
    pub max_allocation: u64,
    /// The bytes of memory that a work-group can share.
    pub local_memory: usize,
    /// The most items in a work-group.
    pub max_work_group: usize,
    /// Whether it has double precision.
    pub fp64: bool,
    /// Whether it has half-precision arithmetic. Every device can store `f16`.
    pub fp16: bool,
    /// Whether it has subgroups of a kind that the kernels use.
    pub subgroups: bool,
    pub(super) device: Device,
    pub(super) max_work_items: [usize; 3],
    pub(super) address_bits: u32,
    /// The `f32` lanes in one of its vector registers.
    pub(super) vector_width: usize,
    pub(super) exact_division: bool,
    /// Whether it uses the host's memory, as an integrated GPU does.
    pub(super) integrated: bool,
    pub(super) subgroup_form: Subgroups,
}

/// What the items of a subgroup can do together. Its number is `SUBGROUPS` in `prelude.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subgroups {
    None,
    /// Wait for each other, by `cl_khr_subgroups`, which needs this later version of OpenCL C.
    Barriers(&'static str),
    /// Read each other's registers, by `cl_intel_subgroups`.
    Shuffles,
}

impl Subgroups {
    fn of(version: &str, extensions: &str) -> Self {
        let has = |name| extensions.split_whitespace().any(|extension| extension == name);
        match version.strip_prefix("OpenCL ").and_then(|rest| rest.chars().next()) {
            _ if has("cl_intel_subgroups") => Self::Shuffles,
            Some('2') if has("cl_khr_subgroups") => Self::Barriers("CL2.0"),
            Some('3') if has("cl_khr_subgroups") => Self::Barriers("CL3.0"),
            _ => Self::None,
        }
    }
}

/// The kind of hardware behind a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics processor.
    Gpu,
    /// The host's processors.
    Cpu,
    /// Another accelerator.
    Other,
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, name, platform, driver, compute_units, .. } = self;
        let kind = match self.kind {
            DeviceKind::Gpu => "GPU",
            DeviceKind::Cpu => "CPU",
            DeviceKind::Other => "accelerator",
        };
        write!(
            f,
            "{index}: {name} ({kind}, {compute_units} compute units, {:.1} GiB, {}fp64; {platform} {driver})",
            self.memory as f64 / f64::from(1 << 30),
            if self.fp64 { "" } else { "no " },
        )
    }
}

/// At least one device. The drivers are asked once, since some cannot start on two threads at a time.
pub(super) fn devices() -> Result<&'static [DeviceInfo]> {
    static DEVICES: OnceLock<Result<Vec<DeviceInfo>>> = OnceLock::new();
    DEVICES.get_or_init(find).as_deref().map_err(Clone::clone)
}

pub(super) fn choose(choice: Option<&DeviceChoice>) -> Result<&'static DeviceInfo> {
    let devices = devices()?;
    choose_among(devices, choice, sharing::local_rank()).ok_or_else(|| {
        let wanted = match choice {
            Some(DeviceChoice::Index(index)) => format!("has index {index}"),
            Some(DeviceChoice::Name(name)) => format!("has {name:?} in its name"),
            None => "was found".into(),
        };
        let list: String = devices.iter().map(|device| format!("\n  {device}")).collect();
        error!(Device, "no OpenCL device {wanted}; choose one of these:{list}")
    })
}

/// Processes in different seats take turns among the devices that are equally good.
fn choose_among<'a>(
    devices: &'a [DeviceInfo],
    choice: Option<&DeviceChoice>,
    seat: usize,
) -> Option<&'a DeviceInfo> {
    let part = match choice {
        Some(DeviceChoice::Index(index)) => return devices.get(*index),
        Some(DeviceChoice::Name(name)) => name.to_lowercase(),
        None => String::new(),
    };
    let named = devices.iter().filter(|device| {
        let names = [&device.name, &device.vendor, &device.platform];
        names.iter().any(|name| name.to_lowercase().contains(&part))
    });
    let class = |device: &&DeviceInfo| {
        let gpu = device.kind == DeviceKind::Gpu;
        (Reverse(gpu), device.integrated, device.kind == DeviceKind::Other)
    };
    let best = named.clone().min_by_key(class)?;
    // Another driver's device may be the same hardware again.
    let equals =
        named.filter(|other| class(other) == class(&best) && other.platform == best.platform);
    equals.cycle().nth(seat)
}

fn find() -> Result<Vec<DeviceInfo>> {
    const INSTALL: &str = "install your GPU's OpenCL driver, or PoCL to run on the processor \
        (Debian and Ubuntu: `apt install pocl-opencl-icd`), or use the `Cpu` device";
    let platforms = match get_platforms() {
        Ok(platforms) => platforms,
        Err(ClError(CL_PLATFORM_NOT_FOUND_KHR)) => Vec::new(),
        Err(ClError(DLOPEN_RUNTIME_LOAD_FAILED)) => bail!(
            Device,
            "cannot load the OpenCL library (Debian and Ubuntu: `apt install ocl-icd-libopencl1`); \
             set OPENCL_DYLIB_PATH if it is in an unusual place, or {INSTALL}"
        ),
        Err(error) => bail!(Device, "cannot list the OpenCL drivers ({error}); {INSTALL}"),
    };
    ensure!(!platforms.is_empty(), Device, "no OpenCL driver is installed; {INSTALL}");
    let mut devices = Vec::new();
    for platform in &platforms {
        // One broken driver must not hide the devices of the others.
        for id in platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default() {
            devices.extend(describe(platform, Device::new(id), devices.len()).ok().flatten());
        }
    }
    if devices.is_empty() {
        let names: Vec<_> = platforms.iter().filter_map(|platform| platform.name().ok()).collect();
        bail!(
            Device,
            "the OpenCL drivers {names:?} offer no device of OpenCL 1.2 or later; check with \
             `clinfo` that this user can reach the GPU, or {INSTALL}"
        );
    }
    Ok(devices)
}

/// `None` for a device that cannot run the kernels.
fn describe(
    platform: &Platform,
    device: Device,
    index: usize,
) -> opencl3::Result<Option<DeviceInfo>> {
    let version = device.version()?;
    let old = version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1");
    if old || !device.available()? || !device.compiler_available()? || !device.endian_little()? {
        return Ok(None);
    }
    let (kinds, floats) = (device.dev_type()?, device.single_fp_config()?);
    let (items, extensions) = (device.max_work_item_sizes()?, device.extensions()?);
    let max_work_items = std::array::from_fn(|axis| items.get(axis).copied().unwrap_or(1));
    let subgroup_form = Subgroups::of(&version, &extensions);
    Ok(Some(DeviceInfo {
        index,
        name: device.name()?.trim().into(),
        vendor: device.vendor()?,
        platform: platform.name()?,
        driver: device.driver_version()?,
        kind: match kinds {
            _ if kinds & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
            _ if kinds & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
            _ => DeviceKind::Other,
        },
        compute_units: device.max_compute_units()?.max(1) as usize,
        memory: device.global_mem_size()?,
        max_allocation: device.max_mem_alloc_size()?,
        local_memory: usize::try_from(device.local_mem_size()?).unwrap_or(usize::MAX),
        max_work_group: device.max_work_group_size()?.min(max_work_items[0]).max(1),
        fp64: device.double_fp_config().is_ok_and(|config| config != 0),
        fp16: extensions.split_whitespace().any(|extension| extension == "cl_khr_fp16"),
        subgroups: subgroup_form != Subgroups::None,
        device,
        max_work_items,
        address_bits: device.address_bits()?,
        vector_width: device.native_vector_width_float()? as usize,
        exact_division: floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0,
        integrated: device.host_unified_memory().unwrap_or(false),
        subgroup_form,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(name: &str, kind: DeviceKind, integrated: bool) -> DeviceInfo {
        DeviceInfo {
            index: 0,
            name: name.into(),
            vendor: String::new(),
            platform: String::new(),
            driver: String::new(),
            kind,
            compute_units: 1,
            memory: 0,
            max_allocation: 0,
            local_memory: 0,
            max_work_group: 1,
            fp64: false,
            fp16: false,
            subgroups: false,
            device: Device::new(std::ptr::null_mut()),
            max_work_items: [1; 3],
            address_bits: 64,
            vector_width: 1,
            exact_division: false,
            integrated,
            subgroup_form: Subgroups::None,
        }
    }

    #[test]
    fn subgroups_need_their_extension_and_its_language() {
        for (version, extensions, expected) in [
            ("OpenCL 1.2 ", "cl_khr_fp64 cl_intel_subgroups", Subgroups::Shuffles),
            ("OpenCL 2.0 AMD-APP", "cl_khr_subgroups ", Subgroups::Barriers("CL2.0")),
            ("OpenCL 3.0", "cl_khr_subgroups", Subgroups::Barriers("CL3.0")),
            ("OpenCL 1.2", "cl_khr_subgroups", Subgroups::None),
            ("OpenCL 3.0 CUDA", "cl_intel_subgroups_short cl_khr_fp64", Subgroups::None),
        ] {
            assert_eq!(Subgroups::of(version, extensions), expected, "{version} {extensions}");
        }
    }

    #[test]
    fn a_card_beats_an_integrated_gpu_which_beats_a_processor() {
        let devices = [
            device("Acme Processor", DeviceKind::Cpu, true),
            device("Acme Graphics", DeviceKind::Gpu, true),
            device("Card A", DeviceKind::Gpu, false),
            device("Card B", DeviceKind::Gpu, false),
        ];
        let chosen =
            |choice: Option<_>| choose_among(&devices, choice.as_ref(), 0).map(|d| &*d.name);
        assert_eq!(chosen(None), Some("Card A"));
        assert_eq!(chosen(Some(DeviceChoice::Name("ACME".into()))), Some("Acme Graphics"));
        assert_eq!(chosen(Some(DeviceChoice::Index(0))), Some("Acme Processor"));
        assert_eq!(chosen(Some(DeviceChoice::Index(4))), None);
        let seated = [0, 1, 2].map(|seat| &*choose_among(&devices, None, seat).unwrap().name);
        assert_eq!(seated, ["Card A", "Card B", "Card A"]);
    }
}
