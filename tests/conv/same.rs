//! The padding `Same`, beside the sizes that it stands for.

use tensure::ErrorKind::Argument;
use tensure::prelude::*;

use crate::common::assert_error;
use crate::on_every_device;

on_every_device!(it_equals_the_padding_written_out, layers_keep_names, bad_settings_are_errors);

dim!(Batch, Height, Width);

fn it_equals_the_padding_written_out<D: Device>(dev: &D) {
    for (kernel, dilation, padding) in [
        ((1, 1), (1, 1), (0, 0)),
        ((3, 5), (1, 1), (1, 2)),
        ((3, 2), (3, 2), (3, 1)),
        ((9, 1), (1, 4), (4, 0)),
    ] {
        let x = dev.sample_normal_like::<_, f32>((2, 3, 4, 6)).trace();
        let weight = dev.sample_normal_like((5, 3, kernel.0, kernel.1)).trace();
        let upstream = dev.sample_normal_like((2, 5, 4, 6));
        let settings = Conv::new().dilation(dilation);
        let [same, written] = [
            x.conv2d(&weight, None, settings.padding(Same)),
            x.conv2d(&weight, None, settings.padding(padding)),
        ]
        .map(|y| {
            let (values, gradients) = (y.to_vec(), y.backward_with(&upstream));
            [values, gradients.get(&x).to_vec(), gradients.get(&weight).to_vec()]
        });
        assert_eq!(same, written, "kernel {kernel:?}");
    }
}

fn layers_keep_names<D: Device>(dev: &D) {
    dev.seed(1);
    let same = <(Conv2dSame<2, 3, 3, f32, D>, BatchNorm<3, f32, D>, Relu)>::build(dev);
    dev.seed(1);
    let written = <(Conv2d<2, 3, 3, 1, 1, f32, D>, BatchNorm<3, f32, D>, Relu)>::build(dev);
    let x = dev.sample_normal_like((Batch(2), Const::<2>, Height(4), Width(5)));
    let y = same.forward(&x);
    assert_eq!(y.shape(), (Batch(2), Const::<3>, Height(4), Width(5)));
    assert_eq!(y.to_vec(), written.forward(&x).to_vec());

    // No size is computed, so one outside the table works too.
    let long = dev.zeros::<Rank3<1, 1, 44_101>, f32>();
    assert_eq!(Conv1dSame::<1, 1, 5, f32, D>::new(dev).forward(&long).shape(), long.shape());
}

fn bad_settings_are_errors<D: Device>(dev: &D) {
    let ones = |sizes: &[usize]| dev.ones_like::<_, f32>(DynShape::new(sizes));
    let (x, odd, same) = (ones(&[1, 1, 5, 5]), ones(&[1, 1, 3, 3]), Conv::new().padding(Same));
    let even = x.try_conv2d(&ones(&[1, 1, 2, 3]), None, same);
    assert_error(even, Argument, &["conv2d", "odd kernel size, not 2"]);
    assert_error(x.try_conv2d(&odd, None, same.stride(2)), Argument, &["stride of 1, not 2"]);
    assert_error(x.try_conv2d(&odd, None, same.dilation(0)), Argument, &["dilation 0"]);
    assert!(x.try_conv2d(&odd, None, same.dilation(usize::MAX)).is_err());
}
