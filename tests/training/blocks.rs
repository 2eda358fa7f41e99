//! The fused paths of attention layers and transformer blocks against their parts.

use tensure::prelude::*;

use crate::common::assert_close;
use crate::on_every_device;

on_every_device!(self_attention_equals_attention_to_a_copy, a_block_equals_its_parts);

type Tokens<D> = Tensor<(usize, usize, usize), f32, D>;

/// The values of `y`, and the gradients of `x` and of each parameter under irregular weights.
fn outcome<D: Device>(module: &dyn Module, x: &Tokens<D>, y: Tokens<D>) -> Vec<Vec<f32>> {
    let mut all = vec![y.to_vec()];
    let gradients = y.backward_with(&(x.detach() * 7.0).sin());
    all.push(gradients.get(x).to_vec());
    for parameter in module.named_parameters() {
        all.push(gradients.get(&parameter.tensor::<DynShape, f32, D>()).to_vec());
    }
    all
}

fn assert_same(found: &[Vec<f32>], expected: &[Vec<f32>]) {
    for (part, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_close(found, expected, 2e-4, part);
    }
}

fn self_attention_equals_attention_to_a_copy<D: Device>(dev: &D) {
    dev.seed(1);
    // The second is long enough for several threads to share the gradient of a head.
    for (batch, tokens, width) in [(3, 37, 32), (1, 520, 4)] {
        let layer = MultiHeadAttentionOf::<_, _, f32, D>::with_sizes(dev, width, 2).causal();
        let x: Tokens<D> = dev.sample_normal_like((batch, tokens, width)).trace();
        let apart = layer.attend(&x, &(&x * 1.0), Attention::new());
        assert_same(&outcome(&layer, &x, layer.forward(&x)), &outcome(&layer, &x, apart));
    }
}

fn a_block_equals_its_parts<D: Device>(dev: &D) {
    dev.seed(2);
    let x: Tokens<D> = dev.sample_normal_like((3, 21, 20)).trace();
    for probability in [0.0, 0.3] {
        let block = EncoderBlockOf::<_, _, _, f32, D>::with_sizes(dev, 20, 2, 50);
        let block = block.pre_norm().activation(Activation::Gelu).dropout(probability);
        dev.seed(3);
        let fused = block.forward(&x);

        dev.seed(3);
        let dropout = Dropout::new(probability);
        let y = &x + dropout.forward(&block.self_attn.forward(&block.norm1.forward(&x)));
        let hidden = dropout.forward(&block.linear1.forward(&block.norm2.forward(&y)).gelu());
        let parts = y + dropout.forward(&block.linear2.forward(&hidden));
        assert_same(&outcome(&block, &x, fused), &outcome(&block, &x, parts));
    }
}
