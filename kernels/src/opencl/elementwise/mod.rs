//! Elementwise kernels on an OpenCL device.
//!
//! A program is for one element type. The cheap functions share one and are told apart by an
//! argument, which costs nothing beside the memory traffic and saves a build for each. A costly
//! function has a program of its own, so that it does not take registers from the rest.

mod fused;
mod generate;
mod products;

use std::array::from_fn;

pub(super) use self::fused::common_divisor;
use super::OpenCl;
use super::launch::{Argument, Define, Kernel, Longs, Source, Used, value};
use crate::traits::{ElementwiseKernel, Function, MAX_OPERANDS, Map, Operand};
use crate::{Buffer, DType, Layout, MAX_RANK, Result, Scalar, ViewMut};

static MAP: Source = source!(
    "access.cl",
    "special.cl",
    "floats.cl",
    "integers.cl",
    "complex.cl",
    "convert.cl",
    "walk.cl"
);

/// The elements that one work-item computes on a CPU driver.
const SHARE: usize = 16 << 10;

/// The `type` of an operand that is a scalar.
const SCALAR: i64 = -1;

impl ElementwiseKernel for OpenCl {
    fn map_elements(&self, map: Map, operands: &[Operand<'_>], target: ViewMut<'_>) -> Result<()> {
        let (dtype, result) = (map.check(operands, &target)?, target.buffer.dtype());
        // The program of a half type converts to and from `f32` a whole vector at a time.
        let dtype = if dtype == DType::F32 && result.is_half() { result } else { dtype };
        let (len, output): (_, &Buffer) = (target.layout.len(), target.buffer);

        let mut layouts = [Layout::SCALAR.in_order_of(target.layout)?; MAX_OPERANDS];
        let (mut buffers, mut scalars) = ([None; MAX_OPERANDS], [Scalar::ZERO; MAX_OPERANDS]);
        for (index, operand) in operands.iter().enumerate() {
            let (buffer, layout) = match *operand {
                Operand::View(view) => (view.buffer(), view.layout()),
                Operand::Target => (output, target.layout),
                Operand::Scalar(scalar) => {
                    scalars[index] = scalar;
                    continue;
                }
            };
            (buffers[index], layouts[index]) = (Some(buffer), layout.in_order_of(target.layout)?);
        }
        if len == 0 {
            return Ok(());
        }
        let layouts = Layout::coalesce(layouts.each_ref());
        let inputs: [_; MAX_OPERANDS] = from_fn(|index| describe(buffers[index], &layouts[index]));
        let scalars = scalars.map(|scalar| value(scalar, dtype));
        let job = job(map, &layouts[0], target.layout.offset(), result);
        let used: [_; MAX_OPERANDS] =
            from_fn(|index| Some(Used::through(buffers[index]?, &layouts[index])));
        let arguments: [&dyn Argument; 6] =
            [&job, &used, &inputs, &scalars, &Used(output, len), &SHARE];
        let kernel = self.map_kernel(map.function(), dtype, result)?;
        if self.is_gpu_style() {
            kernel.run(len, &arguments[..5])
        } else {
            kernel.run_tasks(len.div_ceil(SHARE), &arguments)
        }
    }
}

impl OpenCl {
    fn map_kernel(&self, function: Function, dtype: DType, result: DType) -> Result<Kernel<'_>> {
        let widens = dtype.is_half() && (result == DType::F32 || result == dtype);
        let converts = function == Function::Convert && !widens;
        let (number, costly) = (function as usize, Function::FIRST_COSTLY as usize);
        let (first, last) = match number {
            _ if !dtype.is_float() || converts => (0, u8::MAX.into()),
            _ if number < costly => (0, costly - 1),
            _ => (number, number),
        };
        let defines = defines([first, last], dtype, converts);
        let needs_double = converts && matches!(result, DType::F64 | DType::Complex64);
        let types = &[dtype, DType::F64][..1 + usize::from(needs_double)];
        let name = if self.is_gpu_style() { "map_each" } else { "map_stretches" };
        self.kernel(&MAP, name, types, &defines)
    }
}

/// What `access.cl` needs, for a program that has the functions numbered `first` to `last`.
fn defines([first, last]: [usize; 2], dtype: DType, converts: bool) -> [Define; 5] {
    [
        Define::Text("FUNCTIONS", Function::VARIANTS),
        Define::Number("FIRST_FUNCTION", first),
        Define::Number("LAST_FUNCTION", last),
        Define::Number("OWN_TYPE", dtype as usize),
        Define::Flag("CONVERTS", converts),
    ]
}

/// The number by which `evaluate` knows a map.
fn formula(map: Map) -> usize {
    let part = if let Map::Gradient(_, input) = map { 1 + usize::from(input) } else { 0 };
    map.function() as usize * (1 + MAX_OPERANDS) + part
}

/// The `Job` of `access.cl`.
fn job(map: Map, layout: &Layout, offset: usize, result: DType) -> Longs<{ 5 + MAX_RANK }> {
    let head = [formula(map), layout.len(), offset, result as usize, layout.rank()];
    let mut fields = head.iter().chain(layout.sizes().iter().rev()).map(|&field| field as i64);
    Longs(from_fn(|_| fields.next().unwrap_or(1)))
}

/// An `Input` of `access.cl`.
fn describe(buffer: Option<&Buffer>, layout: &Layout) -> Longs<{ 2 + MAX_RANK }> {
    let head = [buffer.map_or(SCALAR, |buffer| buffer.dtype() as i64), layout.offset() as i64];
    let mut fields = head.into_iter().chain(layout.strides().iter().rev().map(|&step| step as i64));
    Longs(from_fn(|_| fields.next().unwrap_or(0)))
}
