//! Spelling a tensor's numbers so that their points line up.

use tensure_kernels::{DType, Scalar};

/// The most digits after the point, unless a precision is given.
const DIGITS: usize = 8;

/// A scalar tensor's value, with as many digits as tell it from its neighbours.
pub fn alone(value: Scalar, dtype: DType, precision: Option<usize>) -> String {
    match (value, precision) {
        (Scalar::Float(x), Some(digits)) if x.is_finite() => format!("{x:.digits$}"),
        (Scalar::Float(x), None) if x.is_finite() => format!("{:?}", shortest(x, dtype)),
        _ => aligned(&[value], dtype, precision).remove(0).trim().to_owned(),
    }
}

/// The values as words of one width.
pub fn aligned(values: &[Scalar], dtype: DType, precision: Option<usize>) -> Vec<String> {
    let part = |part: fn(Scalar) -> f64, sign| {
        floats(
            &values.iter().map(|&value| shortest(part(value), dtype)).collect::<Vec<_>>(),
            precision,
            sign,
        )
    };
    match dtype {
        DType::Bool => padded(values.iter().map(|value| (value.int() != 0).to_string()).collect()),
        _ if dtype.is_float() => part(Scalar::real, ""),
        _ if dtype.is_complex() => {
            let join = |(real, imag): (String, String)| {
                format!("{real}{:width$}", format!("{}j", imag.trim_end()), width = imag.len() + 1)
            };
            part(Scalar::real, "").into_iter().zip(part(Scalar::imag, "+")).map(join).collect()
        }
        _ => padded(values.iter().map(|value| value.int().to_string()).collect()),
    }
}

fn padded(words: Vec<String>) -> Vec<String> {
    let width = words.iter().map(String::len).max().unwrap_or(0);
    words.iter().map(|word| format!("{word:>width$}")).collect()
}

/// The number with the fewest digits that is `x` in `dtype`: 0.1, not 0.10000000149.
fn shortest(x: f64, dtype: DType) -> f64 {
    let stored = |y| Scalar::Float(y).rounded_to(dtype).real();
    let rounded = (0..17).filter_map(|digits| format!("{x:.digits$e}").parse().ok());
    rounded.into_iter().find(|&y| stored(y) == x).unwrap_or(x)
}

/// `plus` goes before the numbers that are not negative.
fn floats(values: &[f64], precision: Option<usize>, plus: &str) -> Vec<String> {
    let sizes = values.iter().filter(|x| x.is_finite() && **x != 0.0).map(|x| x.abs());
    let (least, most) =
        sizes.fold((f64::INFINITY, 0f64), |(least, most), x| (least.min(x), most.max(x)));
    let scientific = most >= 1e8 || precision.is_none() && (least < 1e-4 || most / least > 1e3);
    let digits = precision.unwrap_or(DIGITS);
    let sign = |x: f64| if x.is_sign_negative() && !x.is_nan() { "" } else { plus };

    let split = |&x: &f64| {
        let text = if scientific { format!("{x:.digits$e}") } else { format!("{x:.digits$}e0") };
        let (mantissa, exponent) = text.split_once('e').filter(|_| x.is_finite())?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let fraction = if precision.is_some() { fraction } else { fraction.trim_end_matches('0') };
        Some((format!("{}{whole}", sign(x)), fraction.to_owned(), exponent.parse::<i32>().ok()?))
    };
    let parts: Vec<_> = values.iter().map(split).collect();
    let places = parts.iter().flatten().map(|part| part.1.len()).max().unwrap_or(0);
    let power = if parts.iter().flatten().any(|part| part.2.abs() > 99) { 4 } else { 3 };
    let word = |(part, &x): (&Option<(String, String, i32)>, &f64)| match part {
        Some((whole, fraction, exponent)) if scientific => {
            format!("{whole}.{fraction:0<places$}e{exponent:+0power$}")
        }
        Some((whole, fraction, _)) => format!("{whole}.{fraction:places$}"),
        None => format!("{}{x}", sign(x)).to_lowercase(),
    };
    padded(parts.iter().zip(values).map(word).collect())
}
