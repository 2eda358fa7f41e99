//! What the test files share: running a test on every backend, awkward views, and comparisons.
#![allow(dead_code, reason = "each test file uses a part")]

pub mod fixtures;
pub mod fuzz;

use std::fmt::Debug;
use std::process::Command;

use tensure::prelude::*;
use tensure::{DType, ErrorKind};
pub use tensure_kernels::Scalar;

/// Makes `cpu::NAME` and `opencl::NAME` tests of functions `fn NAME<D: Device>(dev: &D)`.
#[macro_export]
macro_rules! on_every_device {
    ($($test:ident),* $(,)?) => {
        mod cpu {
            $(#[test]
            fn $test() {
                super::$test(&tensure::Cpu::default());
            })*
        }

        #[cfg(feature = "opencl")]
        mod opencl {
            $(#[test]
            fn $test() {
                if let Some(dev) = $crate::common::opencl() {
                    super::$test(&dev);
                }
            })*
        }
    };
}

/// The default OpenCL device. Without one the test says that it was skipped, or fails if
/// `TENSURE_REQUIRE_OPENCL` is set, as `tests/run` does.
#[cfg(feature = "opencl")]
pub fn opencl() -> Option<OpenCl> {
    let found = OpenCl::try_default();
    if let Err(error) = &found {
        assert!(std::env::var_os("TENSURE_REQUIRE_OPENCL").is_none(), "{error}");
        skip(error);
    }
    found.ok()
}

/// The default OpenCL device with each family of kernels, or none as for [`opencl`].
#[cfg(feature = "opencl")]
pub fn both_families() -> Vec<OpenCl> {
    use tensure::opencl::{KernelFamily, Options, Tuning};
    // Tiles that timing chose would change the counts of work-groups.
    let options = Options::default().tuning(Tuning::Off);
    let open = |family| OpenCl::with_options(options.clone().family(family)).unwrap();
    opencl().map_or(Vec::new(), |_| [KernelFamily::Cpu, KernelFamily::Gpu].map(open).into())
}

/// Says that this test cannot run, past the test runner's capture of its output.
pub fn skip(reason: impl std::fmt::Display) {
    use std::io::Write;
    let test = std::thread::current();
    _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", test.name().unwrap_or("a test"));
}

/// The command of an example that was built along with this test. `cargo test --test NAME` builds
/// none, so it may be missing or stale. The test then says that it was skipped, or fails if
/// `TENSURE_REQUIRE_EXAMPLES` is set, as `tests/run` does.
pub fn example(name: &str) -> Option<Command> {
    let program = std::env::current_exe().unwrap().parent()?.with_file_name("examples").join(name);
    let program = program.with_extension(std::env::consts::EXE_EXTENSION);
    let changed = |path: &str| std::fs::metadata(path).and_then(|file| file.modified()).ok();
    let built = changed(program.to_str().unwrap());
    // Cargo lists the program's sources beside it.
    let sources = std::fs::read_to_string(program.with_extension("d")).unwrap_or_default();
    if built.is_none() || sources.split_whitespace().any(|source| changed(source) > built) {
        let reason =
            "the examples are not up to date; run `cargo build --examples` with the same features";
        assert!(std::env::var_os("TENSURE_REQUIRE_EXAMPLES").is_none(), "{reason}");
        skip(reason);
        return None;
    }
    Some(Command::new(program))
}

/// The standard output of a command that must succeed.
pub fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A figure of this process in bytes, on a system that tells: `VmRSS` for its resident memory,
/// `VmHWM` for the most that it has had, or `VmPeak` for the most that it has reserved.
pub fn memory(figure: &str) -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find(|line| line.starts_with(figure))?;
    Some(line.split_whitespace().nth(1)?.parse::<usize>().ok()? << 10)
}

/// A way to lay the same values out in a buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrangement {
    Dense,
    /// The first axis runs fastest.
    Transposed,
    /// The middle of a larger tensor.
    Offset,
    /// Every stride is negative.
    Reversed,
    /// Every other element of a larger tensor.
    Stepped,
    /// Stride 0 on each axis along which the values are all the same.
    Broadcast,
}

impl Arrangement {
    pub const ALL: [Self; 6] = [
        Self::Dense,
        Self::Transposed,
        Self::Offset,
        Self::Reversed,
        Self::Stepped,
        Self::Broadcast,
    ];

