use super::*;
use crate::DType;
use crate::cpu::elementwise::floats;
use crate::cpu::elementwise::run::{GROUP, Run, Strip};
use crate::cpu::elementwise::tape::{Op, Tracer};
use crate::traits::{Function, MAX_OPERANDS, Map};
use crate::{Element, Scalar};

/// Runs a tape on arrays whose rows are `pitch` apart. It says so, and gives `None`, where nothing compiles.
fn run<T>(tracer: Tracer, arrays: &mut [Vec<T>], sizes: [usize; 2], pitch: usize) -> Option<()> {
    let (tape, constants) = tracer.finish(arrays.len());
    let Some(code) = Code::of(tape) else {
        eprintln!("SKIPPED: compiled loops need AVX2 and executable memory");
        return None;
    };
    let step = (pitch * size_of::<T>()) as isize;
    let pointers =
        arrays.iter_mut().map(|array| Pointer { start: array.as_mut_ptr().cast(), step });
    let mut frame = Vec::from_iter(pointers);
    frame.resize(code.frame_bytes / size_of::<Pointer>(), frame[0]);
    // SAFETY: the frame has its size, and each test gives arrays with these rows.
    unsafe { code.call(frame.as_mut_ptr(), &constants, sizes) };
    Some(())
}

fn traced_formulas_have_the_bits_of_their_loops<T: Element + Into<f64>>() {
    let special = [0.0, -0.0, 1.0, -2.5, 0.1, 1e-42, f64::INFINITY, f64::NAN];
    let len = special.len().pow(MAX_OPERANDS as u32);
    let column = |operand: usize| {
        let value = |at: usize| special[(at >> (3 * operand)) % special.len()];
        Vec::from_iter((0..len).map(|at| T::from_scalar(Scalar::Float(value(at)))))
    };
    let maps = Function::ALL.iter().flat_map(|&function| {
        (0..3).map(move |input| Map::Gradient(function, input)).chain([Map::Value(function)])
    });
    for (map, formula) in maps.filter_map(|map| Some((map, floats::traced(map)?))) {
        let mut arrays = Vec::from_iter((0..=MAX_OPERANDS).map(column));
        let (tracer, mut expected) = (Tracer::new(T::DTYPE == DType::F64), column(0));
        let arguments = [0, 1, 2, 3].map(|operand| tracer.push(Op::Load { operand }));
        tracer.push(Op::Store { operand: MAX_OPERANDS as u16, value: formula(&arguments).value });
        let Some(()) = run(tracer, &mut arrays, [1, len], 0) else { return };

        let strip = |array: &Vec<T>| Strip {
            start: array.as_ptr().cast(),
            dtype: T::DTYPE,
            repeats: false,
        };
        let (strips, body) =
            (Vec::from_iter(arrays.iter().map(strip)), floats::find(map, T::DTYPE).unwrap());
        // SAFETY: the arrays are apart, and each has these groups.
        body(unsafe { Run::new(&strips, expected.as_mut_ptr().cast(), T::DTYPE, len / GROUP) });
        let bits = |&x: &T| Some(x.into()).filter(|x: &f64| !x.is_nan()).map(f64::to_bits);
        assert!(arrays[MAX_OPERANDS].iter().map(bits).eq(expected.iter().map(bits)), "{map:?}");
    }
}

#[test]
fn every_formula_gives_the_bits_of_its_own_loop() {
    traced_formulas_have_the_bits_of_their_loops::<f32>();
    traced_formulas_have_the_bits_of_their_loops::<f64>();
}

/// More arrays than registers for pointers, and more values at once than for vectors. All are small
/// integers, so the order of a sum changes nothing.
fn crowded<T: Element + Into<f64>>(width: usize) {
    const INPUTS: u16 = 36;
    let (rows, pitch, tracer) = (3, width + 2, Tracer::new(T::DTYPE == DType::F64));
    let value = |array: usize, at: usize| ((array * 7 + at * 3) % 11) as f64 - 5.0;
    let array = |array| {
        Vec::from_iter((0..rows * pitch).map(|at| T::from_scalar(Scalar::Float(value(array, at)))))
    };
    let mut arrays = Vec::from_iter((0..usize::from(INPUTS) + 3).map(array));

    let (first, factor) =
        (tracer.push(Op::Read { operand: 0 }), tracer.push(Op::Splat { operand: INPUTS }));
    let scaled =
        Vec::from_iter((1..INPUTS).map(|operand| tracer.push(Op::Load { operand }) * factor + 1.0));
    let sum = scaled.iter().fold(first, |sum, &term| sum + term);
    tracer.push(Op::Store { operand: 0, value: sum.value });
    let rest = scaled.iter().fold(first, |rest, &term| term - rest);
    let has_sums = T::DTYPE == DType::F32;
    if has_sums {
        tracer.push(Op::Sum { operand: INPUTS + 1, term: rest.value, divisor: None });
        tracer.push(Op::Sum {
            operand: INPUTS + 2,
            term: first.value,
            divisor: Some(tracer.index_of(4.0)),
        });
    }
    let Some(()) = run(tracer, &mut arrays, [rows, width], pitch) else { return };

    let found = |array: u16, at: usize| -> f64 { arrays[usize::from(array)][at].into() };
    for start in (0..rows).map(|row| row * pitch) {
        let scaled = |at| {
            (1..INPUTS.into())
                .map(move |array| value(array, at) * value(INPUTS.into(), start) + 1.0)
        };
        for at in start..start + pitch {
            let added = if at < start + width { scaled(at).sum() } else { 0.0 };
            assert_eq!(found(0, at), value(0, at) + added, "element {at} at width {width}");
        }
        if has_sums {
            let rest = |at| scaled(at).fold(value(0, at), |rest, term| term - rest);
            assert_eq!(found(INPUTS + 1, start), (start..start + width).map(rest).sum());
            assert_eq!(
                found(INPUTS + 2, start),
                (start..start + width).map(|at| value(0, at) / 4.0).sum()
            );
        }
    }
}

#[test]
fn a_loop_spills_what_does_not_fit_and_stays_inside_its_rows() {
    for width in 1..=75 {
        crowded::<f32>(width);
        crowded::<f64>(width);
    }
}
