//! The settings of a device, from code and from the environment.

use std::env;
use std::path::PathBuf;

use super::discover::Subgroups;
use super::{Cache, DeviceChoice, DeviceInfo, DeviceKind, Tuning, cache};
use crate::Result;

/// How to open a device. What is left unset comes from the environment variable named on its method.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct Options {
    pub(super) device: Option<DeviceChoice>,
    family: Option<KernelFamily>,
    max_work_group: Option<usize>,
    fp64: Option<bool>,
    fp16: Option<bool>,
    subgroups: Option<bool>,
    tuning: Option<Tuning>,
    pool: Option<bool>,
    cache: Option<Cache>,
    log: Option<bool>,
}

/// The kind of hardware that kernels are written for. Either kind runs on any device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KernelFamily {
    /// Many small work-items, tiles in local memory, and coalesced reads.
    Gpu,
    /// Few long work-items, with wide vectors in registers.
    Cpu,
}

/// [`Options`] with every gap filled.
pub(super) struct Settings {
    pub family: KernelFamily,
    pub max_work_group: usize,
    pub fp64: bool,
    pub fp16: bool,
    pub subgroups: Subgroups,
    pub tuning: Tuning,
    pub pool: bool,
    pub cache: Cache,
    pub log: bool,
    /// Where to write the source of each kernel that is launched.
    pub sources: Option<PathBuf>,
}

impl Options {
    /// Options that leave everything to the environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the device. `TENSURE_OPENCL_DEVICE`: an index or a part of a name.
    pub fn device(self, choice: DeviceChoice) -> Self {
        Self { device: Some(choice), ..self }
    }

    /// Forces a family of kernels, which otherwise follows the kind of device.
    /// `TENSURE_OPENCL_KERNELS`: `gpu` or `cpu`.
    pub fn family(self, family: KernelFamily) -> Self {
        Self { family: Some(family), ..self }
    }

    /// Keeps work-groups to at most this many items. `TENSURE_OPENCL_MAX_WORK_GROUP`.
    pub fn max_work_group(self, items: usize) -> Self {
        Self { max_work_group: Some(items), ..self }
    }

    /// With `false`, acts as a device without double precision, as many GPUs are.
    /// `TENSURE_OPENCL_FP64`: `on` or `off`.
    pub fn fp64(self, allowed: bool) -> Self {
        Self { fp64: Some(allowed), ..self }
    }

    /// With `true`, large products of `f16` matrices use a GPU's half arithmetic, if it has any. Each
    /// 16 terms are then added in `f16`, and must stay in its range, before they join a sum in `f32`.
    /// `TENSURE_OPENCL_FP16`: `on` or `off`, which is the default.
    pub fn fp16(self, used: bool) -> Self {
        Self { fp16: Some(used), ..self }
    }

    /// Says what may be chosen by timing. The default is tiles on a GPU, and else nothing.
    /// `TENSURE_OPENCL_TUNING`: `off`, `tiles` or `all`.
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning: Some(tuning), ..self }
    }

    /// With `false`, leaves the device's subgroups unused, which changes no result.
    /// `TENSURE_OPENCL_SUBGROUPS`: `on` or `off`.
    pub fn subgroups(self, allowed: bool) -> Self {
        Self { subgroups: Some(allowed), ..self }
    }

    /// With `false`, gives every tensor fresh memory of its exact size, so that a memory checker
    /// sees every overrun. `TENSURE_OPENCL_POOL`: `on` or `off`.
    pub fn pool(self, used: bool) -> Self {
        Self { pool: Some(used), ..self }
    }

    /// Says where to keep built programs. `TENSURE_OPENCL_CACHE`: a folder, or `off`.
    pub fn cache(self, cache: Cache) -> Self {
        Self { cache: Some(cache), ..self }
    }

    /// Prints each build, and the first launch of each kernel, to standard error.
    /// `TENSURE_OPENCL_LOG`: `on` or `off`.
    pub fn log(self, printed: bool) -> Self {
        Self { log: Some(printed), ..self }
    }

    pub(super) fn or_environment(self) -> Result<Self> {
        let switch = |given, name| {
            or_variable(given, name, "`on` or `off`", |text| match text {
                "on" | "1" => Some(true),
                "off" | "0" => Some(false),
                _ => None,
            })
        };
        Ok(Self {
            device: or_variable(self.device, "DEVICE", "an index or a name", |text| {
                Some(text.parse().map_or(DeviceChoice::Name(text.into()), DeviceChoice::Index))
            })?,
            family: or_variable(self.family, "KERNELS", "`gpu` or `cpu`", |text| match text {
                "gpu" => Some(KernelFamily::Gpu),
                "cpu" => Some(KernelFamily::Cpu),
                _ => None,
            })?,
            max_work_group: or_variable(
                self.max_work_group,
                "MAX_WORK_GROUP",
                "a number",
                |text| text.parse().ok(),
            )?,
            fp64: switch(self.fp64, "FP64")?,
            fp16: switch(self.fp16, "FP16")?,
            tuning: or_variable(
                self.tuning,
                "TUNING",
                "`off`, `tiles` or `all`",
                |text| match text {
                    "off" | "0" => Some(Tuning::Off),
                    "tiles" => Some(Tuning::Tiles),
                    "all" => Some(Tuning::All),
                    _ => None,
                },
            )?,
            subgroups: switch(self.subgroups, "SUBGROUPS")?,
            pool: switch(self.pool, "POOL")?,
            cache: or_variable(self.cache, "CACHE", "a folder or `off`", |text| {
                Some(if text == "off" { Cache::Off } else { Cache::Folder(text.into()) })
            })?,
            log: switch(self.log, "LOG")?,
        })
    }

    pub(super) fn settle(self, info: &DeviceInfo) -> Result<Settings> {
        let cap = self.max_work_group.unwrap_or(usize::MAX);
        ensure!(cap > 0, Argument, "a work-group needs at least 1 item, and the limit is set to 0");
        let native =
            if info.kind == DeviceKind::Cpu { KernelFamily::Cpu } else { KernelFamily::Gpu };
        let family = self.family.unwrap_or(native);
        let in_subgroups = family == KernelFamily::Gpu && self.subgroups != Some(false);
        Ok(Settings {
            family,
            subgroups: if in_subgroups { info.subgroup_form } else { Subgroups::None },
            max_work_group: cap.min(info.max_work_group),
            fp64: info.fp64 && self.fp64 != Some(false),
            fp16: info.fp16 && self.fp16 == Some(true),
            tuning: self.tuning.unwrap_or(if info.kind == DeviceKind::Gpu {
                Tuning::Tiles
            } else {
                Tuning::Off
            }),
            pool: self.pool != Some(false),
            cache: self.cache.unwrap_or_else(|| cache::default_for(info)),
            log: self.log == Some(true),
            sources: or_variable(None, "SOURCES", "a folder", |text| Some(text.into()))?,
        })
    }
}

/// `given`, or else the value of `TENSURE_OPENCL_{name}` unless that is unset or empty.
fn or_variable<T>(
    given: Option<T>,
    name: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let name = format!("TENSURE_OPENCL_{name}");
    match env::var_os(&name).filter(|text| given.is_none() && !text.is_empty()) {
        None => Ok(given),
        Some(text) => match text.to_str().and_then(parse) {
            None => bail!(Argument, "{name} is {text:?}, but must be {expected}"),
            value => Ok(value),
        },
    }
}
