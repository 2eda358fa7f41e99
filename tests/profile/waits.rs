//! A training step on a GPU waits for the device only where the program reads a value.

use tensure::opencl::{KernelFamily, Options, Tuning};
use tensure::prelude::*;
use tensure::profile;

use crate::common::opencl;

type Loss = Tensor<(), f32, OpenCl>;

fn gpu() -> Option<OpenCl> {
    let options = Options::new().family(KernelFamily::Gpu).tuning(Tuning::Off);
    opencl().map(|_| OpenCl::with_options(options).unwrap())
}

/// Takes a step with no read and a fused one with one read. Each adds up two batches' gradients.
fn check<M: Module>(
    dev: &OpenCl,
    model: &mut M,
    mut optimizer: impl Optimizer,
    loss: impl Fn(&M) -> Loss,
) {
    let mut step = || {
        let (first, second) = (loss(model), loss(model));
        let value = first.detach();
        let mut gradients = first.backward();
        gradients.accumulate(second.backward());
        clip_grad_value(model, &mut gradients, 1.0);
        optimizer.step(model, &gradients).unwrap();
        value
    };
    let (_, report) = profile(dev, &mut step);
    assert_eq!((report.waits(), report.downloaded_bytes()), (0, 0), "{report}");
    assert!(report.uploaded_bytes() > 0 && report.launches().len() > 5, "{report}");
    let (value, report) = profile(dev, || fused(&mut step).item());
    assert!(value.is_finite() && (report.waits(), report.downloaded_bytes()) == (1, 4), "{report}");
}

#[test]
fn a_transformer_step_never_waits() {
    let Some(dev) = gpu() else { return };
    let block = EncoderBlockOf::<_, _, _, f32, _>::with_sizes(&dev, 16, 2, 32).dropout(0.1);
    let mut model = (EmbeddingOf::<_, _, f32, _>::with_sizes(&dev, 2048, 16), block);
    check(&dev, &mut model, AdamW::new(1e-3), |(table, block)| {
        let states =
            block.forward(&table.forward(&dev.tensor_from_vec([3i64, 7, 7, 900, 3, 1], (2, 3))));
        cross_entropy(&states.reshape_like((6, 16)), &dev.tensor(vec![1i64, 2, 3, 4, 5, 6]))
    });
}

#[test]
fn a_convolutional_step_never_waits() {
    let Some(dev) = gpu() else { return };
    let weight = Param::new(&dev.sample_normal_like::<_, f32>((4, 2, 3, 3)));
    let mut model = (weight, BatchNormOf::<_, f32, _>::with_sizes(&dev, 4));
    check(&dev, &mut model, Sgd::new(0.1).momentum(0.9), |(weight, norm)| {
        let images = dev.sample_normal_like((3, 2, 6, 6));
        let maps = norm.forward(&images.conv2d(&weight.tensor(), None, Conv::new())).relu();
        cross_entropy(&maps.mean_along(Axes2::<2, 3>), &dev.tensor(vec![0i64, 3, 1]))
    });
}

#[test]
fn a_step_on_some_rows_of_a_table_never_waits() {
    let Some(dev) = gpu() else { return };
    let table = EmbeddingOf::<_, _, f32, _>::with_sizes(&dev, 2048, 8);
    let mut model = (table, LinearOf::<_, _, f32, _>::with_sizes(&dev, 8, 4));
    let loss = |model: &(EmbeddingOf<usize, usize, f32, _>, LinearOf<usize, usize, f32, _>)| {
        model.1.forward(&model.0.forward(&dev.tensor(vec![5i64, 9, 5, 2047]))).square().sum()
    };
    check(&dev, &mut model, Sgd::new(0.1), loss);
    check(&dev, &mut model, Adam::new(0.1).lazy(), loss);
}
