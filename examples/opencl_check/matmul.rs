//! Cases for the matrix products.

use tensure::prelude::*;

use crate::trial::{Case, Trial};

pub fn cases<D: Device>(t: &mut Trial<D>) {
    // The gradients multiply by transposes, so each of these covers three ways to lie in memory.
    t.case("blocks", |t| {
        product::<f32, D>(t, 1, [t.size(35, 301), t.size(21, 530), t.size(41, 275)])
    });
    t.case("batch", |t| product::<f32, D>(t, t.size(2, 37), [9, 10, t.size(17, 70)]));
    t.case("tiny", |t| product::<f32, D>(t, 5, [3, 2, 4]));
    t.case("one row", |t| product::<f32, D>(t, 1, [1, t.size(70, 1000), t.size(19, 3001)]));
    t.case("two columns", |t| product::<f32, D>(t, 2, [t.size(18, 777), t.size(35, 300), 2]));
    t.case("no inner size", |t| product::<f32, D>(t, 2, [3, 0, 5]));
    t.case("f64", |t| product::<f64, D>(t, 1, [t.size(9, 131), t.size(17, 270), t.size(11, 140)]));
    t.case("f16", |t| product::<f16, D>(t, 1, [t.size(9, 131), t.size(17, 270), t.size(17, 140)]));
    t.case("bf16", |t| {
        product::<bf16, D>(t, 1, [t.size(9, 131), t.size(17, 270), t.size(17, 140)])
    });
    t.case("f16 weights", half_weights::<f16, D>);
    t.case("bf16 weights", half_weights::<bf16, D>);
    t.case("complex", |t| product::<Complex32, D>(t, 1, [9, t.size(5, 70), t.size(8, 33)]));
    t.case("u8", |t| values::<u8, D>(t, [9, t.size(19, 300), 35]));
    t.case("i64", |t| values::<i64, D>(t, [9, t.size(5, 300), 11]));
    t.case("long sum", |t| values::<f32, D>(t, [t.size(5, 40), t.size(520, 50_000), 13]));
    t.case("long vector", |t| values::<f32, D>(t, [1, t.size(2100, 200_000), 3]));
    t.case("wide tile", |t| {
        values::<f32, D>(t, [t.size(66, 1500), t.size(3, 100), t.size(69, 1500)])
    });
    t.case("strided", |t| {
        let (m, k, n) = (t.size(9, 70), t.size(11, 300), t.size(18, 50));
        let x = t.input::<_, f32>((2 * m, 2 * k)).slice(s![..;2, 1..;2]);
        t.gradients(x.matmul(&t.input((k, n + 1)).slice(s![.., 1..])));
    });
    t.case("middle tile", |t| {
        values::<f32, D>(t, [t.size(34, 64), t.size(18, 40), t.size(37, 9000)])
    });
}

fn product<E: Differentiable, D: Device>(t: &Case<D>, batch: usize, [m, k, n]: [usize; 3]) {
    t.gradients(t.input::<_, E>((batch, m, k)).matmul(&t.input((batch, k, n))));
}

/// A layer that keeps its weight in halves, on each number of rows that has kernels of its own.
fn half_weights<E: Float, D: Device>(t: &mut Case<D>) {
    let (inputs, outputs) = (t.size(20, 300), t.size(9, 140));
    let mut layer = LinearOf::<usize, usize, f32, D>::with_sizes(&t.dev, inputs, outputs);
    let mut state = StateDict::new();
    state.insert("weight", &t.data::<_, E>((outputs, inputs)));
    state.insert("bias", &t.data::<_, f32>((outputs,)));
    layer.freeze();
    layer.load_state_dict(&state, LoadOptions::new().keep_half()).expect("it fits");
    for rows in [1, 2, t.size(10, 131)] {
        t.gradients(layer.forward(&t.input::<_, f32>((rows, inputs))));
    }
}

fn values<E: Number, D: Device>(t: &Case<D>, [m, k, n]: [usize; 3]) {
    t.values(&t.data::<_, E>((m, k)).matmul(&t.data((k, n))));
}
