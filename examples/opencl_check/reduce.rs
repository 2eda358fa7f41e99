//! Cases for the reduce kernels.

use tensure::prelude::*;

use crate::trial::{Case, Trial};

pub fn cases<D: Device>(t: &mut Trial<D>) {
    t.case("sums of f32", sums::<f32, D>);
    t.case("sums of f16", sums::<f16, D>);
    t.case("sums of f64", sums::<f64, D>);
    t.case("sums of Complex32", sums::<Complex32, D>);
    t.case("sums of bool", sums::<bool, D>);
    t.case("extremes", |t| {
        let x = t.input::<_, f32>((t.size(9, 700), t.size(37, 1100)));
        t.values(&x.argmax_along(Axis::<0>));
        t.values(&x.argmin_along(Axis::<1>));
        t.values(&x.detach().gt(1.9).any_along(Axis::<1>));
        t.gradients(x.max_along(Axis::<1>));
    });
    t.case("statistics", |t| {
        let x = t.data::<_, f32>((t.size(9, 700), t.size(37, 1100)));
        t.values(&x.std_along(Axis::<0>));
        t.values(&x.logsumexp_along(Axis::<1>));
        t.values(&x.norm_with(Axis::<1>, 3.0));
        t.values(&(x * 0.01 + 1.0).prod_along(Axis::<0>));
    });
    t.case("statistics out of range", |t| {
        let x = t.data::<_, f32>((t.size(9, 700), t.size(37, 1100)));
        for unit in [2f64.powi(120), 2f64.powi(-100)] {
            let x = &x * unit;
            t.values(&(x.mean_along(Axis::<0>) / unit));
            t.values(&(x.std_along(Axis::<1>) / unit));
            t.values(&(x.norm_along(Axis::<0>) / unit));
            t.values(&x.layer_norm(None, None, 0.0));
        }
        t.values(&(x + 1e5).layer_norm(None, None, 1e-5));
    });
    t.case("rows of f32", rows::<f32, D>);
    t.case("rows of bf16", rows::<bf16, D>);
    t.case("long rows", |t| {
        // The kernels for CPU drivers cut only far longer rows.
        for len in [4100, 270_001].into_iter().take(t.size(1, 2)) {
            let x = t.input::<_, f32>((t.size(1, 2), len));
            t.gradients(x.log_softmax(Axis::<1>));
            t.gradients(cross_entropy(&x, &t.indices((t.size(1, 2),), len)));
        }
    });
    t.case("recurrent cells", cells);
    t.case("cumsum", |t| {
        t.gradients(t.input::<_, f32>((2, t.size(300, 70_000))).cumsum(Axis::<1>))
    });
    t.case("sort", |t| {
        let x = t.input::<_, f32>((t.size(70, 5001), 3));
        t.values(&x.argsort(Axis::<0>, false));
        t.gradients(x.topk(Axis::<0>, 20).0);
    });
}

fn sums<E: Element, D: Device>(t: &mut Case<D>) {
    let x = t.data::<_, E>((t.size(140, 900), 2, t.size(9, 601)));
    t.values(&x.sum());
    t.values(&x.sum_along(Axis::<0>));
    t.values(&x.sum_along(Axis::<2>));
    t.values(&x.sum_along(Axes2::<0, 2>));
}

fn cells<D: Device>(t: &mut Case<D>) {
    let (inputs, hidden) = (t.size(2, 20), t.size(3, 70));
    let x = t.input::<_, f32>((t.size(2, 33), 2, inputs));
    let lstm = LstmOf::<_, _, _, f32, D>::with_sizes(&t.dev, inputs, hidden, 1);
    let gru = GruOf::<_, _, _, f32, D>::with_sizes(&t.dev, inputs, hidden, 1);
    for mut weight in lstm.named_parameters().into_iter().chain(gru.named_parameters()) {
        weight.set(&(t.data::<_, f32>(DynShape::new(weight.sizes())) * 0.1));
    }
    t.gradients(lstm.forward(&x));
    t.gradients(gru.forward(&x));
}

fn rows<E: Float, D: Device>(t: &mut Case<D>) {
    t.slack = 4.0;
    for (rows, len) in [(t.size(35, 1000), 5), (3, t.size(37, 5003))] {
        let x = t.input::<_, E>((rows, len));
        let (weight, bias) = (t.input((len,)), t.input((len,)));
        t.gradients(x.softmax(Axis::<1>));
        t.gradients(x.log_softmax(Axis::<1>));
        t.gradients(x.layer_norm(Some(&weight), Some(&bias), 1e-5));
        t.gradients(x.normalize(Axis::<1>));
        let labels = t.indices((rows,), len);
        t.gradients(cross_entropy(&x, &labels));
        let options = CrossEntropyOptions::new()
            .class_weights(&weight.detach().abs())
            .label_smoothing(0.1)
            .ignore_index(2);
        t.gradients(cross_entropy_each(&x, &labels, &options));
        t.out_of_range(try_cross_entropy(&x, &t.dev.full_like(&labels, len as i64)));
    }
}
