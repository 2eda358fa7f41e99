//! Error bounds in ULP against double precision, at every level that this processor runs.
//!
//! `--nocapture` prints the largest errors, which `docs/accuracy.md` lists.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2};

use fearless_simd::prelude::*;

use super::*;
use crate::Draw;
use crate::cpu::simd::Level;

const SPECIAL: [f32; 12] = [
    0.0,
    1e-45,
    f32::MIN_POSITIVE,
    0.5,
    1.0,
    2.0,
    3.0,
    2.5,
    16_777_215.0,
    f32::MAX,
    f32::INFINITY,
    f32::NAN,
];

fn special() -> impl Iterator<Item = f32> + Clone {
    SPECIAL.into_iter().flat_map(|x| [x, -x])
}

/// Every 1021st float, and those around the points where a function changes its method or its
/// result overflows, underflows or crosses zero.
fn sweep() -> Vec<f32> {
    let limits =
        [0.0, 0.5, 1.0, 10.0, 87.0, 87.336_55, 88.722_84, 89.415_985, 103.972_08, 1_048_576.0];
    let around = |x: f32, reach: u32| {
        (x.to_bits().saturating_sub(reach)..=x.to_bits() + reach).map(f32::from_bits)
    };
    let edges = limits.into_iter().flat_map(|x| around(x, 500));
    let turns = (1..700_000).step_by(7).flat_map(|k| around((f64::from(k) * FRAC_PI_2) as f32, 1));
    let spread = (0..=u32::MAX).step_by(1021).map(f32::from_bits);
    spread.chain(edges.chain(turns).flat_map(|x| [x, -x])).chain(special()).collect()
}

/// Every pair of special values, and random pairs: of any bits, and of moderate sizes.
fn pairs() -> (Vec<f32>, Vec<f32>) {
    let draw = Draw { seed: 1, number: 0 };
    let any = |index: u64| f32::from_bits(draw.below(index, 1 << 32) as u32);
    let within =
        |index: u64, size: f32| (draw.below(index, 1 << 24) as f32 / 8_388_608.0 - 1.0) * size;
    let random = (0..400_000).flat_map(|case| {
        let (first, second) = (2 * case, 2 * case + 1);
        [
            (any(first), any(second)),
            (any(first), within(second, 1.5)),
            (within(first, 4.0), within(second, 100.0)),
            (within(first, 4.0), within(second, 40.0).round()),
            (1.0 + within(first, 1e-3), within(second, 1e5)),
            (within(first, 1e6), within(second, 2.0)),
        ]
    });
    special().flat_map(|x| special().map(move |y| (x, y))).chain(random).unzip()
}

/// The error in units of the last place of the exact value. NaN, infinities and the sign of zero
/// have to match.
fn error(actual: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    if actual.is_nan()
        || exact.is_nan()
        || exact == 0.0
        || actual.is_infinite()
        || exact.is_infinite()
    {
        let same = actual.to_bits() == rounded.to_bits() || actual.is_nan() && exact.is_nan();
        return if same { 0.0 } else { f64::INFINITY };
    }
    let binade = f64::from_bits(exact.to_bits() & 0x7ff << 52).max(f32::MIN_POSITIVE.into());
    (f64::from(actual) - exact).abs() / (binade * f64::from(f32::EPSILON))
}

#[inline(always)]
fn evaluate<S: Simd>(
    simd: S,
    [x, y]: [&[f32]; 2],
    function: impl Fn(S::f32s, S::f32s) -> S::f32s,
) -> Vec<f32> {
    let mut results = Vec::with_capacity(x.len());
    for start in (0..x.len()).step_by(S::f32s::LEN) {
        let [x, y] =
            [x, y].map(|all| S::f32s::from_fn(simd, |lane| all[(start + lane) % all.len()]));
        results.extend_from_slice(function(x, y).as_slice());
    }
    results
}

