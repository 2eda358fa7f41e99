//! Links of a chain that do not fit.

use tensure::prelude::*;

use crate::{Batch, Seq, sized, zeros};

#[test]
fn a_layer_of_sequences_reports_what_feeds_it() {
    let dev = Cpu::default();
    let x = sized((Batch(2), Seq(3), Const::<4>));
    let widen = || Linear::<4, 6>::new(&dev);
    checked! {
        wrong: (widen(), Relu, MultiHeadAttention::<8, 2>::new(&dev)).forward(&x),
        right: (widen(), Relu, MultiHeadAttention::<6, 2>::new(&dev)).forward(&x),
        error: "the layer takes `(batch, length, Const<8>)`, but the input's shape is `(Batch, Seq, Const<6>)`"
    }
    checked! {
        wrong: (widen(), EncoderBlock::<8, 2, 4>::new(&dev)).forward(&x),
        right: (widen(), EncoderBlock::<6, 2, 4>::new(&dev)).forward(&x),
        error: "the layer takes `(batch, length, Const<8>)`, but the input's shape is `(Batch, Seq, Const<6>)`"
    }
    checked! {
        wrong: (widen(), Lstm::<8, 2>::new(&dev)).forward(&x),
        right: (widen(), Lstm::<6, 2>::new(&dev)).forward(&x),
        error: "the layer takes `(batch, length, Const<8>)`, but the input's shape is `(Batch, Seq, Const<6>)`"
    }
    checked! {
        wrong: (Gru::<4, 5>::new(&dev), widen()).forward(&x),
        right: (Gru::<4, 4>::new(&dev), widen()).forward(&x),
        error: "cannot multiply `(Batch, Seq, Const<5>)` by `(Const<4>, Const<6>)`"
    }
}

#[test]
fn adaptive_pooling_reports_its_input_and_hides_nothing_from_the_next_layer() {
    let dev = Cpu::default();
    let x = zeros::<Rank4<2, 1, 5, 5>>();
    let conv = || Conv2d::<1, 3, 3>::new(&dev);
    checked! {
        wrong: (conv(), Flatten, AdaptiveAvgPool2d::<2>).forward(&x),
        right: (conv(), AdaptiveAvgPool2d::<2>, Flatten).forward(&x),
        error: "the layer takes `(batch, channels, height, width)`, but the input's shape is `(Const<2>, Const<27>)`"
    }
    checked! {
        wrong: (conv(), GlobalAvgPool2d, Linear::<4, 1>::new(&dev)).forward(&x),
        right: (conv(), GlobalAvgPool2d, Linear::<3, 1>::new(&dev)).forward(&x),
        error: "cannot multiply `(Const<2>, Const<3>)` by `(Const<4>, Const<1>)`"
    }
    checked! {
        wrong: (conv(), AdaptiveAvgPool2d::<2>, BatchNorm::<4>::new(&dev)).forward(&x),
        right: (conv(), AdaptiveAvgPool2d::<2>, BatchNorm::<3>::new(&dev)).forward(&x),
        error: "the layer takes `Const<4>` at `Axis<1>`, but the input's shape is `(Const<2>, Const<3>, Const<2>, Const<2>)`"
    }
}
