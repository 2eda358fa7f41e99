//! Values and gradients against PyTorch's.

use tensure::prelude::*;

use crate::common::fixtures::{check, check_values};

const FAMILY: &str = "elementwise";

type Grid = (usize, usize);
type Matrix<E, D> = Tensor<Grid, E, D>;
type Row<E, D> = Tensor<(usize,), E, D>;
type Unary<E, D, O = E> = (&'static str, fn(&Matrix<E, D>) -> Matrix<O, D>);
type Binary<E, D, O = E> = (&'static str, fn(&Matrix<E, D>, &Matrix<E, D>) -> Matrix<O, D>);

on_every_device!(
    cheap_functions,
    costly_functions_of_f32,
    costly_functions_of_other_floats,
    logic,
    integers,
    complex_numbers,
    conversions,
);

fn unary<E: Differentiable, O: Differentiable, D: Device>(dev: &D, rows: &[Unary<E, D, O>]) {
    for (name, run) in rows {
        check(dev, FAMILY, name, |case| run(&case.input(0)));
    }
}

fn binary<E: Differentiable, D: Device>(dev: &D, rows: &[Binary<E, D>]) {
    for (name, run) in rows {
        check(dev, FAMILY, name, |case| run(&case.input(0), &case.input(1)));
    }
}

fn unary_values<E: Element, O: Element, D: Device>(dev: &D, rows: &[Unary<E, D, O>]) {
    for (name, run) in rows {
        check_values(dev, FAMILY, name, |case| run(&case.constant(0)));
    }
}

fn binary_values<E: Element, O: Element, D: Device>(
    dev: &D,
    suffix: &str,
    rows: &[Binary<E, D, O>],
) {
    for (name, run) in rows {
        let name = format!("{name}{suffix}");
        check_values(dev, FAMILY, &name, |case| run(&case.constant(0), &case.constant(1)));
    }
}

/// Checks operators between equal shapes, and between a matrix and a row.
macro_rules! joining {
    ($dev:expr, $($name:literal: |$a:ident, $b:ident| $body:expr),* $(,)?) => {$(
        binary::<E, D>($dev, &[($name, |$a, $b| $body)]);
        check($dev, FAMILY, concat!($name, ":tail"), |case| {
            let ($a, $b): (&Matrix<E, D>, &Row<E, D>) = (&case.input(0), &case.input(1));
            $body
        });
    )*};
}

fn comparisons<E: Real, D: Device>() -> [Binary<E, D, bool>; 6] {
    [
        ("eq", |a, b| a.eq(b)),
        ("ne", |a, b| a.ne(b)),
        ("lt", |a, b| a.lt(b)),
        ("le", |a, b| a.le(b)),
        ("gt", |a, b| a.gt(b)),
        ("ge", |a, b| a.ge(b)),
    ]
}

fn cheap_functions<D: Device>(dev: &D) {
    cheap::<f32, D>(dev);
    cheap::<f64, D>(dev);
    cheap::<f16, D>(dev);
    cheap::<bf16, D>(dev);
}

fn cheap<E: Float, D: Device>(dev: &D) {
    unary::<E, E, D>(
        dev,
        &[
            ("neg", |x| -x),
            ("abs", |x| x.abs()),
            ("sign", Tensor::sign),
            ("floor", Tensor::floor),
            ("ceil", Tensor::ceil),
            ("round", Tensor::round),
            ("trunc", Tensor::trunc),
            ("recip", Tensor::recip),
            ("sqrt", Tensor::sqrt),
            ("rsqrt", Tensor::rsqrt),
            ("square", Tensor::square),
            ("relu", Tensor::relu),
            ("leaky_relu", |x| x.leaky_relu(0.125)),
            ("clamp", |x| x.clamp(-0.5, 1.0)),
            ("clamp:crossed", |x| x.clamp(1.0, -0.5)),
            ("clamp_min", |x| x.clamp_min(-0.5)),
            ("clamp_max", |x| x.clamp_max(1.0)),
            ("nan_to_num", Tensor::nan_to_num),
            ("nan_to_num_with", |x| x.nan_to_num_with(0.25, 7.0, -5.0)),
            ("sub:from_scalar", |x| 1.5 - x),
            ("div:from_scalar", |x| 1.5 / x),
            ("mul:by_scalar", |x| x * -0.75f32),
        ],
    );
    joining!(dev,
        "add": |a, b| a + b,
        "sub": |a, b| a - b,
        "mul": |a, b| a * b,
        "div": |a, b| a / b,
        "minimum": |a, b| a.minimum(b),
        "maximum": |a, b| a.maximum(b),
    );
    check(dev, FAMILY, "prelu", |case| {
        case.input::<Grid, E>(0).prelu(case.input::<(usize,), E>(1))
    });

    binary_values(dev, "", &comparisons::<E, D>());
    unary_values::<E, bool, D>(
        dev,
        &[("is_nan", Tensor::is_nan), ("is_finite", Tensor::is_finite)],
    );
    check(dev, FAMILY, "choose", |case| {
        let (a, b): (Matrix<E, D>, Matrix<E, D>) = (case.input(1), case.input(2));
        case.constant::<Grid, bool>(0).choose(a, b)
    });
    check(dev, FAMILY, "choose:tails", |case| {
        let (a, b): (Matrix<E, D>, Row<E, D>) = (case.input(1), case.input(2));
        case.constant::<(usize,), bool>(0).choose(a, b)
    });
    check(dev, FAMILY, "masked_fill", |case| {
        let mask: Row<bool, D> = case.constant(1);
        case.input::<Grid, E>(0).masked_fill(&mask, case.float("value"))
    });
}

fn costly_functions_of_f32<D: Device>(dev: &D) {
    costly::<f32, D>(dev);
}

/// OpenCL builds a program for each of these in each type. Halves share the formulas of `f32`, so
/// one function stands for the rest there.
fn costly_functions_of_other_floats<D: Device>(dev: &D) {
    costly::<f64, D>(dev);
    unary::<f16, f16, D>(dev, &[("gelu", Tensor::gelu)]);
    unary::<bf16, bf16, D>(dev, &[("exp", Tensor::exp)]);
}

fn costly<E: Float, D: Device>(dev: &D) {
    unary::<E, E, D>(
        dev,
        &[
            ("exp", Tensor::exp),
            ("expm1", Tensor::expm1),
            ("ln", Tensor::ln),
            ("log1p", Tensor::log1p),
            ("sin", Tensor::sin),
            ("cos", Tensor::cos),
            ("tan", Tensor::tan),
            ("asin", Tensor::asin),
            ("acos", Tensor::acos),
            ("atan", Tensor::atan),
            ("sinh", Tensor::sinh),
            ("cosh", Tensor::cosh),
            ("tanh", Tensor::tanh),
            ("erf", Tensor::erf),
            ("elu", |x| x.elu(1.5)),
            ("gelu", Tensor::gelu),
            ("fast_gelu", Tensor::fast_gelu),
            ("silu", Tensor::silu),
            ("sigmoid", Tensor::sigmoid),
            ("softplus", Tensor::softplus),
            ("mish", Tensor::mish),
            ("rem:of_scalar", |x| 1.5 % x),
            ("powi", |x| x.powi(3)),
        ],
    );
    joining!(dev, "rem": |a, b| a % b, "pow": |a, b| a.pow(b), "atan2": |a, b| a.atan2(b));
    check(dev, FAMILY, "powf", |case| case.input::<Grid, E>(0).powf(case.float("exponent")));
}

fn logic<D: Device>(dev: &D) {
    let rows: [Binary<bool, D>; _] =
        [("bitand", |a, b| a & b), ("bitor", |a, b| a | b), ("bitxor", |a, b| a ^ b)];
    binary_values(dev, "", &rows);
    unary_values::<bool, bool, D>(dev, &[("not", |x| !x), ("not", |x| !(x | false))]);
}

fn integers<D: Device>(dev: &D) {
    signed::<i32, D>(dev);
    signed::<i64, D>(dev);
}

fn signed<E: Integer, D: Device>(dev: &D) {
    binary_values(dev, ":integer", &comparisons::<E, D>());
    binary_values::<E, E, D>(
        dev,
        ":integer",
        &[
            ("add", |a, b| a + b),
            ("sub", |a, b| a - b),
            ("mul", |a, b| a * b),
            ("div", |a, b| a / b),
            ("rem", |a, b| a % b),
            ("minimum", |a, b| a.minimum(b)),
            ("maximum", |a, b| a.maximum(b)),
        ],
    );
    unary_values::<E, E, D>(
        dev,
        &[
            ("neg:integer", |x| -x),
            ("abs:integer", |x| x.abs()),
            ("sign:integer", Tensor::sign),
            ("square:integer", Tensor::square),
            ("relu:integer", Tensor::relu),
            ("clamp:integer", |x| x.clamp(-2, 2)),
            ("clamp:integer", |x| x.clamp_min(-2).clamp_max(2)),
        ],
    );
}

fn complex_numbers<D: Device>(dev: &D) {
    complex::<f32, D>(dev);
    complex::<f64, D>(dev);
}

fn complex<E: Float, D: Device>(dev: &D)
where
    Complex<E>: Differentiable + tensure::ops::Magnitude<Real = E>,
{
    binary::<Complex<E>, D>(
        dev,
        &[
            ("add:complex", |a, b| a + b),
            ("sub:complex", |a, b| a - b),
            ("mul:complex", |a, b| a * b),
            ("div:complex", |a, b| a / b),
        ],
    );
    unary::<Complex<E>, Complex<E>, D>(
        dev,
        &[
            ("neg:complex", |z| -z),
            ("square:complex", Tensor::square),
            ("exp:complex", Tensor::exp),
            ("recip:complex", Tensor::recip),
            ("conj", Tensor::conj),
            ("mul:by_complex_scalar", |z| z * Complex32::new(1.5, -2.0)),
        ],
    );
    unary::<Complex<E>, E, D>(
        dev,
        &[
            ("abs:complex", Tensor::abs),
            ("real", Tensor::real),
            ("imag", Tensor::imag),
            ("angle", Tensor::angle),
        ],
    );
    check(dev, FAMILY, "complex", |case| {
        case.input::<Grid, E>(0).complex(case.input::<(usize,), E>(1))
    });
    binary_values::<Complex<E>, bool, D>(
        dev,
        ":complex",
        &[("eq", |a, b| a.eq(b)), ("ne", |a, b| a.ne(b))],
    );
    unary_values::<Complex<E>, bool, D>(
        dev,
        &[("is_nan:complex", Tensor::is_nan), ("is_finite:complex", Tensor::is_finite)],
    );
}

fn conversions<D: Device>(dev: &D) {
    unary::<f64, f32, D>(dev, &[("to_dtype", Tensor::to_dtype)]);
    unary::<f32, f16, D>(dev, &[("to_dtype", Tensor::to_dtype)]);
    unary::<bf16, f64, D>(dev, &[("to_dtype", Tensor::to_dtype)]);
    unary::<f64, Complex32, D>(dev, &[("to_dtype:to_complex", Tensor::to_dtype)]);
    unary::<f16, Complex64, D>(dev, &[("to_dtype:to_complex", Tensor::to_dtype)]);
}
