//! Modules that are built from their types, beside the same ones written out.

use std::sync::Arc;

use tensure::ErrorKind;
use tensure::prelude::*;

use crate::common::assert_error;
use crate::on_every_device;

on_every_device!(fields_are_built_in_order, every_layer_builds, a_layer_s_error_is_passed_on);

#[derive(Module, BuildModule)]
struct Block<const WIDTH: usize, D: Device = Cpu>(
    Linear<WIDTH, WIDTH, f32, D>,
    Box<Embedding<3, WIDTH, f32, D>>,
);

#[derive(Module, BuildModule)]
struct Net<Head: Module, D: Device> {
    stem: (Conv1d<1, 2, 3, 1, 0, f32, D>, Relu, Arc<Linear<2, 4, f32, D>>),
    blocks: [Block<4, D>; 2],
    head: Head,
}

fn weights(module: &impl Module) -> Vec<(String, Vec<f32>)> {
    let state = module.state_dict().unwrap();
    let values = |name| state.get::<DynShape, f32, _>(&Cpu::default(), name).unwrap().to_vec();
    state.names().map(|name| (name.to_owned(), values(name))).collect()
}

fn fields_are_built_in_order<D: Device>(dev: &D) {
    dev.seed(7);
    let built = Net::<Linear<4, 1, f32, D>, D>::build(dev);
    dev.seed(7);
    let written = Net {
        stem: (Conv1d::new(dev), Relu, Arc::new(Linear::new(dev))),
        blocks: [(); 2].map(|()| Block(Linear::new(dev), Box::new(Embedding::new(dev)))),
        head: Linear::<4, 1, f32, D>::new(dev),
    };
    assert_eq!(weights(&built).len(), 12);
    assert_eq!(weights(&built), weights(&written));
    assert_ne!(weights(&built.blocks[0]), weights(&built.blocks[1]));
}

fn every_layer_builds<D: Device>(dev: &D) {
    type Norms<D> =
        (BatchNorm<2, f32, D>, LayerNorm<2, f32, D>, RmsNorm<2, f32, D>, GroupNorm<1, 2, f32, D>);
    type Convolutions<D> = (
        Conv2d<1, 1, 2, 1, 0, f32, D>,
        ConvTranspose1d<1, 1, 2, 1, 0, f32, D>,
        ConvTranspose2d<1, 1, 2, 1, 0, f32, D>,
    );
    type Attentions<D> = (
        MultiHeadAttention<2, 1, f32, D>,
        EncoderBlock<2, 1, 2, f32, D>,
        DecoderBlock<2, 1, 2, f32, D>,
    );
    type Pools = (MaxPool1d<2>, MaxPool2d<2>, AvgPool1d<2>, AvgPool2d<2>, AdaptiveAvgPool2d<1>);
    type Plain = (Pools, GlobalAvgPool2d, Flatten, Gelu, Silu, Tanh, Sigmoid, Rotary);

    assert_eq!(Norms::build(dev).parameter_count(), 4 + 4 + 2 + 4);
    assert_eq!(Convolutions::build(dev).parameter_count(), 5 + 3 + 5);
    assert_eq!(Attentions::build(dev).parameter_count(), 24 + 44 + 72);
    assert_eq!(<(Lstm<1, 1, 1, f32, D>, Gru<1, 1, 1, f32, D>)>::build(dev).parameter_count(), 28);
    assert_eq!(Plain::build(dev).parameter_count(), 0);
    assert_eq!(Dropout::build(dev).forward(&dev.ones::<Rank1<64>, f32>()).max().item(), 2.);
}

fn a_layer_s_error_is_passed_on<D: Device>(dev: &D) {
    let built = <(Relu, [Linear<{ 1 << 30 }, { 1 << 30 }, f32, D>; 2])>::try_build(dev);
    assert_error(built, ErrorKind::Memory, &["Linear"]);
}
