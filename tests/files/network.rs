//! A small model with a list, a buffer and a tied weight. Its twin is fixtures/files/network.py.

use tensure::prelude::*;

use crate::common::assert_close;
use crate::support::fixture;

#[derive(Module)]
pub struct Network<E: Float, D: Device> {
    pub stem: Linear<4, 5, E, D>,
    pub blocks: [Linear<5, 5, E, D>; 2],
    pub scale: Buffer<Rank1<5>, E, D>,
    pub gate: Linear<4, 5, E, D>,
}

impl<D: Device> Network<f32, D> {
    pub fn new(dev: &D) -> Self {
        let (stem, mut gate) = (Linear::new(dev), Linear::new(dev).without_bias());
        gate.weight = stem.weight.tie();
        let blocks = [Linear::new(dev), Linear::new(dev)];
        Self { stem, blocks, scale: Buffer::new(&dev.sample_normal()), gate }
    }

    pub fn forward(&self, x: &Tensor<Rank2<3, 4>, f32, D>) -> Tensor<Rank2<3, 5>, f32, D> {
        let h = self.blocks.iter().fold(self.stem.forward(x), |h, block| block.forward(&h).tanh());
        h * self.scale.tensor() + self.gate.forward(x)
    }

    /// Asserts that it computes what PyTorch did with the fixtures' weights, and is still tied.
    #[track_caller]
    pub fn assert_matches_pytorch(&self, dev: &D) {
        let pytorch = StateDict::open(fixture("network_output.safetensors")).unwrap();
        let expected: Tensor<Rank2<3, 5>, f32, D> = pytorch.get(dev, "output").unwrap();
        let actual = self.forward(&pytorch.get(dev, "input").unwrap());
        assert_close(&actual.to_vec(), &expected.to_vec(), 1e-5, "the output");
        assert!(self.gate.weight.is_tied_to(&self.stem.weight));
    }
}
