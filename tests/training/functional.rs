//! The operations that do the work of several, against PyTorch's several.

use tensure::ops::{self, Weight};
use tensure::prelude::*;
use tensure::shapes::Prod;
use tensure::{ErrorKind, profile};

use crate::common::assert_error;
use crate::common::fixtures::{Case, check};
use crate::on_every_device;

on_every_device!(
    products_match_pytorch,
    convolutions_match_pytorch,
    attention_norms_and_cells_match_pytorch,
    run_time_misfits_are_errors,
    a_layer_is_one_row_of_a_profile,
    a_merged_axis_keeps_its_parts,
);

type Cube = (usize, usize, usize);

fn weight<D: Device>(case: &mut Case<D>, position: usize) -> Weight<usize, usize, f32, D> {
    Weight::new(&case.input(position))
}

fn products_match_pytorch<D: Device>(dev: &D) {
    check(dev, "functional", "linear", |c| {
        ops::linear(&c.input::<Cube, f32>(0), &weight(c, 1), Some(&c.input(2)))
    });
    check(dev, "functional", "lookup", |c| {
        weight(c, 0).lookup(&c.constant::<(usize, usize), i64>(1))
    });
    check(dev, "functional", "rows", |c| {
        ops::linear(&c.input::<Cube, f32>(0), &weight(c, 1).rows(1, 2), None)
    });
}

fn convolutions_match_pytorch<D: Device>(dev: &D) {
    macro_rules! each {
        ($($convolve:ident)*) => {$(
            check(dev, "functional", stringify!($convolve), |c| {
                let [x, weight] = [0, 1].map(|position| c.input::<DynShape, f32>(position));
                ops::$convolve(&x, &weight, Some(&c.input(2)), Conv::new().padding(1))
            });
        )*};
    }
    each!(conv1d_with conv2d_with conv_transpose1d_with conv_transpose2d_with);
}

fn attention_norms_and_cells_match_pytorch<D: Device>(dev: &D) {
    type Rows = (usize, usize);
    check(dev, "functional", "batch_norm", |c| {
        let (y, [mean, variance]) =
            ops::batch_norm(&c.input::<Cube, f32>(0), &c.input(1), &c.input(2), 0.25);
        (y.flatten(Axis::<0>), mean, variance).concat_along(Axis::<0>)
    });
    check(dev, "functional", "batch_norm_with", |c| {
        let running = [&c.constant(1), &c.constant(2)];
        ops::batch_norm_with(&c.input::<Cube, f32>(0), running, &c.input(3), &c.input(4), 0.25)
    });
    check(dev, "functional", "packed_attention", |c| {
        ops::packed_attention(&c.input::<Rank5<2, 4, 3, 2, 3>, f32>(0), Attention::new().causal())
    });
    check(dev, "functional", "lstm_cell", |c| {
        ops::lstm_cell(&c.input::<Rows, f32>(0), &c.input(1), &c.input::<Rows, f32>(2))
            .concat_along(Axis::<1>)
    });
    check(dev, "functional", "lstm_steps", |c| {
        let (x, weight) = (c.input::<Cube, f32>(0), c.input::<Rows, f32>(1));
        ops::lstm_steps(&x, &weight, Some(&c.input(2)), (&c.input(3), &c.input(4)))
            .concat_along(Axis::<2>)
    });
    check(dev, "functional", "gru_steps", |c| {
        let (x, weight) = (c.input::<Cube, f32>(0), c.input::<Rows, f32>(1));
        ops::gru_steps(&x, &weight, Some(&c.input(2)), &c.input(3))
    });
    check(dev, "functional", "gru_cell", |c| {
        ops::gru_cell(&c.input::<Rows, f32>(0), &c.input(1), &c.input::<Rows, f32>(2))
    });
}

