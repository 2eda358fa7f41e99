//! Programs, each built on first use from the prelude, a family's source, element types and defines.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use opencl3::kernel::Kernel;
use opencl3::program::Program;
use smallvec::SmallVec;

use super::discover::Subgroups;
use super::driver::{failure, lock};
use super::{Cache, OpenCl, cache};
use crate::{DType, Result};

/// OpenCL C files that are compiled together. Keep it in a `static`: its address is its identity.
pub(super) struct Source {
    /// Each file's name and text.
    pub files: &'static [(&'static str, &'static str)],
}

/// The [`Source`] of these files, in order. Paths start from the folder of the calling file.
macro_rules! source {
    ($($file:literal),+ $(,)?) => {
        $crate::opencl::program::Source { files: &[$(($file, include_str!($file))),+] }
    };
}

/// A `#define` ahead of the source. Each distinct set makes a program, so sizes belong in arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Define {
    Number(&'static str, usize),
    /// 1 or 0, for `#if`.
    Flag(&'static str, bool),
    /// Any one line, such as a function's name or an expression.
    Text(&'static str, &'static str),
}

#[derive(PartialEq, Eq, Hash)]
struct Variant {
    source: usize,
    types: SmallVec<[DType; 3]>,
    defines: SmallVec<[Define; 8]>,
    for_gpu: bool,
    subgroups: Subgroups,
}

/// A device's programs. Each has its own lock, so that a build holds up only those who need it.
#[derive(Default)]
pub(super) struct Programs(Mutex<HashMap<Variant, Arc<Mutex<Option<Built>>>>>);

struct Built {
    program: Program,
    functions: Vec<&'static Function>,
}

/// One kernel of a built program.
pub(super) struct Function {
    pub name: &'static str,
    pub source: &'static Source,
    pub types: Vec<DType>,
    pub defines: Vec<Define>,
    /// Locked from the first argument until the launch is queued.
    pub kernel: Mutex<Kernel>,
    pub parameters: usize,
    pub max_work_group: usize,
    pub local_memory: usize,
    pub logged: AtomicBool,
}

impl OpenCl {
    pub(super) fn function(
        &self,
        source: &'static Source,
        name: &'static str,
        types: &[DType],
        defines: &[Define],
    ) -> Result<&'static Function> {
        types.iter().try_for_each(|&dtype| self.expect_support(dtype))?;
        let variant = Variant {
            source: std::ptr::from_ref(source).addr(),
            types: types.into(),
            defines: defines.into(),
            for_gpu: self.is_gpu_style(),
            subgroups: self.0.settings.subgroups,
        };
        let slot = lock(&self.runtime().programs.0).entry(variant).or_default().clone();
        let mut slot = lock(&slot);
        let built = match &mut *slot {
            Some(built) => built,
            None => slot.insert(Built {
                program: self.build(source, types, defines)?,
                functions: Vec::new(),
            }),
        };
        if let Some(function) = built.functions.iter().find(|function| function.name == name) {
            return Ok(function);
        }
        let function =
            self.describe(&built.program, source, name, types, defines).map_err(|error| {
                failure(self.info(), &format!("find the kernel {name} of {source}"), error)
            })?;
        let function = &*Box::leak(Box::new(function));
        built.functions.push(function);
        Ok(function)
    }

    pub(super) fn expect_support(&self, dtype: DType) -> Result<()> {
        ensure!(
            self.supports_f64() || !is_double(dtype),
            Device,
            "{} has no double precision (fp64){}, which {dtype} needs; convert the tensor to single \
             precision with `to_dtype` on the CPU, or choose another device",
            self.info().name,
            if self.info().fp64 { " with these settings" } else { "" }
        );
        Ok(())
    }

    pub(super) fn log(&self, text: fmt::Arguments<'_>) {
        if self.0.settings.log {
            eprintln!("tensure: {text}");
        }
    }

    fn describe(
        &self,
        program: &Program,
        source: &'static Source,
        name: &'static str,
        types: &[DType],
        defines: &[Define],
    ) -> opencl3::Result<Function> {
        let (kernel, device) = (Kernel::create(program, name)?, self.info().device.id());
        Ok(Function {
            name,
            source,
            types: types.into(),
            defines: defines.into(),
            parameters: kernel.num_args()? as usize,
            max_work_group: kernel.get_work_group_size(device)?.max(1),
            local_memory: kernel.get_local_mem_size(device)? as usize,
            kernel: Mutex::new(kernel),
            logged: AtomicBool::new(false),
        })
    }

    fn build(&self, source: &Source, types: &[DType], defines: &[Define]) -> Result<Program> {
        let (info, context) = (self.info(), &self.runtime().context);
        let devices = [info.device.id()];
        let (text, options) = self.translation(source, types, defines);
        let entry = match &self.0.settings.cache {
            Cache::Folder(folder) => Some(cache::Entry::new(folder, info, &options, &text)),
            Cache::Off => None,
        };
        if let Some(binary) = entry.as_ref().and_then(cache::Entry::load)
            // SAFETY: the device is the context's. The checksum rules out a damaged file, or another
            // driver's. It cannot rule out a forged one, so only the user may write to the folder.
            && let Ok(mut program) = unsafe { Program::create_from_binary(context, &devices, &[&binary]) }
            && program.build(&devices, &options).is_ok()
        {
            self.log(format_args!("loaded {source} for {types:?} {defines:?}"));
            return Ok(program);
        }
        let mut program = Program::create_from_source(context, &text)
            .map_err(|error| failure(info, "take a program", error))?;
        if let Err(error) = program.build(&devices, &options) {
            bail!(
                Device,
                "{} (driver {}) failed to build {source} for {types:?} {defines:?} ({error}); update \
                 the driver or choose another device, and report this with the compiler's log:\n{}",
                info.name,
                info.driver,
                program.get_build_log(devices[0]).unwrap_or_default().trim()
            );
        }
        self.log(format_args!("built {source} for {types:?} {defines:?}"));
        if let Some(entry) = entry
            && let Ok([binary]) = program.get_binaries().as_deref()
            && !binary.is_empty()
            && let Err(error) = entry.save(binary)
        {
            self.log(format_args!("cannot cache {source}: {error}"));
        }
        Ok(program)
    }

    /// The whole text of a program, and the compiler's options.
    pub(super) fn translation(
        &self,
        source: &Source,
        types: &[DType],
        defines: &[Define],
    ) -> (String, String) {
        // Subgroups may need a later version of the language, which other programs are spared.
        let exchanges = source.files.iter().any(|(_, file)| file.contains("EXCHANGE("));
        let (form, version) = match self.0.settings.subgroups {
            Subgroups::Barriers(version) if exchanges => (1, version),
            Subgroups::Shuffles if exchanges => (2, "CL1.2"),
            _ => (0, "CL1.2"),
        };
        let defines = [&[Define::Number("SUBGROUPS", form)], defines].concat();
        (self.text(source, types, &defines), self.compiler_options(types, version))
    }

    fn compiler_options(&self, types: &[DType], version: &str) -> String {
        let mut options = format!("-cl-std={version} -w");
        if !types.iter().copied().any(is_double) {
            options += " -cl-single-precision-constant";
        }
        if self.info().exact_division {
            options += " -cl-fp32-correctly-rounded-divide-sqrt";
        }
        options
    }

    fn text(&self, source: &Source, types: &[DType], defines: &[Define]) -> String {
        let mut text = String::new();
        let device = [
            Define::Flag("FOR_GPU", self.is_gpu_style()),
            Define::Flag("USES_DOUBLE", types.iter().copied().any(is_double)),
        ];
        device.iter().chain(defines).for_each(|define| define.write(&mut text, ""));
        append(&mut text, "prelude.cl", include_str!("prelude.cl"));
        for (&dtype, letter) in types.iter().zip(["", "B", "C"]) {
            let suffix = if letter.is_empty() { String::new() } else { format!("_{letter}") };
            let flags = type_flags(dtype);
            flags.iter().for_each(|flag| flag.write(&mut text, &suffix));
            let paste = |suffix: &str| format!("name{}{suffix}", "##".repeat(letter.len()));
            let _ = writeln!(text, "#define TYPE(name) {}", paste(letter));
            let _ = writeln!(text, "#define FUNCTION(name) {}", paste(&suffix.to_lowercase()));
            let _ = writeln!(text, "#define IS(name) IS_##{}", paste(&suffix));
            append(&mut text, "element.cl", include_str!("element.cl"));
        }
        if !types.is_empty() {
            append(&mut text, "vector.cl", include_str!("vector.cl"));
        }
        source.files.iter().for_each(|(name, file)| append(&mut text, name, file));
        text
    }
}