    /// A tensor of these row-major values. The rest of its buffer holds a value that spoils a result.
    pub fn tensor<S: Shape, E: Element, D: Device>(
        self,
        dev: &D,
        values: &[E],
        sizes: &[usize],
    ) -> Tensor<S, E, D> {
        let same = |a: usize, b: usize| format!("{:?}", values[a]) == format!("{:?}", values[b]);
        let (strides, offset, places) = self.places(sizes, &same);
        let poison =
            if E::DTYPE.is_differentiable() { Scalar::Float(f64::NAN) } else { Scalar::Int(-77) };
        let tail = if self == Self::Dense { 0 } else { 3 };
        let mut buffer =
            vec![E::from_scalar(poison); places.iter().max().map_or(0, |last| last + 1) + tail];
        places.iter().zip(values).for_each(|(&place, &value)| buffer[place] = value);
        dev.tensor_from_strided(&buffer, DynShape::new(sizes), &strides, offset).realize()
    }

    /// The strides, the offset, and each value's place in the buffer.
    fn places(
        self,
        sizes: &[usize],
        same: &dyn Fn(usize, usize) -> bool,
    ) -> (Vec<isize>, usize, Vec<usize>) {
        let count: usize = sizes.iter().product();
        let inner = |axis: usize| sizes[axis + 1..].iter().product::<usize>();
        let index = |position: usize, axis: usize| position / inner(axis) % sizes[axis];
        let stride = |axis: usize| match self {
            Self::Transposed => sizes[..axis].iter().product::<usize>() as isize,
            Self::Offset => {
                sizes[axis + 1..].iter().map(|size| size + 1).product::<usize>() as isize
            }
            Self::Reversed => -(inner(axis) as isize),
            Self::Stepped => 2 * inner(axis) as isize,
            Self::Broadcast
                if (0..count).all(|at| same(at, at - index(at, axis) * inner(axis))) =>
            {
                0
            }
            Self::Dense | Self::Broadcast => inner(axis) as isize,
        };
        let strides: Vec<_> = (0..sizes.len()).map(stride).collect();
        let offset = match self {
            Self::Offset => 5,
            Self::Reversed => count,
            _ => 0,
        };
        let place = |at| {
            let steps =
                strides.iter().enumerate().map(|(axis, stride)| index(at, axis) as isize * stride);
            usize::checked_add_signed(offset, steps.sum()).unwrap()
        };
        let places = (0..count).map(place).collect();
        (strides, offset, places)
    }
}

/// `count` irregular values in [-2, 2) that every float type holds exactly.
pub fn noise<E: Element>(seed: u64, count: usize) -> Vec<E> {
    let draw = tensure_kernels::Draw { seed, number: 0 };
    let part = |index: u64| (draw.below(index, 256) as f64 - 128.0) / 64.0;
    (0..count as u64)
        .map(|i| E::from_scalar(Scalar::Complex(part(2 * i), part(2 * i + 1))))
        .collect()
}

/// The error that a few operations in this type may make, relative to one more than the value.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F64 | DType::Complex64 => 1e-10,
        DType::F32 | DType::Complex32 => 1e-5,
        DType::F16 => 4e-3,
        DType::BF16 => 3e-2,
        _ => 0.0,
    }
}

/// Asserts that values are within `tolerance * (1 + |expected|)`. NaN matches NaN.
#[track_caller]
pub fn assert_close<A: Element, B: Element>(
    actual: &[A],
    expected: &[B],
    tolerance: f64,
    what: impl Debug,
) {
    let actual: Vec<_> = actual.iter().map(|value| value.to_scalar()).collect();
    let expected: Vec<_> = expected.iter().map(|value| value.to_scalar()).collect();
    assert_scalars_close(&actual, &expected, tolerance, &what);
}

#[track_caller]
fn assert_scalars_close(actual: &[Scalar], expected: &[Scalar], tolerance: f64, what: &dyn Debug) {
    assert_eq!(actual.len(), expected.len(), "{what:?}: the number of elements");
    let near = |a: f64, b: f64| {
        a == b
            || a.is_nan() && b.is_nan()
            || b.is_finite() && (a - b).abs() <= tolerance * (1.0 + b.abs())
    };
    for (position, pair) in actual.iter().zip(expected).enumerate() {
        let close = match pair {
            (Scalar::Int(a), Scalar::Int(b)) => a == b,
            (a, b) => near(a.real(), b.real()) && near(a.imag(), b.imag()),
        };
        assert!(close, "{what:?}: element {position} is {:?}, not {:?}", pair.0, pair.1);
    }
}

/// Asserts that a result is an error of this kind whose text has all of these parts.
#[track_caller]
pub fn assert_error<T>(result: tensure::Result<T>, kind: ErrorKind, parts: &[&str]) {
    let Err(error) = result else { panic!("expected an error with {parts:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
    }
}