fn assert_bound(
    name: &str,
    bound: f64,
    [x, y]: [&[f32]; 2],
    exact: fn(f64, f64) -> f64,
    run: impl Fn(Level) -> Vec<f32>,
) {
    let exact: Vec<f64> = x.iter().zip(y).map(|(&x, &y)| exact(x.into(), y.into())).collect();
    for level in Level::available() {
        let actual = run(level);
        let errors = actual.iter().zip(&exact).map(|(&actual, &exact)| error(actual, exact));
        let (at, worst) = errors.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).expect("inputs");
        let report =
            format!("{name} on {}: {worst:.2} ULP at ({:e}, {:e})", level.name(), x[at], y[at]);
        assert!(worst <= bound, "{report}: {:e}, not {:e}", actual[at], exact[at]);
        println!("{report}");
    }
}

/// A test for each row: the bound, the inputs, and the vector function beside the exact one.
macro_rules! bounds {
    ($($test:ident: $bound:expr, $inputs:expr, |$x:ident, $y:pat_param| $vector:expr, $exact:expr;)*) => {$(
        #[test]
        fn $test() {
            #[inline(always)]
            fn run<S: Simd>(simd: S, inputs: [&[f32]; 2]) -> Vec<f32> {
                evaluate(simd, inputs, #[inline(always)] |$x, $y| $vector)
            }
            let (x, y) = $inputs;
            let at_level = |level| dispatch!(level, simd => run(simd, [&x, &y]));
            assert_bound(stringify!($test), $bound, [&x, &y], |$x, $y| $exact, at_level);
        }
    )*};
}

fn only(keep: fn(f32) -> bool) -> (Vec<f32>, Vec<f32>) {
    let kept: Vec<f32> = sweep().into_iter().filter(|&x| keep(x)).collect();
    (kept.clone(), kept)
}

fn all() -> (Vec<f32>, Vec<f32>) {
    only(|_| true)
}

fn exact_gelu(x: f64) -> f64 {
    x * (0.5 * libm::erfc(-x * FRAC_1_SQRT_2))
}

bounds! {
    exp_error: 1.5, all(), |x, _| exp::<S>(x), x.exp();
    exp_non_positive_error: 1.5, only(|x| x <= 0.0 || x.is_nan()), |x, _| exp_non_positive::<S>(x),
        if x < -87.0 { 0.0 } else { x.exp() };
    expm1_error: 2.0, all(), |x, _| expm1::<S>(x), x.exp_m1();
    ln_error: 1.0, all(), |x, _| ln::<S>(x), x.ln();
    log1p_error: 1.5, all(), |x, _| log1p::<S>(x), x.ln_1p();
    sinh_error: 3.0, all(), |x, _| sinh::<S>(x), x.sinh();
    cosh_error: 2.0, all(), |x, _| cosh::<S>(x), x.cosh();
    tanh_error: 3.0, all(), |x, _| tanh::<S>(x), x.tanh();
    erf_error: 2.0, all(), |x, _| erf::<S>(x), libm::erf(x);
    gelu_error: 10.0, only(|x| x >= -2.0 || x.is_nan()), |x, _| gelu::<S>(x), exact_gelu(x);
    gelu_tail_error: 128.0, only(|x| (-13.0..-2.0).contains(&x)), |x, _| gelu::<S>(x), exact_gelu(x);
    sin_error: 2.0, all(), |x, _| sin::<S>(x), x.sin();
    cos_error: 2.0, all(), |x, _| cos::<S>(x), x.cos();
    tan_error: 4.0, all(), |x, _| tan::<S>(x), x.tan();
    asin_error: 3.0, all(), |x, _| asin::<S>(x), x.asin();
    acos_error: 2.0, all(), |x, _| acos::<S>(x), x.acos();
    atan_error: 2.0, all(), |x, _| atan::<S>(x), x.atan();
    atan2_error: 2.5, pairs(), |y, x| atan2::<S>(y, x), y.atan2(x);
    pow_error: 2.0, pairs(), |x, y| pow::<S>(x, y), x.powf(y);
    fmod_error: 0.0, pairs(), |x, y| fmod::<S>(x, y), x % y;
}