/// Adds a file, so that the compiler's log gives its own name and lines.
fn append(text: &mut String, name: &str, file: &str) {
    let _ = writeln!(text, "#line 1 \"{name}\"\n{file}");
}

fn is_double(dtype: DType) -> bool {
    matches!(dtype, DType::F64 | DType::Complex64)
}

fn type_flags(dtype: DType) -> [Define; 13] {
    [
        ("IS_F32", dtype == DType::F32),
        ("IS_F64", dtype == DType::F64),
        ("IS_F16", dtype == DType::F16),
        ("IS_BF16", dtype == DType::BF16),
        ("IS_I32", dtype == DType::I32),
        ("IS_I64", dtype == DType::I64),
        ("IS_U8", dtype == DType::U8),
        ("IS_BOOL", dtype == DType::Bool),
        ("IS_FLOAT", dtype.is_float()),
        ("IS_HALF", dtype.is_half()),
        ("IS_INTEGER", matches!(dtype, DType::I32 | DType::I64 | DType::U8)),
        ("IS_COMPLEX", dtype.is_complex()),
        ("IS_DOUBLE", is_double(dtype)),
    ]
    .map(|(name, holds)| Define::Flag(name, holds))
}

impl Define {
    /// A few letters that tell it from its other values, if it has any worth showing.
    pub fn brief(&self) -> Option<String> {
        match *self {
            Self::Number(name, value) => Some(format!("{name}={value}")),
            Self::Flag(name, holds) => holds.then(|| name.into()),
            Self::Text(name, text) => (text.len() <= 20).then(|| format!("{name}={text}")),
        }
    }

    fn write(self, text: &mut String, suffix: &str) {
        let _ = match self {
            Self::Number(name, value) => writeln!(text, "#define {name}{suffix} {value}"),
            Self::Flag(name, value) => writeln!(text, "#define {name}{suffix} {}", u8::from(value)),
            Self::Text(name, value) => writeln!(text, "#define {name}{suffix} {value}"),
        };
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.files.iter().map(|(name, _)| *name).collect();
        f.write_str(&names.join(" + "))
    }
}
