//! Values and gradients beside PyTorch's.

use tensure::prelude::*;

use crate::common::fixtures::{Case, check, check_values};

type Dyn<E, D> = Tensor<DynShape, E, D>;

on_every_device!(reductions_of_f32, rows_of_f32, other_floats, complex_numbers, integers, booleans);

/// Applies a reduction to the axes that a case names.
macro_rules! along {
    ($case:ident, $x:expr, $method:ident) => {{
        let (x, axes): (Dyn<E, D>, _) = ($x, $case.ints("dim"));
        if $case.flag("keepdim") { x.$method(Keep(&axes)) } else { x.$method(&axes) }
    }};
}

/// Checks the cases of each method that takes axes, with this variant after its name.
macro_rules! each_along {
    ($dev:ident, $check:ident, $take:ident, $variant:literal: $($method:ident)*) => {$(
        let name = concat!(stringify!($method), $variant);
        $check($dev, "reduce", name, |c| along!(c, c.$take(0), $method));
    )*};
}

fn common_reductions<E: Float, D: Device>(dev: &D) {
    each_along!(dev, check, input, "": sum_along mean_along max_along);
    each_along!(dev, check_values, constant, "": argmax_along);
}

fn reductions<E: Float, D: Device>(dev: &D) {
    common_reductions::<E, D>(dev);
    each_along!(dev, check, input, "": prod_along min_along var_along std_along norm_along logsumexp_along);
    each_along!(dev, check_values, constant, "": argmin_along);
    each_along!(dev, check_values, constant, ":special": sum_along mean_along prod_along min_along
        max_along argmin_along argmax_along var_along std_along norm_along logsumexp_along);
    macro_rules! whole {
        ($check:ident, $take:ident: $($method:ident)*) => {
            $($check(dev, "reduce", stringify!($method), |c| c.$take::<DynShape, E>(0).$method());)*
        };
    }
    whole!(check, input: sum mean prod min max var std norm logsumexp);
    whole!(check_values, constant: argmin argmax);
    let x = |c: &mut Case<D>| c.input::<DynShape, E>(0);
    check(dev, "reduce", "var_with", |c| x(c).var_with(&c.ints("dim"), c.size("correction")));
    check(dev, "reduce", "std_with", |c| x(c).std_with(&c.ints("dim"), c.size("correction")));
    check(dev, "reduce", "norm_with", |c| x(c).norm_with(-1, c.float("ord")));
}

fn rows<E: Float, D: Device>(dev: &D) {
    let x = |c: &mut Case<D>| c.input::<DynShape, E>(0);
    let constant = |c: &mut Case<D>| c.constant::<DynShape, E>(0);
    macro_rules! one_axis {
        ($($method:ident)*) => {$(
            check(dev, "reduce", stringify!($method), |c| x(c).$method(c.int("dim")));
            let name = concat!(stringify!($method), ":special");
            check_values(dev, "reduce", name, |c| constant(c).$method(c.int("dim")));
        )*};
    }
    one_axis!(softmax log_softmax normalize cumsum);
    check(dev, "reduce", "sort", |c| x(c).sort(c.int("dim"), c.flag("descending")).0);
    check_values(dev, "reduce", "argsort", |c| {
        constant(c).argsort(c.int("dim"), c.flag("descending"))
    });
    check(dev, "reduce", "topk", |c| x(c).topk(c.int("dim"), c.size("k")).0);

    for (name, norm) in [
        ("layer_norm", Dyn::<E, D>::layer_norm as fn(&_, Option<&_>, Option<&_>, _) -> _),
        ("rms_norm", Dyn::rms_norm),
    ] {
        check(dev, "reduce", name, |c| {
            let weighted = c.flag("weighted");
            let weight = weighted.then(|| c.input::<(usize,), E>(1));
            let bias = (c.inputs() > 1 + usize::from(weighted)).then(|| c.input(c.inputs() - 1));
            norm(&x(c), weight.as_ref(), bias.as_ref(), c.float("eps"))
        });
    }

    let options = |c: &mut Case<D>| {
        let options = CrossEntropyOptions::new()
            .label_smoothing(c.float("label_smoothing"))
            .ignore_index(c.int("ignore_index") as i64);
        if c.inputs() > 2 { options.class_weights(&c.constant(2)) } else { options }
    };
    check(dev, "reduce", "cross_entropy", |c| cross_entropy(&x(c), &c.constant(1)));
    check(dev, "reduce", "cross_entropy_with", |c| {
        cross_entropy_with(&x(c), &c.constant(1), &options(c))
    });
    check(dev, "reduce", "cross_entropy_each", |c| {
        cross_entropy_each(&x(c), &c.constant(1), &options(c))
    });
}

fn reductions_of_f32<D: Device>(dev: &D) {
    reductions::<f32, D>(dev);
}

fn rows_of_f32<D: Device>(dev: &D) {
    rows::<f32, D>(dev);
}

/// An OpenCL driver builds a program for each type of each reduction, so this takes only a few.
fn other_floats<D: Device>(dev: &D) {
    common_reductions::<f64, D>(dev);
    common_reductions::<f16, D>(dev);
    rows::<f64, D>(dev);
    rows::<bf16, D>(dev);
}

#[test]
fn every_float_on_the_cpu() {
    let dev = &Cpu::default();
    reductions::<f64, _>(dev);
    reductions::<f16, _>(dev);
    reductions::<bf16, _>(dev);
    rows::<f16, _>(dev);
}

fn complex_numbers<D: Device>(dev: &D) {
    fn of<E: Differentiable, D: Device>(dev: &D) {
        each_along!(dev, check, input, ":complex": sum_along mean_along prod_along);
        check(dev, "reduce", "cumsum:complex", |c| c.input::<DynShape, E>(0).cumsum(c.int("dim")));
    }
    of::<Complex32, D>(dev);
    of::<Complex64, D>(dev);
}

fn integers<D: Device>(dev: &D) {
    fn of<E: Integer, D: Device>(dev: &D) {
        each_along!(dev, check_values, constant, ":integer": sum_along prod_along min_along max_along
            argmin_along argmax_along);
        check_values(dev, "reduce", "cumsum:integer", |c| {
            c.constant::<DynShape, E>(0).cumsum(c.int("dim"))
        });
    }
    of::<u8, D>(dev);
    of::<i32, D>(dev);
    of::<i64, D>(dev);
}

fn booleans<D: Device>(dev: &D) {
    let x = |c: &mut Case<D>| c.constant::<DynShape, bool>(0);
    check_values(dev, "reduce", "any", |c| x(c).any());
    check_values(dev, "reduce", "all", |c| x(c).all());
    check_values(dev, "reduce", "any_along", |c| x(c).any_along(c.int("dim")));
    check_values(dev, "reduce", "all_along", |c| x(c).all_along(c.int("dim")));
    assert_eq!(dev.tensor([true, false, true]).sum().item(), 2);
}
