//! The shapes that the compiler works out, and what generic code has to say.

use tensure::ErrorKind;
use tensure::ops::ConvSettings;
use tensure::prelude::*;
use tensure::shapes::Conv2dShape;

use crate::common::assert_error;

dim!(Batch);

fn ones<S: Shape>(shape: S) -> Tensor<S> {
    Cpu::default().ones_like(shape)
}

fn fixed<S: ConstShape>() -> Tensor<S> {
    Cpu::default().ones()
}

#[test]
fn const_settings_give_const_sizes() {
    let x = ones((Batch(2), Const::<4>, Const::<9>, Const::<12>));
    let settings =
        Conv::new().stride((Const::<2>, Const::<3>)).padding(Const::<1>).groups(Const::<2>);
    let weight = fixed::<Rank4<6, 2, 3, 2>>();
    let y = x.conv2d(&weight, Some(&fixed()), settings);
    assert_eq!(y.shape(), (Batch(2), Const::<6>, Const::<5>, Const::<5>));
    let back = y.conv_transpose2d(&weight, Some(&fixed()), settings.output_padding(Const::<0>));
    assert_eq!(back.shape(), x.shape());

    let y = fixed::<Rank2<2, 10>>().conv1d(
        &fixed::<Rank3<3, 2, 3>>(),
        None,
        Conv::new().dilation(Const::<2>),
    );
    assert_eq!(y.array(), [[6.; 6]; 3]);
}

#[test]
fn a_run_time_size_or_setting_affects_only_its_axis() {
    let (x, weight) = (ones((1, Const::<2>, 8, Const::<8>)), fixed::<Rank4<3, 2, 3, 3>>());
    assert_eq!(x.conv2d(&weight, None, Conv::new()).shape(), (1, Const::<3>, 6, Const::<6>));
    assert_eq!(x.conv2d(&weight, None, Conv::new().stride(2)).shape(), (1, Const::<3>, 3, 3));
}

struct Layer<In: Dim, Out: Dim, Kernel: Dim, Settings> {
    weight: Tensor<(Out, In, Kernel, Kernel)>,
    bias: Tensor<(Out,)>,
    settings: Settings,
}

impl<In: Dim, Out: Dim, K: Dim, Z: ConvSettings<OutputPadding = Const<0>>> Layer<In, Out, K, Z> {
    fn forward<S: Conv2dShape<(Out, In, K, K), Z, Channels = Out>>(
        &self,
        x: &Tensor<S>,
    ) -> Tensor<<S as Conv2dShape<(Out, In, K, K), Z>>::Out> {
        x.conv2d(&self.weight, Some(&self.bias), self.settings)
    }
}

#[test]
fn generic_batches_and_channels_need_no_where_clause() {
    fn block<B: Dim, C: Dim>(
        x: &Tensor<(B, C, Const<6>, Const<6>)>,
    ) -> Tensor<(B, C, Const<3>, Const<3>)> {
        let channels = x.shape().1;
        let (weight, bias) =
            (ones((channels, channels, Const::<2>, Const::<2>)), ones((channels,)));
        Layer { weight, bias, settings: Conv::new().stride(Const::<2>) }.forward(x)
    }
    assert_eq!(block(&fixed::<Rank4<1, 2, 6, 6>>()).to_vec(), [9.; 18]);
}

#[test]
fn a_stated_size_may_be_outside_the_table_and_is_checked() {
    let (x, weight) = (fixed::<Rank3<1, 1, 44_101>>(), fixed::<Rank3<1, 1, 2>>());
    let y = x.conv1d_as(&weight, None, Conv::new(), Rank3::<1, 1, 44_100>::default());
    assert_eq!(y.to_vec(), vec![2.; 44_100]);
    let wrong = x.try_conv1d_as(&weight, None, Conv::new(), (Const, Const, 7));
    assert_error(wrong, ErrorKind::Shape, &["conv1d_as", "(1, 1, 44100)", "(1, 1, 7)"]);
}