fn run_time_misfits_are_errors<D: Device>(dev: &D) {
    let shape = ErrorKind::Shape;
    let zeros = |shape: Cube| dev.zeros_like::<_, f32>(shape);
    let (x, layer) = (zeros((2, 3, 4)), LinearOf::with_sizes(dev, 4, 4));
    let mut norm = BatchNormOf::with_sizes(dev, 2);
    norm.eval();
    assert_error(norm.try_forward(&x), shape, &["(batch, 2, ..)"]);

    let (weight, bias) = (layer.weight.as_weight(), dev.zeros_like((5,)));
    assert_error(ops::try_linear(&x, &weight, Some(&bias)), shape, &["bias of 5"]);
    assert!(weight.try_rows(3, 2).is_err());
    let gates = x.select(Axis::<0>, 0);
    assert_error(ops::try_lstm_cell(&gates, &gates, &gates), shape, &["lstm_cell"]);
    assert_error(ops::try_gru_steps(&x, &gates, None, &gates), shape, &["gru_steps", "(2, 3, 4)"]);
    let table = Rotary::default().table(dev, 0, (2, 4));
    assert_error(table.try_forward(&x), shape, &["Rotary", "(.., 2, 4)", "(2, 3, 4)"]);
}

fn a_layer_is_one_row_of_a_profile<D: Device>(dev: &D) {
    let model = (
        (Conv1d::<2, 4, 1, 1, 0, f32, D>::new(dev), BatchNorm::<4, f32, D>::new(dev), Tanh),
        (GroupNorm::<2, 4, f32, D>::new(dev), Gru::<6, 6, 1, f32, D>::new(dev), Dropout::new(0.5)),
        EncoderBlock::<6, 3, 8, f32, D>::new(dev).rotary(Rotary::default()).dropout(0.0),
    );
    let x: Tensor<Rank3<3, 2, 6>, f32, D> = dev.sample_normal();
    let (_, report) = profile(dev, || {
        let y = model.forward(&x);
        mse_loss(&y, &y.detach()).backward()
    });
    let backward = report.costs().iter().filter(|cost| cost.is_backward);
    // The kernels for GPUs fuse even tensors this small, so layers may share a row too.
    let parts =
        |name: &'static str| name.trim_start_matches("fused(").trim_end_matches(')').split(", ");
    let mut names = Vec::from_iter(backward.flat_map(|cost| parts(cost.operation)));
    names.sort();
    names.dedup();
    let layers = "Activation BatchNorm Conv1d Dropout GroupNorm LayerNorm Linear MultiHeadAttention Recurrent Tanh";
    assert_eq!(names.join(" "), format!("{layers} add mse_loss"));
}

/// Layers drop the input's type inside, and the layout alone does not tell 2 × 3 from 3 × 2.
fn a_merged_axis_keeps_its_parts<D: Device>(dev: &D) {
    dim!(Clips, Frames);
    let batch = Prod(Clips(2), Frames(3));
    let images = dev.sample_normal_like::<_, f32>((batch, Const::<2>, Const::<2>, Const::<2>));
    let vision = (
        Conv2d::<2, 2, 1, 1, 0, f32, D>::new(dev),
        BatchNorm::<2, f32, D>::new(dev),
        GroupNorm::<1, 2, f32, D>::new(dev),
        (AdaptiveAvgPool2d::<1>, GlobalAvgPool2d, Dropout::new(0.5)),
    );
    let features = vision.forward(&images);
    assert_eq!(mse_loss_each(&features, &features).shape().0, batch);

    let text = (
        Embedding::<2, 4, f32, D>::new(dev),
        (Lstm::<4, 4, 1, f32, D>::new(dev), RmsNorm::<4, f32, D>::new(dev), Rotary::default()),
    );
    let x = text.forward(&dev.zeros_like((batch, Const::<3>)));
    let y = DecoderBlock::<4, 2, 4, f32, D>::new(dev).forward(&x, &x, Attention::new());
    assert_eq!(y.shape().0, batch);
}
